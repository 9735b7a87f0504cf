"""What every call goes through: parsing, authentication, its access rule, errors and logging.

Handlers are built from the service descriptors, so an RPC without an implementation or without
an access rule stops the server from starting. This is not an interceptor because one aio
interceptor cannot wrap both unary and streaming calls.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import grpc
import structlog
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from neotoma.v1 import error_pb2 as reasons
from neotoma_server.access.gate import Gate
from neotoma_server.access.grants import Caller
from neotoma_server.access.rules import RULES
from neotoma_server.core.errors import Refusal
from neotoma_server.core.well_formed import parse
from neotoma_server.rpc.statuses import reason_name, status_of
from neotoma_server.signals.stream import Receiver

Context = grpc.aio.ServicerContext[bytes, bytes]

log = structlog.get_logger()


def handlers_for(
    service: ServiceDescriptor, servicers: Sequence[object], gate: Gate
) -> grpc.GenericRpcHandler:
    endpoints = {}
    for method in service.methods:
        (answer,) = (getattr(s, method.name) for s in servicers if hasattr(s, method.name))
        endpoints[method.name] = _Endpoint(method, answer, gate).handler()
    return grpc.method_handlers_generic_handler(service.full_name, endpoints)


class _Endpoint:
    def __init__(self, method: MethodDescriptor, answer: Callable[..., Any], gate: Gate) -> None:
        self._method = method
        self._answer = answer
        self._gate = gate
        self._rule = RULES[method.name]
        self._request_type = GetMessageClass(method.input_type)

    def handler(self) -> "grpc.RpcMethodHandler[bytes, bytes]":
        if self._method.server_streaming:
            return grpc.unary_stream_rpc_method_handler(self._stream)
        if self._method.client_streaming:
            return grpc.stream_unary_rpc_method_handler(self._upload)
        return grpc.unary_unary_rpc_method_handler(self._unary)

    async def _unary(self, encoded: bytes, context: Context) -> bytes:
        async with self._reporting_errors(context):
            response: Message = await self._answer(*await self._admit(encoded, context))
            return response.SerializeToString()

    async def _stream(self, encoded: bytes, context: Context) -> None:
        async with self._reporting_errors(context):
            caller, request = await self._admit(encoded, context)
            assert caller

            def send(response: Message) -> Awaitable[None]:
                return context.write(response.SerializeToString())

            async with self._gate.streaming(self._rule, _authorization(context), caller):
                await self._answer(caller, request, Receiver(context.peer(), send))

    async def _upload(self, stream: AsyncIterator[bytes], context: Context) -> bytes:
        """The first message is admitted like any request, and the rest follow it."""
        async with self._reporting_errors(context):
            messages = aiter(stream)
            caller, first = await self._admit(await anext(messages, b""), context)
            rest = (parse(self._request_type, part, "The request") async for part in messages)
            assert caller
            async with self._gate.streaming(self._rule, _authorization(context), caller):
                response: Message = await self._answer(caller, first, rest)
            return response.SerializeToString()

    async def _admit(self, encoded: bytes, context: Context) -> tuple[Caller | None, Message]:
        request: Any = parse(self._request_type, encoded, "The request")
        return await self._gate.admit(
            self._rule, _authorization(context), request.space, context.peer
        ), request

    @asynccontextmanager
    async def _reporting_errors(self, context: Context) -> AsyncIterator[None]:
        try:
            yield
        except Refusal as refusal:
            log.info("refused", rpc=self._method.name, reason=reason_name(refusal.reason))
            await context.abort(*status_of(refusal))
        except (grpc.aio.InternalError, grpc.aio.UsageError):
            pass  # The caller went away in the middle of a message.
        except Exception:
            log.exception("failed", rpc=self._method.name)
            fault = Refusal(reasons.ERROR_REASON_INTERNAL, "The server failed. See its log.")
            await context.abort(*status_of(fault))


def _authorization(context: Context) -> str | None:
    metadata: Any = context.invocation_metadata() or ()
    return next((value for key, value in metadata if key == "authorization"), None)
