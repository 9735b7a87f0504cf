"""A real `neotoma web` process."""

import json
import signal
import subprocess
import uuid
from typing import Self

from tests.harness.ports import LOOPBACK
from tests.harness.programs import INSTALLED
from tests.harness.server import Server
from tests.harness.waiting import wait_until


class Web:
    """A context manager. `options` are passed to the command."""

    def __init__(self, server: Server, *options: str) -> None:
        self._output = server.data_dir.parent / f"web-{uuid.uuid4().hex[:8]}.out"
        self._log = self._output.with_suffix(".log")
        command = [INSTALLED / "neotoma", "web", "--json", "--listen", f"{LOOPBACK}:0", *options]
        with self._output.open("wb") as output, self._log.open("wb") as log:
            self._process = subprocess.Popen(command, env=server.env, stdout=output, stderr=log)

    def __enter__(self) -> Self:
        wait_until(lambda: self._printed() or self._process.poll() is not None, "neotoma web")
        if not self._printed():
            raise RuntimeError(f"neotoma web did not start:\n{self.log_text()}")
        self.url = self._printed()[0]["url"]
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    @property
    def link(self) -> str:
        """The sign-in link that has not been used yet."""
        return self._printed()[-1]["sign_in"]

    def stop(self, number: int = signal.SIGTERM) -> int:
        self._process.send_signal(number)
        return self._process.wait(timeout=60)

    def log_text(self) -> str:
        return self._log.read_text(errors="replace")

    def _printed(self) -> list[dict[str, str]]:
        *lines, _ = self._output.read_text().split("\n")
        return list(map(json.loads, lines))
