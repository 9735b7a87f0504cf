"""A log ten times as long: its writes, memory and disk, and the commands that go through it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from statistics import harmonic_mean

import psycopg

from benchmarks.lab import ENGINES, Lab, wait_for_index
from benchmarks.memory import PeakMemory
from benchmarks.results import Row, Table, Target
from benchmarks.stores import BATCH_SIZE, SEED_BATCHES, Neotoma
from benchmarks.whole_log import costs_of_commands
from tests.harness.server import Server

# The others have no target for their speed.
AS_FAST_AS_WRITES = ("verify", "rebuild")


def run(lab: Lab) -> Iterator[Table]:
    size, batches = lab.size(1_000_000, quick=20_000), lab.size(SEED_BATCHES, quick=3)
    rates, footprints, commands = [], [], []
    for engine in ENGINES:
        with lab.server(engine) as small, lab.server(engine) as large:
            empty_bytes = _disk_bytes(large)
            stores = Neotoma(large), Neotoma(small)
            _fill(stores[1], small, size // 10)
            with PeakMemory(large.pid) as memory:
                written = _fill(stores[0], large, size)
                disk_kb = (_disk_bytes(large) - empty_bytes) / size / 1000
                figures = lab.alternate(
                    *(partial(s.batched_records_per_second, batches) for s in stores)
                )
            small.stop()
            rates.append(Row(engine, "records/s", *figures, Target("at least", 0.85)))
            footprints += [
                Row(f"{engine}, disk for each", "kB", [disk_kb], target=Target("at most", 1.5)),
                _memory(f"{engine}, server's memory while writing", memory.megabytes, 300),
            ]
            length = large.client().info().position or size
            # In a short log, a command's time is mostly that of starting Python.
            for command, cost in () if lab.quick else costs_of_commands(lab, large):
                target = Target("at least", 1) if command in AS_FAST_AS_WRITES else None
                work, rate = f"{engine}, {command}", length / cost.seconds
                commands.append(Row(work, "observations/s", [rate], [written], target))
                footprints.append(_memory(f"{engine}, memory for {command}", cost.peak_mb, 500))
    yield Table("Batches, as the log grows", rates, f"{size:,} observations", f"{size // 10:,}")
    yield Table(f"Disk and peak memory, with {size:,} observations", footprints)
    if commands:
        yield Table(f"Through {size:,} observations", commands, "The command", "Writing them")


def _fill(store: Neotoma, server: Server, size: int) -> float:
    """Returns the rate. The seed was the first step."""
    steps = range(1, size // (SEED_BATCHES * BATCH_SIZE))
    rates = [store.batched_records_per_second(SEED_BATCHES) for _ in steps]
    wait_for_index(server)
    return harmonic_mean(rates) if rates else 0


def _memory(work: str, megabytes: float, most: int) -> Row:
    return Row(work, "MB", [megabytes], target=Target("at most", most))


def _disk_bytes(server: Server) -> int:
    """Without the write-ahead log, whose size does not follow the data's."""
    if not server.database_url:
        with closing(sqlite3.connect(server.data_dir / "neotoma.db")) as file:
            pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return int(file.execute(pages).fetchone()[0])
    with psycopg.connect(server.database_url) as connection:
        ((size,),) = connection.execute("SELECT pg_database_size(current_database())")
        return int(size)
