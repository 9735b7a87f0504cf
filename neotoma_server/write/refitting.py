"""Updates a type's existing entities when its schema changes.

It happens in the patch's own transaction, so no reader sees a mix of old and new, and a crash
leaves neither the patch nor any of its effects.
"""

from collections.abc import Iterator
from itertools import groupby

from neotoma_server.core.index_entries import indexes_alike
from neotoma_server.core.replay import retracted_by
from neotoma_server.core.schemas import TypeSchema
from neotoma_server.store import entities, log, tables
from neotoma_server.store.entities import Status, StoredEntity
from neotoma_server.store.row_changes import RowChanges
from neotoma_server.write.restructuring import replay_into, retractions_of
from neotoma_server.write.working_entity import WorkingEntity
from neotoma_server.write.workspace import Workspace

_ENTITIES_PER_STEP = 500


def refit(workspace: Workspace, before: TypeSchema, after: TypeSchema) -> int:
    """Returns how many entities had to be reduced again."""
    workspace.forget_entities()
    refitting = _Refitting(workspace, before, after)
    if refitting.restrategised or not indexes_alike(before, after):
        workspace.apply_when_ready(map(refitting.changes_for, refitting.steps()))
    return refitting.replayed_count


class _Refitting:
    def __init__(self, workspace: Workspace, before: TypeSchema, after: TypeSchema) -> None:
        self._workspace = workspace
        self._before = before
        self._after = after
        self.restrategised = {
            name for name in after.strategies if after.strategy(name) != before.strategy(name)
        }
        self.replayed_count = 0

    def steps(self) -> Iterator[list[StoredEntity]]:
        table, workspace = tables.entities, self._workspace
        for status in (Status.LIVE, Status.DELETED):
            last_id = ""
            while step := entities.in_id_order(
                workspace.connection,
                workspace.space,
                table.c.entity_type == self._after.entity_type,
                table.c.status == status.value,
                after=last_id,
                limit=_ENTITIES_PER_STEP,
            ):
                yield step
                last_id = step[-1].entity_id

    def changes_for(self, step: list[StoredEntity]) -> RowChanges:
        changes = RowChanges()
        # Small, unmerged entities share their queries. Others go one at a time, to bound memory.
        together: dict[str, WorkingEntity] = {}
        for stored in step:
            entity = self._workspace.working_copy(stored, self._before)
            entity.load_everything()
            entity.schema = self._after
            if self.restrategised.isdisjoint(entity.state.mentioned_fields()):
                entity.save_entries(self._workspace.space, changes)
            elif stored.is_spilled or entity.state.merged_ids:
                members = [entity.entity_id, *entity.state.merged_ids]
                self._replay(dict.fromkeys(members, entity), changes)
            else:
                together[entity.entity_id] = entity
        self._replay(together, changes)
        return changes

    def _replay(self, by_member: dict[str, WorkingEntity], changes: RowChanges) -> None:
        workspace, position = self._workspace, self._after.version
        retracted = retracted_by(retractions_of(workspace, by_member, position))
        records = log.entity_records(workspace.connection, workspace.space, by_member, position)
        for entity, history in groupby(records, key=lambda record: by_member[record.entity_id]):
            own = {target for target in retracted if by_member[target[0]] is entity}
            replay_into(entity, entity.state.merged_ids, history, own)
            entity.version = position
            entity.keyframe_if_due(workspace.space, changes)
            entity.save(workspace.space, changes)
            self.replayed_count += 1
