"""Updates a type's existing entities when its schema changes.

It happens in the patch's own transaction, so no reader sees a mix of old and new, and a crash
leaves neither the patch nor any of its effects.
"""

from neotoma_server.core.index_entries import indexes_alike
from neotoma_server.core.replay import replay
from neotoma_server.core.schemas import TypeSchema
from neotoma_server.store import entities, log, tables
from neotoma_server.write.workspace import Workspace

_ENTITIES_PER_STEP = 500


def refit(workspace: Workspace, before: TypeSchema, after: TypeSchema) -> int:
    """Returns how many entities had to be reduced again."""
    workspace.forget_entities()
    restrategised = {
        name for name in after.strategies if after.strategy(name) != before.strategy(name)
    }
    if not restrategised and indexes_alike(before, after):
        return 0

    connection, space = workspace.connection, workspace.space
    of_type = tables.entities.c.entity_type == after.entity_type
    replayed, last_id = 0, ""
    while step := entities.in_id_order(
        connection, space, of_type, after=last_id, limit=_ENTITIES_PER_STEP
    ):
        for stored in step:
            entity = workspace.working_copy(stored, before)
            entity.load_everything()
            entity.schema = after
            if not restrategised.isdisjoint(entity.state.fields):
                history = log.entity_records(connection, space, [entity.entity_id], after.version)
                entity.state = replay(history, after)
                entity.version = after.version
                replayed += 1
            entity.save(space, workspace.changes)
        workspace.flush()
        last_id = step[-1].entity_id
    return replayed
