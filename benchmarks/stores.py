"""Neotoma and its baselines, each able to time the same work on the same records."""

import json
import sqlite3
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import cycle, takewhile
from pathlib import Path

from benchmarks import plain_postgres
from benchmarks.lab import wait_for_index
from benchmarks.load import Endpoint
from benchmarks.workload import SCHEMA, Record, Workload
from neotoma.v1.entity_service_pb2 import GetEntityRequest
from neotoma.v1.write_service_pb2 import BatchWriteRequest, WriteRequest
from neotoma.v1.write_service_pb2_grpc import WriteServiceStub
from tests.harness.programs import INSTALLED, ROOT
from tests.harness.server import Server
from tests.harness.wire import Signer, open_channel

BATCH_SIZE = 100
# As the clients send them.
WRITES_PER_CALL = 16
# Entities that exist before anything is timed. Gets read these.
SEED_BATCHES = 20


class RemoteStore(ABC):
    """A store behind gRPC. Each measurement encodes its requests before the clock starts."""

    def __init__(self, put: Endpoint, put_many: Endpoint, get: Endpoint) -> None:
        self._put, self._put_many, self._get = put, put_many, get
        self._workload = Workload()
        self._get_requests = [
            request
            for _ in range(SEED_BATCHES)
            for request in self._seed(self._workload.creations(BATCH_SIZE))
        ]

    def write_p50_ms(self, count: int) -> float:
        return self._put.p50_ms(self._single_writes(count))

    def writes_per_second(self, count: int, clients: int) -> float:
        return self.prepared_writes(count, clients)()

    def prepared_writes(self, count: int, clients: int) -> Callable[[], float]:
        return partial(self._put.calls_per_second, self._single_writes(count), clients=clients)

    def batched_records_per_second(self, batches: int) -> float:
        return BATCH_SIZE * self._put_many.calls_per_second(self._batches(batches), clients=1)

    def gets_per_second(self, count: int, clients: int) -> float:
        requests = self._workload.random.choices(self._get_requests, k=count)
        return self._get.calls_per_second(requests, clients=clients)

    def _batches(self, count: int, size: int = BATCH_SIZE) -> list[bytes]:
        return [self._encode_many(self._workload.mixed(size)) for _ in range(count)]

    def _single_writes(self, count: int) -> list[bytes]:
        return [self._encode(record) for record in self._workload.mixed(count)]

    @abstractmethod
    def _encode(self, record: Record) -> bytes: ...

    @abstractmethod
    def _encode_many(self, records: Sequence[Record]) -> bytes: ...

    @abstractmethod
    def _seed(self, records: Sequence[Record]) -> list[bytes]:
        """Store the records, and return a request that gets each."""


class Neotoma(RemoteStore):
    def __init__(self, server: Server, space: str = "", programs: Path = INSTALLED) -> None:
        """`programs` holds the Python whose client goes with the server."""
        self._server, self._space, self._programs = server, space, programs
        self._signer = Signer(server)
        metadata = self._signer.metadata
        with open_channel(server) as channel:
            WriteServiceStub(channel).Write(
                self._signer.request([SCHEMA], space), metadata=metadata
            )
        write = Endpoint(server.address, "/neotoma.v1.WriteService/Write", metadata)
        get = Endpoint(server.address, "/neotoma.v1.EntityService/GetEntity", metadata)
        super().__init__(write, write, get)

    def settle(self) -> None:
        wait_for_index(self._server, self._space or "default")

    def shared_writes_per_second(self, count: int, writers: int) -> float:
        """Each writer has one write under way, and shares its call with others."""
        signed = [self._request([record]).signed for record in self._workload.mixed(count)]
        requests = [
            BatchWriteRequest(writes=signed[first : first + WRITES_PER_CALL]).SerializeToString()
            for first in range(0, count, WRITES_PER_CALL)
        ]
        endpoint = replace(self._put, method="/neotoma.v1.WriteService/BatchWrite")
        before = self._position()
        rate = endpoint.calls_per_second(requests, clients=writers // WRITES_PER_CALL)
        if self._position() != before + count:
            raise RuntimeError("Some writes of a batch were not stored.")
        return WRITES_PER_CALL * rate

    def threaded_writes_per_second(self, count: int, threads: int) -> float:
        """Through the Python client, whose own work counts."""
        program = [str(self._programs / "python"), "-m", "benchmarks.threaded_writer"]
        command = [*program, str(threads), str(count)]
        return float(subprocess.check_output(command, cwd=ROOT, env=self._server.env))

    def indexed_records_per_second(self, batches: int) -> float:
        """The clock runs until the search index has every record."""
        requests = self._batches(batches)
        started = time.perf_counter()
        self._put_many.calls_per_second(requests, clients=1)
        self.settle()
        return batches * BATCH_SIZE / (time.perf_counter() - started)

    def get_p99_beside_large_writes_ms(self, writes: int) -> float:
        """Another caller sends writes of 1,000 observations, one after another."""
        requests = self._batches(writes, size=1000)
        with ThreadPoolExecutor(1) as other:
            writing = other.submit(self._put_many.calls_per_second, requests, clients=1)
            gets = takewhile(lambda _: not writing.done(), cycle(self._get_requests))
            latencies_ms = sorted(self._get.latencies_ms(gets))
            writing.result()
        return latencies_ms[len(latencies_ms) * 99 // 100]

    def _position(self) -> int:
        with self._server.client() as client:
            position = client.info().position
        assert position is not None  # The owner is always told.
        return position

    def _request(self, records: Sequence[Record]) -> WriteRequest:
        return self._signer.request(map(Record.as_observation, records), self._space)

    def _encode(self, record: Record) -> bytes:
        return self._encode_many([record])

    def _encode_many(self, records: Sequence[Record]) -> bytes:
        return self._request(records).SerializeToString()

    def _seed(self, records: Sequence[Record]) -> list[bytes]:
        request = self._request(records)
        with open_channel(self._server) as channel:
            reply = WriteServiceStub(channel).Write(request, metadata=self._signer.metadata)
        return [
            GetEntityRequest(space=self._space, entity_id=result.entity_id).SerializeToString()
            for result in reply.results
        ]


class PlainPostgres(RemoteStore):
    def __init__(self, address: str) -> None:
        methods = [f"/{plain_postgres.SERVICE}/{name}" for name in ("Put", "PutMany", "Get")]
        super().__init__(*(Endpoint(address, method) for method in methods))

    def _encode(self, record: Record) -> bytes:
        return f"{record.key}\n{json.dumps(record.fields)}".encode()

    def _encode_many(self, records: Sequence[Record]) -> bytes:
        return json.dumps(dict(records)).encode()

    def _seed(self, records: Sequence[Record]) -> list[bytes]:
        self._put_many.calls_per_second([self._encode_many(records)], clients=1)
        return [record.key.encode() for record in records]


class PlainSqlite:
    """The SQLite baseline: sqlite3 in this process, with no network, one row per commit."""

    UPSERT = (
        "INSERT INTO entities VALUES (?, ?) "
        "ON CONFLICT (key) DO UPDATE SET fields = json_patch(fields, excluded.fields)"
    )

    def __init__(self, folder: Path) -> None:
        self._workload = Workload()
        self._database = sqlite3.connect(folder / "plain.db", isolation_level=None)
        self._database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
            "CREATE TABLE entities (key TEXT PRIMARY KEY, fields TEXT NOT NULL) WITHOUT ROWID"
        )
        self._time_seconds(self._workload.creations(SEED_BATCHES * BATCH_SIZE))

    def close(self) -> None:
        self._database.close()

    def writes_per_second(self, count: int) -> float:
        return count / self._time_seconds(self._workload.mixed(count))

    def _time_seconds(self, records: Sequence[Record]) -> float:
        rows = [(record.key, json.dumps(record.fields)) for record in records]
        started = time.perf_counter()
        for row in rows:
            self._database.execute(self.UPSERT, row)
        return time.perf_counter() - started
