"""`neotoma-server copy`: every row but the search indexes, from one moment, in one transaction."""

import shlex
from contextlib import closing
from pathlib import Path

from neotoma_server.core.errors import StartupError
from neotoma_server.data_folder import alone_in, note_engine, sharing
from neotoma_server.maintenance.instances import check_exists, opened
from neotoma_server.maintenance.progress import progress
from neotoma_server.store import Connection, transfer
from neotoma_server.store.postgres import Postgres

_WRITING_SERVER = (
    "Stop it first, since what it wrote during the copy would be left behind. "
    "To try the move out while it runs, pass --rehearse."
)


def copy_to_postgres(data_dir: Path, database_url: str, is_rehearsal: bool) -> None:
    check_exists(data_dir, None, "so there is nothing to copy")
    with (
        sharing(data_dir) if is_rehearsal else alone_in(data_dir, _WRITING_SERVER),
        closing(Postgres(database_url)) as postgres,
        opened(data_dir, None) as instance,
        instance.database.reading() as source,
        postgres.migrating() as target,
    ):
        _check_unused(target, postgres.description)
        copied = transfer.copy_everything(
            source, target, lambda name, count: progress(f"Copying {name}", count)
        )
        target.commit()
        if not is_rehearsal:
            note_engine(data_dir, is_postgres=True)
    print(
        f"Copied the instance {instance.instance_id} to {postgres.description}: "
        f"{copied.observation_count:,} observations in {copied.space_count:,} space(s)."
    )
    if is_rehearsal:
        print("It lacks whatever has been written since. To move for good, drop that database,")
        print("stop the server, and copy again.")
    else:
        print("From now on, always serve it from there, with the same data folder for its keys:")
        print(f"  neotoma-server serve --data-dir {shlex.quote(str(data_dir))} --database-url URL")
        print("The SQLite file is unchanged. Do not serve it again: the two logs would part.")


def _check_unused(target: Connection, description: str) -> None:
    if not transfer.is_unused(target):
        raise StartupError(
            f"The database {description} has an instance in it, or tables of the same names. "
            "Create an empty one to copy into."
        )
