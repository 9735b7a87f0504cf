"""Gets entities, and renders their state as Snapshots in replies of bounded size.

The state is walked cell by cell. A cell yields its value, then each claim of its conflict, and a
page may end before any of these *pieces*, so no size of entity, set or conflict is unreadable.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from neotoma.v1 import entity_service_pb2 as pb
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.snapshot_pb2 import Field, Snapshot, StandingClaim
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.claims import Claim, Register
from neotoma_server.core.errors import Refusal
from neotoma_server.core.fields import HEAD, Element, FieldState, MapField, map_key_of, shown_claims
from neotoma_server.core.limits import MAX_PAGE_BYTES, MAX_PAGE_SIZE, MAX_SELECTED_FIELDS
from neotoma_server.core.names import check_name, type_of
from neotoma_server.core.records import time_in_order_us
from neotoma_server.core.schemas import TypeSchema
from neotoma_server.core.values import NULL, timestamp
from neotoma_server.read.past import Past, moment_of
from neotoma_server.read.view import PageTokens, View
from neotoma_server.store.entities import CellKey, StoredEntity, cells_of
from neotoma_server.store.history import Moment
from neotoma_server.store.packing import Cell, unpack_cell

# Generous allowances for protobuf's framing and for a StandingClaim.
_PIECE_OVERHEAD_BYTES = 256
_STANDING_BYTES = 80
_MAX_ID_CHARACTERS = 100


class Piece(NamedTuple):
    field: str
    part: str
    # 0 is the cell's value; 1 and up are the claims of its conflict.
    number: int


FIRST_PIECE = Piece("", HEAD, 0)


def render_fields(
    snapshot: Snapshot,
    cells: Iterable[tuple[CellKey, Cell]],
    schema: TypeSchema,
    start: Piece,
    budget_bytes: int,
    values_only: bool = False,
) -> Piece | None:
    """Fill in pieces from `start` on, and return the first that does not fit, if any.

    The cells are in order, and any part comes after the head of its field.
    """
    head: FieldState | None = None
    for (name, part), cell in cells:
        if part == HEAD:
            assert not isinstance(cell, Element)
            head = cell
        if (name, part) < start[:2]:
            continue
        assert head
        overhead = _PIECE_OVERHEAD_BYTES + len(name.encode()) + len(part.encode())
        for number, claim in enumerate(shown_claims(head, cell)):
            if (name, part, number) < start or (values_only and number > 0):
                continue
            standing = []
            if number == 0 and isinstance(cell, Register) and not values_only:
                standing = cell.standing()
            budget_bytes -= overhead + len(claim.value) + len(claim.stamp.provenance)
            budget_bytes -= len(standing) * (_STANDING_BYTES + len(part.encode()))
            if budget_bytes < 0 and snapshot.fields:
                return Piece(name, part, number)
            map_key = map_key_of(part) if part != HEAD and isinstance(head, MapField) else None
            field = snapshot.fields[name]
            if number > 0:
                conflict = field.conflicts.add(map_key=map_key)
                conflict.value.MergeFromString(claim.value)
                conflict.provenance.MergeFromString(claim.stamp.provenance)
            elif part == HEAD:
                _render_head(field, name, claim, schema)
                if values_only:
                    field.ClearField("provenance")
            else:
                _render_part(field, name, map_key, claim, schema)
            for stands in standing:
                added = field.standing.add()
                added.MergeFromString(_standing(stands.stamp.observation_id, stands.stamp.order))
                if map_key is not None:
                    added.map_key = map_key
    return None


# The fields of one observation mostly follow each other.
@lru_cache(maxsize=16)
def _standing(observation_id: str, order: bytes) -> bytes:
    observed_at = timestamp(time_in_order_us(order))
    return StandingClaim(observation_id=observation_id, observed_at=observed_at).SerializeToString()


def _render_head(field: Field, name: str, winner: Claim, schema: TypeSchema) -> None:
    field.value.MergeFromString(winner.value)
    field.provenance.MergeFromString(winner.stamp.provenance)
    if constraints := schema.fields.get(name):
        if violation := constraints.violation(field.value):
            field.violation = violation
        elif winner.value == NULL and name in schema.required:
            field.violation = "The field is required."
    elif schema.is_defined:
        field.undeclared = True


def _render_part(
    field: Field, name: str, map_key: str | None, claim: Claim, schema: TypeSchema
) -> None:
    element = Value.FromString(claim.value)
    if map_key is None:
        field.value.list.values.append(element)
    elif claim.value != NULL:
        field.value.map.entries[map_key].CopyFrom(element)
    if not field.violation and (constraints := schema.fields.get(name)):
        field.violation = constraints.element_violation(element) or ""


def get_entity(view: View, request: pb.GetEntityRequest) -> pb.GetEntityResponse:
    if request.page_token and (
        place := _tokens(view, request.entity_id, request.page_token).place()
    ):
        moment, fields, start = place
    else:
        moment, fields, start = moment_of(view, request.as_of), list(request.fields), FIRST_PIECE
    past = Past(view, moment)
    response = pb.GetEntityResponse()
    renderer = Renderer(past, fields)
    renderer.render(response.snapshot, past.survivor(request.entity_id), start, MAX_PAGE_BYTES)
    return response


def present_response(
    view: View, stored: StoredEntity, fields: Sequence[str]
) -> pb.GetEntityResponse:
    response = pb.GetEntityResponse()
    renderer = Renderer(Past(view, Moment(view.head.position)), fields)
    renderer.render(response.snapshot, stored, FIRST_PIECE, MAX_PAGE_BYTES)
    return response


def batch_get_entities(
    view: View, request: pb.BatchGetEntitiesRequest
) -> pb.BatchGetEntitiesResponse:
    ids = request.entity_ids
    if len(ids) > MAX_PAGE_SIZE or max(map(len, ids), default=0) > _MAX_ID_CHARACTERS:
        raise Refusal(
            reasons.ERROR_REASON_LIMIT_EXCEEDED,
            f"Ask for at most {MAX_PAGE_SIZE} IDs, of at most {_MAX_ID_CHARACTERS} characters.",
        )
    past = Past(view, moment_of(view, request.as_of))
    found = past.survivors(ids)
    present = [entity_id for entity_id in ids if entity_id in found]
    snapshots = Renderer(past, request.fields).those_that_fit(map(found.__getitem__, present))
    return pb.BatchGetEntitiesResponse(
        snapshots=snapshots,
        missing_ids=[entity_id for entity_id in ids if entity_id not in found],
        remaining_ids=present[len(snapshots) :],
    )


def describe(snapshot: Snapshot, stored: StoredEntity) -> None:
    """Fill in all but the fields."""
    snapshot.entity_id = stored.entity_id
    snapshot.entity_type = type_of(stored.entity_id)
    snapshot.version = stored.version
    snapshot.deleted = stored.state.is_deleted
    snapshot.by_guest = stored.state.is_only_submitted
    snapshot.keys.extend(stored.state.keys)
    snapshot.merged_ids.extend(stored.state.merged_ids)


class Renderer:
    def __init__(self, past: Past, fields: Sequence[str]) -> None:
        """No fields means all."""
        if len(fields) > MAX_SELECTED_FIELDS:
            message = f"Select at most {MAX_SELECTED_FIELDS} fields."
            raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
        for field in fields:
            check_name(field, "A field's name")
        self._past = past
        self._fields = sorted(set(fields))
        self._caller = past.view.caller

    def those_that_fit(self, entities: Iterable[StoredEntity]) -> list[Snapshot]:
        """As many as fit one reply. Only the first may be cut short, and it always comes."""
        snapshots: list[Snapshot] = []
        budget_bytes = MAX_PAGE_BYTES
        for stored in entities:
            snapshot = Snapshot()
            self.render(snapshot, stored, FIRST_PIECE, budget_bytes)
            budget_bytes -= snapshot.ByteSize()
            if snapshots and (budget_bytes < 0 or snapshot.next_page_token):
                break
            snapshots.append(snapshot)
        return snapshots

    def render(
        self, snapshot: Snapshot, stored: StoredEntity, start: Piece, budget_bytes: int
    ) -> None:
        describe(snapshot, stored)
        is_guest = self._caller.is_guest
        if start != FIRST_PIECE or is_guest:
            del snapshot.keys[:], snapshot.merged_ids[:]
        schema, cells = self._past.schema_of(stored.entity_id), self._cells(stored, start)
        if visible := self._caller.visible_fields(schema.entity_type):
            cells = (cell for cell in cells if cell[0][0] in visible)
        if rest := render_fields(snapshot, cells, schema, start, budget_bytes, is_guest):
            tokens = _tokens(self._past.view, stored.entity_id)
            snapshot.next_page_token = tokens.token((self._past.moment, self._fields, rest))

    def _cells(self, stored: StoredEntity, start: Piece) -> Iterator[tuple[CellKey, Cell]]:
        if not stored.is_spilled:
            cells = cells_of(stored.state)
            return (cell for cell in cells if cell[0][0] in self._fields) if self._fields else cells
        reader = self._past.view.cells(stored.entity_id)
        head = reader.heads([start.field] if start.part != HEAD else [])
        names: Sequence[str | None] = self._fields or (None,)
        rest = (reader.in_order((start.field, start.part), name) for name in names)
        return ((key, unpack_cell(packed)) for key, packed in chain(head, *rest))


def _tokens(
    view: View, entity_id: str, page_token: str = ""
) -> PageTokens[tuple[Moment, list[str], Piece]]:
    """A snapshot's token is tied to its entity alone, since any kind of read can give one."""
    request = pb.GetEntityRequest(entity_id=entity_id, page_token=page_token)
    return PageTokens(tuple[Moment, list[str], Piece], view, request)
