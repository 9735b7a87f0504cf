"""`neotoma-server rebuild`."""

from pathlib import Path

from neotoma_server.core.errors import StartupError
from neotoma_server.instance import Instance
from neotoma_server.maintenance.existing import existing_instance
from neotoma_server.maintenance.progress import progress
from neotoma_server.proofs.damage import Damaged
from neotoma_server.proofs.log_checks import LogChecks
from neotoma_server.store import log, settings
from neotoma_server.write.rebuilding import rebuild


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
