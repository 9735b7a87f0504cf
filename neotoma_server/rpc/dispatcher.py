"""What every call goes through: parsing, the gate, its handler, its status, the log and metrics.

This is not an interceptor because one aio interceptor cannot wrap both unary and streaming calls.
"""

import logging
import re
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import grpc
import structlog
from google.protobuf.message import Message
from prometheus_client import Counter, Histogram

from neotoma.v1 import error_pb2 as reasons
from neotoma_server import monitoring
from neotoma_server.access.grants import Caller
from neotoma_server.core.errors import Refusal
from neotoma_server.core.well_formed import parse
from neotoma_server.parts import Parts
from neotoma_server.rpc.service import Endpoint, Service
from neotoma_server.rpc.statuses import reason_name, status_of
from neotoma_server.signals.streams import Receiver

Context = grpc.aio.ServicerContext[bytes, bytes]
Messages = AsyncIterator[bytes]

_REQUEST_ID = re.compile(r"[A-Za-z0-9._:=/+-]{1,128}")
_POSITION = re.compile(r"[0-9]{1,18}")

log = structlog.get_logger()


def handlers_for(service: Service, parts: Parts) -> grpc.GenericRpcHandler:
    handlers = {
        name: _Dispatcher(endpoint, parts).handler()
        for name, endpoint in service.endpoints().items()
    }
    return grpc.method_handlers_generic_handler(service.descriptor.full_name, handlers)


class _Dispatcher:
    def __init__(self, endpoint: Endpoint, parts: Parts) -> None:
        self._method = endpoint.method
        self._request_type = endpoint.request_type
        self._rule = endpoint.rule
        self._answer = partial(endpoint.handler, parts)
        self._gate = parts.gate
        self._intake = parts.intake

    def handler(self) -> "grpc.RpcMethodHandler[bytes, Any]":
        """To gRPC every request is a stream, or it would read each whole before we could say no."""
        if self._method.server_streaming:
            return grpc.stream_stream_rpc_method_handler(self._stream)
        is_upload = self._method.client_streaming
        return grpc.stream_unary_rpc_method_handler(self._upload if is_upload else self._unary)

    async def _unary(self, _: Messages, context: Context) -> bytes | None:
        async with Call(self._method.name, context) as call:
            return await self._respond(call, context)
        return None

    async def _respond(self, call: "Call", context: Context) -> bytes:
        """Apart, so that the request is not in the frame which gRPC keeps of a refused call."""
        request = await self._admit(call, context)
        response: Message = await self._answer(call.caller, request)
        return response.SerializeToString()

    async def _stream(self, _: Messages, context: Context) -> None:
        async with Call(self._method.name, context, is_stream=True) as call:
            request = await self._admit(call, context)
            assert call.caller

            def send(response: Message) -> Awaitable[None]:
                return context.write(response.SerializeToString())

            async with self._gate.streaming(self._rule, call.authorization, call.caller):
                await self._answer(call.caller, request, Receiver(context.peer(), send))

    async def _upload(self, _: Messages, context: Context) -> bytes | None:
        """The first message is admitted like any request, and the rest follow it."""
        async with Call(self._method.name, context, is_stream=True) as call:
            first = await self._admit(call, context)
            assert call.caller
            async with (
                self._gate.streaming(self._rule, call.authorization, call.caller),
                aclosing(self._rest(call.caller.space, context)) as rest,
            ):
                response: Message = await self._answer(call.caller, first, rest)
            return response.SerializeToString()
        return None

    async def _rest(self, space: str, context: Context) -> AsyncGenerator[Any]:
        """Each is taken in as a request is, and counts until the next has come."""
        encoded = await self._intake.receive(context.read, context.peer)
        while encoded is not None:
            let_go = self._intake.hold(space, len(encoded))
            try:
                yield parse(self._request_type, encoded, "The request")
                encoded = await self._intake.receive(context.read, context.peer)
            finally:
                if let_go:
                    let_go()

    async def _admit(self, call: "Call", context: Context) -> Any:
        """Gives the request, and the call its caller."""
        encoded = await self._intake.receive(context.read, context.peer)
        if encoded is None and not self._method.client_streaming:
            raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, "The call holds no request.")
        request: Any = parse(self._request_type, encoded or b"", "The request")
        caller = await self._gate.admit(self._rule, call.authorization, request.space, context.peer)
        if caller and (position := call.min_position) is not None:
            caller = replace(caller, min_position=position)
        call.caller = caller
        call.on_end = self._intake.hold(caller.space if caller else "", len(encoded or b""))
        return request


class Call:
    """An async context manager, which turns whatever ends the call into its status."""

    def __init__(self, rpc: str, context: Context, *, is_stream: bool = False) -> None:
        metadata: Any = context.invocation_metadata() or ()
        self._metadata: dict[str, str] = dict(metadata)
        self._rpc = rpc
        self._context = context
        self._is_stream = is_stream
        self._started = time.perf_counter()
        self.authorization = self._metadata.get("authorization")
        # Once it has been admitted.
        self.caller: Caller | None = None
        self.on_end: Callable[[], None] | None = None

    @cached_property
    def request_id(self) -> str:
        """The caller's own, if it is fit for a log."""
        given = self._metadata.get("x-request-id", "")
        return given if _REQUEST_ID.fullmatch(given) else secrets.token_hex(8)

    @property
    def min_position(self) -> int | None:
        given = self._metadata.get("neotoma-min-position")
        if given is not None and not _POSITION.fullmatch(given):
            message = "The metadata neotoma-min-position must be a whole number, 0 or more."
            raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)
        return None if given is None else int(given)

    async def __aenter__(self) -> "Call":
        if self._is_stream:
            monitoring.open_streams.labels(self._rpc).inc()
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _trace: object) -> bool:
        if self.on_end:
            self.on_end()
        if error is None:
            self._record("OK")
            if log.is_enabled_for(logging.DEBUG):
                log.debug("answered", **self._details())
            return False
        has_gone = isinstance(error, grpc.aio.InternalError | grpc.aio.UsageError)
        if has_gone or not isinstance(error, Exception):
            self._record("CANCELLED")
            log.debug("cancelled", **self._details())
            return has_gone
        if isinstance(error, Refusal):
            log.info("refused", **self._details(), reason=reason_name(error.reason))
        else:
            log.exception("failed", **self._details())
            message = f"The server failed. See the request {self.request_id} in its log."
            error = Refusal(reasons.ERROR_REASON_INTERNAL, message)
        self._record(reason_name(error.reason))
        # gRPC keeps this frame until the next collection, and the traceback holds the request.
        error.__traceback__ = _trace = None
        return await self._context.abort(*status_of(error, self.request_id))

    def _record(self, outcome: str) -> None:
        count, timings = _meters(self._rpc, outcome, self._is_stream)
        count.inc()
        if timings:
            timings.observe(time.perf_counter() - self._started)
        else:
            monitoring.open_streams.labels(self._rpc).dec()

    def _details(self) -> dict[str, object]:
        who = {"space": self.caller.space, "caller": self.caller.name} if self.caller else {}
        took_ms = round(1000 * (time.perf_counter() - self._started), 1)
        return {"request_id": self.request_id, "rpc": self._rpc, **who, "took_ms": took_ms}


@cache
def _meters(rpc: str, outcome: str, is_stream: bool) -> tuple[Counter, Histogram | None]:
    """Looking them up by their labels takes longer than updating them."""
    timings = None if is_stream else monitoring.call_seconds.labels(rpc)
    return monitoring.calls.labels(rpc, outcome), timings
