"""`neotoma import` of a CSV file, beside batch writes of the same records."""

import csv
import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import psutil

from benchmarks.lab import ENGINES, Lab
from benchmarks.load import Endpoint
from benchmarks.results import Row, Table, Target
from benchmarks.stores import BATCH_SIZE
from benchmarks.workload import ENTITY_TYPE, SCHEMA, Record, Workload
from tests.harness.programs import INSTALLED
from tests.harness.server import Server
from tests.harness.wire import Signer

# The baseline is signed this many batches at a time, while its clock is stopped.
SIGNED_AHEAD = 100
SAMPLING_SECONDS = 0.05


def run(lab: Lab) -> Iterator[Table]:
    count = lab.size(1_000_000, quick=10_000)
    path = lab.new_folder() / "accounts.csv"
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(next(_records(1)).fields))
        writer.writeheader()
        writer.writerows(record.fields for record in _records(count))
    rates, memory = [], []
    for engine in ENGINES:
        with lab.server(engine) as server:
            baseline = _batch_rate(server, count)
        with lab.server(engine) as server:
            _writer(server)
            for work, added, target in (
                ("first import", count, Target("at least", 0.7)),
                ("the same file again", 0, None),
            ):
                seconds, peak_mb = _import(server, path, added)
                title = f"{engine}, {work}"
                rates.append(Row(title, "rows/s", [count / seconds], [baseline], target))
                memory.append(Row(title, "MB", [peak_mb], target=Target("at most", 300)))
    yield Table(f"Importing {count:,} CSV rows", rates, "Import", f"Batches of {BATCH_SIZE}")
    yield Table("The client's peak memory in those imports", memory)


def _records(count: int) -> Iterator[Record]:
    workload = Workload()
    for _ in range(count):
        key = workload.random.randbytes(8).hex()
        yield Record(key, {"id": key, **workload.record(key).fields})


def _writer(server: Server) -> tuple[Signer, Endpoint]:
    """Defines the schema too."""
    signer = Signer(server)
    endpoint = Endpoint(server.address, "/neotoma.v1.WriteService/Write", signer.metadata)
    endpoint.p50_ms([signer.request([SCHEMA]).SerializeToString()])
    with server.client() as client:
        client.define_schema(ENTITY_TYPE, {"id": "text"})
    return signer, endpoint


def _batch_rate(server: Server, count: int) -> float:
    signer, endpoint = _writer(server)
    observations = map(Record.as_observation, _records(count))
    batches = iter(lambda: list(islice(observations, BATCH_SIZE)), [])
    seconds = 0.0
    while requests := [
        signer.request(batch).SerializeToString() for batch in islice(batches, SIGNED_AHEAD)
    ]:
        seconds += len(requests) / endpoint.calls_per_second(requests, clients=1)
    return count / seconds


def _import(server: Server, path: Path, expected_added: int) -> tuple[float, float]:
    """The whole command's seconds, and its peak resident megabytes."""
    arguments = ["import", str(path), "--type", ENTITY_TYPE, "--key-column", "id", "--json"]
    started, peak_bytes = time.perf_counter(), 0
    with subprocess.Popen(
        [str(INSTALLED / "neotoma"), *arguments], env=server.env, stdout=subprocess.PIPE
    ) as command:
        process = psutil.Process(command.pid)
        while command.returncode is None:
            with suppress(psutil.NoSuchProcess):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            with suppress(subprocess.TimeoutExpired):
                printed, _ = command.communicate(timeout=SAMPLING_SECONDS)
    seconds = time.perf_counter() - started
    if command.returncode or json.loads(printed)["observations_added"] != expected_added:
        raise RuntimeError(f"The import did not add {expected_added:,} observations: {printed!r}")
    return seconds, peak_bytes / 1e6
