"""Reduces an entity's observations to its state, one at a time.

The state is a function of the *set* of observations: any order of arrival, with any repeats,
gives the same snapshot. tests/core/naive.py says the same thing slowly, and is the oracle.
"""

from collections.abc import Collection

from msgspec import Struct

from neotoma.v1.observation_pb2 import OBSERVATION_KIND_CORRECTION, Observation
from neotoma.v1.schema_pb2 import STRATEGY_MAP, STRATEGY_UNION
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.claims import Claim, Register, Stamp, Strategy
from neotoma_server.core.conversations import MESSAGE, Sending, sending_of
from neotoma_server.core.fields import (
    ABSENT,
    HEAD,
    Assertion,
    Effect,
    FieldState,
    MapField,
    SetField,
    assertion_of,
)
from neotoma_server.core.identity import exact, naming_text
from neotoma_server.core.limits import MAX_NAME_BYTES
from neotoma_server.core.records import Record, Values, facts_of, values_of
from neotoma_server.core.schemas import TypeSchema


# Stored by position: add fields at the end, with defaults, and never reorder them.
class Supersession(Struct, frozen=True, array_like=True):
    field: str
    part: str
    order: bytes


# Stored by position: add fields at the end, with defaults, and never reorder them.
class EntityState(Struct, array_like=True):
    """A survivor's state, over its own observations and its members'."""

    fields: dict[str, FieldState] = {}
    # An entity exists from its first facts on, even if all are retracted.
    exists: bool = False
    conflict_count: int = 0
    keys: list[str] = []
    # The folded text by which a rule named each member, which goes on identifying the entity.
    aliases: dict[str, str] = {}
    merged_ids: list[str] = []
    # The order and ID of the latest delete or restore.
    latest_deletion: tuple[bytes, str] = (b"", "")
    is_deleted: bool = False
    # What supersedes observations that have not arrived yet, by their ID.
    awaited: dict[str, list[Supersession]] = {}
    # Retracted observations that have not arrived yet, as entity ID and observation ID.
    awaited_retracted: list[tuple[str, str]] = []
    # Fields with removals that said nothing, but would under another strategy.
    idle_removals: list[str] = []
    # The members that guests made.
    submitted_ids: list[str] = []
    # Of a message only.
    sending: Sending | None = None
    # Whether `awaited` covers other entities' observations too, so that a merge can add them.
    awaits_outsiders: bool = False

    @property
    def is_live(self) -> bool:
        return self.exists and not self.is_deleted

    @property
    def is_only_submitted(self) -> bool:
        return len(self.submitted_ids) > len(self.merged_ids)

    def mentioned_fields(self) -> set[str]:
        return {*self.fields, *self.idle_removals}

    def scalar(self, name: str) -> Value | None:
        """The winning value of a field that is neither a set nor a map."""
        state = self.fields.get(name)
        return Value.FromString(state.winner.value) if isinstance(state, Register) else None


class Change(Struct, gc=False):
    """How an entity's snapshot differs after an observation."""

    fields_changed: list[str] = []
    conflicts_opened: list[str] = []
    conflicts_closed: list[str] = []
    effects: dict[str, Effect] = {}


def assertions_of(
    observation: Observation, schema: TypeSchema, values: Values | None = None
) -> dict[str, Assertion]:
    values = values or values_of(observation)
    removals = facts_of(observation).removals or None
    is_correction = observation.HasField("correction")
    assertions = {}
    for name in sorted({*values, *removals}) if removals else values:
        removed = removals.get(name) if removals else None
        if found := assertion_of(schema.strategy(name), values.get(name), removed, is_correction):
            assertions[name] = found
    return assertions


def note_existence(entity: EntityState, record: Record) -> None:
    """What a claim establishes even if it is retracted."""
    entity.exists = True
    if record.write.is_by_guest:
        entity.submitted_ids = sorted({*entity.submitted_ids, record.entity_id})
    if record.observation.entity_type == MESSAGE and not record.observation.entity_id:
        entity.sending = min(filter(None, (entity.sending, sending_of(record))))


def apply_deletion(entity: EntityState, record: Record) -> str:
    """Take in the survivor's own delete or restore. Returns the ID of the one that decides."""
    if record.order > entity.latest_deletion[0]:
        entity.latest_deletion = (record.order, record.observation_id)
        entity.is_deleted = record.observation.HasField("delete")
    return entity.latest_deletion[1]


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
    note_existence(entity, record)
    if (record.entity_id, record.observation_id) in entity.awaited_retracted:
        return Change()
    stamp = stamp_of(record)
    supersedes = frozenset(record.observation.supersedes) if stamp.is_update else ()
    # By field, the parts on which something that came first supersedes this.
    superseded: dict[str, set[str]] = {}
    for early in entity.awaited.pop(record.observation_id, ()):
        if early.order > stamp.order:
            superseded.setdefault(early.field, set()).add(early.part)
    _note_names(entity, record, assertions, schema)

    change = Change()
    for name, assertion in assertions.items():
        strategy = schema.strategy(name)
        state = entity.fields.get(name) or entity.fields.setdefault(name, _new_field(strategy))
        was_in_conflict = state.in_conflict
        parts = superseded.get(name, ())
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


def _note_names(
    entity: EntityState, record: Record, assertions: dict[str, Assertion], schema: TypeSchema
) -> None:
    observation, facts = record.observation, facts_of(record.observation)
    match observation.WhichOneof("entity"):
        case "key" if (key := exact(observation.key)) not in entity.keys:
            entity.keys = sorted([*entity.keys, key])
        case None if record.entity_id not in entity.aliases:
            alias = naming_text(record.entity_id, facts.fields, schema.identity_rules)
            entity.aliases[record.entity_id] = alias if len(alias) <= MAX_NAME_BYTES else ""
    if facts.removals and (idle := set(facts.removals) - assertions.keys()):
        entity.idle_removals = sorted(idle.union(entity.idle_removals))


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
    if isinstance(state, Register):
        assert assertion.whole is not None
        before = state.winner.value if state.claims else ABSENT
        claim = Claim(stamp, assertion.whole)
        winner = state.add(claim, strategy, supersedes, HEAD in superseded_parts)
        outranked_by = None if winner.stamp.order == stamp.order else winner.stamp
        return Effect(before, winner.value, outranked_by, state.in_conflict)
    if isinstance(state, SetField):
        return state.add(stamp, assertion)
    return state.add(stamp, assertion, supersedes, superseded_parts)


def _new_field(strategy: Strategy) -> FieldState:
    if strategy == STRATEGY_UNION:
        return SetField()
    return MapField() if strategy == STRATEGY_MAP else Register()


def stamp_of(record: Record) -> Stamp:
    provenance = record.provenance()
    return Stamp(
        order=record.order,
        observation_id=record.observation_id,
        writer=record.write.claimant,
        source=provenance.source.name,
        priority=provenance.priority,
        is_correction=record.kind == OBSERVATION_KIND_CORRECTION,
        is_update=bool(record.observation.supersedes),
        provenance=provenance.SerializeToString(),
    )
