"""A client's layer should add little to a write, over bare stubs that sign."""

import asyncio
import json
import os
import subprocess
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from hashlib import sha256
from statistics import median

import grpc

from benchmarks.lab import Lab
from benchmarks.results import Row, Table, Target
from neotoma import AsyncClient, Client
from neotoma._protocol.keys import OWNER, Key, key_path
from neotoma.v1.observation_pb2 import Facts, Observation
from neotoma.v1.value_pb2 import Value
from neotoma.v1.write_pb2 import SignedWrite, WriteHeader
from neotoma.v1.write_service_pb2 import WriteRequest
from neotoma.v1.write_service_pb2_grpc import WriteServiceStub
from tests.harness import go, typescript
from tests.harness.server import Server
from tests.harness.wire import CHANNEL_OPTIONS, open_channel

ENTITY_TYPE = "bench_python"
# Within a round, the other languages' programs change sides this often.
TURNS = 5

Write = Callable[[int], Awaitable[object]]
# The p50 of a write through the layer and through bare stubs, in milliseconds.
Pair = tuple[float, float]


class BareSigner:
    """What docs/wire.md asks for, and no more."""

    def __init__(self, server: Server) -> None:
        owner = server.client()
        self.metadata = (("authorization", f"Bearer {owner.token()}"),)
        self._instance_id = owner.info().instance_id
        self._key = Key.load(key_path(server.data_dir, OWNER))

    def request(self, rank: int) -> WriteRequest:
        fields = {
            "title": Value(text="Renew the lease"),
            "status": Value(text="open"),
            "rank": Value(integer=rank),
            "score": Value(double=0.5),
            "urgent": Value(boolean=True),
        }
        body = Observation(
            salt=os.urandom(16), entity_type=ENTITY_TYPE, key=_new_key(), facts=Facts(fields=fields)
        ).SerializeToString()
        header = WriteHeader(
            format_version=1,
            instance_id=self._instance_id,
            space="default",
            writer_key=self._key.public_key,
            observation_hashes=[sha256(body).digest()],
        )
        header.written_at.FromMicroseconds(time.time_ns() // 1000)
        encoded = header.SerializeToString()
        signature = self._key.sign(b"neotoma.write.v1\n" + encoded)
        return WriteRequest(
            signed=SignedWrite(header=encoded, observations=[body], signature=signature)
        )


def run(lab: Lab) -> Iterator[Table]:
    count = lab.size(500, quick=100)
    clients: dict[str, Callable[[Server], Pair]] = {
        "Python": lambda server: asyncio.run(_python(server, count)),
        "Python, async": lambda server: asyncio.run(_async_python(server, count)),
        "TypeScript": partial(_program, typescript.benchmark_command(TURNS, count // TURNS)),
        "Go": partial(_program, go.benchmark_command(TURNS, count // TURNS)),
    }
    rows = []
    for name, measure in clients.items():
        with lab.server("SQLite") as server:
            layer, bare = zip(*(measure(server) for _ in range(lab.rounds)), strict=True)
        rows.append(Row(name, "ms", layer, bare, Target("at most", 1.15)))
    yield Table("One write from each client, p50", rows, "The client", "Bare stubs that sign")


def _program(command: Sequence[str], server: Server) -> Pair:
    figures = json.loads(subprocess.check_output(command, env=server.env))
    return figures["layer_ms"], figures["bare_ms"]


async def _python(server: Server, count: int) -> Pair:
    signer = BareSigner(server)
    with (
        Client(server.address, data_dir=server.data_dir) as client,
        open_channel(server) as channel,
    ):
        stub = WriteServiceStub(channel)

        async def layer(rank: int) -> object:
            return client.store(ENTITY_TYPE, _fields(rank), key=_new_key())

        async def bare(rank: int) -> object:
            return stub.Write(signer.request(rank), metadata=signer.metadata)

        return await _take_turns(layer, bare, count)


async def _async_python(server: Server, count: int) -> Pair:
    signer = BareSigner(server)
    async with (
        AsyncClient(server.address, data_dir=server.data_dir) as client,
        grpc.aio.insecure_channel(server.address, CHANNEL_OPTIONS) as channel,
    ):
        stub = WriteServiceStub(channel)
        return await _take_turns(
            lambda rank: client.store(ENTITY_TYPE, _fields(rank), key=_new_key()),
            lambda rank: stub.Write(signer.request(rank), metadata=signer.metadata),
            count,
        )


async def _take_turns(layer: Write, bare: Write, count: int) -> Pair:
    times_ms: dict[Write, list[float]] = {layer: [], bare: []}
    for rank in range(count // TURNS + count):  # The first few warm up.
        for write in (layer, bare) if rank % 2 else (bare, layer):
            started = time.perf_counter()
            await write(rank)
            times_ms[write].append(1000 * (time.perf_counter() - started))
    return median(times_ms[layer][-count:]), median(times_ms[bare][-count:])


def _fields(rank: int) -> dict[str, object]:
    fixed = {"title": "Renew the lease", "status": "open", "score": 0.5, "urgent": True}
    return {**fixed, "rank": rank}


def _new_key() -> str:
    return str(uuid.uuid4())
