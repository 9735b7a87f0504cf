"""Opens the database that the operator chose, and brings it up to date."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, inspect

from neotoma_server.core.errors import StartupError
from neotoma_server.core.limits import DEFAULT_STALL_SECONDS
from neotoma_server.store import shards
from neotoma_server.store.database import Database

_PACKAGE = Path(__file__).resolve().parent.parent
_VERSIONS = "neotoma_version"


def open_database(
    database_url: str | None, data_dir: Path, stall_seconds: float = DEFAULT_STALL_SECONDS
) -> Database:
    # Imported here because a driver costs start-up time and memory.
    if database_url:
        from neotoma_server.store.postgres import Postgres

        return Postgres(database_url, stall_seconds)
    from neotoma_server.store.sqlite import Sqlite

    return Sqlite(data_dir / "neotoma.db", stall_seconds)


def open_replica(replica_url: str) -> Database:
    from neotoma_server.store.postgres import Postgres

    return Postgres(replica_url, is_replica=True)


def migrate(connection: Connection, revision: str = "head") -> None:
    # A wheel carries the migrations inside the package; a checkout keeps them beside it.
    folder = _PACKAGE / "migrations"
    if not folder.exists():
        folder = _PACKAGE.parent / "alembic"
    options = {"version_table": _version_table(connection)}
    config = Config(attributes={"connection": connection, **options})
    config.set_main_option("script_location", str(folder).replace("%", "%%"))

    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    current = MigrationContext.configure(connection, opts=options).get_current_revision()
    if current is not None and current not in known:
        raise StartupError(
            f"The database is newer than this server (revision {current}), so upgrade Neotoma."
        )
    if current == known[0]:
        return
    if is_sharded := bool(shards.distributed(connection)):
        shards.allow_changes(connection)
    command.upgrade(config, revision)
    if is_sharded:
        shards.distribute(connection)  # The tables that are new.


def _version_table(connection: Connection) -> str:
    """In Postgres, Alembic's usual table may be another application's, so we have our own.

    A database that the first release made keeps the usual one. That is where the first release
    looks, and so learns that the database has become too new for it.
    """
    tables = set(inspect(connection).get_table_names())
    is_of_first_release = {"heads", "peer_progress"} <= tables and _VERSIONS not in tables
    is_ours = is_of_first_release or connection.dialect.name == "sqlite"
    return "alembic_version" if is_ours else _VERSIONS
