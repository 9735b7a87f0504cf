"""Watches and writes through bare stubs, so that nothing reconnects or retries unseen."""

import json

import grpc
from google.protobuf.message_factory import GetMessageClass

from neotoma.keys import OWNER
from neotoma.v1.event_service_pb2 import WatchRequest
from neotoma.v1.event_service_pb2_grpc import EventServiceStub
from tests.harness.wire import CHANNEL_OPTIONS, Signer, text_facts
from tests.server.raw import METHODS, Refused, refusal_of

QUICK_HEARTBEAT = ("--heartbeat-seconds", "0.1")
# gRPC would otherwise widen its window, and go on reading for a consumer that has stopped.
_FIXED_WINDOW = ("grpc.http2.bdp_probe", 0)


class Watch:
    """A stream that is established. `cursor` is that of the last response read."""

    def __init__(self, call):
        self.cancel = call.cancel
        self._call = call
        assert self.read() == []

    def read(self):
        """The events of one response."""
        try:
            response = next(self._call)
        except grpc.RpcError as error:
            raise _refusal(error) from None
        self.cursor = response.cursor
        return list(response.events)

    def take(self, count):
        events = []
        while len(events) < count:
            events += self.read()
        assert len(events) == count
        return events

    def read_until(self, cursor):
        events = []
        while self.cursor != cursor:
            events += self.read()
        return events

    def expect_no_more_events(self):
        """Reads until the stream fails."""
        while True:
            assert self.read() == []


class Caller(Signer):
    """A context manager with a connection of its own."""

    def __init__(self, server, key=OWNER, *, address=None, lifetime_seconds=3000):
        super().__init__(server, key, lifetime_seconds)
        options = (*CHANNEL_OPTIONS, _FIXED_WINDOW)
        self.channel = grpc.insecure_channel(address or server.address, options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()

    def call(self, name, request=None, /, **fields):
        method = METHODS[name]
        request = request or GetMessageClass(method.input_type)(**fields)
        send = self.channel.unary_unary(f"/{method.containing_service.full_name}/{name}")
        try:
            reply = send(request.SerializeToString(), metadata=self.metadata, timeout=60)
        except grpc.RpcError as error:
            raise _refusal(error) from None
        return GetMessageClass(method.output_type).FromString(reply)

    def position(self):
        return self.call("GetInfo").position

    def watch(self, *types, timeout=60, **fields):
        request = WatchRequest(**fields)
        request.scope.entity_types.extend(types)
        stub = EventServiceStub(self.channel)
        return Watch(stub.Watch(request, metadata=self.metadata, timeout=timeout))

    def now(self):
        watch = self.watch()
        watch.cancel()
        return watch.cursor

    def store(self, entity_type, *keys, fields=None):
        """One write. Returns its observations' IDs."""
        request = self.request(text_facts(entity_type, key, fields or {}) for key in keys)
        return [result.observation_id for result in self.call("Write", request).results]

    def flood(self, entity_type):
        """About 3 MB of events: more than the buffers on the way to a consumer can hold."""
        fields = {letter * 500: "x" for letter in "abcdefghij"}
        return [
            stored
            for write in range(12)
            for stored in self.store(
                entity_type, *(f"{write}/{n}" for n in range(50)), fields=fields
            )
        ]

    def subscriptions(self):
        return {found.name: found for found in self.call("ListSubscriptions").subscriptions}


def _refusal(error):
    """A connection that breaks gives a code, but no reason."""
    if any(key == "grpc-status-details-bin" for key, _ in error.trailing_metadata()):
        return refusal_of(error)
    return Refused(error.code().name, "", error.details(), [], 0)


def ids_of(events):
    return [event.observation_id for event in events]


def logged(server, **wanted):
    """The server's whole log lines that have these fields."""
    lines = [line for line in server.log_text().split("\n")[:-1] if line.startswith("{")]
    return [entry for entry in map(json.loads, lines) if wanted.items() <= entry.items()]
