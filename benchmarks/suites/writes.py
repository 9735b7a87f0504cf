"""What the guarantees cost: signed, checked, logged and reduced writes beside plain upserts."""

from collections.abc import Callable, Iterator
from contextlib import closing

from benchmarks import plain_postgres
from benchmarks.lab import Lab
from benchmarks.results import Row, Table, Target
from benchmarks.stores import BATCH_SIZE, Neotoma, PlainPostgres, PlainSqlite, RemoteStore

CLIENTS = 32
CONCURRENT_WRITES = f"Single writes, {CLIENTS} clients"
BATCHES = f"Batches of {BATCH_SIZE}, 1 client"


def run(lab: Lab) -> Iterator[Table]:
    calls = CLIENTS * lab.size(100, quick=20)
    batches = lab.size(50, quick=10)
    yield _on_postgres(lab, calls, batches)
    yield _on_sqlite(lab, calls, batches)


def _on_postgres(lab: Lab, calls: int, batches: int) -> Table:
    with (
        lab.server("Postgres") as server,
        plain_postgres.running(lab.postgres.create_database()) as address,
    ):
        ours, plain = Neotoma(server), PlainPostgres(address)

        def row(
            work: str, unit: str, target: Target, measure: Callable[[RemoteStore], float]
        ) -> Row:
            figures = lab.alternate(lambda: measure(ours), lambda: measure(plain))
            return Row(work, unit, *figures, target)

        rows = [
            row(
                "Single writes, 1 client, p50",
                "ms",
                Target("at most", 2),
                lambda store: store.write_p50_ms(calls // 8),
            ),
            row(
                CONCURRENT_WRITES,
                "writes/s",
                Target("at least", 1),
                lambda store: store.writes_per_second(calls, CLIENTS),
            ),
            row(
                BATCHES,
                "records/s",
                Target("at least", 0.4),
                lambda store: store.batched_records_per_second(batches),
            ),
            row(
                f"Gets, {CLIENTS} clients",
                "gets/s",
                Target("at least", 0.9),
                lambda store: store.gets_per_second(calls, CLIENTS),
            ),
        ]
    return Table("Writes and gets on Postgres", rows, baseline_name="Plain JSONB behind gRPC")


def _on_sqlite(lab: Lab, calls: int, batches: int) -> Table:
    with lab.server("SQLite") as server, closing(PlainSqlite(lab.new_folder())) as plain:
        ours = Neotoma(server)
        singly = lab.alternate(
            lambda: ours.writes_per_second(calls, CLIENTS), lambda: plain.writes_per_second(calls)
        )
        batched = lab.alternate(
            lambda: ours.batched_records_per_second(batches), lambda: plain.writes_per_second(calls)
        )
    rows = [
        Row(CONCURRENT_WRITES, "writes/s", *singly, Target("at least", 0.3)),
        Row(BATCHES, "records/s", *batched, Target("at least", 1.5)),
    ]
    return Table("Writes on SQLite", rows, baseline_name="sqlite3, one row per commit")
