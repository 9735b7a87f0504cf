"""Opens an instance that must be there already, and puts failures in the operator's words.

A progress bar on standard error, if that is a terminal.

Gives the owner a new key, for someone who has the server's files.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import Progress
from sqlalchemy.exc import DBAPIError

from neotoma.keys import OWNER, Key, KeyFileError, key_path
from neotoma.v1.access_pb2 import Agent
from neotoma_server.core.errors import Refusal, StartupError
from neotoma_server.core.names import EVERYTHING, INSTANCE_NAME
from neotoma_server.data_folder import DATABASE, INSTANCE_KEY, check_whole, sharing
from neotoma_server.instance import Instance, as_owner, open_instance
from neotoma_server.store import settings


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
    except (DBAPIError, sqlite3.Error) as error:
        cause = str(getattr(error, "orig", error)).strip().splitlines()[0].rstrip(".")
        raise StartupError(f"The database failed: {cause}.") from None
    except OSError as error:
        raise StartupError(f"Cannot use {error.filename or 'a file'}: {error.strerror}.") from None


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with how much is done."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done: bar.update(task, completed=done)


def recover_owner(data_dir: Path, database_url: str | None) -> Path:
    """Safe to repeat if interrupted. Any old key file is kept beside the new one."""
    path, key = key_path(data_dir, OWNER), Key.generate()
    with (
        existing_instance(data_dir, database_url) as instance,
        instance.database.writing() as connection,
    ):
        settings.lock(connection)
        owner = settings.definitions(connection, Agent)[EVERYTHING, OWNER]
        try:
            if path.exists():
                path.rename(path.with_suffix(f".replaced-by-{key.public_key.hex()[:8]}"))
            key.save(path)
        except (OSError, KeyFileError) as error:
            raise StartupError(str(error)) from None
        owner.former_keys.append(owner.public_key)
        owner.public_key = key.public_key
        settings.define(
            connection, EVERYTHING, OWNER, as_owner(owner), INSTANCE_NAME, "owner key recovered"
        )
        connection.commit()
    return path
