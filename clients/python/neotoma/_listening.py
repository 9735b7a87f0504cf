"""Serving HTTP: the address, TLS, and uvicorn's settings."""

import ipaddress
import re
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import uvicorn
from starlette.types import ASGIApp

from neotoma._protocol.errors import excerpt, invalid

_ADDRESS = re.compile(r"(?:\[(?P<bracketed>[^]]+)\]|(?P<plain>[^:]+)):(?P<port>[0-9]{1,5})")
_GRACE_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Listener:
    host: str
    socket: socket.socket
    tls_cert: Path | None
    tls_key: Path | None

    @classmethod
    def open(
        cls, listen: str, tls_cert: Path | None, tls_key: Path | None, allow_cleartext: bool
    ) -> Self:
        """Holds the port from now on."""
        _check_tls(tls_cert, tls_key)
        host, bound = _bind(listen, may_be_public=bool(tls_cert) or allow_cleartext)
        return cls(host, bound, tls_cert, tls_key)

    @property
    def url(self) -> str:
        scheme = "https" if self.tls_cert else "http"
        return f"{scheme}://{_reachable(self.host)}:{self.socket.getsockname()[1]}"

    def config(self, app: ASGIApp) -> uvicorn.Config:
        return uvicorn.Config(
            app,
            http="h11",  # It bounds the size of headers, and httptools does not.
            ws="none",
            lifespan="off",
            log_level="warning",
            access_log=False,  # A URL may hold what somebody searched for.
            server_header=False,
            ssl_certfile=self.tls_cert,
            ssl_keyfile=self.tls_key,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )


def _check_tls(tls_cert: Path | None, tls_key: Path | None) -> None:
    if bool(tls_cert) != bool(tls_key):
        raise invalid("", "Give both --tls-cert and --tls-key.")
    if tls_cert:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls_cert, tls_key)
        except OSError as error:
            message = f"{tls_cert} and {tls_key} are not a PEM chain and its key: {error.strerror}."
            raise invalid("", message) from None


def _bind(listen: str, may_be_public: bool) -> tuple[str, socket.socket]:
    parts = _ADDRESS.fullmatch(listen)
    if not parts or int(parts["port"]) > 65535:
        raise invalid("--listen", f"{excerpt(listen)} is not of the form HOST:PORT.")
    host = parts["bracketed"] or parts["plain"]
    try:
        family, *_, address = socket.getaddrinfo(host, parts["port"], type=socket.SOCK_STREAM)[0]
        if not (may_be_public or ipaddress.ip_address(address[0]).is_loopback):
            advice = "Give --tls-cert and --tls-key or, behind a proxy, --allow-cleartext."
            raise invalid("--listen", f"Beyond loopback, tokens would travel in clear. {advice}")
        bound = socket.create_server(address[:2], family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise invalid("--listen", f"Cannot listen on {listen}: {error}.") from None
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return host, bound


def _reachable(host: str) -> str:
    if host in ("0.0.0.0", "::"):
        return "localhost"
    return f"[{host}]" if ":" in host else host
