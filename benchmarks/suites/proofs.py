"""What proof costs: the Merkle tree in a write, and the commands that go through a whole log."""

import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import harmonic_mean
from typing import NamedTuple

import psutil

from benchmarks.lab import ENGINES, Lab
from benchmarks.results import Row, Table, Target
from benchmarks.stores import BATCH_SIZE, Neotoma
from tests.harness.programs import ROOT
from tests.harness.server import Server

# Signed at a time. Their updates need as many entities from before.
BATCHES_PER_STEP = 20
SAMPLE_SECONDS = 0.05
# The others have no target for their speed.
AS_FAST_AS_WRITES = ("verify", "rebuild")


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def run(lab: Lab) -> Iterator[Table]:
    yield _tree(lab)
    size = lab.size(1_000_000, quick=10_000)
    rates, memory = [], []
    for engine in ENGINES:
        with lab.server(engine) as server:
            store = Neotoma(server)  # Its seed is the first step.
            steps = range(1, size // (BATCHES_PER_STEP * BATCH_SIZE))
            written = harmonic_mean(
                [store.batched_records_per_second(BATCHES_PER_STEP) for _ in steps]
            )
            for command, cost in _whole_log_costs(lab, server):
                work = f"{engine}, {command}"
                target = Target("at least", 1) if command in AS_FAST_AS_WRITES else None
                rates.append(Row(work, "observations/s", [size / cost.seconds], [written], target))
                memory.append(Row(work, "MB", [cost.peak_mb], target=Target("at most", 500)))
    yield Table(f"Through {size:,} observations", rates, "The command", f"Batches of {BATCH_SIZE}")
    yield Table(f"Peak memory, with {size:,} observations", memory)


def _tree(lab: Lab) -> Table:
    count, batches, rows = lab.size(400, quick=50), lab.size(BATCHES_PER_STEP, quick=3), []
    programs, target = _treeless_programs(lab), Target("at most", 1.1)
    for engine in ENGINES:
        with lab.server(engine) as whole, lab.server(engine, programs) as treeless:
            stores = Neotoma(whole), Neotoma(treeless)
            if treeless.client().verify(only="server").sound:
                raise RuntimeError("The baseline has built a tree.")
            singly = lab.alternate(*(partial(store.write_p50_ms, count) for store in stores))
            batched = lab.alternate(*(partial(_batch_ms, store, batches) for store in stores))
        rows += [
            Row(f"{engine}, single write, p50", "ms", *singly, target),
            Row(f"{engine}, batch of {BATCH_SIZE}, mean", "ms", *batched, target),
        ]
    return Table("The Merkle tree's share of a write", rows, "With the tree", "Without")


def _batch_ms(store: Neotoma, batches: int) -> float:
    return 1000 * BATCH_SIZE / store.batched_records_per_second(batches)


def _treeless_programs(lab: Lab) -> Path:
    program = lab.new_folder() / "neotoma-server"
    command = shlex.join([sys.executable, "-m", "benchmarks.treeless_server"])
    program.write_text(f'#!/bin/sh\ncd {shlex.quote(str(ROOT))} && exec {command} "$@"\n')
    program.chmod(0o700)
    return program.parent


def _whole_log_costs(lab: Lab, server: Server) -> Iterator[tuple[str, Cost]]:
    digest = server.client().digest().digest
    server.stop()  # Otherwise its memory would be that of writing.
    server.start()
    yield "verify", _cost(server, "neotoma", "verify", beside=server.pid)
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


def _cost(server: Server, *command: str, beside: int | None = None) -> Cost:
    """The memory of the process `beside` counts too."""
    started, peak_bytes = time.perf_counter(), 0
    with subprocess.Popen(command, env=server.env, stdout=subprocess.DEVNULL) as running:
        processes = [psutil.Process(pid) for pid in (running.pid, beside) if pid]
        while running.poll() is None:
            try:
                peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in processes))
            except psutil.ZombieProcess:
                break
            time.sleep(SAMPLE_SECONDS)
    if running.returncode:
        raise RuntimeError(f"{' '.join(command[:2])} failed.")
    return Cost(time.perf_counter() - started, peak_bytes / 1e6)
