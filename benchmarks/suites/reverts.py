"""A revert should cost what it touches, and nothing once it is in force.

Each engine's space is filled once, and measured at a tenth of its size and again when it is full.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from itertools import islice

from benchmarks.lab import ENGINES, Lab, wait_for_index
from benchmarks.load import Endpoint
from benchmarks.memory import PeakMemory
from benchmarks.results import Row, Table, Target
from benchmarks.stores import Neotoma
from neotoma import Client, facts
from neotoma.v1.observation_pb2 import Citation, Facts, Observation
from neotoma.v1.value_pb2 import Value
from tests.harness.server import Server
from tests.harness.wire import Signer

BATCH_SIZE = 1000
# What the rogue writes in each round.
OBSERVATIONS, ENTITIES = 500, 200
REVERTS_IN_FORCE = 100
# The bulk of the log has this many observations on each entity, which is quicker to store.
FILLER_HISTORY = 20


def run(lab: Lab) -> Iterator[Table]:
    size = lab.size(1_000_000, quick=20_000)
    yield Table(
        "One write, p50",
        [_ordinary_write(lab, engine) for engine in ENGINES],
        f"{REVERTS_IN_FORCE} reverts in force",
        "None",
    )
    for engine in ENGINES:
        with lab.server(engine) as server:
            rogue = server.agent("rogue", "write:*")
            written = _fill(server, "import", (str(n) for n in range(size // 10)))
            among_few = _small_reverts(lab, server, rogue)
            rows = _large_revert(server, engine, written)
            yield Table(f"Reverting {size // 10:,} observations", rows, "Revert", "Writing them")
            _fill(server, "", (str(n // FILLER_HISTORY) for n in range(size - size // 10)))
            among_many = _small_reverts(lab, server, rogue)
            yield Table(
                f"Planning and reverting {OBSERVATIONS} observations",
                [Row(engine, "ms", among_many, among_few, Target("at most", 1.5))],
                f"Among {size:,}",
                f"Among {size // 10:,}",
            )


def _fill(server: Server, source: str, keys: Iterable[str]) -> float:
    """Returns the server's rate. The values are numbers, which leaves search nothing to do."""
    signer, remaining = Signer(server), iter(keys)
    endpoint = Endpoint(server.address, "/neotoma.v1.WriteService/Write", signer.metadata)
    said, cited = Facts(fields={"n": Value(integer=1)}), Citation(name=source) if source else None
    count = seconds = 0.0
    with ThreadPoolExecutor(1) as sender:  # The next batch is signed while this one is stored.
        sending = sender.submit(list[float])
        while batch := list(islice(remaining, BATCH_SIZE)):
            request = signer.request(
                Observation(entity_type="meter", key=key, facts=said, source=cited) for key in batch
            )
            seconds += sum(sending.result()) / 1000
            sending = sender.submit(endpoint.latencies_ms, [request.SerializeToString()])
            count += len(batch)
        seconds += sum(sending.result()) / 1000
    wait_for_index(server)
    return count / seconds


def _small_reverts(lab: Lab, server: Server, rogue: Client) -> list[float]:
    """Milliseconds. Each round, but the first, counts, and each has entities of its own."""
    owner, figures = server.client(), []
    for _ in range(1 + lab.rounds):
        since = datetime.now(UTC)
        keys = [f"{since} {n % ENTITIES}" for n in range(OBSERVATIONS)]
        owner.write(facts("meter", {"n": 1}, key=key) for key in keys)
        rogue.write(facts("meter", {"n": -1}, key=key) for key in keys)
        wait_for_index(server)
        started = time.perf_counter()
        plan = owner.plan_revert(writer="rogue", since=since)
        owner.revert(plan)
        figures.append(1000 * (time.perf_counter() - started))
        assert plan.observation_count == OBSERVATIONS
    return figures[1:]


def _large_revert(server: Server, engine: str, written: float) -> list[Row]:
    owner, is_over = server.client(), threading.Event()
    owner.create_space("other")

    def longest_write_elsewhere_ms() -> float:
        longest = 0.0
        with Client(server.address, space="other", data_dir=server.data_dir) as other:
            while not is_over.wait(0.05):
                started = time.perf_counter()
                other.store("meter", {"n": 1}, key="other")
                longest = max(longest, time.perf_counter() - started)
        return 1000 * longest

    with PeakMemory(server.pid) as memory, ThreadPoolExecutor(1) as threads:
        elsewhere = threads.submit(longest_write_elsewhere_ms)
        try:
            started = time.perf_counter()
            plan = owner.plan_revert(source="import")
            planned = time.perf_counter()
            owner.revert(plan)
            ended = time.perf_counter()
        finally:
            is_over.set()
    rate, unit = plan.observation_count / (ended - planned), "observations/s"
    return [
        Row(f"{engine}, the revert", unit, [rate], [written], Target("at least", 1)),
        Row(f"{engine}, its plan", unit, [plan.observation_count / (planned - started)], [written]),
        Row(f"{engine}, server's memory", "MB", [memory.megabytes], target=Target("at most", 500)),
        Row(f"{engine}, longest write in another space", "ms", [elsewhere.result()]),
    ]


def _ordinary_write(lab: Lab, engine: str) -> Row:
    with lab.server(engine) as with_reverts, lab.server(engine) as without:
        stores = Neotoma(with_reverts), Neotoma(without)
        owner = with_reverts.client()
        # Open-ended, so that no window rules them out.
        for number in range(REVERTS_IN_FORCE):
            owner.revert(owner.plan_revert(source=f"feed {number}", ongoing=True))
        for server in (with_reverts, without):
            wait_for_index(server)
        count = lab.size(200, quick=30)
        figures = lab.alternate(*(partial(store.write_p50_ms, count) for store in stores))
    return Row(engine, "ms", *figures, Target("at most", 1.05))
