"""What every request passes first, and the headers that every response gets."""

import ipaddress
import re
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from neotoma._web.problems import error_response
from neotoma.errors import NeotomaError, excerpt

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


def _is_an_address(name: str) -> bool:
    """An address cannot be rebound."""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
