"""Reduces an entity's observations to its state, one at a time.

The state is a function of the *set* of observations: any order of arrival, with any repeats,
gives the same snapshot. tests/core/naive.py says the same thing slowly, and is the oracle.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from msgspec import Struct

from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.schema_pb2 import STRATEGY_MAP, STRATEGY_UNION
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.claims import Claim, Register, Stamp, Strategy
from neotoma_server.core.fields import (
    HEAD,
    Assertion,
    Effect,
    FieldState,
    MapField,
    SetField,
    assertion_of,
)
from neotoma_server.core.identity import exact
from neotoma_server.core.records import Record
from neotoma_server.core.schemas import TypeSchema


class Supersession(Struct, frozen=True, array_like=True):
    field: str
    part: str
    order: bytes


class EntityState(Struct, array_like=True):
    fields: dict[str, FieldState] = {}
    keys: list[str] = []
    conflict_count: int = 0
    # What supersedes observations that have not arrived yet, by their ID.
    awaited: dict[str, list[Supersession]] = {}

    def scalar(self, name: str) -> Value | None:
        """The winning value of a field that is neither a set nor a map."""
        state = self.fields.get(name)
        return Value.FromString(state.winner.value) if isinstance(state, Register) else None


@dataclass(slots=True)
class Change:
    """How an entity's snapshot differs after an observation."""

    fields_changed: list[str] = field(default_factory=list)
    conflicts_opened: list[str] = field(default_factory=list)
    conflicts_closed: list[str] = field(default_factory=list)
    effects: dict[str, Effect] = field(default_factory=dict)


def assertions_of(observation: Observation, schema: TypeSchema) -> dict[str, Assertion]:
    return dict(_assertions(observation, schema))


def _assertions(observation: Observation, schema: TypeSchema) -> Iterator[tuple[str, Assertion]]:
    values, removals = observation.facts.fields, observation.facts.removals
    for name in sorted({*values, *removals} if removals else values):
        assertion = assertion_of(
            schema.strategy(name),
            values.get(name),
            removals.get(name) if removals else None,
            is_correction=False,
        )
        if assertion:
            yield name, assertion


def apply_claims(
    entity: EntityState,
    record: Record,
    assertions: dict[str, Assertion],
    schema: TypeSchema,
    not_arrived: Collection[str] = (),
) -> Change:
    """Take in one observation's claims.

    `not_arrived` holds those of its `supersedes` that the entity may not have seen yet.
    """
    observation = record.observation
    stamp = stamp_of(record)
    supersedes = frozenset(observation.supersedes)
    superseded = {
        (early.field, early.part)
        for early in entity.awaited.pop(record.observation_id, ())
        if early.order > stamp.order
    }
    if observation.key and (key := exact(observation.key)) not in entity.keys:
        entity.keys = sorted([*entity.keys, key])

    change = Change()
    for name, assertion in assertions.items():
        strategy = schema.strategy(name)
        state = entity.fields.get(name) or entity.fields.setdefault(name, _new_field(strategy))
        was_in_conflict = state.in_conflict
        parts = {part for other, part in superseded if other == name} if superseded else ()
        effect = change.effects[name] = _add(state, stamp, assertion, strategy, supersedes, parts)
        if effect.changed:
            change.fields_changed.append(name)
        if state.in_conflict != was_in_conflict:
            (change.conflicts_closed if was_in_conflict else change.conflicts_opened).append(name)
    entity.conflict_count += len(change.conflicts_opened) - len(change.conflicts_closed)
    for observation_id in not_arrived:
        known = entity.awaited.get(observation_id, [])
        entity.awaited[observation_id] = _latest_supersessions(known, assertions, stamp.order)
    return change


def _latest_supersessions(
    known: list[Supersession], assertions: dict[str, Assertion], order: bytes
) -> list[Supersession]:
    """One for each field or key: whatever an earlier one supersedes, the latest does too."""
    orders = {(early.field, early.part): early.order for early in known}
    for name, assertion in assertions.items():
        for part in assertion.parts or [HEAD]:
            orders[name, part] = max(order, orders.get((name, part), order))
    return [Supersession(name, part, latest) for (name, part), latest in sorted(orders.items())]


def _add(
    state: FieldState,
    stamp: Stamp,
    assertion: Assertion,
    strategy: Strategy,
    supersedes: Collection[str],
    superseded_parts: Collection[str],
) -> Effect:
    if isinstance(state, SetField):
        return state.add(stamp, assertion)
    if isinstance(state, MapField):
        return state.add(stamp, assertion, supersedes, superseded_parts)
    assert assertion.whole is not None
    before = state.winner.value if state.claims else None
    state.add(Claim(stamp, assertion.whole), strategy, supersedes, HEAD in superseded_parts)
    winner = state.winner
    outranked_by = None if winner.stamp.order == stamp.order else winner.stamp
    return Effect(winner.value != before, outranked_by, state.in_conflict)


def _new_field(strategy: Strategy) -> FieldState:
    if strategy == STRATEGY_UNION:
        return SetField()
    return MapField() if strategy == STRATEGY_MAP else Register()


def stamp_of(record: Record) -> Stamp:
    observation = record.observation
    return Stamp(
        order=record.order,
        observation_id=record.observation_id,
        writer=record.write.claimant,
        source=observation.source.name,
        priority=observation.facts.priority,
        is_correction=False,
        is_update=bool(observation.supersedes),
        provenance=record.provenance().SerializeToString(),
    )
