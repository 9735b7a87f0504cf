"""A real `neotoma-server` process, and clients of it."""

import json
import signal
import subprocess
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, ClassVar, Self

import neotoma
from neotoma.keys import OWNER, Key, key_path
from tests.harness.forks import Fork, Forks
from tests.harness.ports import LOOPBACK
from tests.harness.programs import INSTALLED, clean_environment
from tests.harness.waiting import wait_until

READY = "Neotoma is listening on "
WITH_METRICS = ("--metrics-listen", f"{LOOPBACK}:0")


class ServerExitedError(Exception):
    """The server ended before it was ready."""


class Server:
    """A context manager: entering starts it; leaving ends it, its siblings and their clients.

    Its data directory and its output are kept in `folder`. `options` are passed to `serve`.
    Given `programs`, it runs the `neotoma-server` in that folder, and is never a fork.
    """

    # The tests set this. The benchmarks do not, since they measure a start and its memory.
    forks: ClassVar[Forks | None] = None

    def __init__(
        self,
        folder: Path,
        database_url: str | None = None,
        *,
        port: int = 0,
        programs: Path | None = None,
        options: Sequence[str] = (),
    ) -> None:
        self.data_dir = folder / "data"
        self.database_url = database_url
        self.address = f"{LOOPBACK}:{port}"
        self._folder = folder
        self._programs = programs
        self._options = options
        self._log = folder / f"server-{uuid.uuid4().hex[:8]}.log"
        self._output = self._log.with_suffix(".out")
        self._process: subprocess.Popen[bytes] | Fork | None = None
        self._dependants = ExitStack()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        return self._launched().pid

    @property
    def env(self) -> dict[str, str]:
        """A whole environment in which `neotoma` speaks to this server as its owner."""
        return clean_environment() | {
            "NEOTOMA_ADDRESS": self.address,
            "NEOTOMA_DATA_DIR": str(self.data_dir),
        }

    def start(self) -> None:
        """Start, or start again on the same port and data, and wait until it is ready."""
        self.launch()
        self.wait_until_ready()

    def launch(self) -> None:
        """Start without waiting."""
        if self._process is not None and self._process.poll() is None:
            raise RuntimeError("The server is running already.")
        environment = clean_environment()
        if self.database_url:
            environment["NEOTOMA_DATABASE_URL"] = self.database_url
        program = str((self._programs or INSTALLED) / "neotoma-server")
        place = ["--listen", self.address, "--data-dir", str(self.data_dir)]
        command = [program, "serve", *self._options, *place]
        self._folder.mkdir(parents=True, exist_ok=True)
        # Files, since a pipe that nobody reads would fill up and block the server.
        with self._output.open("wb") as output, self._log.open("ab") as log:
            if self.forks and not self._programs:
                self._process = self.forks.launch(
                    command, self._folder, environment, self._output, self._log
                )
                return
            self._process = subprocess.Popen(
                command,
                cwd=self._folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=log,
            )

    def wait_until_ready(self) -> None:
        process = self._launched()
        wait_until(lambda: "\n" in self.output_text() or process.poll() is not None, "the server")
        first_line = self.output_text().partition("\n")[0]
        if not first_line.startswith(READY):
            raise ServerExitedError(f"The server did not start:\n{first_line}\n{self.log_text()}")
        self.address = first_line.removeprefix(READY)

    def wait(self) -> int:
        """Wait for the process to end, and return its exit status."""
        return self._launched().wait(timeout=60)

    def stop(self) -> int:
        """Send SIGTERM, and return the exit status."""
        self._launched().send_signal(signal.SIGTERM)
        return self.wait()

    def kill(self) -> None:
        """kill -9."""
        self._launched().kill()
        self.wait()

    def close(self) -> None:
        try:
            self._dependants.close()
        finally:
            if self._process is not None:
                self.kill()

    def sibling(self) -> "Server":
        """Start another process on the same database and data directory."""
        other = Server(
            self._folder, self.database_url, programs=self._programs, options=self._options
        )
        return self._dependants.enter_context(other)

    def client(self, key: Key | str | Path = OWNER) -> "neotoma.Client":
        client = neotoma.Client(self.address, key=key, data_dir=self.data_dir)
        return self._dependants.enter_context(client)

    def agent(self, name: str, *grants: str) -> "neotoma.Client":
        """Register a new key with grants such as "write:*". The CLI can use it with `--as`."""
        key = Key.generate()
        key.save(key_path(self.data_dir, name))
        with neotoma.Client(self.address, data_dir=self.data_dir) as owner:
            owner.register_key(name, key.public_key, allow=list(grants))
        return self.client(key)

    def log_text(self) -> str:
        """Standard error, from every start."""
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def logged(self, event: str) -> list[dict[str, Any]]:
        """The whole lines of the log that have this event."""
        entries = map(json.loads, self.log_text().split("\n")[:-1])
        return [entry for entry in entries if entry["event"] == event]

    def metrics(self) -> dict[str, float]:
        """By name and labels, as Prometheus is sent them. Needs `--metrics-listen`."""
        address = self.logged("serving metrics")[-1]["address"]
        with closing(HTTPConnection(address, timeout=60)) as connection:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
        samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
        return {name: float(value) for name, _, value in samples}

    def output_text(self) -> str:
        """Standard output, from the latest start."""
        return self._output.read_text(errors="replace")

    def _launched(self) -> subprocess.Popen[bytes] | Fork:
        if self._process is None:
            raise RuntimeError("The server has not been started.")
        return self._process
