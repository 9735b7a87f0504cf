"""Reduces an entity from its whole history, for when one more step will not do.

What is reverted is left out. Then retractions apply, then merges, then the survivor's deletion
flag, then fields.
"""

from collections.abc import Collection, Iterable

from neotoma_server.core.claims import Register
from neotoma_server.core.fields import ABSENT, Effect, FieldState, whole_value
from neotoma_server.core.kinds import CLAIM_KINDS, DELETION_KINDS
from neotoma_server.core.records import Record
from neotoma_server.core.reducer import (
    Change,
    EntityState,
    apply_claims,
    apply_deletion,
    assertions_of,
    note_existence,
)
from neotoma_server.core.reverts import Reverts
from neotoma_server.core.schemas import TypeSchema
from neotoma_server.core.values import encode

# An entity's ID and an observation's. A retraction on another entity has no effect.
Retracted = tuple[str, str]


def deciding_retractions(records: Iterable[Record]) -> dict[Retracted, Record]:
    """The latest retraction or reinstatement of each observation."""
    in_order = sorted(records, key=lambda record: record.order)
    return {(record.entity_id, record.target or ""): record for record in in_order}


def retracted_by(records: Iterable[Record]) -> set[Retracted]:
    deciding = deciding_retractions(records).items()
    return {target for target, record in deciding if record.observation.HasField("retract")}


class Replay:
    """Takes the records of a survivor and its members, in any order."""

    def __init__(
        self,
        survivor_id: str,
        state: EntityState,
        schema: TypeSchema,
        reverts: Reverts,
        retracted: Collection[Retracted] = (),
    ) -> None:
        self.record_count = 0
        self.last_position = 0
        # The same, of those that are not reverted.
        self.last_counted = 0
        self._reverts = reverts
        self._survivor_id = survivor_id
        self.state = state
        self._schema = schema
        self._retracted = retracted
        self._seen: set[str] = set()

    def take(self, records: Iterable[Record]) -> EntityState:
        state = self.state
        for record in records:
            self.record_count += 1
            self.last_position = max(self.last_position, record.position)
            if not self._reverts.covering(record):
                self._apply(record)
            self._seen.add(record.observation_id)
            state.awaited.pop(record.observation_id, None)
        state.awaited_retracted += sorted(
            target for target in self._retracted if target[1] not in self._seen
        )
        return state

    def _apply(self, record: Record) -> None:
        self.last_counted = max(self.last_counted, record.position)
        if record.kind in CLAIM_KINDS:
            self._take_claims(record)
        elif record.kind in DELETION_KINDS and record.entity_id == self._survivor_id:
            apply_deletion(self.state, record)

    def _take_claims(self, record: Record) -> None:
        note_existence(self.state, record)
        if (record.entity_id, record.observation_id) not in self._retracted:
            observation = record.observation
            not_arrived = [named for named in observation.supersedes if named not in self._seen]
            assertions = assertions_of(observation, self._schema)
            apply_claims(self.state, record, assertions, self._schema, not_arrived)


def change_between(before: EntityState, after: EntityState) -> Change:
    """Both states must have all of their fields at hand."""
    change = Change()
    for name in sorted(before.fields.keys() | after.fields.keys()):
        old, new = before.fields.get(name), after.fields.get(name)
        effect = change.effects[name] = Effect(_whole(old), _whole(new))
        if effect.changed:
            change.fields_changed.append(name)
        was_in_conflict = bool(old and old.in_conflict)
        if was_in_conflict != bool(new and new.in_conflict):
            (change.conflicts_closed if was_in_conflict else change.conflicts_opened).append(name)
    return change


def _whole(field: FieldState | None) -> bytes:
    if isinstance(field, Register):
        return field.winner.value
    return ABSENT if field is None else encode(whole_value(field))
