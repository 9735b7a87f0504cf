"""Who is using a data folder. The locks are on the folder itself, and end with their process."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from neotoma._protocol.keys import postgres_mark
from neotoma_server.core.errors import StartupError

DATABASE = "neotoma.db"
INSTANCE_KEY = "instance.pem"
# Exists while a restore moves files, when the folder holds parts of two instances.
RESTORING = "restore-unfinished"


@contextmanager
def sharing(data_dir: Path) -> Iterator[None]:
    """For servers, and for commands that may run beside them."""
    refusal = f"A restore or a copy is using {data_dir}. Wait for it to end."
    with _locked(data_dir, fcntl.LOCK_SH, refusal):
        check_whole(data_dir)
        yield


@contextmanager
def alone_in(data_dir: Path, advice: str) -> Iterator[None]:
    refusal = f"A server or another command is using {data_dir}. {advice}"
    with _locked(data_dir, fcntl.LOCK_EX, refusal):
        yield


def note_engine(data_dir: Path, is_postgres: bool) -> None:
    with suppress(OSError):  # A folder that only holds keys may be read-only.
        if is_postgres:
            postgres_mark(data_dir).touch()
        else:
            postgres_mark(data_dir).unlink(missing_ok=True)


def check_whole(data_dir: Path) -> None:
    if (data_dir / RESTORING).exists():
        raise StartupError(f"A restore into {data_dir} was cut off. Run it again, with --replace.")


@contextmanager
def _locked(data_dir: Path, mode: int, refusal: str) -> Iterator[None]:
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(data_dir, os.O_RDONLY)
    except OSError as error:
        raise StartupError(f"Cannot use the data folder {data_dir}: {error.strerror}.") from None
    try:
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartupError(refusal) from None
        except OSError as error:
            # Some network file systems lock no folders. Only Postgres can be served from those.
            if mode == fcntl.LOCK_EX:
                raise StartupError(f"Cannot lock {data_dir}: {error.strerror}.") from None
        yield
    finally:
        os.close(descriptor)
