"""One server process: opens the instance, serves, and stops gracefully."""

import asyncio
import gc
import os
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing

import grpc
import structlog
import uvloop
from grpc_health.v1.health import SERVICE_NAME as HEALTH_SERVICE
from grpc_health.v1.health_pb2_grpc import add_HealthServicer_to_server
from grpc_reflection.v1alpha import reflection

from neotoma_server import monitoring
from neotoma_server.api import SERVICES
from neotoma_server.core.errors import StartupError
from neotoma_server.core.limits import MAX_REQUEST_BYTES
from neotoma_server.data_folder import note_engine, sharing
from neotoma_server.instance import Instance, open_instance
from neotoma_server.options import ServerOptions
from neotoma_server.parts import Parts
from neotoma_server.rpc.dispatcher import handlers_for
from neotoma_server.rpc.health import Health
from neotoma_server.store.database import Database
from neotoma_server.store.opening import open_replica
from neotoma_server.sync.supervisor import supervise

_GRACE_SECONDS = 5
MOST_STOPPING_SECONDS = _GRACE_SECONDS + 2
_LINKS_STOP_SECONDS = 1
_ALLOCATIONS_PER_COLLECTION = 20_000
_GRPC_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    # Or gRPC would widen every window, and buffer megabytes of requests that nobody has asked for.
    ("grpc.http2.bdp_probe", 0),
    # Find peers that have vanished, and let clients do the same.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]

log = structlog.get_logger()


def run(options: ServerOptions, on_ready: Callable[[str, str], None]) -> None:
    """Until SIGINT or SIGTERM. `on_ready` is told the address, and where the data is."""
    with ExitStack() as stack:
        stack.enter_context(sharing(options.data_dir))
        instance = open_instance(
            options.data_dir, options.database_url, stall_seconds=options.stall_seconds
        )
        database = stack.enter_context(closing(instance.database))
        note_engine(options.data_dir, is_postgres=bool(options.database_url))
        replica = None
        if options.replica_url:
            replica = stack.enter_context(closing(open_replica(options.replica_url)))
        if options.metrics_listen:
            monitoring.serve_metrics(options.metrics_listen)
        uvloop.run(
            _serve(
                instance, replica, options, lambda address: on_ready(address, database.description)
            )
        )


async def _serve(
    instance: Instance,
    replica: Database | None,
    options: ServerOptions,
    on_ready: Callable[[str], None],
) -> None:
    stop = _stop_at_a_signal()
    parts = Parts(instance, replica, options)
    await parts.directory.refresh()
    await parts.database.finish_erasures()
    server = grpc.aio.server(
        handlers=[handlers_for(service, parts) for service in SERVICES],
        # By default, a second server on the same port would silently take half of the calls.
        options=[*_GRPC_OPTIONS, ("grpc.so_reuseport", int(options.shares_port))],
    )
    health = await _add_standard_services(server, parts)
    try:
        port = _bind(server, options)
    except RuntimeError:
        raise StartupError(f"Cannot listen on {options.listen}.") from None
    await server.start()
    background = [asyncio.create_task(work) for work in (*parts.background_work(), health.follow())]
    links = asyncio.create_task(supervise(parts.home, parts.directory))
    address = f"{options.listen.rpartition(':')[0]}:{port}"
    log.info("ready", address=address, instance_id=instance.instance_id, pid=os.getpid())
    # What is loaded stays, and a call's garbage has few cycles, so collect seldom and not that.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    on_ready(address)

    await stop.wait()
    log.info("stopping")
    await health.servicer.enter_graceful_shutdown()
    links.cancel()
    await asyncio.wait([links], timeout=_LINKS_STOP_SECONDS)
    parts.feeds.close()
    await server.stop(_GRACE_SECONDS)
    await parts.committer.finish()
    for task in background:
        task.cancel()
    await asyncio.wait([links, *background])
    await parts.watches.presence.flush()


def _stop_at_a_signal() -> asyncio.Event:
    """The grace runs from the signal, since a start can be held up by the database too."""
    stop = asyncio.Event()

    def on_signal() -> None:
        stop.set()
        last_resort = threading.Timer(MOST_STOPPING_SECONDS, _quit)
        last_resort.daemon = True
        last_resort.start()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, on_signal)
    return stop


def _quit() -> None:
    """A thread that waits for the database cannot be stopped. No more is lost than in a crash."""
    log.warning("stopped without waiting for the database")
    os._exit(0)


def _bind(server: grpc.aio.Server, options: ServerOptions) -> int:
    if options.tls is None:
        return server.add_insecure_port(options.listen)
    certificate, private_key = options.tls
    credentials = grpc.ssl_server_credentials([(private_key, certificate)])
    return server.add_secure_port(options.listen, credentials)


async def _add_standard_services(server: grpc.aio.Server, parts: Parts) -> Health:
    names = [service.descriptor.full_name for service in SERVICES]
    health = Health(names, parts.directory, parts.committer.stalled_spaces)
    await health.start()
    add_HealthServicer_to_server(health.servicer, server)
    reflection.enable_server_reflection([*names, HEALTH_SERVICE, reflection.SERVICE_NAME], server)
    return health
