"""Times the commands that go through a whole log."""

import subprocess
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.lab import Lab
from benchmarks.memory import PeakMemory
from tests.harness.server import Server


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def costs_of_commands(lab: Lab, server: Server) -> Iterator[tuple[str, Cost]]:
    digest = server.client().digest().digest
    server.stop()  # Otherwise its memory would be that of writing.
    server.start()
    yield "verify", _cost(server, "neotoma", "verify", beside=[server.pid])
    server.stop()
    place = ["--database-url", server.database_url] if server.database_url else []
    yield "rebuild", _cost(server, "neotoma-server", "rebuild", *place)
    if not server.database_url:
        yield "backup", _cost(server, "neotoma-server", "backup", str(lab.new_folder() / "backup"))
        server.database_url = lab.postgres.create_database()
        yield "copy", _cost(server, "neotoma-server", "copy", "--to", server.database_url)
    server.start()
    if server.client().digest().digest != digest:
        raise RuntimeError("The digest has changed.")


def _cost(server: Server, *command: str, beside: Sequence[int] = ()) -> Cost:
    """The memory of the processes `beside` counts too."""
    started = time.perf_counter()
    with (
        subprocess.Popen(command, env=server.env, stdout=subprocess.DEVNULL) as running,
        PeakMemory(running.pid, *beside) as memory,
    ):
        if running.wait():
            raise RuntimeError(f"{' '.join(command[:2])} failed.")
    return Cost(time.perf_counter() - started, memory.megabytes)
