"""Tools that know nothing of Neotoma can probe it and discover its API, without a token."""

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from tests.harness.programs import ROOT
from tests.harness.wire import Signer, open_channel


@pytest.fixture
def channel(shared_server):
    with open_channel(shared_server) as opened:
        yield opened


def test_health(channel):
    health = HealthStub(channel)
    assert health.Check(HealthCheckRequest()).status == HealthCheckResponse.SERVING
    with pytest.raises(grpc.RpcError) as unknown:
        health.Check(HealthCheckRequest(service="no.such.Service"))
    assert unknown.value.code() == grpc.StatusCode.NOT_FOUND


def test_reflection_lists_every_service(channel):
    declared = {
        "neotoma.v1." + file.stem.title().replace("_", "")
        for file in (ROOT / "proto/neotoma/v1").glob("*_service.proto")
    }
    listed = set(ProtoReflectionDescriptorDatabase(channel).get_services())
    assert {name for name in listed if name.startswith("neotoma.")} == declared
    assert "grpc.health.v1.Health" in listed


def test_reflection_is_enough_to_write(channel, shared_server, client, entity_type):
    pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
    method = pool.FindServiceByName("neotoma.v1.WriteService").methods_by_name["Write"]
    request, response = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
    write = channel.unary_unary(
        "/neotoma.v1.WriteService/Write", request.SerializeToString, response.FromString
    )
    facts = {"fields": {"colour": {"text": "red"}}}
    observation = {"entity_type": entity_type, "key": "one", "facts": facts}

    reply = write(
        request(plain={"observations": [observation]}), metadata=Signer(shared_server).metadata
    )

    assert client.get(reply.results[0].entity_id).fields == {"colour": "red"}
