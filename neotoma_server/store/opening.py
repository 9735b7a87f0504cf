"""Opens the database that the operator chose, and brings it up to date."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from neotoma_server.core.errors import StartupError
from neotoma_server.store.database import Database

_PACKAGE = Path(__file__).resolve().parent.parent


def open_database(database_url: str | None, data_dir: Path) -> Database:
    # Imported here because a driver costs start-up time and memory.
    if database_url:
        from neotoma_server.store.postgres import Postgres

        return Postgres(database_url)
    from neotoma_server.store.sqlite import Sqlite

    return Sqlite(data_dir / "neotoma.db")


def open_replica(replica_url: str) -> Database:
    from neotoma_server.store.postgres import Postgres

    return Postgres(replica_url, is_replica=True)


def migrate(connection: Connection, revision: str = "head") -> None:
    # A wheel carries the migrations inside the package; a checkout keeps them beside it.
    folder = _PACKAGE / "migrations"
    if not folder.exists():
        folder = _PACKAGE.parent / "alembic"
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(folder).replace("%", "%%"))

    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    current = MigrationContext.configure(connection).get_current_revision()
    if current is not None and current not in known:
        raise StartupError(
            f"The database is newer than this server (revision {current}), so upgrade Neotoma."
        )
    if current != known[0]:
        command.upgrade(config, revision)
