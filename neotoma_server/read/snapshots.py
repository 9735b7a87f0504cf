"""Renders an entity's state as a Snapshot, a page at a time.

The state is walked cell by cell. A cell yields its value, then each claim of its conflict, and a
page may end before any of these *pieces*, so no size of entity, set or conflict is unreadable.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from neotoma.v1.snapshot_pb2 import Field, Snapshot, StandingClaim
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.claims import Claim, Register
from neotoma_server.core.fields import HEAD, Element, FieldState, MapField, map_key_of, shown_claims
from neotoma_server.core.records import time_in_order_us
from neotoma_server.core.schemas import TypeSchema
from neotoma_server.core.values import NULL, timestamp
from neotoma_server.store.entities import CellKey
from neotoma_server.store.packing import Cell

# Generous allowances for protobuf's framing and for a StandingClaim.
_PIECE_OVERHEAD_BYTES = 256
_STANDING_BYTES = 80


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
