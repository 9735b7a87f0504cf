"""What signals cost: their delay, idle streams, catching up, and a consumer that stalls."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from statistics import median

import grpc
import psutil

from benchmarks.lab import Lab
from benchmarks.results import Row, Table, Target
from benchmarks.stores import BATCH_SIZE, Neotoma
from benchmarks.workload import Record, Workload
from neotoma.v1.event_pb2 import Scope
from neotoma.v1.event_service_pb2 import WatchRequest, WatchResponse
from neotoma.v1.event_service_pb2_grpc import EventServiceStub
from neotoma.v1.write_service_pb2_grpc import WriteServiceStub
from tests.harness.proxy import Proxy
from tests.harness.server import Server
from tests.harness.wire import CHANNEL_OPTIONS, Signer, open_channel

CLIENTS = 32
IDLE_STREAMS = 1000
IDLE_CONNECTIONS = 10
HEARTBEAT_SECONDS = 5  # The server's default.
TIMEOUT_SECONDS = 600


def run(lab: Lab) -> Iterator[Table]:
    yield _delay(lab)
    yield _idle_cost(lab)
    yield _catching_up(lab)
    yield Table("Memory that streams add to a server", [_idle_memory(lab), _stalled_memory(lab)])


def _delay(lab: Lab) -> Table:
    rows: list[Row] = []
    workload, count = Workload(), lab.size(300, quick=50)
    with lab.server("Postgres") as server:
        Neotoma(server)
        for work, bound in ("Same server", 1.25), ("Across servers", 2):
            watched = server.sibling() if rows else server
            rounds = [
                p50s_ms(server, watched, workload.creations(count)) for _ in range(1 + lab.rounds)
            ]
            events, replies = zip(*rounds[1:], strict=True)
            rows.append(Row(f"{work}, p50", "ms", events, replies, Target("at most", bound)))
    return Table("Signal delay on Postgres", rows, "Write to event", "Write to acknowledgement")


def p50s_ms(written: Server, watched: Server, records: list[Record]) -> tuple[float, float]:
    """From sending each write to its event, and to its acknowledgement."""
    signer = Signer(written)
    requests = [signer.request([record.as_observation()]) for record in records]
    arrivals: SimpleQueue[float] = SimpleQueue()
    to_event, to_reply = [], []

    def consume(stream: Iterator[WatchResponse]) -> None:
        for response in stream:
            if response.events:
                arrivals.put(time.perf_counter())

    with ThreadPoolExecutor(1) as pool, open_channel(watched) as far, open_channel(written) as near:
        pool.submit(consume, _watch(far, Signer(watched), WatchRequest())[0])
        stub = WriteServiceStub(near)
        for request in requests:
            started = time.perf_counter()
            stub.Write(request, metadata=signer.metadata, timeout=TIMEOUT_SECONDS)
            to_reply.append(time.perf_counter() - started)
            to_event.append(arrivals.get(timeout=TIMEOUT_SECONDS) - started)
    return 1000 * median(to_event), 1000 * median(to_reply)


def _idle_cost(lab: Lab) -> Table:
    calls = CLIENTS * lab.size(100, quick=20)
    with lab.server("Postgres") as server:
        store = Neotoma(server)

        def writes_per_second(streams: int) -> float:
            with _idle_streams(server, streams, over_seconds=HEARTBEAT_SECONDS):
                return store.writes_per_second(calls, CLIENTS)

        rates = lab.alternate(lambda: writes_per_second(IDLE_STREAMS), lambda: writes_per_second(0))

    with (
        Proxy(lab.postgres.create_database()) as proxy,
        Server(lab.new_folder(), proxy.target) as server,
    ):
        store = Neotoma(server)

        def round_trips(streams: int) -> list[float]:
            store.settle()  # Or the first side would also count the indexing of the seed.
            with _idle_streams(server, streams):
                before, end = proxy.request_count, time.monotonic() + 2 * HEARTBEAT_SECONDS
                store.write_p50_ms(100)
                time.sleep(max(0, end - time.monotonic()))
                return [proxy.request_count - before]

        trips = round_trips(IDLE_STREAMS), round_trips(1)
    # The server's own timers may tick once more in one window than in the other.
    same = Target("at most", 1.02)
    rows = [
        Row(f"Single writes, {CLIENTS} clients", "writes/s", *rates, Target("at least", 0.9)),
        Row(
            "Database round trips in 10 s with 100 writes, against 1 stream", "trips", *trips, same
        ),
    ]
    return Table("Idle streams on Postgres", rows, f"With {IDLE_STREAMS:,}", "Without")


def _catching_up(lab: Lab) -> Table:
    batches, singles = lab.size(50, quick=10), CLIENTS * lab.size(60, quick=20)
    writes, after_batches, after_singles = [], [], []
    with lab.server("Postgres") as server, open_channel(server) as channel:
        store, signer = Neotoma(server), Signer(server)

        def now() -> str:
            return _watch(channel, signer, WatchRequest())[1]

        def events_per_second(cursor: str, count: int) -> float:
            started = time.perf_counter()
            _read(_watch(channel, signer, WatchRequest(cursor=cursor))[0], count)
            return count / (time.perf_counter() - started)

        for _ in range(1 + lab.rounds):
            cursor = now()
            writes.append(store.batched_records_per_second(batches))
            after_batches.append(events_per_second(cursor, batches * BATCH_SIZE))
            cursor = now()
            store.writes_per_second(singles, CLIENTS)
            after_singles.append(events_per_second(cursor, singles))
    rows = [
        Row(f"A log of {what}", "events/s", reads[1:], writes[1:], Target("at least", 5))
        for what, reads in (("batches", after_batches), ("single writes", after_singles))
    ]
    return Table("Catching up on Postgres", rows, "Reading", f"Writing batches of {BATCH_SIZE}")


def _idle_memory(lab: Lab) -> Row:
    with lab.server("Postgres") as server:
        Neotoma(server)
        before = _resident_mb(server)
        with _idle_streams(server, IDLE_STREAMS):
            time.sleep(HEARTBEAT_SECONDS + 1)
            added = _resident_mb(server) - before
    return Row(f"{IDLE_STREAMS:,} idle streams", "MB", [added], target=Target("at most", 100))


def _stalled_memory(lab: Lab) -> Row:
    count = lab.size(100_000, quick=20_000)
    # Otherwise the consumer's gRPC would widen its window and hold the events itself.
    options = (*CHANNEL_OPTIONS, ("grpc.http2.bdp_probe", 0))
    with lab.server("Postgres") as server, grpc.insecure_channel(server.address, options) as far:
        store = Neotoma(server)
        before = _resident_mb(server)
        stream, _ = _watch(far, Signer(server), WatchRequest())
        for _ in range(count // (20 * BATCH_SIZE)):
            store.batched_records_per_second(20)
        added = _resident_mb(server) - before
        _read(stream, count)
    work = f"A consumer that stops reading for {count:,} events"
    return Row(work, "MB", [added], target=Target("at most", 20))


@contextmanager
def _idle_streams(server: Server, count: int, over_seconds: float = 0) -> Iterator[None]:
    """Opened over a heartbeat's period, their heartbeats fall evenly on any later moment."""
    signer, started = Signer(server), time.monotonic()
    with ExitStack() as stack:
        channels = [stack.enter_context(open_channel(server)) for _ in range(IDLE_CONNECTIONS)]
        streams = []
        for number in range(count):
            time.sleep(max(0, started + over_seconds * number / count - time.monotonic()))
            request = WatchRequest(scope=Scope(entity_types=[f"quiet{number}"]))
            streams.append(_watch(channels[number % IDLE_CONNECTIONS], signer, request))
        yield
    if count:
        time.sleep(1)  # Closing them must not slow the next measurement.


def _watch(
    channel: grpc.Channel, signer: Signer, request: WatchRequest
) -> tuple[Iterator[WatchResponse], str]:
    """An established stream, and its starting cursor. Dropping the stream cancels it."""
    stub = EventServiceStub(channel)
    stream = stub.Watch(request, metadata=signer.metadata, timeout=TIMEOUT_SECONDS)
    return stream, next(stream).cursor


def _read(stream: Iterator[WatchResponse], count: int) -> None:
    while count > 0:
        count -= len(next(stream).events)


def _resident_mb(server: Server) -> float:
    return psutil.Process(server.pid).memory_info().rss / 1e6
