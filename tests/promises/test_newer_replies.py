"""The release's TypeScript and Go clients put up with what a later server may send."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.message import Message

from neotoma.v1 import (  # noqa: F401 (they fill the descriptor pool)
    access_service_pb2,
    entity_service_pb2,
    event_service_pb2,
    history_service_pb2,
    instance_service_pb2,
    schema_service_pb2,
    write_service_pb2,
)
from tests.harness import release
from tests.harness.ports import LOOPBACK
from tests.harness.programs import find_program
from tests.harness.wire import open_channel

pytestmark = pytest.mark.one_engine

PROGRAMS = Path(__file__).with_name("programs")
NEW_ENUM_VALUE = 999
# Field 2047, holding a message whose field 1 is 1.
NEW_FIELD = b"\xfa\x7f\x02\x08\x01"


def make_newer(message):
    """Every enum gets a new value, every observation a new kind, and every message a new field."""
    if message.DESCRIPTOR.file.package != "neotoma.v1":
        return message
    if message.DESCRIPTOR.name == "Observation":
        message.ClearField("statement")
    for field in message.DESCRIPTOR.fields:
        if field.enum_type and not field.is_repeated and not field.containing_oneof:
            setattr(message, field.name, NEW_ENUM_VALUE)
    for field, value in message.ListFields():
        if field.message_type:
            is_map = field.message_type.GetOptions().map_entry
            for inner in value.values() if is_map else value if field.is_repeated else [value]:
                if isinstance(inner, Message):
                    make_newer(inner)
    message.MergeFromString(NEW_FIELD)
    return message


class NewerServer(grpc.GenericRpcHandler):
    """Passes each call on to a real server, and makes its replies newer."""

    def __init__(self, channel):
        self._channel = channel

    def service(self, call):
        name = call.method[1:].replace("/", ".")
        reply_type = descriptor_pool.Default().FindMethodByName(name).output_type
        read = message_factory.GetMessageClass(reply_type).FromString
        token = [pair for pair in call.invocation_metadata if pair.key == "authorization"]

        # On the wire, a single reply is a stream of one.
        def relay(request, context):
            replies = self._channel.unary_stream(call.method)(request, metadata=token)
            context.add_callback(replies.cancel)
            for reply in replies:
                yield make_newer(read(reply)).SerializeToString()

        return grpc.unary_stream_rpc_method_handler(relay)


@pytest.fixture
def seen_by(shared_server, entity_type):
    def run(*command):
        environment = shared_server.env | {"NEOTOMA_ADDRESS": f"{LOOPBACK}:{port}"}
        return json.loads(subprocess.check_output([*command, entity_type], env=environment))

    with open_channel(shared_server) as channel, ThreadPoolExecutor(4) as threads:
        newer = grpc.server(threads, [NewerServer(channel)])
        port = newer.add_insecure_port(f"{LOOPBACK}:0")
        newer.start()
        yield run
        newer.stop(None).wait()


def everything_with(unknown_kind):
    return {
        "got": ["Ghent", unknown_kind],
        "listed": ["Ghent"],
        "heard": [["city", unknown_kind]] * 2,
        "logged": [False, False],  # Whether it knew each statement.
    }


def test_the_typescript_client(seen_by):
    seen = seen_by(find_program("node"), PROGRAMS / "user.mjs", release.typescript_package())
    assert seen == everything_with("unspecified")


def test_the_go_client(seen_by):
    assert seen_by(release.go_program(PROGRAMS / "user.go")) == everything_with(NEW_ENUM_VALUE)
