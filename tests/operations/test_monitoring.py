"""What an operator watches: health, metrics and request IDs."""

import grpc
import pytest
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from neotoma import NeotomaError, facts
from neotoma.v1.entity_service_pb2 import GetEntityRequest, ListEntitiesRequest
from neotoma.v1.entity_service_pb2_grpc import EntityServiceStub
from tests.harness.server import WITH_METRICS, Server
from tests.harness.waiting import wait_until
from tests.harness.wire import Signer, open_channel


def test_health_follows_the_database(own_postgres, tmp_path):
    with (
        Server(tmp_path, own_postgres.create_database(), options=WITH_METRICS) as server,
        open_channel(server) as channel,
    ):
        health = HealthStub(channel)
        statuses = (response.status for response in health.Watch(HealthCheckRequest(), timeout=60))
        assert next(statuses) == HealthCheckResponse.SERVING

        own_postgres.crash()
        assert next(statuses) == HealthCheckResponse.NOT_SERVING
        assert server.metrics()["neotoma_database_up"] == 0
        with pytest.raises(NeotomaError, match="lost its database"):
            server.client().check_health()
        alive = health.Check(HealthCheckRequest(service="liveness"))
        assert alive.status == HealthCheckResponse.SERVING

        own_postgres.start()
        assert next(statuses) == HealthCheckResponse.SERVING
        assert server.metrics()["neotoma_database_up"] == 1


def test_metrics_count_calls_streams_and_observations(tmp_path):
    with Server(tmp_path, options=WITH_METRICS) as server:
        client = server.client()
        events = client.watch()
        client.write([facts("secret_type", {"n": n}, key=str(n)) for n in range(3)])
        with pytest.raises(NeotomaError):
            client.store("secret_type", {"n": 1})

        metrics = server.metrics()
        assert metrics['neotoma_calls_total{outcome="OK",rpc="Write"}'] == 1
        assert metrics['neotoma_calls_total{outcome="NO_IDENTITY",rpc="Write"}'] == 1
        assert metrics['neotoma_call_seconds_count{rpc="Write"}'] == 2
        assert metrics["neotoma_observations_total"] == 3
        assert metrics["neotoma_waiting_writes"] == 0
        assert metrics['neotoma_open_streams{rpc="Watch"}'] == 1
        assert not [name for name in metrics if "secret_type" in name or "owner" in name]

        events.close()
        ended = 'neotoma_calls_total{outcome="CANCELLED",rpc="Watch"}'
        wait_until(lambda: ended in server.metrics(), "the stream to end")
        assert server.metrics()['neotoma_open_streams{rpc="Watch"}'] == 0


def test_a_request_id_ties_a_call_to_the_log(tmp_path):
    with (
        Server(tmp_path, options=["--log-level", "debug"]) as server,
        open_channel(server) as channel,
    ):
        stub, bearer = EntityServiceStub(channel), Signer(server).metadata

        def id_of_refusal(*metadata):
            with pytest.raises(grpc.RpcError) as refusal:
                stub.GetEntity(GetEntityRequest(entity_id="x"), metadata=(*bearer, *metadata))
            encoded = dict(refusal.value.trailing_metadata())["grpc-status-details-bin"]
            info = ErrorInfo.FromString(Status.FromString(encoded).details[0].value)
            return info.metadata["request_id"]

        ids = [
            id_of_refusal(("x-request-id", "job-7")),
            id_of_refusal(),
            id_of_refusal(("x-request-id", 'not "fit" for a log')),
        ]
        stub.ListEntities(ListEntitiesRequest(), metadata=(*bearer, ("x-request-id", "job-8")))

        assert ids[0] == "job-7" and ids[1] != ids[2] and ids[2].isalnum()
        assert [entry["request_id"] for entry in server.logged("refused")] == ids
        (answered,) = server.logged("answered")
        assert (answered["request_id"], answered["rpc"]) == ("job-8", "ListEntities")
        assert (answered["caller"], answered["space"]) == ("owner", "default")
