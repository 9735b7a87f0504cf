"""Every unary RPC, in protobuf's own JSON. The routes come from the descriptors."""

import pkgutil
from collections.abc import Iterator
from decimal import Decimal
from importlib import import_module
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from neotoma import v1
from neotoma._client.steps import Method, exchange
from neotoma._client.values import INT64_RANGE
from neotoma._web.gateway import Gateway
from neotoma._web.http import misshapen, read_json

_SIGNS_OF_THE_UNKNOWN = ("has no field named", "Invalid enum value")
_LARGEST_EXACT_DOUBLE = 2**53
# A digest or a change of schema may read a whole space. The HTTP caller decides when to give up.
_EXTRA_SECONDS = 3600


def unary_methods() -> Iterator[MethodDescriptor]:
    for module in pkgutil.iter_modules(v1.__path__):
        if module.name.endswith("_pb2"):
            file = import_module(f"{v1.__name__}.{module.name}").DESCRIPTOR
            for service in file.services_by_name.values():
                yield from (
                    m for m in service.methods if not m.client_streaming | m.server_streaming
                )


def path_of(method: MethodDescriptor) -> str:
    return f"/rpc/{method.containing_service.name}/{method.name}"


def route(gateway: Gateway, descriptor: MethodDescriptor) -> Route:
    request_type = GetMessageClass(descriptor.input_type)
    name = f"{descriptor.containing_service.name}/{descriptor.name}"
    method = Method(name, GetMessageClass(descriptor.output_type))

    def parsed(document: dict[str, Any]) -> Any:
        try:
            return json_format.ParseDict(_without_decimals(document), request_type())
        except Exception as error:  # As json_format.Parse does: it raises more than ParseError.
            is_unknown = any(sign in str(error) for sign in _SIGNS_OF_THE_UNKNOWN)
            raise misshapen(error, is_unknown=is_unknown) from None

    async def answer(request: Request) -> Response:
        message = await read_json(request, parsed)
        caller = await gateway.as_bearer(request.headers.get("authorization"), message.space)
        message.space = caller.session.space
        return JSONResponse(
            json_format.MessageToDict(
                await caller.ask(exchange, method, message, _EXTRA_SECONDS),
                always_print_fields_with_no_presence=True,
                preserving_proto_field_name=True,
            )
        )

    return Route(path_of(descriptor), answer, methods=["POST"])


def _without_decimals(document: Any) -> Any:
    """protobuf would cut a Decimal's fraction off, and a float would round a large integer."""
    if isinstance(document, dict):
        return {key: _without_decimals(entry) for key, entry in document.items()}
    if isinstance(document, list):
        return list(map(_without_decimals, document))
    if not isinstance(document, Decimal):
        return document
    whole = int(document)
    is_large = whole == document and abs(whole) > _LARGEST_EXACT_DOUBLE and whole in INT64_RANGE
    return whole if is_large else float(document)
