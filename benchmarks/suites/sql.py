"""A group-by should cost little more than listing its entities."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from decimal import Decimal
from functools import partial

from benchmarks.lab import ENGINES, Lab, wait_for_index
from benchmarks.memory import PeakMemory
from benchmarks.results import Row, Table, Target
from neotoma import Client, facts
from tests.harness.server import Server

BATCH = 1000
QUERY = "SELECT status, year(due), count(*) AS bills, sum(amount) FROM bill GROUP BY ALL"


def run(lab: Lab) -> Iterator[Table]:
    size, times, peaks = lab.size(100_000, quick=10_000), [], []
    for engine in ENGINES:
        with lab.server(engine) as server:
            client = server.client()
            fill(client, size)
            wait_for_index(server)
            figures = lab.alternate(
                *(partial(_seconds, read, client, size) for read in (group, list_all))
            )
            times.append(Row(engine, "s", *figures, Target("at most", 1.5)))
            peaks.append(Row(engine, "MB", [peak_megabytes(server)], (), Target("at most", 500)))
    yield Table(f"A group-by over {size:,} entities", times, "SQL", "Listing them")
    yield Table("The most memory that `neotoma sql` holds for it", peaks)


def fill(client: Client, size: int) -> None:
    for first in range(0, size, BATCH):
        client.write(facts("bill", _bill(n), key=str(n)) for n in range(first, first + BATCH))


def _bill(n: int) -> dict[str, object]:
    return {
        "amount": Decimal(n) / 100,
        "due": date(2026, 1, 1) + timedelta(days=n % 1000),
        "status": ("draft", "sent", "paid")[n % 3],
        "items": n % 17,
        "memo": f"Bill number {n}, for the usual supplies",
    }


def group(client: Client) -> int:
    return sum(row["bills"] for row in client.sql(QUERY))


def list_all(client: Client) -> int:
    return sum(1 for _ in client.list("bill", page_size=BATCH))


def _seconds(read: Callable[[Client], int], client: Client, size: int) -> float:
    started = time.perf_counter()
    assert read(client) == size
    return time.perf_counter() - started


def peak_megabytes(server: Server) -> float:
    command = [sys.executable, "-c", "from neotoma._main import main; main()", "sql", QUERY]
    with (
        subprocess.Popen(command, env=server.env, stdout=subprocess.DEVNULL) as process,
        PeakMemory(process.pid) as peak,
    ):
        assert process.wait() == 0
    return peak.megabytes
