"""Neotoma and its baselines, each able to time the same work on the same records."""

import json
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from benchmarks import plain_postgres
from benchmarks.load import Endpoint
from benchmarks.workload import SCHEMA, Record, Workload
from neotoma.v1.entity_service_pb2 import GetEntityRequest
from neotoma.v1.write_service_pb2_grpc import WriteServiceStub
from tests.harness.server import Server
from tests.harness.wire import Signer, open_channel

BATCH_SIZE = 100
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
        return self._put.calls_per_second(self._single_writes(count), clients=clients)

    def batched_records_per_second(self, batches: int) -> float:
        requests = [self._encode_many(self._workload.mixed(BATCH_SIZE)) for _ in range(batches)]
        return BATCH_SIZE * self._put_many.calls_per_second(requests, clients=1)

    def gets_per_second(self, count: int, clients: int) -> float:
        requests = self._workload.random.choices(self._get_requests, k=count)
        return self._get.calls_per_second(requests, clients=clients)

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
    def __init__(self, server: Server) -> None:
        self._server = server
        self._signer = Signer(server)
        metadata = self._signer.metadata
        with open_channel(server) as channel:
            WriteServiceStub(channel).Write(self._signer.request([SCHEMA]), metadata=metadata)
        write = Endpoint(server.address, "/neotoma.v1.WriteService/Write", metadata)
        get = Endpoint(server.address, "/neotoma.v1.EntityService/GetEntity", metadata)
        super().__init__(write, write, get)

    def _encode(self, record: Record) -> bytes:
        return self._encode_many([record])

    def _encode_many(self, records: Sequence[Record]) -> bytes:
        return self._signer.request(map(Record.as_observation, records)).SerializeToString()

    def _seed(self, records: Sequence[Record]) -> list[bytes]:
        request = self._signer.request(map(Record.as_observation, records))
        with open_channel(self._server) as channel:
            reply = WriteServiceStub(channel).Write(request, metadata=self._signer.metadata)
        return [
            GetEntityRequest(entity_id=result.entity_id).SerializeToString()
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
