"""What every call goes through: parsing, authentication, its access rule, errors and logging.

Handlers are built from the service descriptors, so an RPC without an implementation or without
an access rule stops the server from starting. This is not an interceptor because one aio
interceptor cannot wrap both unary and streaming calls.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from neotoma_server.access.gate import Gate
from neotoma_server.access.rules import RULES
from neotoma_server.core.well_formed import parse
from neotoma_server.rpc.calls import Call, Context
from neotoma_server.signals.stream import Receiver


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

    def handler(self) -> "grpc.RpcMethodHandler[bytes, Any]":
        if self._method.server_streaming:
            return grpc.unary_stream_rpc_method_handler(self._stream)
        if self._method.client_streaming:
            return grpc.stream_unary_rpc_method_handler(self._upload)
        return grpc.unary_unary_rpc_method_handler(self._unary)

    async def _unary(self, encoded: bytes, context: Context) -> bytes | None:
        async with Call(self._method.name, context) as call:
            request = await self._admit(call, encoded, context)
            response: Message = await self._answer(call.caller, request)
            return response.SerializeToString()
        return None

    async def _stream(self, encoded: bytes, context: Context) -> None:
        async with Call(self._method.name, context, is_stream=True) as call:
            request = await self._admit(call, encoded, context)
            assert call.caller

            def send(response: Message) -> Awaitable[None]:
                return context.write(response.SerializeToString())

            async with self._gate.streaming(self._rule, call.authorization, call.caller):
                await self._answer(call.caller, request, Receiver(context.peer(), send))

    async def _upload(self, stream: AsyncIterator[bytes], context: Context) -> bytes | None:
        """The first message is admitted like any request, and the rest follow it."""
        async with Call(self._method.name, context, is_stream=True) as call:
            messages = aiter(stream)
            first = await self._admit(call, await anext(messages, b""), context)
            rest = (parse(self._request_type, part, "The request") async for part in messages)
            assert call.caller
            async with self._gate.streaming(self._rule, call.authorization, call.caller):
                response: Message = await self._answer(call.caller, first, rest)
            return response.SerializeToString()
        return None

    async def _admit(self, call: Call, encoded: bytes, context: Context) -> Any:
        """Gives the request, and the call its caller."""
        request: Any = parse(self._request_type, encoded, "The request")
        caller = await self._gate.admit(self._rule, call.authorization, request.space, context.peer)
        if caller and (position := call.min_position) is not None:
            caller = replace(caller, min_position=position)
        call.caller = caller
        return request
