"""What one crowd of callers costs the server, and those who are not part of it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial

import grpc
import psutil

from benchmarks.lab import Lab, wait_for_index
from benchmarks.memory import PeakMemory
from benchmarks.results import Row, Table, Target
from neotoma import Reference, facts
from neotoma.v1.entity_service_pb2 import GetEntityRequest
from neotoma.v1.entity_service_pb2_grpc import EntityServiceStub
from neotoma.v1.write_service_pb2_grpc import WriteServiceStub
from tests.harness.server import Server
from tests.harness.wire import Signer, open_channel, text_facts

TIMEOUT_SECONDS = 600


def run(lab: Lab) -> Iterator[Table]:
    measures = (
        partial(large_requests, count=lab.size(120, quick=30)),
        partial(heavy_entities, count=lab.size(60, quick=6)),
        partial(lookup_beside_the_past, count=lab.size(50_000, quick=2000)),
        partial(erasing_a_thread, count=lab.size(11_000, quick=500)),
    )
    rows = []
    for measure in measures:
        with lab.server("Postgres") as server:
            rows.append(measure(server))
    yield Table("Crowds, on Postgres", rows)


def large_requests(server: Server, count: int) -> Row:
    signer = Signer(server)
    requests = [
        signer.request(text_facts("page", f"{n} {k}", {"n": str(n) + "x" * 10**6}) for k in "abc")
        for n in range(count)
    ]
    with ExitStack() as stack:
        stubs = [WriteServiceStub(stack.enter_context(open_channel(server))) for _ in requests]
        memory = stack.enter_context(PeakMemory(server.pid))
        calls = [
            stub.Write.future(request, metadata=signer.metadata, timeout=TIMEOUT_SECONDS)
            for stub, request in zip(stubs, requests, strict=True)
        ]
        codes = {call.code() for call in calls}
    assert codes - {grpc.StatusCode.RESOURCE_EXHAUSTED} == {grpc.StatusCode.OK}, codes
    work = f"Peak memory, {count} clients each sending 3 MB"
    return Row(work, "MB", [memory.megabytes], target=Target("at most", 600))


def heavy_entities(server: Server, count: int) -> Row:
    client, keys = server.client(), list(map(str, range(count)))
    for key in keys:
        page = {"page": "x" * 50_000}
        client.write([facts("page", page, key=key, source=str(n)) for n in range(64)])
    wait_for_index(server)
    server.stop()
    server.start()
    before_mb = psutil.Process(server.pid).memory_info().rss / 1e6
    with PeakMemory(server.pid) as memory:
        server.client().write([facts("page", {"page": "short"}, key=key) for key in keys])
    work = f"Added memory, a write to {count} entities with 50 kB from each of 64 sources"
    return Row(work, "MB", [memory.megabytes - before_mb], target=Target("at most", 100))


def lookup_beside_the_past(server: Server, count: int) -> Row:
    client, signer = server.client(), Signer(server)
    for start in range(0, count, 1000):
        drafts = [facts("gauge", {"n": n}, key="busy") for n in range(start, start + 1000)]
        request = GetEntityRequest(entity_id=client.write(drafts).results[0].entity_id)
    request.as_of.valid_at.FromDatetime(datetime.now(UTC))
    with open_channel(server) as channel:
        get = EntityServiceStub(channel).GetEntity
        slow = [get.future(request, metadata=signer.metadata) for _ in range(6)]
        waits: list[float] = []
        while not waits or not all(call.done() for call in slow):
            started = time.perf_counter()
            list(client.lookup("busy"))
            waits.append(time.perf_counter() - started)
    work = f"Longest lookup beside six valid_at reads of {count:,} observations"
    return Row(work, "s", [max(waits)], target=Target("at most", 1))


def erasing_a_thread(server: Server, count: int) -> Row:
    client = server.client()
    thread = client.store("conversation", {"title": "Long"}, key="long").entity_id
    message = {"conversation": Reference(thread), "body": "Some words."}
    for start in range(0, count, 500):
        client.write([facts("message", message, key=str(n)) for n in range(start, start + 500)])
    wait_for_index(server)
    started = time.perf_counter()
    plan = client.plan_erasure(thread, with_threads=True)
    client.erase(plan)
    seconds = time.perf_counter() - started
    assert len(plan.threads) == count
    return Row(
        f"Erasing a thread of {count:,} messages", "s", [seconds], target=Target("at most", 15)
    )
