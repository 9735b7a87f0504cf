"""Reading a request's body, within bounds."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request

from neotoma._web.problems import HttpError
from neotoma.conversion import parse_json
from neotoma.errors import NeotomaError, invalid
from neotoma.limits import MAX_REQUEST_BYTES

T = TypeVar("T")

# Past this, parsing would hold up every other request.
_LARGE_BYTES = 64 * 1024
_MAX_COMPLAINT_CHARACTERS = 400


async def read_body(request: Request, max_bytes: int) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)), max_bytes)
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            _check_size(len(body), max_bytes)
    except ClientDisconnect:
        raise invalid("", "The body was cut short.") from None
    return bytes(body)


async def read_json(request: Request, convert: Callable[[dict[str, Any]], T]) -> T:
    """Whatever its Content-Type, since `curl -d` names a form's. No body is an empty object."""
    body = await read_body(request, MAX_REQUEST_BYTES)
    if len(body) > _LARGE_BYTES:
        return await asyncio.to_thread(lambda: convert(_json_object(body)))
    return convert(_json_object(body))


def misshapen(complaint: Exception, *, is_unknown: bool) -> NeotomaError:
    """A library's complaint about well-formed JSON, which may quote any amount of it."""
    text = " ".join(str(complaint).split()).rstrip(".")[:_MAX_COMPLAINT_CHARACTERS]
    return invalid("", f"{text}.", "UNKNOWN_FORMAT" if is_unknown else "INVALID_REQUEST")


def _check_size(size_bytes: int, max_bytes: int) -> None:
    if size_bytes > max_bytes:
        message = f"The body may take at most {max_bytes:,} bytes."
        raise HttpError(413, "INVALID_ARGUMENT", "LIMIT_EXCEEDED", message)


def _json_object(body: bytes) -> dict[str, Any]:
    try:
        document = parse_json(body.decode("utf-8-sig").strip() or "{}")
    except UnicodeDecodeError:
        raise invalid("", "The body is not UTF-8.") from None
    except ValueError as error:
        raise invalid("", str(error)) from None
    if not isinstance(document, dict):
        raise invalid("", "The body must be a JSON object.")
    return document
