"""What the operator has asked of a server."""

import ipaddress
import socket
from dataclasses import dataclass
from pathlib import Path

import Stemmer

from neotoma_server.core.errors import StartupError
from neotoma_server.core.limits import DEFAULT_STALL_SECONDS


@dataclass(frozen=True)
class ServerOptions:
    listen: str
    data_dir: Path
    database_url: str | None
    replica_url: str | None
    # The certificate chain and its private key, as PEM.
    tls: tuple[bytes, bytes] | None
    allow_cleartext: bool
    heartbeat_seconds: float
    max_streams: int
    metrics_listen: str | None
    log_level: str
    # The embedding model's name or folder, if semantic search is on.
    model: str | None
    # Those that keyword search stems, beside English.
    search_languages: tuple[str, ...] = ()
    # How long Postgres, or another server that holds a lock, may be silent.
    stall_seconds: float = DEFAULT_STALL_SECONDS
    # Whether other workers listen on the same port.
    shares_port: bool = False

    def check(self) -> None:
        if self.replica_url and not self.database_url:
            raise StartupError("A replica needs its primary, so pass --database-url too.")
        if unknown := sorted(set(self.search_languages) - set(Stemmer.algorithms())):
            known = ", ".join(Stemmer.algorithms())
            raise StartupError(f"Search does not know {unknown[0]!r}. Its languages are: {known}.")
        _check_address(self.listen, may_be_public=bool(self.tls) or self.allow_cleartext)
        if self.metrics_listen:
            _check_address(self.metrics_listen, may_be_public=True)


def _check_address(listen: str, may_be_public: bool) -> None:
    """Find out in plain words what gRPC would report as a bare failure to bind."""
    host, _, port = listen.rpartition(":")
    if not host or not (port.isascii() and port.isdigit()) or int(port) > 65535:
        raise StartupError(f"The address must be HOST:PORT, not {listen!r}.")
    try:
        for family, *_, address in socket.getaddrinfo(
            host.strip("[]"), port, 0, socket.SOCK_STREAM
        ):
            if not (may_be_public or ipaddress.ip_address(address[0]).is_loopback):
                raise StartupError(
                    f"Tokens would cross the network to {host} in the clear, so pass "
                    "--tls (after `neotoma-server make-certificate`) or, behind a proxy that "
                    "provides TLS, --allow-cleartext."
                )
            if family == socket.AF_INET or host.startswith("["):
                socket.create_server(address, family=family).close()
    except OSError as error:
        cause = (error.strerror or "").split(" (")[0].lower()
        raise StartupError(f"Cannot listen on {listen}: {cause}.") from None
