"""What the guarantees cost: signed, checked, logged and reduced writes beside plain upserts, and
beside the last release, which is installed from this repository's history."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from benchmarks import plain_postgres
from benchmarks.lab import Lab
from benchmarks.results import Row, Table, Target
from benchmarks.stores import (
    BATCH_SIZE,
    WRITES_PER_CALL,
    Neotoma,
    PlainPostgres,
    PlainSqlite,
    RemoteStore,
)
from tests.harness import release
from tests.harness.server import Server

CLIENTS = 32
ONE_CLIENT = "Single writes, 1 client, p50"
CONCURRENT_WRITES = f"Single writes, {CLIENTS} clients"
BATCHES = f"Batches of {BATCH_SIZE}, 1 client"
GETS = f"Gets, {CLIENTS} clients"

Measure = Callable[[Neotoma], float]


def run(lab: Lab) -> Iterator[Table]:
    calls = CLIENTS * lab.size(100, quick=20)
    batches = lab.size(50, quick=10)
    yield from _on_postgres(lab, calls, batches)
    yield from _on_sqlite(lab, calls, batches)
    yield _on_two_spaces(lab, calls)


def _on_postgres(lab: Lab, calls: int, batches: int) -> Iterator[Table]:
    with (
        lab.server("Postgres") as server,
        lab.server("Postgres", release.programs()) as old_server,
        plain_postgres.running(lab.postgres.create_database()) as address,
    ):
        ours, plain = Neotoma(server), PlainPostgres(address)
        old = Neotoma(old_server, programs=release.programs())

        def on_all(measure: Callable[[RemoteStore], float]) -> list[list[float]]:
            return lab.take_turns(*_turns(measure, ours, old), partial(measure, plain))

        def on_both(measure: Measure) -> tuple[list[float], list[float]]:
            return lab.alternate(*_turns(measure, ours, old))

        alone = on_all(lambda store: store.write_p50_ms(calls // 8))
        singly = on_all(lambda store: store.writes_per_second(calls, CLIENTS))
        batched = on_all(lambda store: store.batched_records_per_second(batches))
        gets = on_all(lambda store: store.gets_per_second(calls, CLIENTS))
        (sharing,) = _turns(lambda store: store.shared_writes_per_second(2 * calls, CLIENTS), ours)
        shared = lab.alternate(sharing, lambda: plain.writes_per_second(calls, CLIENTS))
        threaded = on_both(lambda store: store.threaded_writes_per_second(calls, CLIENTS))
        crowded = on_both(lambda store: store.get_p99_beside_large_writes_ms(batches // 2))
        indexed = on_both(lambda store: store.indexed_records_per_second(batches))

    many = f"{CLIENTS} writers, {WRITES_PER_CALL} writes to a call"
    rows = [
        Row(ONE_CLIENT, "ms", alone[0], alone[2], Target("at most", 2.2)),
        Row(CONCURRENT_WRITES, "writes/s", singly[0], singly[2], Target("at least", 0.7)),
        Row(many, "writes/s", *shared, Target("at least", 1.2)),
        Row(BATCHES, "records/s", batched[0], batched[2]),
        Row(GETS, "gets/s", gets[0], gets[2], Target("at least", 0.9)),
    ]
    yield Table("Writes and gets on Postgres", rows, baseline_name="Plain JSONB behind gRPC")
    rows = [
        Row(ONE_CLIENT, "ms", alone[0], alone[1]),
        Row(CONCURRENT_WRITES, "writes/s", singly[0], singly[1]),
        Row(
            f"{CLIENTS} threads, one Python client", "writes/s", *threaded, Target("at least", 1.8)
        ),
        Row(BATCHES, "records/s", batched[0], batched[1], Target("at least", 1.6)),
        Row(f"{BATCHES}, until search has them all", "records/s", *indexed),
        Row(GETS, "gets/s", gets[0], gets[1]),
        Row("A get beside writes of 1,000, p99", "ms", *crowded, Target("at most", 1)),
    ]
    yield Table("Against the release, on Postgres", rows, baseline_name="The release")


def _on_sqlite(lab: Lab, calls: int, batches: int) -> Iterator[Table]:
    with (
        lab.server("SQLite") as server,
        lab.server("SQLite", release.programs()) as old_server,
        closing(PlainSqlite(lab.new_folder())) as plain,
    ):
        stores = Neotoma(server), Neotoma(old_server)

        def on_all(measure: Measure) -> list[list[float]]:
            return lab.take_turns(*_turns(measure, *stores), lambda: plain.writes_per_second(calls))

        singly = on_all(lambda store: store.writes_per_second(calls, CLIENTS))
        batched = on_all(lambda store: store.batched_records_per_second(batches))
    rows = [
        Row(CONCURRENT_WRITES, "writes/s", singly[0], singly[2]),
        Row(BATCHES, "records/s", batched[0], batched[2]),
    ]
    yield Table("Writes on SQLite", rows, baseline_name="sqlite3, one row per commit")
    rows = [
        Row(CONCURRENT_WRITES, "writes/s", singly[0], singly[1]),
        Row(BATCHES, "records/s", batched[0], batched[1], Target("at least", 1.6)),
    ]
    yield Table("Against the release, on SQLite", rows, baseline_name="The release")


def _on_two_spaces(lab: Lab, calls: int) -> Table:
    def total(stores: list[Neotoma]) -> float:
        loads = [store.prepared_writes(calls // 2, CLIENTS // 2) for store in stores]
        with ThreadPoolExecutor(len(loads)) as pool:
            started = time.perf_counter()
            list(pool.map(lambda load: load(), loads))
            rate = calls / (time.perf_counter() - started)
        for store in stores:
            store.settle()
        return rate

    def two_spaces(server: Server) -> list[Neotoma]:
        server.client().create_space("other")
        return [Neotoma(server), Neotoma(server, "other")]

    url = lab.postgres.create_database()
    with (
        Server(lab.new_folder(), url, options=["--workers", "2"]) as two,
        lab.server("Postgres") as one,
    ):
        figures = lab.alternate(partial(total, two_spaces(two)), partial(total, two_spaces(one)))
    rows = [Row(f"{CONCURRENT_WRITES}, half in each space", "writes/s", *figures)]
    return Table("Two spaces on Postgres", rows, "Two workers", "One worker")


def _turns(measure: Measure, *stores: Neotoma) -> list[Callable[[], float]]:
    """After its turn each catches up with its search index, so as not to slow the next side."""

    def turn(store: Neotoma) -> float:
        figure = measure(store)
        store.settle()
        return figure

    return [partial(turn, store) for store in stores]
