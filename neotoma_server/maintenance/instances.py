"""Opens an instance that must be there already, and puts failures in the operator's words."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from neotoma._protocol.keys import KeyFileError
from neotoma_server.core.errors import Refusal, StartupError
from neotoma_server.data_folder import DATABASE, INSTANCE_KEY, check_whole, sharing
from neotoma_server.instance import Instance, open_instance
from neotoma_server.store import DatabaseFailure
from neotoma_server.store.sqlite import FileFailure


@contextmanager
def existing_instance(data_dir: Path, database_url: str | None) -> Iterator[Instance]:
    """For work that may go on beside a server."""
    check_exists(data_dir, database_url, "so pass --database-url")
    with sharing(data_dir), opened(data_dir, database_url) as instance:
        yield instance


def check_exists(data_dir: Path, database_url: str | None, advice: str) -> None:
    check_whole(data_dir)
    if not (data_dir / INSTANCE_KEY).exists():
        raise StartupError(f"{data_dir} is not a server's data folder: it has no {INSTANCE_KEY}.")
    if not database_url and not (data_dir / DATABASE).exists():
        raise StartupError(f"{data_dir} has no SQLite database, {advice}.")


@contextmanager
def opened(data_dir: Path, database_url: str | None) -> Iterator[Instance]:
    instance = open_instance(data_dir, database_url, must_exist=True)
    with closing(instance.database), in_plain_words():
        yield instance


@contextmanager
def in_plain_words() -> Iterator[None]:
    """What goes wrong within the block becomes one sentence."""
    try:
        yield
    except (Refusal, KeyFileError) as error:
        raise StartupError(str(error)) from None
    except (DatabaseFailure, FileFailure) as error:
        cause = str(getattr(error, "orig", error)).strip().splitlines()[0].rstrip(".")
        raise StartupError(f"The database failed: {cause}.") from None
    except OSError as error:
        raise StartupError(f"Cannot use {error.filename or 'a file'}: {error.strerror}.") from None
