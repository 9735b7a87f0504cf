"""What the API and the inspector share of HTTP.

That is the one mapping from errors to statuses, the guard that every request passes first and that
sets every response's headers, and the reading of a body within bounds.
"""

import asyncio
import ipaddress
import re
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from neotoma._documents.results import error_document, to_json
from neotoma._documents.values import parse_json
from neotoma._protocol.errors import NeotomaError, excerpt, invalid
from neotoma._protocol.limits import MAX_REQUEST_BYTES

# As google.rpc.Code documents them.
_STATUSES_BY_CODE = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "ABORTED": 409,
    "RESOURCE_EXHAUSTED": 429,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
# These lie between this process and the server, so no change to the request would help.
_GATEWAY_REASONS = ("INSTANCE_CHANGED", "TLS_FAILED", "KEY_FILE", "CLOSED")

_HOST = re.compile(r"(?:\[(?P<bracketed>[0-9a-f:.]+)\]|(?P<plain>[a-z0-9._-]+))(?::[0-9]{1,5})?")
_CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _CONTENT_POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
    # With no-referrer, browsers would give a form's origin as "null".
    (b"referrer-policy", b"same-origin"),
    # What is erased must not live on in a browser's cache.
    (b"cache-control", b"no-store"),
]

T = TypeVar("T")

# Past this, parsing would hold up every other request.
_LARGE_BYTES = 64 * 1024
_MAX_COMPLAINT_CHARACTERS = 400


class HttpError(NeotomaError):
    """One for which HTTP has a status of its own."""

    def __init__(self, status: int, code: str, reason: str, message: str) -> None:
        super().__init__(code, reason, message)
        self.status = status


def status_of(error: NeotomaError) -> int:
    if isinstance(error, HttpError):
        return error.status
    return 502 if error.reason in _GATEWAY_REASONS else _STATUSES_BY_CODE.get(error.code, 500)


def error_response(error: NeotomaError) -> Response:
    status = status_of(error)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return Response(to_json(error_document(error)), status, headers, "application/json")


class Guard:
    """Refuses unknown host names, which is how DNS rebinding looks, and other sites' requests."""

    def __init__(self, app: ASGIApp, hosts: Collection[str], origins: Collection[str]) -> None:
        self._app = app
        self._hosts = {"localhost", *(host.lower() for host in hosts)}
        self._origins = origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        refusal = self._refusal(Headers(scope=scope))
        await (error_response(refusal) if refusal else self._app)(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers) -> NeotomaError | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        if not self._knows(host):
            message = f"{excerpt(host)} is not a name of this server. --allow-host adds one."
            return NeotomaError("PERMISSION_DENIED", "UNKNOWN_HOST", message)
        if origin is not None and origin not in self._origins and not is_same_origin(headers):
            message = f"Pages of {excerpt(origin)} may not call this server. See --allow-origin."
            return NeotomaError("PERMISSION_DENIED", "FOREIGN_ORIGIN", message)
        return None

    def _knows(self, host: str) -> bool:
        if not (parts := _HOST.fullmatch(host.lower())):
            return False
        name = parts["bracketed"] or parts["plain"]
        return name in self._hosts or _is_an_address(name)


def is_same_origin(headers: Headers) -> bool:
    """Under either scheme, since a proxy may have ended TLS."""
    host = headers.get("host")
    return headers.get("origin") in (f"http://{host}", f"https://{host}")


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


def _is_an_address(name: str) -> bool:
    """An address cannot be rebound."""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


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
