"""What peers cost: the delay of a write, catching up, and a reconnect with nothing new."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from statistics import harmonic_mean, median

import psutil

from benchmarks.lab import ENGINES, Lab, wait_for_index
from benchmarks.results import Row, Table, Target
from benchmarks.stores import BATCH_SIZE, Neotoma
from benchmarks.suites.signals import p50s_ms
from benchmarks.workload import Workload
from neotoma import Client
from tests.harness.server import Server
from tests.harness.waiting import wait_until

PEER = "other"
# Signed at a time. Their updates need as many entities from before.
BATCHES_PER_STEP = 20


@dataclass(frozen=True)
class CaughtUp:
    receiver: Client
    written_per_second: float
    received_per_second: float
    sender_peak_mb: float
    receiver_peak_mb: float


def run(lab: Lab) -> Iterator[Table]:
    yield _delay(lab)
    backlog = lab.size(100_000, quick=20_000)
    rates, memory, reconnects = [], [], []
    same = Target("at most", 1.2)
    for engine in ENGINES:
        with ExitStack() as running:
            long, short = (_catch_up(lab, running, engine, n) for n in (backlog, backlog // 5))
            figures = lab.alternate(*(partial(_reconnect_ms, c.receiver) for c in (long, short)))
        speeds = [long.received_per_second], [long.written_per_second]
        rates.append(Row(engine, "observations/s", *speeds, Target("at least", 0.5)))
        memory += [
            Row(f"{engine}, sender", "MB", [long.sender_peak_mb], [short.sender_peak_mb], same),
            Row(
                f"{engine}, receiver", "MB", [long.receiver_peak_mb], [short.receiver_peak_mb], same
            ),
        ]
        reconnects.append(Row(engine, "ms", *figures, same))
    sizes = f"{backlog:,} observations", f"{backlog // 5:,} observations"
    yield Table(f"A peer catches up on {sizes[0]}", rates, "Syncing", f"Batches of {BATCH_SIZE}")
    yield Table("Peak memory while a peer catches up", memory, *sizes)
    yield Table("Reconnecting to a peer with nothing new, p50", reconnects, *sizes)


def _delay(lab: Lab) -> Table:
    workload, count, rows = Workload(), lab.size(200, quick=30), []

    def to_event_ms(written: Server, watched: Server) -> float:
        return p50s_ms(written, watched, workload.creations(count))[0]

    for engine in ENGINES:
        with lab.server(engine) as alone, lab.server(engine) as near, lab.server(engine) as far:
            Neotoma(alone)
            Neotoma(far)
            _link(near, far, on_demand=False)
            for way, ends in ("to", (far, near)), ("from", (near, far)):
                figures = lab.alternate(
                    partial(to_event_ms, *ends), partial(to_event_ms, alone, alone)
                )
                work = f"{engine}, {way} the side that dials"
                rows.append(Row(work, "ms", *figures, Target("at most", 4)))
    return Table("Write to event, p50", rows, "On the peer", "On a server with no peer")


def _link(dialling: Server, dialled: Server, *, on_demand: bool) -> Client:
    near, far = dialling.client(), dialled.client()
    far.add_peer(PEER, near.info().public_key)
    near.add_peer(PEER, far.info().public_key, address=dialled.address, on_demand=on_demand)
    if not on_demand:
        wait_until(lambda: near.info().position == far.info().position, "the link")
    return near


def _catch_up(lab: Lab, running: ExitStack, engine: str, backlog: int) -> CaughtUp:
    sender, receiver = (running.enter_context(lab.server(engine)) for _ in range(2))
    store = Neotoma(sender)  # Its seed is the first step.
    steps = range(1, backlog // (BATCHES_PER_STEP * BATCH_SIZE))
    written = harmonic_mean([store.batched_records_per_second(BATCHES_PER_STEP) for _ in steps])
    wait_for_index(sender)
    sender.stop()  # Otherwise its memory would be that of writing.
    sender.start()
    client = _link(receiver, sender, on_demand=True)
    processes, peaks_mb = [psutil.Process(each.pid) for each in (sender, receiver)], [0.0, 0.0]

    def sample(_progress: object) -> None:
        peaks_mb[:] = map(max, peaks_mb, (each.memory_info().rss / 1e6 for each in processes))

    started = time.perf_counter()
    received = client.sync_peer(PEER, on_progress=sample).received
    seconds = time.perf_counter() - started
    if received < backlog or client.digest().digest != sender.client().digest().digest:
        raise RuntimeError("The peer did not catch up.")
    return CaughtUp(client, written, received / seconds, *peaks_mb)


def _reconnect_ms(client: Client) -> float:
    seconds = []
    for _ in range(10):
        started = time.perf_counter()
        client.sync_peer(PEER)
        seconds.append(time.perf_counter() - started)
    return 1000 * median(seconds)
