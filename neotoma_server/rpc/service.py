"""Declares the handlers of a proto service, each with its access rule.

A handler is tied to its method by the request's type, which no two methods share, so the type
checker sees a handler that takes the wrong request. Each declaration is a decorator that leaves
its function as it is, and so may also be called on a function of another module.

`unary`, `public`, `stream` and `upload` take coroutines, which run on the event loop and are given
the server's `Parts`. The others take plain functions, and run them on a database thread.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from google.protobuf.descriptor import FileDescriptor, MethodDescriptor
from google.protobuf.message import Message

from neotoma_server.access.gate import Rule
from neotoma_server.access.grants import Caller
from neotoma_server.access.settings import Settings
from neotoma_server.core.errors import StartupError
from neotoma_server.instance import Instance
from neotoma_server.parts import Parts
from neotoma_server.read.view import View, scan
from neotoma_server.signals.streams import Receiver

Request = TypeVar("Request", bound=Message)
_Handler = TypeVar("_Handler")
_Declaration = Callable[[_Handler], _Handler]


@dataclass(frozen=True)
class Endpoint:
    method: MethodDescriptor
    request_type: type[Message]
    rule: Rule
    # As `unary`, `stream` or `upload` takes it, according to the method.
    handler: Callable[..., Awaitable[Any]]


class Service:
    def __init__(self, proto: FileDescriptor) -> None:
        (self.descriptor,) = proto.services_by_name.values()
        self._endpoints: dict[str, Endpoint] = {}

    def endpoints(self) -> dict[str, Endpoint]:
        """By the method's name. Refuses a service that is only partly there."""
        for method in self.descriptor.methods:
            if method.name not in self._endpoints:
                raise StartupError(f"{method.full_name} has no handler.")
        return self._endpoints

    def unary(
        self, request_type: type[Request], rule: Rule
    ) -> _Declaration[Callable[[Parts, Caller, Request], Awaitable[Message]]]:
        return self._declaration(request_type, rule)

    def public(
        self, request_type: type[Request]
    ) -> _Declaration[Callable[[Parts, Caller | None, Request], Awaitable[Message]]]:
        """Under `Rule.PUBLIC`, where a call without a token has no caller."""
        return self._declaration(request_type, Rule.PUBLIC)

    def stream(
        self, request_type: type[Request], rule: Rule
    ) -> _Declaration[Callable[[Parts, Caller, Request, Receiver], Awaitable[None]]]:
        return self._declaration(request_type, rule, streams_responses=True)

    def upload(
        self, request_type: type[Request], rule: Rule
    ) -> _Declaration[
        Callable[[Parts, Caller, Request, AsyncIterator[Request]], Awaitable[Message]]
    ]:
        """Is given the first message, which was admitted like any request, and then the rest."""
        return self._declaration(request_type, rule, streams_requests=True)

    def read(
        self, request_type: type[Request], rule: Rule
    ) -> _Declaration[Callable[[View, Request], Message]]:
        """Answers from one moment of the caller's space, on the primary."""
        return self._declaration(request_type, rule, _read)

    def read_state(
        self, request_type: type[Request], rule: Rule
    ) -> _Declaration[Callable[[View, Request], Message]]:
        """As `read`, for what follows from the log alone, so that a replica may answer."""
        return self._declaration(request_type, rule, _read_state)

    def read_settings(
        self, request_type: type[Request], rule: Rule
    ) -> _Declaration[Callable[[Settings, View, Request], Message]]:
        """As `read`, with the local settings brought up to date first."""
        return self._declaration(request_type, rule, _read_settings)

    def change_settings(
        self, request_type: type[Request], rule: Rule
    ) -> _Declaration[Callable[[Instance, Caller, Request], Message]]:
        """The change is in force on this server before the call is answered."""
        return self._declaration(request_type, rule, _change_settings)

    def scan(
        self, request_type: type[Request], rule: Rule
    ) -> _Declaration[Callable[[View, Request], Iterator[Message]]]:
        """Streams a long read of one moment, which goes on only as its responses are taken."""
        return self._declaration(request_type, rule, _scan, streams_responses=True)

    def _declaration(
        self,
        request_type: type[Message],
        rule: Rule,
        runner: Callable[..., Awaitable[Any]] | None = None,
        *,
        streams_requests: bool = False,
        streams_responses: bool = False,
    ) -> _Declaration[Any]:
        def declare(function: Any) -> Any:
            method = self._method_taking(request_type)
            if method.name in self._endpoints:
                raise StartupError(f"{method.full_name} has two handlers.")
            streams = method.client_streaming, method.server_streaming
            if streams != (streams_requests, streams_responses):
                raise StartupError(f"{method.full_name} does not stream as its handler does.")
            handler = partial(runner, function) if runner else function
            self._endpoints[method.name] = Endpoint(method, request_type, rule, handler)
            return function

        return declare

    def _method_taking(self, request_type: type[Message]) -> MethodDescriptor:
        wanted = request_type.DESCRIPTOR.full_name
        for method in self.descriptor.methods:
            if method.input_type.full_name == wanted:
                return method
        raise StartupError(f"No method of {self.descriptor.full_name} takes {wanted}.")


async def _read(
    answer: Callable[[View, Request], Message], parts: Parts, caller: Caller, request: Request
) -> Message:
    return await parts.reader.answer(caller, answer, request)


async def _read_state(
    answer: Callable[[View, Request], Message], parts: Parts, caller: Caller, request: Request
) -> Message:
    return await parts.read_state(
        caller, request, lambda reader: reader.answer(caller, answer, request)
    )


async def _read_settings(
    answer: Callable[[Settings, View, Request], Message],
    parts: Parts,
    caller: Caller,
    request: Request,
) -> Message:
    await parts.directory.refresh()
    return await parts.reader.answer(caller, partial(answer, parts.directory.settings), request)


async def _change_settings(
    change: Callable[[Instance, Caller, Request], Message],
    parts: Parts,
    caller: Caller,
    request: Request,
) -> Message:
    response = await parts.database.write(change, parts.instance, caller, request)
    await parts.directory.refresh()
    return response


async def _scan(
    steps: Callable[[View, Request], Iterator[Message]],
    parts: Parts,
    caller: Caller,
    request: Request,
    receiver: Receiver,
) -> None:
    async with scan(parts.instance, caller, steps, request) as responses:
        await receiver.send_all(responses)
