"""Starting `neotoma-server` in the background, for hosts that find none running, and stopping it.

Whoever locks the process file starts the server, which inherits the lock and holds it until it
ends. So hosts that start together start one server, and the ID in a locked file is never stale.
"""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Self

from neotoma import Key
from neotoma._client.connection import Endpoint, is_loopback, pin_path, read_pin
from neotoma._protocol.errors import NeotomaError
from neotoma._protocol.keys import KeyFileError, postgres_mark
from neotoma._protocol.signing import instance_id_of

_WAIT_SECONDS = 45
_POLL_SECONDS = 0.05
# The shell exits at once and leaves the server an orphan, out of reach of a host that ends its
# child's group or its descendants.
_DETACH = '"$@" >&2 & echo $!'


class LocalServer:
    def __init__(self, address: str, data_dir: Path) -> None:
        self._address = address
        self._data_dir = data_dir.absolute()
        stem = f"server-{address.rpartition(':')[2]}"
        self._process_file = self._data_dir / f"{stem}.pid"
        self.log_file = self._data_dir / f"{stem}.log"

    @classmethod
    def behind(cls, client: Endpoint) -> Self | None:
        """None if the client's server is plainly somebody else's to run."""
        session = client.session
        if client.tls or not is_loopback(session.address) or os.environ.get("NEOTOMA_DATABASE_URL"):
            return None
        return cls(session.address, session.data_dir)

    def launch(self) -> None:
        """Starts it if need be, and does not wait."""
        if not self._listens() and self._is_in_the_folder():
            self._start_unless_started()

    def ensure_running(self) -> None:
        if self._listens() or not self._is_in_the_folder():
            return
        self._start_unless_started()
        # Twice running, since a server that is starting tries its port out first.
        listened = False
        for _ in _polls(f"The server has not started in time. See {self.log_file}."):
            listens = self._listens()
            if listens and listened:
                return
            if not listens and not self._is_running():
                raise _failure(f"The server did not start. {self._last_words()}")
            listened = listens

    def stop(self) -> bool:
        """Waits until it has ended. False if none that was started here is running."""
        is_signalled = False
        for _ in _polls(f"The server has not stopped in time. See {self.log_file}."):
            if not self._is_running():
                break
            if not is_signalled and (process_id := self._process_file.read_text().strip()):
                with suppress(ProcessLookupError):
                    os.kill(int(process_id), signal.SIGTERM)
                is_signalled = True
        return is_signalled

    def _is_in_the_folder(self) -> bool:
        """Whether the folder's SQLite file is what belongs at the address. In place of a server on
        Postgres, or of a tunnel that is down, it would take writes that were meant for another."""
        folder, instance_key = self._data_dir, self._data_dir / "instance.pem"
        pinned = read_pin(pin_path(folder, self._address))
        if postgres_mark(folder).exists():
            return False
        if not instance_key.exists():
            return pinned is None
        with suppress(KeyFileError):  # The server says what is wrong with it.
            return pinned in (None, instance_id_of(Key.load(instance_key).public_key))
        return True

    def _listens(self) -> bool:
        host, _, port = self._address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=1).close()
        except (OSError, OverflowError):
            return False
        return True

    def _is_running(self) -> bool:
        if not self._process_file.exists():
            return False
        with self._process_lock() as unclaimed:
            return unclaimed is None

    def _start_unless_started(self) -> None:
        command = [program("neotoma-server"), "serve", "--listen", self._address]
        with self._process_lock() as unclaimed:
            if unclaimed is None:
                return
            unclaimed.truncate(0)
            with self.log_file.open("ab") as log:
                subprocess.run(
                    ["/bin/sh", "-c", _DETACH, "sh", *command, "--data-dir", self._data_dir],
                    cwd="/",
                    stdin=subprocess.DEVNULL,
                    stdout=unclaimed,
                    stderr=log,
                    pass_fds=[unclaimed.fileno()],
                    start_new_session=True,
                    check=False,
                )

    @contextmanager
    def _process_lock(self) -> Iterator[IO[bytes] | None]:
        """The locked file, or None if a server holds it."""
        try:
            self._data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            turns = self._process_file.with_suffix(".lock")
            with turns.open("ab") as turn, self._process_file.open("ab") as file:
                # One at a time, or a process that only looks would be taken for a server.
                fcntl.flock(turn, fcntl.LOCK_EX)
                yield file if _try_lock(file) else None
        except OSError as error:
            raise _failure(f"Cannot run a server in {self._data_dir}: {error.strerror}.") from None

    def _last_words(self) -> str:
        lines = self.log_file.read_text(errors="replace").splitlines()
        return f"The end of {self.log_file} says: {' '.join(lines[-1:])}"


def program(name: str) -> str:
    """The one installed with this package. A host's PATH seldom has it."""
    folders = [sysconfig.get_path("scripts"), str(Path(sys.argv[0]).parent), *os.get_exec_path()]
    absolute = os.pathsep.join(folder for folder in folders if os.path.isabs(folder))
    if found := shutil.which(name, path=absolute):
        return found
    raise _failure(f"Cannot find the program {name}. Put its folder on PATH.")


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _polls(complaint: str) -> Iterator[None]:
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        yield
        time.sleep(_POLL_SECONDS)
    raise _failure(complaint)


def _failure(message: str) -> NeotomaError:
    return NeotomaError("UNAVAILABLE", "LOCAL_SERVER", message)
