"""Compares this instance's state with a peer's, entity by entity, a page at a time."""

from collections.abc import AsyncGenerator, Collection

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.peer_service_pb2 import ComparePeerResponse, EntityDifference
from neotoma.v1.replication_service_pb2 import (
    EntityDigest,
    ListEntityDigestsRequest,
    ListEntityDigestsResponse,
)
from neotoma_server.access.grants import Caller
from neotoma_server.core.errors import Refusal
from neotoma_server.core.flows import PeerGrant
from neotoma_server.core.limits import MAX_SCOPE_ENTRIES
from neotoma_server.core.names import check_entity_type, is_entity_id
from neotoma_server.instance import Instance
from neotoma_server.read.digests import digest_order, digest_pages
from neotoma_server.read.view import View, read
from neotoma_server.sync.audiences import audience_of
from neotoma_server.sync.connection import CALL_SECONDS, Line

_DIFFERENCES_PER_RESPONSE = 1000


def list_entity_digests(view: View, request: ListEntityDigestsRequest) -> ListEntityDigestsResponse:
    grant = view.caller.peer
    assert grant
    if not grant.outgoing.is_open:
        message = f"The grant of the peer {grant.peer.name} sends it nothing, digests included."
        raise Refusal(reasons.ERROR_REASON_NOT_GRANTED, message)
    if request.after and not is_entity_id(request.after):
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, "`after` is an entity's ID.")
    entity_types = _granted_among(grant, request.entity_types)
    digests, last_id = _page(view, grant, entity_types, request.after)
    return ListEntityDigestsResponse(
        digests=digests,
        last_entity_id=last_id,
        entity_types=entity_types,
        all_types=entity_types is None,
    )


def _granted_among(grant: PeerGrant, wanted: Collection[str]) -> list[str] | None:
    """None means all types."""
    if len(wanted) > MAX_SCOPE_ENTRIES:
        message = f"Name at most {MAX_SCOPE_ENTRIES} types."
        raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
    for entity_type in wanted:
        check_entity_type(entity_type)
    if wanted:
        return sorted(filter(grant.outgoing.allows_type, set(wanted)))
    return sorted(grant.peer.entity_types) or None


def _page(
    view: View, grant: PeerGrant, entity_types: Collection[str] | None, after: str
) -> tuple[list[EntityDigest], str]:
    """The next entities that the peer may know of, and the last of them. Empty at the end."""
    for page in digest_pages(view, entity_types, after):
        audience = audience_of(view.connection, view.space, grant)
        withheld = audience.withheld([entity.entity_id for entity in page])
        if shown := [entity for entity in page if entity.entity_id not in withheld]:
            for entity in shown:
                if not audience.has_whole(entity.entity_id):
                    entity.ClearField("digest")
            return shown, shown[-1].entity_id
    return [], ""


async def compare(
    instance: Instance, caller: Caller, grant: PeerGrant, line: Line, wanted: Collection[str]
) -> AsyncGenerator[ComparePeerResponse]:
    asked = _granted_among(grant, wanted)
    if asked == []:
        message = f"The grant of the peer {grant.peer.name} has none of those types."
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)

    async def page_there(after: str) -> ListEntityDigestsResponse:
        request = ListEntityDigestsRequest(space=caller.space, entity_types=asked, after=after)
        page: ListEntityDigestsResponse = await line.stub.ListEntityDigests(
            request, metadata=line.metadata, timeout=CALL_SECONDS
        )
        return page

    first = await page_there("")
    shared = (
        asked if first.all_types else list(filter(grant.outgoing.allows_type, first.entity_types))
    )

    async def there() -> AsyncGenerator[EntityDigest]:
        page = first
        while page.last_entity_id:
            for entity in page.digests:
                yield entity
            page = await page_there(page.last_entity_id)

    async def here() -> AsyncGenerator[EntityDigest]:
        def page_after(view: View, after: str) -> tuple[list[EntityDigest], str]:
            return _page(view, grant, shared, after)

        after = ""
        while True:
            digests, after = await instance.database.read(read, instance, caller, page_after, after)
            if not digests:
                return
            for entity in digests:
                yield entity

    async for response in _differences(here(), there()):
        yield response


async def _differences(
    here: AsyncGenerator[EntityDigest], there: AsyncGenerator[EntityDigest]
) -> AsyncGenerator[ComparePeerResponse]:
    response = ComparePeerResponse()
    ours, theirs = await anext(here, None), await anext(there, None)
    while ours or theirs:
        entity_id = min((side.entity_id for side in (ours, theirs) if side), key=digest_order)
        is_here = ours is not None and ours.entity_id == entity_id
        is_there = theirs is not None and theirs.entity_id == entity_id
        digests = [side.digest for side in (ours, theirs) if side and side.entity_id == entity_id]
        # An empty digest says that part of the entity is withheld, so the two are meant to differ.
        if ours != theirs and all(digests):
            response.differences.append(
                EntityDifference(entity_id=entity_id, exists_here=is_here, exists_there=is_there)
            )
        ours = await anext(here, None) if is_here else ours
        theirs = await anext(there, None) if is_there else theirs
        response.compared += 1
        if response.compared % _DIFFERENCES_PER_RESPONSE == 0:
            yield response
            response = ComparePeerResponse(compared=response.compared)
    yield response
