"""`neotoma-server rebuild`: makes a space's derived state again, from its log alone.

It is one transaction. Readers see the old state until it commits, and an interruption changes
nothing. The log is not touched, so positions, cursors and checkpoints stay valid. It must have been
checked: the state that is thrown away may be the last good copy of what a damaged log has lost.
"""

from collections.abc import Callable
from pathlib import Path

from neotoma.v1.event_service_pb2 import WatchResponse
from neotoma_server.core.errors import StartupError
from neotoma_server.core.limits import MIB
from neotoma_server.core.records import Record
from neotoma_server.core.schemas import Catalog
from neotoma_server.instance import Instance
from neotoma_server.maintenance.instances import existing_instance
from neotoma_server.maintenance.progress import progress
from neotoma_server.proofs.damage import Damaged
from neotoma_server.proofs.log_checks import LogChecks
from neotoma_server.store import log, settings, surveys, writes
from neotoma_server.store.writes import StoredWrite
from neotoma_server.write.log import add_events, store_events
from neotoma_server.write.reduction import reduce_records
from neotoma_server.write.reverts import apply_nothing
from neotoma_server.write.workspace import Workspace

# Entities are kept until this much has been read, or the page ends.
_BYTES_BETWEEN_SAVES = 8 * MIB


def rebuild_spaces(data_dir: Path, database_url: str | None, wanted: list[str]) -> None:
    with existing_instance(data_dir, database_url) as instance:
        with instance.database.reading() as connection:
            spaces = settings.spaces(connection)
        if unknown := set(wanted) - set(spaces):
            raise log.space_not_found(min(unknown))
        for space in dict.fromkeys(wanted or spaces):
            with progress(f"Rebuilding {space}", _checked_size(instance, space)) as on_progress:
                size = rebuild(instance, space, on_progress)
            print(f"Rebuilt the space {space} from {size:,} observations.", flush=True)


def _checked_size(instance: Instance, space: str) -> int:
    """Writers are not kept waiting for this part."""
    try:
        with instance.database.reading() as connection:
            checks = LogChecks(connection, instance.instance_id, space)
            with progress(f"Checking the log of {space}", checks.claimed_size) as on_progress:
                for _ in checks.run():
                    on_progress(checks.checked)
    except Damaged as found:
        raise StartupError(
            f"The log of the space {space} is damaged at position {found.damage.position}. "
            f"{found} Its state is left as it was. Restore a backup."
        ) from None
    return checks.checked


def rebuild(instance: Instance, space: str, on_progress: Callable[[int], None]) -> int:
    """Returns the log's size. `on_progress` is given the position that has been reached."""
    with instance.database.writing() as connection:
        workspace = Workspace(instance, connection, space, Catalog())
        workspace.note_direct_change()
        surveys.drop_derived(connection, space)
        for page in writes.pages(connection, space, workspace.head.position):
            _reduce_page(workspace, page)
            on_progress(page[-1].observations[-1].position)
        workspace.commit("")
    return workspace.head.position


def _reduce_page(workspace: Workspace, page: list[StoredWrite]) -> None:
    workspace.load_entities({row.entity_id for write in page for row in write.observations} - {""})
    size_bytes = 0
    for write in page:
        size_bytes += _reduce(workspace, write)
        if size_bytes > _BYTES_BETWEEN_SAVES or write is page[-1]:
            workspace.forget_entities()
            workspace.forget_observations()
            workspace.event_batches.clear()
            size_bytes = 0


def _reduce(workspace: Workspace, write: StoredWrite) -> int:
    """Returns the size of its observations."""
    size_bytes = 0
    events = WatchResponse()
    run: list[Record] = []
    chains = {row.position: row.chain for row in write.observations}

    def end_run() -> None:
        if run:
            add_events(events, workspace, reduce_records(workspace, run), chains)
            run.clear()

    for row in write.observations:
        record = write.record(row)
        size_bytes += len(row.body) if row.body is not None else record.observation.ByteSize()
        if not write.is_erased(row):
            run.append(record)
            continue
        end_run()
        add_events(events, workspace, [apply_nothing(workspace, record)], chains)
    end_run()
    last = write.observations[-1]
    store_events(events, workspace, last.position, last.chain)
    return size_bytes
