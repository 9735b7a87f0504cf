"""A space on a real server, and what counts as a clean refusal from it."""

from contextlib import ExitStack

import grpc
from google.protobuf.message_factory import GetMessageClass

from neotoma import Client
from tests.access.parties import Admin
from tests.fixtures import story
from tests.harness.wire import open_channel
from tests.server.raw import METHODS, refusal_of
from tests.signals.caller import logged

_CALLERS_FAULTS = {
    *("INVALID_ARGUMENT", "UNAUTHENTICATED", "PERMISSION_DENIED", "NOT_FOUND"),
    *("ALREADY_EXISTS", "ABORTED", "FAILED_PRECONDITION"),
}


class Target(ExitStack):
    def __init__(self, server):
        super().__init__()
        self._server = server
        self.owner = Admin.owner_of(server, self.enter_context(open_channel(server))).new_space()
        self.space = self.owner.space
        self.client = Client(server.address, space=self.space, data_dir=server.data_dir)
        self.cast = story.tell(self.enter_context(self.client))

    def request(self, name, /, **fields):
        return GetMessageClass(METHODS[name].input_type)(space=self.space, **fields)

    def answer(self, name, request, metadata=None):
        """The response, or None after a clean refusal. For a stream, its first response."""
        method = METHODS[name]
        sent = request if isinstance(request, bytes) else request.SerializeToString()
        path = f"/{method.containing_service.full_name}/{name}"
        call = self.owner.channel.unary_stream if method.server_streaming else None
        call = (call or self.owner.channel.unary_unary)(path)
        try:
            response = call(sent, metadata=metadata or self.owner.metadata, timeout=60)
            if method.server_streaming:
                stream, response = response, next(response)
                stream.cancel()
        except grpc.RpcError as error:
            assert error.code().name in _CALLERS_FAULTS, self._finding(name, request, error)
            refusal = refusal_of(error)
            assert refusal.reason and refusal.message
            return None
        return GetMessageClass(method.output_type).FromString(response)

    def _finding(self, name, request, error):
        errors = logged(self._server, level="error")[-1:]
        return f"{name}: {error.details()}\n{errors}\n{str(request)[:2000]}"

    def observations(self):
        """A few of each kind that the story has."""
        entries = self.owner.call("ListObservations", page_size=1000).entries
        found = [entry.observation for entry in entries]
        return [o for o in found if o.entity_type not in ("meter", "survey")]

    def check_all_is_readable_and_sound(self):
        for name in [each.name for each in self.owner.call("ListEntityTypes").types]:
            list(self.client.list(name, include_deleted=True))
        list(self.client.changes())
        list(self.client.timeline())
        list(self.client.schemas())
        assert self.client.verify().damage == []
