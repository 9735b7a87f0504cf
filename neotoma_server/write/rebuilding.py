"""Makes all of a space's derived state again, from its log alone.

It is one transaction. Readers see the old state until it commits, and an interruption changes
nothing. The log is not touched, so positions, cursors and checkpoints stay valid.
"""

from collections.abc import Callable

from sqlalchemy import delete

from neotoma.v1.event_pb2 import Event
from neotoma_server.core.errors import log_damaged
from neotoma_server.core.records import Record
from neotoma_server.core.schemas import Catalog
from neotoma_server.instance import Instance
from neotoma_server.store import stored_writes, tables
from neotoma_server.store.stored_writes import StoredWrite
from neotoma_server.write.appending import add_events, events_of
from neotoma_server.write.outcomes import Affected, Outcome
from neotoma_server.write.reducing import reduce_records
from neotoma_server.write.workspace import Workspace


def rebuild(instance: Instance, space: str, on_progress: Callable[[int, int], None]) -> None:
    """`on_progress` is given the position that has been reached, and the last."""
    with instance.database.writing() as connection:
        workspace = Workspace(instance, connection, space, Catalog())
        size, position = workspace.head.position, 0
        workspace.note_direct_change()
        for table in tables.DERIVED:
            connection.execute(delete(table).where(table.c.space == space))
        on_progress(position, size)
        for page in stored_writes.pages(connection, space, size):
            _prefetch(workspace, page)
            for write in page:
                position = _checked_end(write, position)
                _reduce(workspace, write)
            workspace.forget_entities()
            workspace.forget_observations()
            workspace.event_batches.clear()
            on_progress(position, size)
        if position != size:
            raise log_damaged(position + 1)
        workspace.head = workspace.head._replace(schema_position=workspace.catalog.position)
        workspace.commit("")


def _prefetch(workspace: Workspace, page: list[StoredWrite]) -> None:
    workspace.load_entities({row.entity_id for write in page for row in write.observations} - {""})


def _checked_end(write: StoredWrite, after: int) -> int:
    """State that was built around a gap would hide the loss."""
    positions = [row.position for row in write.observations]
    if not positions or positions != list(range(after + 1, after + 1 + len(positions))):
        raise log_damaged(after + 1)
    return after + len(positions)


def _reduce(workspace: Workspace, write: StoredWrite) -> None:
    events: list[Event] = []
    run: list[Record] = []
    chains = {row.position: row.chain for row in write.observations}

    def end_run() -> None:
        if run:
            events.extend(events_of(workspace, reduce_records(workspace, run), chains))
            run.clear()

    for row in write.observations:
        record = write.record(row)
        if not write.is_erased(row):
            run.append(record)
            continue
        end_run()
        events.extend(events_of(workspace, [_outcome_of_erased(workspace, record)], chains))
    end_run()
    add_events(workspace, write.observations[-1].position, chains, events)


def _outcome_of_erased(workspace: Workspace, record: Record) -> Outcome:
    """It says nothing any more, but it still counts for its entities' versions."""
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
