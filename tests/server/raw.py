"""Bare-stub calls, for what the Python client would refuse to send or would tidy up."""

from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass
from google.rpc import error_details_pb2, status_pb2

import neotoma.v1
from neotoma import NeotomaError
from tests.harness.wire import Signer, open_channel

METHODS = {
    method.name: method
    for path in sorted(Path(neotoma.v1.__file__).parent.glob("*_service_pb2.py"))
    for service in import_module(f"neotoma.v1.{path.stem}").DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


@dataclass
class Refused(Exception):
    code: str
    reason: str
    message: str
    paths: list
    fault_count: int


def refusal_of(error):
    trailers = dict(tuple(item) for item in error.trailing_metadata())
    status = status_pb2.Status.FromString(trailers["grpc-status-details-bin"])
    info, faults = error_details_pb2.ErrorInfo(), error_details_pb2.BadRequest()
    for detail in status.details:
        assert detail.Unpack(info) or detail.Unpack(faults)
    paths = [violation.field for violation in faults.field_violations]
    count = int(info.metadata.get("fault_count", 0))
    return Refused(error.code().name, info.reason, error.details(), paths, count)


class Raw(Signer):
    """Calls any RPC by name, as the owner, on a channel with gRPC's default limits."""

    def __init__(self, server):
        super().__init__(server)
        self.channel = open_channel(server)

    def call(self, name, /, request=None, metadata=None, **fields):
        """The response; for a stream, its first."""
        responses = self.stream(name, request, metadata, **fields)
        try:
            return next(responses)
        finally:
            responses.close()

    def stream(self, name, /, request=None, metadata=None, **fields):
        method = METHODS[name]
        if request is None:
            request = GetMessageClass(method.input_type)(**fields)
        requests = request if isinstance(request, list) else [request]
        call = self.channel.stream_stream(
            f"/{method.containing_service.full_name}/{name}",
            lambda sent: sent if isinstance(sent, bytes) else sent.SerializeToString(),
            GetMessageClass(method.output_type).FromString,
        )(iter(requests), metadata=self.metadata if metadata is None else metadata, timeout=60)
        try:
            yield from call
        except grpc.RpcError as error:
            raise refusal_of(error) from None
        finally:
            call.cancel()

    def position(self):
        return self.call("GetInfo").position


@contextmanager
def refused(reason, mentioning=""):
    with pytest.raises((Refused, NeotomaError)) as caught:
        yield caught
    assert caught.value.reason == reason, caught.value.message
    assert mentioning in caught.value.message
