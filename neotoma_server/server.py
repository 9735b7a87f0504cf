"""Puts the parts together, serves, and stops gracefully."""

import asyncio
import gc
import ipaddress
import signal
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import grpc
import structlog
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from neotoma.v1 import (
    access_service_pb2,
    archive_service_pb2,
    conversation_service_pb2,
    entity_service_pb2,
    erasure_service_pb2,
    event_service_pb2,
    graph_service_pb2,
    guest_service_pb2,
    history_service_pb2,
    instance_service_pb2,
    peer_service_pb2,
    proof_service_pb2,
    replication_service_pb2,
    schema_service_pb2,
    source_service_pb2,
    write_service_pb2,
)
from neotoma_server import certificates
from neotoma_server.access.directory import Directory
from neotoma_server.access.gate import Gate
from neotoma_server.access.tokens import Tokens
from neotoma_server.core.errors import StartupError
from neotoma_server.core.limits import MAX_REQUEST_BYTES
from neotoma_server.instance import Instance
from neotoma_server.rpc.dispatcher import handlers_for
from neotoma_server.rpc.servicers import Servicer
from neotoma_server.signals.feed import Feeds
from neotoma_server.signals.watches import Watches
from neotoma_server.sync.administration import Administration
from neotoma_server.sync.answering import Answering
from neotoma_server.sync.link import Home
from neotoma_server.sync.supervisor import supervise
from neotoma_server.write.committer import Committer

SERVICES = [
    service
    for module in (
        access_service_pb2,
        archive_service_pb2,
        proof_service_pb2,
        conversation_service_pb2,
        guest_service_pb2,
        entity_service_pb2,
        erasure_service_pb2,
        event_service_pb2,
        graph_service_pb2,
        history_service_pb2,
        instance_service_pb2,
        peer_service_pb2,
        replication_service_pb2,
        schema_service_pb2,
        source_service_pb2,
        write_service_pb2,
    )
    for service in module.DESCRIPTOR.services_by_name.values()
]

_GRACE_SECONDS = 5
_ALLOCATIONS_PER_COLLECTION = 20_000
_GRPC_OPTIONS = [
    # Otherwise a second server on the same port would silently take half of the calls.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    # Find peers that have vanished, and let clients do the same.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]

log = structlog.get_logger()


@dataclass(frozen=True)
class ServerOptions:
    listen: str
    allow_cleartext: bool
    heartbeat_seconds: float
    max_streams: int
    # The certificate chain and its private key, as PEM.
    tls: tuple[bytes, bytes] | None = None


def check_address(options: ServerOptions) -> None:
    """Find out in plain words what gRPC would report as a bare failure to bind."""
    host, _, port = options.listen.rpartition(":")
    if not host or not (port.isascii() and port.isdigit()) or int(port) > 65535:
        raise StartupError(f"The address must be HOST:PORT, not {options.listen!r}.")
    try:
        for family, *_, address in socket.getaddrinfo(
            host.strip("[]"), port, 0, socket.SOCK_STREAM
        ):
            is_private = options.tls or ipaddress.ip_address(address[0]).is_loopback
            if not (is_private or options.allow_cleartext):
                raise StartupError(
                    f"Tokens would cross the network to {host} in the clear, so pass "
                    "--tls (after `neotoma-server make-certificate`) or, behind a proxy that "
                    "provides TLS, --allow-cleartext."
                )
            if family == socket.AF_INET or host.startswith("["):
                socket.create_server(address, family=family).close()
    except OSError as error:
        cause = (error.strerror or "").split(" (")[0].lower()
        raise StartupError(f"Cannot listen on {options.listen}: {cause}.") from None


async def serve(
    instance: Instance, options: ServerOptions, on_ready: Callable[[str], None]
) -> None:
    """Runs until SIGINT or SIGTERM."""
    stop = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)

    directory, feeds = Directory(instance.database), Feeds(instance)
    await directory.refresh()
    await instance.database.finish_erasures()
    gate = Gate(Tokens(instance.instance_id), directory, options.max_streams)
    watches = Watches(instance, directory, feeds, options.heartbeat_seconds)
    committer = Committer(instance, feeds)
    home = Home(instance, feeds, committer)
    servicers = [
        Servicer(instance, directory, gate, committer, watches),
        Administration(home, directory),
        Answering(home, certificates.hash_of(options.tls[0]) if options.tls else b""),
    ]
    server = grpc.aio.server(
        handlers=[handlers_for(service, servicers, gate) for service in SERVICES],
        options=_GRPC_OPTIONS,
    )
    health_service = await _add_standard_services(server)
    try:
        port = _bind(server, options)
    except RuntimeError:
        raise StartupError(f"Cannot listen on {options.listen}.") from None
    await server.start()
    background = [
        asyncio.create_task(instance.database.listen(feeds.on_announcement)),
        asyncio.create_task(directory.follow()),
        asyncio.create_task(watches.presence.report()),
    ]
    links = asyncio.create_task(supervise(home, directory))
    address = f"{options.listen.rpartition(':')[0]}:{port}"
    log.info("ready", address=address, instance_id=instance.instance_id)
    # What is loaded stays, and a call's garbage has few cycles, so collect seldom and not that.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    on_ready(address)

    await stop.wait()
    log.info("stopping")
    await health_service.enter_graceful_shutdown()
    links.cancel()
    await asyncio.wait([links], timeout=_GRACE_SECONDS)
    feeds.close()
    await server.stop(_GRACE_SECONDS)
    for task in background:
        task.cancel()
    await asyncio.wait(background)
    await watches.presence.flush()


def _bind(server: grpc.aio.Server, options: ServerOptions) -> int:
    if options.tls is None:
        return server.add_insecure_port(options.listen)
    certificate, private_key = options.tls
    credentials = grpc.ssl_server_credentials([(private_key, certificate)])
    return server.add_secure_port(options.listen, credentials)


async def _add_standard_services(server: grpc.aio.Server) -> Any:
    names = [service.full_name for service in SERVICES]
    health_service = health.aio.HealthServicer()
    for name in names:
        await health_service.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
    reflection.enable_server_reflection(
        [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    return health_service
