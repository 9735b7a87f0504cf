"""A stuck database costs callers their deadlines, and nothing piles up behind it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import psycopg
import pytest

from neotoma import Client
from neotoma.keys import Key
from neotoma.v1.entity_service_pb2 import GetEntityRequest, ListEntitiesRequest
from neotoma.v1.entity_service_pb2_grpc import EntityServiceStub
from neotoma.v1.source_service_pb2 import UploadSourceRequest
from neotoma.v1.source_service_pb2_grpc import SourceServiceStub
from neotoma.v1.write_service_pb2_grpc import WriteServiceStub
from neotoma_server.core.limits import (
    MAX_SLOW_REQUESTS,
    MAX_SPACE_REQUEST_BYTES,
    MAX_WAITING_READS,
    MAX_WAITING_WRITE_BYTES,
    MIB,
)
from tests.harness.server import WITH_METRICS, Server
from tests.harness.waiting import wait_until
from tests.harness.wire import Signer, open_channel, text_facts
from tests.search.finding import searched

LOCK_DEFAULT_SPACE = "SELECT FROM heads WHERE space = 'default' FOR UPDATE"
LOCK_ENTITIES = "LOCK TABLE entities"
OPEN_UPLOADS = 'neotoma_open_streams{rpc="UploadSource"}'


@pytest.fixture(scope="module")
def server(postgres, tmp_path_factory):
    folder = tmp_path_factory.mktemp("overload")
    with Server(folder, postgres.create_database(), options=WITH_METRICS) as started:
        yield started


@pytest.fixture
def channel(server):
    with open_channel(server) as opened:
        yield opened


@contextmanager
def holding(server, lock):
    with psycopg.connect(server.database_url) as connection:
        connection.execute(lock)
        yield


def blocked_count(server):
    with psycopg.connect(server.database_url) as connection:
        return connection.execute(
            "SELECT count(*) FROM pg_stat_activity"
            " WHERE datname = current_database() AND wait_event_type = 'Lock'"
        ).fetchone()[0]


def test_a_cancelled_write_stops_waiting_in_the_database(server, channel, entity_type):
    signer, write = Signer(server), WriteServiceStub(channel).Write
    first, second = (signer.request([text_facts(entity_type, key, {"a": "b"})]) for key in "12")
    with holding(server, LOCK_DEFAULT_SPACE):
        running = write.future(first, metadata=signer.metadata)
        wait_until(lambda: blocked_count(server) == 1, "the write to reach the lock")
        with pytest.raises(grpc.RpcError) as queued:
            write(second, metadata=signer.metadata, timeout=0.2)
        assert queued.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        running.cancel()
        wait_until(lambda: blocked_count(server) == 0, "the write to give up")
    assert server.client().count(entity_type) == 0
    assert not write(first, metadata=signer.metadata).replayed


@pytest.mark.parametrize("rpc", ["ListEntities", "GetEntity"])
def test_a_read_past_its_deadline_stops_in_the_database(server, channel, entity_type, rpc):
    entity_id = server.client().store(entity_type, {"a": 1}, key="k").entity_id
    searched(server.client(), "anything")  # Or the indexer would wait for the lock too.
    request = GetEntityRequest(entity_id=entity_id) if rpc == "GetEntity" else ListEntitiesRequest()
    call, bearer = getattr(EntityServiceStub(channel), rpc), Signer(server).metadata
    with holding(server, LOCK_ENTITIES):
        reading = call.future(request, metadata=bearer, timeout=1.5)
        wait_until(lambda: blocked_count(server) or reading.done(), "the read to reach the lock")
        assert reading.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        wait_until(lambda: blocked_count(server) == 0, "the read to give up")
    assert call(request, metadata=bearer)


def test_writes_past_the_limit_are_refused_and_other_spaces_go_on(server, channel, entity_type):
    server.client().create_space(entity_type)
    signer, write = Signer(server), WriteServiceStub(channel).Write
    large = signer.request(text_facts(entity_type, key, {"a": "x" * MIB}) for key in "123")
    with holding(server, LOCK_DEFAULT_SPACE):
        count = MAX_WAITING_WRITE_BYTES // (3 * MIB) + 5
        calls = [write.future(large, metadata=signer.metadata) for _ in range(count)]
        wait_until(lambda: any(call.done() for call in calls), "a refusal")
        assert {call.code() for call in calls if call.done()} == {
            grpc.StatusCode.RESOURCE_EXHAUSTED
        }

        with Client(server.address, space=entity_type, data_dir=server.data_dir) as elsewhere:
            assert elsewhere.store("memo", {"a": 1}, key="k").position == 1
        for call in calls:
            call.cancel()
        wait_until(lambda: server.metrics()["neotoma_waiting_writes"] == 0, "an empty queue")


def test_uploads_that_wait_for_their_space_take_one_thread(server, entity_type):
    client = server.client()
    client.create_space(entity_type)
    with ThreadPoolExecutor(12) as pool, holding(server, LOCK_DEFAULT_SPACE):
        uploads = [
            pool.submit(client.upload_source, f"{entity_type} {n}".encode()) for n in range(12)
        ]
        wait_until(lambda: server.metrics().get(OPEN_UPLOADS) == 12, "the uploads to arrive")
        wait_until(lambda: blocked_count(server), "an upload to reach the lock")
        with Client(server.address, space=entity_type, data_dir=server.data_dir) as elsewhere:
            assert elsewhere.upload_source(b"elsewhere")
            assert elsewhere.define_schema("memo", {"a": {"type": "text"}})
        assert blocked_count(server) == 1
    assert all(upload.result() for upload in uploads)


def test_the_later_pieces_of_uploads_count_as_requests_do(server, channel):
    over, piece_bytes = threading.Event(), 10 * MIB

    def pieces():
        yield UploadSourceRequest(source_id="0" * 64)
        yield UploadSourceRequest(content=bytes(piece_bytes))
        over.wait(60)

    upload, bearer = SourceServiceStub(channel).UploadSource, Signer(server).metadata
    count = MAX_SPACE_REQUEST_BYTES // piece_bytes + 2
    calls = [upload.future(pieces(), metadata=bearer) for _ in range(count)]
    try:
        wait_until(lambda: sum(call.done() for call in calls) >= 2, "the refusals")
        codes = [call.code() for call in calls if call.done()]
        assert codes == [grpc.StatusCode.RESOURCE_EXHAUSTED] * 2
    finally:
        over.set()
    assert grpc.StatusCode.OK not in {call.code() for call in calls}
    assert server.client().upload_source(bytes(piece_bytes))


def test_a_peer_that_waits_for_its_space_holds_up_no_other_setting(server, entity_type):
    client = server.client()
    with ThreadPoolExecutor(1) as pool, holding(server, LOCK_DEFAULT_SPACE):
        adding = pool.submit(client.add_peer, entity_type, Key.generate().public_key)
        wait_until(lambda: blocked_count(server), "the change to reach the lock")
        client.create_space(entity_type)
        assert not adding.done()
    assert adding.result().name == entity_type


def test_quick_reads_go_on_beside_reads_of_the_past(server, channel, entity_type):
    client = server.client()
    request = GetEntityRequest(entity_id=client.store(entity_type, {"a": 1}, key="k").entity_id)
    request.as_of.valid_at.GetCurrentTime()
    searched(client, "anything")  # Or the indexer would wait for the lock too.
    get, bearer = EntityServiceStub(channel).GetEntity, Signer(server).metadata
    with holding(server, "LOCK TABLE observations"):
        slow = [get.future(request, metadata=bearer) for _ in range(6)]
        wait_until(lambda: blocked_count(server) >= 2, "the reads to reach the lock")
        assert [found.fields for found in client.list(entity_type)] == [{"a": 1}]
        assert not any(call.done() for call in slow)
    assert {call.code() for call in slow} == {grpc.StatusCode.OK}


def test_requests_that_never_arrive_make_way_and_are_few(server, channel, entity_type):
    over = threading.Event()

    def nothing():
        over.wait(60)
        yield from ()

    write = channel.stream_unary("/neotoma.v1.WriteService/Write")
    stalled = [write.future(nothing()) for _ in range(4 + MAX_SLOW_REQUESTS + 3)]
    try:
        wait_until(lambda: sum(call.done() for call in stalled) >= 3, "the refusals")
        assert server.client().store(entity_type, {"a": 1}, key="k").position
        codes = [call.code() for call in stalled if call.done()]
        assert codes == [grpc.StatusCode.RESOURCE_EXHAUSTED] * 3
    finally:
        over.set()
    assert grpc.StatusCode.OK not in {call.code() for call in stalled}


def test_reads_past_the_limit_are_refused(server, channel):
    list_entities, bearer = EntityServiceStub(channel).ListEntities, Signer(server).metadata
    with holding(server, LOCK_ENTITIES):
        calls = [
            list_entities.future(ListEntitiesRequest(), metadata=bearer)
            for _ in range(MAX_WAITING_READS + 10)
        ]
        wait_until(lambda: sum(call.done() for call in calls) >= 10, "the refusals")
        codes = [call.code() for call in calls if call.done()]
        assert codes == [grpc.StatusCode.RESOURCE_EXHAUSTED] * 10
        for call in calls:
            call.cancel()
    wait_until(lambda: blocked_count(server) == 0, "the reads to end")
