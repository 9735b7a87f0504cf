"""Access checks should add no query to a warm call, and little to its time."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

from sqlalchemy import event

from benchmarks.lab import ENGINES, Lab
from benchmarks.load import Endpoint
from benchmarks.results import Row, Table, Target
from benchmarks.workload import ENTITY_TYPE, SCHEMA, Workload
from neotoma._protocol.keys import Key, key_path
from neotoma._protocol.signing import bearer_token
from neotoma.v1 import access_service_pb2 as pb
from neotoma.v1.access_pb2 import (
    ACTION_READ,
    ACTION_WRITE,
    GUEST_MODE_READ_ONLY,
    Grant,
    GuestLimits,
    Policy,
)
from neotoma.v1.access_service_pb2_grpc import AccessServiceStub
from neotoma.v1.entity_service_pb2 import GetEntityRequest
from neotoma.v1.write_pb2 import TIER_SIGNED
from neotoma.v1.write_service_pb2_grpc import WriteServiceStub
from neotoma_server.access.gate import Gate
from neotoma_server.access.grants import Caller
from neotoma_server.access.settings import Directory
from neotoma_server.access.tokens import Tokens
from neotoma_server.api import SERVICES
from neotoma_server.instance import Instance, open_instance
from tests.harness.server import Server
from tests.harness.wire import Signer, open_channel

AGENT = "limited"
GRANTS = 100
GET, WRITE = "EntityService/GetEntity", "WriteService/Write"
RULES = {
    f"{service.descriptor.name}/{name}": endpoint.rule
    for service in SERVICES
    for name, endpoint in service.endpoints().items()
}


class Call(NamedTuple):
    work: str
    method: str
    # Empty for an anonymous guest.
    token: str
    request: Callable[[], bytes]
    # What the RPC itself asks of its caller, after the gate.
    check: Callable[[Caller], object]


class Checks:
    """The server's own checks, in this process and on its database."""

    def __init__(self, instance: Instance, runner: asyncio.Runner) -> None:
        directory = Directory(instance.database)
        runner.run(directory.refresh())
        self._runner = runner
        self._gate = Gate(Tokens(instance.instance_id), directory, max_streams=1)
        self._query_count = 0
        event.listen(instance.database.engine, "before_cursor_execute", self._count_query)

    def mean_us(self, call: Call, count: int) -> float:
        started = time.perf_counter()
        self._runner.run(self._repeat(call, count))
        return 1e6 * (time.perf_counter() - started) / count

    def queries_each(self, call: Call, count: int) -> float:
        before = self._query_count
        self._runner.run(self._repeat(call, count))
        return (self._query_count - before) / count

    async def _repeat(self, call: Call, count: int) -> None:
        rule = RULES[call.method]
        for _ in range(count):
            caller = await self._gate.admit(rule, call.token, "", lambda: "ipv4:127.0.0.1:50000")
            assert caller
            call.check(caller)

    def _count_query(self, *_: object) -> None:
        self._query_count += 1


def run(lab: Lab) -> Iterator[Table]:
    times, queries = zip(*(rows for engine in ENGINES for rows in _rows(lab, engine)), strict=True)
    yield Table("Time of access checks in a warm call", times, "Checks, mean", "Whole call, p50")
    yield Table("Queries of access checks in a warm call", queries)


def _rows(lab: Lab, engine: str) -> Iterator[tuple[Row, Row]]:
    check_count, call_count = lab.size(2000, quick=500), lab.size(200, quick=30)
    with (
        lab.server(engine) as server,
        closing((instance := open_instance(server.data_dir, server.database_url)).database),
        asyncio.Runner() as runner,
    ):
        calls = _calls(server, instance.instance_id)
        checks = Checks(instance, runner)
        for call in calls:
            work = f"{engine}, {call.work}"
            figures = lab.alternate(
                partial(checks.mean_us, call, check_count),
                partial(_p50_us, server, call, call_count),
            )
            queries = [checks.queries_each(call, check_count)]
            yield (
                Row(work, "µs", *figures, Target("at most", 0.05)),
                Row(work, "queries", queries, target=Target("at most", 0)),
            )


def _p50_us(server: Server, call: Call, count: int) -> float:
    metadata = (("authorization", call.token),) if call.token else ()
    endpoint = Endpoint(server.address, f"/neotoma.v1.{call.method}", metadata)
    return 1000 * endpoint.p50_ms([call.request() for _ in range(count)])


def _calls(server: Server, instance_id: str) -> list[Call]:
    _let_in(server)
    agent, record = Signer(server, AGENT), Workload().record
    observation = record("a").as_observation()
    with open_channel(server) as channel:
        stub = WriteServiceStub(channel)
        (stored,) = stub.Write(agent.request([observation]), metadata=agent.metadata).results
    get = GetEntityRequest(entity_id=stored.entity_id).SerializeToString

    def write() -> bytes:
        return agent.request([record("a").as_observation()]).SerializeToString()

    def may_get(caller: Caller) -> object:
        return caller.may_read(ENTITY_TYPE), caller.visible_fields(ENTITY_TYPE)

    def may_write(caller: Caller) -> None:
        caller.require_for([observation], TIER_SIGNED)

    registered = f"Bearer {agent.token}"
    unregistered = f"Bearer {bearer_token(Key.generate(), instance_id, 3000)}"
    return [
        Call("an agent's get", GET, registered, get, may_get),
        Call("an agent's write", WRITE, registered, write, may_write),
        Call("an anonymous guest's get", GET, "", get, may_get),
        Call("a signing guest's get", GET, unregistered, get, may_get),
    ]


def _let_in(server: Server) -> None:
    owner, key = Signer(server), Key.generate()
    key.save(key_path(server.data_dir, AGENT))
    grants = [
        Grant(action=ACTION_READ, entity_type=ENTITY_TYPE),
        Grant(action=ACTION_WRITE, entity_type=ENTITY_TYPE, max_priority=10),
        *(Grant(action=ACTION_READ, entity_type=f"other{n}") for n in range(GRANTS - 2)),
    ]
    agent = pb.RegisterKeyRequest(name=AGENT, public_key=key.public_key, grants=grants)
    policy = Policy(
        entity_type=ENTITY_TYPE, minimum_tier=TIER_SIGNED, guest_mode=GUEST_MODE_READ_ONLY
    )
    limits = GuestLimits(calls_per_minute=10**9, calls_per_minute_per_address=10**9)
    with open_channel(server) as channel:
        access, metadata = AccessServiceStub(channel), owner.metadata
        WriteServiceStub(channel).Write(owner.request([SCHEMA]), metadata=metadata)
        access.RegisterKey(agent, metadata=metadata)
        access.SetPolicy(pb.SetPolicyRequest(policy=policy), metadata=metadata)
        access.SetGuestLimits(pb.SetGuestLimitsRequest(limits=limits), metadata=metadata)
