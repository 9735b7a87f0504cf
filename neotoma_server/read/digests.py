"""Digests of a space's state."""

from collections.abc import Collection, Iterator
from hashlib import sha256

from neotoma.v1.peer_service_pb2 import GetDigestRequest, GetDigestResponse
from neotoma.v1.replication_service_pb2 import EntityDigest
from neotoma_server.core.digests import DIGEST_TAG, entity_digest
from neotoma_server.core.names import type_of
from neotoma_server.read.view import View
from neotoma_server.store import entities, links
from neotoma_server.store.entities import StoredEntity, cells_of
from neotoma_server.store.packing import unpack_cell

_ENTITIES_PER_PAGE = 500


def get_digest(view: View, request: GetDigestRequest) -> Iterator[GetDigestResponse]:
    """Yields as it goes, so that it can be cancelled. The last response has the digest."""
    digest, response = sha256(DIGEST_TAG), GetDigestResponse(position=view.head.position)
    for page in digest_pages(view, view.readable_among(request.entity_types)):
        digest.update(b"".join(entity.digest for entity in page))
        response.entity_count += len(page)
        yield response
    response.digest = digest.hexdigest()
    yield response


def digest_order(entity_id: str) -> tuple[str, str]:
    return type_of(entity_id), entity_id


def digest_pages(
    view: View, entity_types: Collection[str] | None, after: str = ""
) -> Iterator[list[EntityDigest]]:
    """In `digest_order`. Links to other types are left out. None means all types."""
    for entity_type in entities.entity_types(view.connection, view.space):
        if entity_type < type_of(after) or not (
            entity_types is None or entity_type in entity_types
        ):
            continue
        last_id = after if entity_type == type_of(after) else ""
        for page in entities.shown_pages(
            view.connection, view.space, entity_type, last_id, _ENTITIES_PER_PAGE
        ):
            yield _digests_of(view, page, entity_types)


def _digests_of(
    view: View, page: list[StoredEntity], entity_types: Collection[str] | None
) -> list[EntityDigest]:
    connection, space = view.connection, view.space
    with_links = links.linking_between(connection, space, page[0].entity_id, page[-1].entity_id)
    digests = []
    for stored in page:
        entity_id, cells = stored.entity_id, cells_of(stored.state)
        if stored.is_spilled:
            cells = ((key, unpack_cell(cell)) for key, cell in view.cells(entity_id).in_order())
        outgoing = (
            (link.kind, link.to_survivor, link.observation_id)
            for link in (
                links.decided(connection, space, entity_id) if entity_id in with_links else ()
            )
            if entity_types is None or type_of(link.to_survivor) in entity_types
        )
        references = view.schema_of(entity_id).reference_types
        digest = entity_digest(entity_id, stored.state, cells, outgoing, references)
        digests.append(EntityDigest(entity_id=entity_id, digest=digest))
    return digests
