"""Listening, and stopping."""

import ipaddress
import re
import socket
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from neotoma.errors import excerpt, invalid
from neotoma.web.app import build_app
from neotoma.web.gateway import Gateway
from neotoma.web.inspector.app import inspector_app
from neotoma.web.inspector.signing_in import SignIn

_ADDRESS = re.compile(r"(?:\[(?P<bracketed>[^]]+)\]|(?P<plain>[^:]+)):(?P<port>[0-9]{1,5})")
_ORIGIN = re.compile(r"https?://[^/\s*]+")
_HOST_NAME = re.compile(r"[A-Za-z0-9._-]+")
_GRACE_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Options:
    listen: str
    hosts: Sequence[str] = ()
    origins: Sequence[str] = ()
    tls_cert: Path | None = None
    tls_key: Path | None = None
    allow_cleartext: bool = False
    with_inspector: bool = True


class WebServer(uvicorn.Server):
    """Holds its port from the moment that it is made. `run` serves until SIGINT or SIGTERM."""

    def __init__(
        self, gateway: Gateway, options: Options, show_link: Callable[[str], None]
    ) -> None:
        _check(options)
        self._gateway = gateway
        host, self._socket = _listen(options)
        port = self._socket.getsockname()[1]
        self.url = f"{'https' if options.tls_cert else 'http'}://{_reachable(host)}:{port}"
        self.sign_in = SignIn(self.url, show_link) if options.with_inspector else None
        inspector = inspector_app(gateway.as_itself(), self.sign_in) if self.sign_in else None
        origins = [origin.rstrip("/").lower() for origin in options.origins]
        config = uvicorn.Config(
            build_app(gateway, inspector, [host, *options.hosts], origins),
            http="h11",  # It bounds the size of headers, and httptools does not.
            ws="none",
            lifespan="off",
            log_level="warning",
            access_log=False,  # A URL may hold what somebody searched for.
            server_header=False,
            ssl_certfile=options.tls_cert,
            ssl_keyfile=options.tls_key,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([self._socket])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._gateway.end_streams()  # They would never end by themselves.
        await super().shutdown([self._socket])
        await self._gateway.close()


def _check(options: Options) -> None:
    for host in options.hosts:
        if not _HOST_NAME.fullmatch(host):
            raise invalid("--allow-host", f"{excerpt(host)} is not a name such as example.com.")
    for origin in options.origins:
        if not _ORIGIN.fullmatch(origin.rstrip("/")):
            example = "https://example.com"
            raise invalid("--allow-origin", f"{excerpt(origin)} is not a site such as {example}.")
    if bool(options.tls_cert) != bool(options.tls_key):
        raise invalid("", "Give both --tls-cert and --tls-key.")
    if options.tls_cert:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
                options.tls_cert, options.tls_key
            )
        except OSError as error:
            files = f"{options.tls_cert} and {options.tls_key}"
            raise invalid(
                "", f"{files} are not a PEM chain and its key: {error.strerror}."
            ) from None


def _listen(options: Options) -> tuple[str, socket.socket]:
    parts = _ADDRESS.fullmatch(options.listen)
    if not parts or int(parts["port"]) > 65535:
        raise invalid("--listen", f"{excerpt(options.listen)} is not of the form HOST:PORT.")
    host = parts["bracketed"] or parts["plain"]
    try:
        family, *_, address = socket.getaddrinfo(host, parts["port"], type=socket.SOCK_STREAM)[0]
        is_protected = options.tls_cert or ipaddress.ip_address(address[0]).is_loopback
        if not (is_protected or options.allow_cleartext):
            advice = "Give --tls-cert and --tls-key or, behind a proxy, --allow-cleartext."
            raise invalid("--listen", f"Beyond loopback, tokens would travel in clear. {advice}")
        listener = socket.create_server(address[:2], family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise invalid("--listen", f"Cannot listen on {options.listen}: {error}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return host, listener


def _reachable(host: str) -> str:
    if host in ("0.0.0.0", "::"):
        return "localhost"
    return f"[{host}]" if ":" in host else host
