"""Opens an instance that must be there already."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy.exc import OperationalError

from neotoma_server.core.errors import Refusal, StartupError
from neotoma_server.instance import Instance, open_instance


@contextmanager
def existing_instance(data_dir: Path, database_url: str | None) -> Iterator[Instance]:
    """What goes wrong within the block becomes one sentence for the operator."""
    if not (data_dir / "instance.pem").exists():
        raise StartupError(f"{data_dir} is not a server's data folder: it has no instance.pem.")
    if not database_url and not (data_dir / "neotoma.db").exists():
        raise StartupError(f"{data_dir} has no SQLite database, so pass --database-url.")
    instance = open_instance(data_dir, database_url, must_exist=True)
    with closing(instance.database):
        try:
            yield instance
        except Refusal as refusal:
            raise StartupError(refusal.message) from None
        except OperationalError as error:
            cause = str(error.orig).strip().splitlines()[0].rstrip(".")
            raise StartupError(f"The database failed: {cause}.") from None
