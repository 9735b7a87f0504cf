"""Acknowledged means durable, and a write is all there or not there, whatever dies."""

import grpc

from neotoma.v1.entity_service_pb2 import ListEntitiesRequest
from neotoma.v1.entity_service_pb2_grpc import EntityServiceStub
from neotoma.v1.write_service_pb2_grpc import WriteServiceStub
from tests.harness.server import Server
from tests.harness.waiting import wait_until
from tests.harness.wire import Signer, open_channel, text_facts
from tests.operations.workload import Batches


def test_kill_9_during_concurrent_batches(server):
    batches = Batches(server, count=96)
    for acknowledgements in (3, 10, 17):
        assert grpc.StatusCode.UNAVAILABLE in batches.send_until(
            server.kill, after=acknowledgements
        )
        server.start()
        batches.check_nothing_is_lost_or_partial()
    batches.check_retries_complete_the_rest()


def test_the_server_outlives_a_postgres_crash(own_postgres, tmp_path):
    with Server(tmp_path, own_postgres.create_database()) as server:
        batches = Batches(server, count=48)
        assert batches.send_until(own_postgres.crash, after=10) == {grpc.StatusCode.UNAVAILABLE}
        own_postgres.start()
        wait_until(lambda: _can_read_and_write(server), "the server to reconnect")
        batches.check_retries_complete_the_rest()


def _can_read_and_write(server):
    signer = Signer(server)
    dry_run = signer.request([text_facts("probe", "probe", {"a": "b"})])
    dry_run.dry_run = True
    with open_channel(server) as channel:
        try:
            EntityServiceStub(channel).ListEntities(ListEntitiesRequest(), metadata=signer.metadata)
            WriteServiceStub(channel).Write(dry_run, metadata=signer.metadata)
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.UNAVAILABLE
            return False
    return True
