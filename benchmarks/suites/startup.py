"""How soon the server is ready, and how much memory it idles in."""

import time
from collections.abc import Iterator
from contextlib import closing

import psutil

from benchmarks.lab import ENGINES, Lab
from benchmarks.results import Row, Table, Target
from tests.harness.server import Server


def run(lab: Lab) -> Iterator[Table]:
    rows = []
    for engine in ENGINES:
        first, again, memory = zip(*(_round(lab, engine) for _ in range(lab.rounds)), strict=True)
        rows += [
            Row(f"{engine}, first start", "s", first, target=Target("at most", 2)),
            Row(f"{engine}, later start", "s", again, target=Target("at most", 2)),
            Row(f"{engine}, idle memory", "MB", memory, target=Target("at most", 150)),
        ]
    yield Table("Starting and idling", rows)


def _round(lab: Lab, engine: str) -> tuple[float, float, float]:
    with closing(lab.server(engine)) as server:
        first_seconds = _time_start(server)
        time.sleep(lab.size(1000, quick=200) / 1000)
        # After the first start, which has also loaded and run the migrations.
        resident_megabytes = psutil.Process(server.pid).memory_info().rss / 1e6
        server.stop()
        return first_seconds, _time_start(server), resident_megabytes


def _time_start(server: Server) -> float:
    started = time.perf_counter()
    server.start()
    return time.perf_counter() - started
