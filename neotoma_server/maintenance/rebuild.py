"""`neotoma-server rebuild`."""

from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from neotoma_server.instance import Instance
from neotoma_server.maintenance.existing import existing_instance
from neotoma_server.store import log, settings
from neotoma_server.write.rebuilding import rebuild


def rebuild_spaces(data_dir: Path, database_url: str | None, wanted: list[str]) -> None:
    with existing_instance(data_dir, database_url) as instance:
        with instance.database.reading() as connection:
            spaces = settings.spaces(connection)
        for unknown in sorted(set(wanted) - set(spaces)):
            raise log.space_not_found(unknown)
        for space in wanted or spaces:
            size = _rebuild_showing_progress(instance, space)
            print(f"Rebuilt the space {space} from {size:,} observations.")


def _rebuild_showing_progress(instance: Instance, space: str) -> int:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(f"Rebuilding {space}")
        rebuild(instance, space, lambda done, size: bar.update(task, completed=done, total=size))
        return int(bar.tasks[0].completed)
