"""Applies reverts and unreverts, by replaying just what they reach.

Like a change of schema, it happens in the revert's own transaction, so it applies whole or not at
all. Each entity that it replays gets a keyframe, since none from before the revert can serve a read
from after it.
"""

from collections import defaultdict
from collections.abc import Iterator

from neotoma.v1 import error_pb2 as reasons
from neotoma_server.core.errors import Fault
from neotoma_server.core.limits import MAX_REVERTED_OBSERVATIONS
from neotoma_server.core.names import type_of
from neotoma_server.core.records import Record
from neotoma_server.core.reducer import Change, EntityState
from neotoma_server.core.references import reference_changes
from neotoma_server.core.replay import Replay
from neotoma_server.core.reverts import Revert
from neotoma_server.core.schemas import Catalog
from neotoma_server.store import entities, links, reverts
from neotoma_server.store.bounded import chunks
from neotoma_server.store.entities import StoredEntity
from neotoma_server.store.links import LinkRow
from neotoma_server.store.row_changes import RowChanges
from neotoma_server.store.working_entity import WorkingEntity
from neotoma_server.write.replay import ENTITIES_PER_STEP, Refitting, adopt
from neotoma_server.write.workspace import Affected, Outcome, Workspace


def apply_revert(workspace: Workspace, record: Record) -> Outcome:
    """Or an unrevert."""
    before = workspace.catalog
    workspace.catalog = before.patched([record])
    workspace.forget_entities()
    reverting = _Reverting(workspace, record, before)
    workspace.apply_when_ready(reverting.steps())
    for (old, new), entity_ids in reverting.moves.items():
        links.move(workspace.connection, workspace.space, entity_ids, old, new)
    outcome = Outcome(record, reverting.affected)
    if revert := workspace.catalog.reverts.by_id.get(record.observation_id):
        outcome.objection = reverting.objection(revert)
    elif revert := workspace.catalog.reverts.by_id.get(record.target or ""):
        outcome.decided_by(
            (workspace.catalog.reverts.undoing(revert) or revert.record).observation_id
        )
    return outcome


def apply_reverted(workspace: Workspace, record: Record) -> Outcome:
    """One that a revert covers as it arrives."""
    if record.observation.HasField("schema"):  # An unrevert will need it.
        workspace.catalog = workspace.catalog.patched([record])
    outcome = apply_nothing(workspace, record)
    outcome.reverted_by = workspace.catalog.reverts.covering(record)
    return outcome


def apply_nothing(workspace: Workspace, record: Record) -> Outcome:
    """For an observation that is reverted or erased. It still counts for its entities' versions."""
    if not record.entity_id:
        return Outcome(record, [Affected("")])
    near = workspace.entity(record.entity_id)
    far = workspace.entity(record.to_entity_id or record.entity_id)
    outcome = Outcome(record, [Affected(near.entity_id)])
    if record.to_entity_id:
        outcome.affected[0].other_entity_id = far.entity_id
    if far is not near:
        outcome.affected.append(
            Affected(far.entity_id, other_entity_id=near.entity_id, is_target=True)
        )
    workspace.touch(near, record.position)
    workspace.touch(far, record.position)
    return outcome


class _Reverting:
    """Works out the changes by reading alone, so that other spaces can carry on meanwhile."""

    def __init__(self, workspace: Workspace, record: Record, before: Catalog) -> None:
        self._workspace = workspace
        self._position = record.position
        self._before, self._after = before, workspace.catalog
        self._history = workspace.history(record.position)
        self._reach = reverts.Reach()
        # The last observation that still counts, on any entity that has been replayed.
        self._last_counted = 0
        # The revert is signalled even if it changes nothing.
        self.affected = [Affected("")]
        # The entities whose links must follow them, by their old and new survivor.
        self.moves: dict[tuple[str, str], list[str]] = defaultdict(list)

    def steps(self) -> Iterator[RowChanges]:
        connection, space = self._workspace.connection, self._workspace.space
        before, after, up_to = self._before.reverts, self._after.reverts, self._position - 1
        records = reverts.flipped(connection, space, before, after, up_to)
        self._reach = reverts.reach_of(connection, space, records, after, up_to)
        yield from map(self._entity_changes, chunks(self._reach.entity_ids, ENTITIES_PER_STEP))
        yield from map(self._link_changes, chunks(self._reach.links, ENTITIES_PER_STEP))
        for entity_type in self._after.types_changed_since(self._before):
            yield from self._schema_changes(entity_type)

    def objection(self, revert: Revert) -> Fault | None:
        observation, reach = revert.record.observation, self._reach
        if not (reach.observation_count or revert.is_ongoing):
            message = "It covers nothing that still counts."
            return Fault(reasons.ERROR_REASON_NOTHING_TO_REVERT, "revert", message)
        if reach.observation_count > MAX_REVERTED_OBSERVATIONS:
            message = (
                f"It covers over {MAX_REVERTED_OBSERVATIONS:,} observations. Split its window."
            )
            return Fault(reasons.ERROR_REASON_LIMIT_EXCEEDED, "revert", message)
        # An open window is meant to take whatever has come since.
        last = max(self._last_counted, 0 if revert.is_ongoing else reach.last_position)
        if observation.HasField("expected_version") and last > observation.expected_version:
            message = (
                f"The plan is out of date: it is of position {observation.expected_version}, and "
                f"the observation at {last} bears on it. Plan the revert again."
            )
            return Fault(reasons.ERROR_REASON_VERSION_MISMATCH, "expected_version", message)
        return None

    def _entity_changes(self, entity_ids: list[str]) -> RowChanges:
        workspace, changes = self._workspace, RowChanges()
        found = entities.by_ids(workspace.connection, workspace.space, entity_ids)
        # Small, unmerged entities share their queries. Others go one at a time, to bound memory.
        together: dict[str, WorkingEntity] = {}
        for entity_id in entity_ids:
            stored = found.get(entity_id) or StoredEntity(entity_id)
            entity = workspace.working_copy(stored, self._before.schema(type_of(entity_id)))
            entity.load_everything()
            entity.schema = self._after.schema(type_of(entity_id))
            members = self._reach.groups.get(entity_id)
            if members is None:
                self._save(entity, None, changes)
            elif members or stored.is_spilled:
                self._save(
                    entity, self._history.replay([entity_id, *members], entity.schema), changes
                )
            else:
                together[entity_id] = entity
        for entity_id, replay in self._history.replay_each(together, lambda e: together[e].schema):
            self._save(together[entity_id], replay, changes)
        return changes

    def _save(self, entity: WorkingEntity, replay: Replay | None, changes: RowChanges) -> None:
        """One that is merged into another has no replay."""
        entity_id, space, existed = entity.entity_id, self._workspace.space, entity.exists
        old, new = entity.survivor_id or entity_id, self._reach.regrouped.get(entity_id, entity_id)
        if old != new:
            self.moves[old, new].append(entity_id)
        entity.survivor_id, entity.version = None if replay else new, self._position
        affected = Affected(entity_id, other_entity_id=entity.survivor_id or "")
        if replay:
            self._last_counted = max(self._last_counted, replay.last_counted)
            affected.change = self._signalled(adopt(entity, replay), entity_id)
            affected.created = entity.exists and not existed
            affected.vanished = existed and not entity.exists
            entity.until_keyframe = 0
            entity.keyframe_if_due(space, changes)
        else:
            entity.state = EntityState()
        entity.save(space, changes)
        self.affected.append(affected)

    def _signalled(self, change: Change, entity_id: str) -> Change:
        """Without its values, which would fill the memory, unless other entities must hear."""
        if not any(reference_changes(change, self._after.schema(type_of(entity_id)))):
            change.effects = {}
        return change

    def _link_changes(self, from_ids: list[str]) -> RowChanges:
        space, changes = self._workspace.space, RowChanges()
        wanted = {(near, *link) for near in from_ids for link in self._reach.links[near]}
        deciding = {
            named: link
            for link in self._history.links_from(from_ids)
            if (named := (link.entity_id, link.link_kind, link.to_entity_id)) in wanted
        }
        merges = self._history.merges({end for near, _, far in deciding for end in (near, far)})
        rows = [
            LinkRow.of(space, link, merges.survivor(near), merges.survivor(far))
            for (near, _, far), link in deciding.items()
        ]
        if rows:
            links.queue(changes, rows)
        links.queue_removal(changes, space, wanted - deciding.keys())
        return changes

    def _schema_changes(self, entity_type: str) -> Iterator[RowChanges]:
        before, after = self._before.schema(entity_type), self._after.schema(entity_type)
        old, new = before.message.fields, after.message.fields
        fields = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
        of_schema = Affected("", Change(fields_changed=fields), entity_type=entity_type)
        self.affected.append(of_schema)

        def on_replay(entity_id: str, change: Change) -> None:
            self.affected.append(Affected(entity_id, self._signalled(change, entity_id)))

        refitting = Refitting(self._workspace, before, after, self._position, on_replay)
        yield from refitting.steps(leaving=self._reach.groups.keys() | self._reach.regrouped.keys())
        of_schema.entities_changed = refitting.replayed_count
