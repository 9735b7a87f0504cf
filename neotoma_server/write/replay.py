"""The changes that one more step cannot apply, and that replay their entities instead.

A retraction or an unmerge can undo anything. So can a schema patch that changes a field's strategy,
for every entity of its type. That happens in the patch's own transaction, so no reader sees a mix
of old and new, and a crash leaves neither the patch nor any of its effects.

An ordinary merge undoes nothing, and the order of arrival does not matter. So it replays only the
entities that join, on top of their survivor's state.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

from neotoma.v1 import error_pb2 as reasons
from neotoma_server.core.claims import Register
from neotoma_server.core.conversations import MESSAGE
from neotoma_server.core.errors import Fault
from neotoma_server.core.fields import Assertion, FieldState
from neotoma_server.core.index_entries import indexes_alike
from neotoma_server.core.limits import MAX_MERGED_ENTITIES
from neotoma_server.core.merges import Merges
from neotoma_server.core.names import type_of
from neotoma_server.core.records import Record
from neotoma_server.core.reducer import Change, EntityState
from neotoma_server.core.replay import (
    Replay,
    change_between,
    deciding_retractions,
)
from neotoma_server.core.schemas import TypeSchema
from neotoma_server.store import entities, links
from neotoma_server.store.entities import KEYFRAME_INTERVAL, Status, StoredEntity
from neotoma_server.store.packing import copy_of
from neotoma_server.store.row_changes import RowChanges
from neotoma_server.store.working_entity import WorkingEntity
from neotoma_server.write.workspace import Affected, Outcome, Workspace

ENTITIES_PER_STEP = 500


def _replay_entity(
    workspace: Workspace, entity: WorkingEntity, merged_ids: list[str], at: int
) -> Change:
    replay = workspace.history(at).replay([entity.entity_id, *merged_ids], entity.schema)
    return _advance_to(workspace, entity, replay, at)


def replay_entities(
    workspace: Workspace, positions: dict[WorkingEntity, int]
) -> dict[WorkingEntity, Change]:
    """Each at its position, after which the run says nothing more of it."""
    changes = {
        entity: _replay_entity(workspace, entity, entity.state.merged_ids, at)
        for entity, at in positions.items()
        if entity.state.merged_ids
    }
    # Those without members share their queries.
    rest = {entity.entity_id: entity for entity in positions if entity not in changes}
    history = workspace.history(max(positions.values(), default=0))
    for entity_id, replay in history.replay_each(rest, lambda each: rest[each].schema):
        entity = rest[entity_id]
        changes[entity] = _advance_to(workspace, entity, replay, positions[entity])
    return changes


def _advance_to(workspace: Workspace, entity: WorkingEntity, replay: Replay, at: int) -> Change:
    change = adopt(entity, replay)
    workspace.advance(entity, at)
    workspace.release(entity)
    return change


def adopt(entity: WorkingEntity, replay: Replay) -> Change:
    entity.load_everything()
    before, entity.state = entity.state, replay.state
    # Earlier keyframes are of no use from here on, so a long history gets a new one at once.
    entity.until_keyframe = KEYFRAME_INTERVAL - replay.record_count
    return change_between(before, entity.state)


def apply_retractions(workspace: Workspace, records: list[Record]) -> list[Outcome]:
    """A run of retractions, as in a split, replays each entity once: at the last of them."""
    workspace.load_entities(record.entity_id for record in records)
    workspace.flush()
    entities = [workspace.entity(record.entity_id) for record in records]
    last_positions = {entity: r.position for entity, r in zip(entities, records, strict=True)}
    named = {record.entity_id for record in records}
    deciding = deciding_retractions(workspace.history(records[-1].position).retractions(named))
    changes = replay_entities(workspace, last_positions)
    outcomes = []
    for record, entity in zip(records, entities, strict=True):
        affected = Affected(entity.entity_id)
        if record.position == last_positions[entity]:
            affected.change = changes[entity]
        outcomes.append(Outcome(record, [affected]))
        outcomes[-1].decided_by(deciding[record.entity_id, record.target or ""].observation_id)
    return outcomes


def apply_merge(workspace: Workspace, record: Record) -> Outcome:
    workspace.flush()
    earlier = workspace.history(record.position - 1)
    merges = earlier.own_merges(record.entity_id)
    if _only_joins(workspace, record, merges):
        return _join(workspace, record, _objection(workspace, record, merges))
    merges = earlier.merges([end for end in (record.entity_id, record.target) if end])
    objection = _objection(workspace, record, merges)
    old_survivor = merges.survivor(record.entity_id)
    changes = {}
    for survivor_id in merges.add(record):
        merged_ids = merges.merged_into(survivor_id)
        _gather(workspace, survivor_id, merged_ids, record.position)
        survivor = workspace.own_row(survivor_id)
        changes[survivor_id] = _replay_entity(workspace, survivor, merged_ids, record.position)

    # Signalled on the entity itself, and on each survivor that it has joined or left.
    others = [survivor_id for survivor_id in changes if survivor_id != record.entity_id]
    own = Affected(record.entity_id, changes.get(record.entity_id, Change()))
    own.other_entity_id = others[0] if others else ""
    affected = [Affected(other, changes[other], False, record.entity_id, True) for other in others]
    if old_survivor not in (record.entity_id, *changes):  # It survived a cycle that has changed.
        affected.append(Affected(old_survivor, other_entity_id=merges.survivor(old_survivor)))
    outcome = Outcome(record, [own, *affected], objection=objection)
    if deciding := merges.deciding(record.entity_id):
        outcome.decided_by(deciding.observation_id)
    return outcome


def _only_joins(workspace: Workspace, record: Record, own_merges: Merges) -> bool:
    """Whether it brings a survivor, with all of its members, into another."""
    if not record.target or type_of(record.target) != type_of(record.entity_id):
        return False
    deciding, into = own_merges.deciding(record.entity_id), workspace.entity(record.target)
    return (
        (deciding is None or (not deciding.target and deciding.order < record.order))
        and into.entity_id != record.entity_id
        and into.state.awaits_outsiders
        # Who sent a message is in the entries of its other fields.
        and type_of(record.target) != MESSAGE
    )


def _join(workspace: Workspace, record: Record, objection: Fault | None) -> Outcome:
    joining, survivor = workspace.own_row(record.entity_id), workspace.entity(record.target or "")
    joining.load_everything()
    joined = [joining.entity_id, *joining.state.merged_ids]
    claimed = {name: _as_assertion(field) for name, field in joining.state.fields.items()}
    survivor.unload()  # Or each of many merges would write out the cells of all before it.
    survivor.load_for([claimed])
    _gather(workspace, survivor.entity_id, joined, record.position)

    state, before = survivor.state, copy_of(EntityState(fields=survivor.state.fields))
    history = workspace.history(record.position)
    replay = history.join(survivor.entity_id, joined, survivor.schema, state)
    survivor.until_keyframe -= replay.record_count
    change = change_between(before, state)
    workspace.advance(survivor, record.position)
    workspace.release(survivor)
    own = Affected(record.entity_id, other_entity_id=survivor.entity_id)
    into = Affected(survivor.entity_id, change, other_entity_id=record.entity_id, is_target=True)
    return Outcome(record, [own, into], objection=objection)


def _as_assertion(field: FieldState) -> Assertion:
    """One that reaches every cell which the claims behind the field do."""
    if isinstance(field, Register):
        return Assertion(field.winner.value)
    parts = {part: field.shown(part) for part in field.parts}
    return Assertion(field.whole.value if field.whole else None, True, parts)


def _gather(workspace: Workspace, survivor_id: str, merged_ids: list[str], position: int) -> None:
    """Point the members, and their links, to their survivor."""
    workspace.load_entities([survivor_id, *merged_ids])
    moved = defaultdict(list)
    for member in map(workspace.own_row, [survivor_id, *merged_ids]):
        if (old := member.survivor_id or member.entity_id) != survivor_id:
            moved[old].append(member.entity_id)
            member.survivor_id = None if member.entity_id == survivor_id else survivor_id
            member.load_everything()
            member.state = EntityState()
            workspace.touch(member, position)
    for old, entity_ids in moved.items():
        links.move(workspace.connection, workspace.space, entity_ids, old, survivor_id)


def _objection(workspace: Workspace, record: Record, merges: Merges) -> Fault | None:
    entity = workspace.entity(record.entity_id)
    if not record.target:
        if merges.target(record.entity_id):
            return None
        message = f"{record.entity_id} is not merged into anything. Unmerge the one that is."
        return Fault(reasons.ERROR_REASON_ENTITY_NOT_MERGED, "entity_id", message)
    into = workspace.entity(record.target)
    if into is entity:
        message = "An entity cannot merge with itself, and these two are one already."
        return Fault(reasons.ERROR_REASON_INVALID_MERGE, "into_entity_id", message)
    if entity.entity_id != record.entity_id:
        message = f"It is merged into {entity.entity_id}. Merge that, or unmerge this first."
        return Fault(reasons.ERROR_REASON_ENTITY_MERGED, "entity_id", message)
    if deleted := [end for end in (entity, into) if end.state.is_deleted]:
        message = f"{deleted[0].entity_id} is deleted. Restore it first."
        return Fault(reasons.ERROR_REASON_ENTITY_DELETED, "merge", message)
    if len(entity.state.merged_ids) + len(into.state.merged_ids) + 2 > MAX_MERGED_ENTITIES:
        message = f"At most {MAX_MERGED_ENTITIES} entities may be merged into one."
        return Fault(reasons.ERROR_REASON_LIMIT_EXCEEDED, "merge", message)
    return None


def refit(workspace: Workspace, before: TypeSchema, after: TypeSchema) -> int:
    """Returns how many entities had to be reduced again."""
    workspace.forget_entities()
    refitting = Refitting(workspace, before, after, after.version)
    if refitting.is_needed:
        workspace.apply_when_ready(refitting.steps())
    return refitting.replayed_count


class Refitting:
    def __init__(
        self,
        workspace: Workspace,
        before: TypeSchema,
        after: TypeSchema,
        position: int,
        on_replay: Callable[[str, Change], None] = lambda *_: None,
    ) -> None:
        self._workspace = workspace
        self._before = before
        self._after = after
        self._position = position
        self._on_replay = on_replay
        names = {*before.strategies, *after.strategies}
        self._restrategised = {n for n in names if after.strategy(n) != before.strategy(n)}
        self.is_needed = bool(self._restrategised) or not indexes_alike(before, after)
        self.replayed_count = 0

    def steps(self, leaving: Collection[str] = ()) -> Iterator[RowChanges]:
        connection, space = self._workspace.connection, self._workspace.space
        for status in (Status.LIVE, Status.DELETED) if self.is_needed else ():
            for page in entities.pages_of_type(
                connection, space, self._after.entity_type, status, ENTITIES_PER_STEP
            ):
                yield self._changes_for([e for e in page if e.entity_id not in leaving])

    def _changes_for(self, step: list[StoredEntity]) -> RowChanges:
        changes, history = RowChanges(), self._workspace.history(self._position)
        # Small, unmerged entities share their queries. Others go one at a time, to bound memory.
        together: dict[str, WorkingEntity] = {}
        for stored in step:
            entity = self._workspace.working_copy(stored, self._before)
            entity.load_everything()
            entity.schema = self._after
            if self._restrategised.isdisjoint(entity.state.mentioned_fields()):
                entity.save_entries(self._workspace.space, changes)
            elif stored.is_spilled or entity.state.merged_ids:
                members = [entity.entity_id, *entity.state.merged_ids]
                self._save(entity, history.replay(members, self._after), changes)
            else:
                together[entity.entity_id] = entity
        for entity_id, replay in history.replay_each(together, lambda _: self._after):
            self._save(together[entity_id], replay, changes)
        return changes

    def _save(self, entity: WorkingEntity, replay: Replay, changes: RowChanges) -> None:
        self._on_replay(entity.entity_id, adopt(entity, replay))
        entity.version = self._position
        entity.keyframe_if_due(self._workspace.space, changes)
        entity.save(self._workspace.space, changes)
        self.replayed_count += 1
