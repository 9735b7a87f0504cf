"""Get, batch get and list."""

from collections.abc import Iterable, Iterator
from itertools import chain

from neotoma.v1 import entity_service_pb2 as pb
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.snapshot_pb2 import Snapshot
from neotoma_server.core.errors import Refusal
from neotoma_server.core.fields import HEAD
from neotoma_server.core.limits import MAX_PAGE_BYTES, MAX_PAGE_SIZE
from neotoma_server.core.names import check_entity_type, entity_not_found, is_entity_id, type_of
from neotoma_server.read.paging import PageTokens, page_size_of
from neotoma_server.read.snapshots import FIRST_PIECE, Piece, render_fields
from neotoma_server.read.view import View
from neotoma_server.store import entities, tables
from neotoma_server.store.entities import CellKey, CellReader, StoredEntity, cells_of
from neotoma_server.store.packing import Cell, unpack_cell


def get_entity(view: View, request: pb.GetEntityRequest) -> pb.GetEntityResponse:
    stored = _readable(view, [request.entity_id]).get(request.entity_id)
    if stored is None:
        raise entity_not_found(request.entity_id)
    version, start = _snapshot_tokens(view, request).place() or (stored.version, FIRST_PIECE)
    if version != stored.version:
        raise Refusal(
            reasons.ERROR_REASON_VERSION_MISMATCH,
            "The entity has changed since its first page was read. Read it again.",
        )
    response = pb.GetEntityResponse()
    _render(response.snapshot, view, stored, start, MAX_PAGE_BYTES)
    return response


def batch_get_entities(
    view: View, request: pb.BatchGetEntitiesRequest
) -> pb.BatchGetEntitiesResponse:
    if len(request.entity_ids) > MAX_PAGE_SIZE or any(len(id) > 100 for id in request.entity_ids):
        raise Refusal(
            reasons.ERROR_REASON_LIMIT_EXCEEDED,
            f"Ask for at most {MAX_PAGE_SIZE} IDs at once, each of at most 100 characters.",
        )
    found = _readable(view, request.entity_ids)
    present = [entity_id for entity_id in request.entity_ids if entity_id in found]
    snapshots = list(snapshots_that_fit(view, (found[entity_id] for entity_id in present)))
    return pb.BatchGetEntitiesResponse(
        snapshots=snapshots,
        missing_ids=[entity_id for entity_id in request.entity_ids if entity_id not in found],
        remaining_ids=present[len(snapshots) :],
    )


def list_entities(view: View, request: pb.ListEntitiesRequest) -> pb.ListEntitiesResponse:
    table, conditions = tables.entities, []
    if request.entity_type:
        check_entity_type(request.entity_type)
        conditions.append(table.c.entity_type == request.entity_type)
    if (readable := view.caller.readable_types()) is not None:
        conditions.append(table.c.entity_type.in_(readable))
    if request.only_conflicted:
        conditions.append(tables.IN_CONFLICT)

    tokens = PageTokens(tuple[str, str], view.space, request)
    cursor, after = tokens.place() or (view.cursor, "")
    size = page_size_of(request.page_size)
    found = entities.in_id_order(
        view.connection, view.space, *conditions, after=after, limit=size + 1
    )
    snapshots = list(snapshots_that_fit(view, found[:size]))
    response = pb.ListEntitiesResponse(snapshots=snapshots, cursor=cursor)
    if len(snapshots) < len(found):
        response.next_page_token = tokens.token((cursor, snapshots[-1].entity_id))
    return response


def snapshots_that_fit(view: View, stored: Iterable[StoredEntity]) -> Iterator[Snapshot]:
    """As many as fit one reply. Only the first may be cut short, and it always comes."""
    budget_bytes = MAX_PAGE_BYTES
    for count, entity in enumerate(stored):
        snapshot = Snapshot()
        _render(snapshot, view, entity, FIRST_PIECE, budget_bytes)
        budget_bytes -= snapshot.ByteSize()
        if count and (budget_bytes < 0 or snapshot.next_page_token):
            return
        yield snapshot


def _readable(view: View, entity_ids: Iterable[str]) -> dict[str, StoredEntity]:
    wanted = {
        entity_id
        for entity_id in entity_ids
        if is_entity_id(entity_id) and view.caller.may_read(type_of(entity_id))
    }
    return entities.by_ids(view.connection, view.space, wanted)


def _render(
    snapshot: Snapshot, view: View, stored: StoredEntity, start: Piece, budget_bytes: int
) -> None:
    snapshot.entity_id = stored.entity_id
    snapshot.entity_type = type_of(stored.entity_id)
    snapshot.version = stored.version
    if start == FIRST_PIECE:
        snapshot.keys.extend(stored.state.keys)
    schema = view.catalog.schema(snapshot.entity_type)
    if rest := render_fields(snapshot, _cells(view, stored, start), schema, start, budget_bytes):
        tokens = _snapshot_tokens(view, pb.GetEntityRequest(entity_id=stored.entity_id))
        snapshot.next_page_token = tokens.token((stored.version, rest))


def _snapshot_tokens(view: View, request: pb.GetEntityRequest) -> PageTokens[tuple[int, Piece]]:
    return PageTokens(tuple[int, Piece], view.space, request)


def _cells(view: View, stored: StoredEntity, start: Piece) -> Iterator[tuple[CellKey, Cell]]:
    if not stored.is_spilled:
        return cells_of(stored.state)
    reader = CellReader(view.connection, view.space, stored.entity_id)
    head = reader.heads([start.field] if start.part != HEAD else [])
    cells = chain(head, reader.in_order((start.field, start.part)))
    return ((key, unpack_cell(packed)) for key, packed in cells)
