"""What a server tells its operator: metrics for Prometheus, and JSON logs on standard error.

Neither gives away users' data. No label names a space, a key or a type, and logs hold IDs, never
values or tokens.
"""

import logging
import sys
import traceback
import warnings
from contextlib import suppress
from functools import partial

import structlog
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    start_http_server,
)
from structlog.typing import EventDict

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

_registry = CollectorRegistry()
ProcessCollector(registry=_registry)
_counter = partial(Counter, namespace="neotoma", registry=_registry)
_gauge = partial(Gauge, namespace="neotoma", registry=_registry, multiprocess_mode="livesum")
_timings = partial(Histogram, namespace="neotoma", registry=_registry, buckets=_SECONDS)

calls = _counter("calls", "Calls that have ended.", ["rpc", "outcome"])
call_seconds = _timings("call_seconds", "How long unary calls took.", ["rpc"])
open_streams = _gauge("open_streams", "Streams that are open.", ["rpc"])
observations = _counter("observations", "Observations committed, those from peers too.")
commit_seconds = _timings("commit_seconds", "How long transactions on a log took.")
waiting_writes = _gauge("waiting_writes", "Writes that have yet to be answered.")
replica_reads = _counter("replica_reads", "Reads that allowed a replica.", ["answered_by"])
stalled_spaces = _gauge(
    "stalled_spaces", "Spaces that cannot take writes.", multiprocess_mode="livemax"
)
database_up = _gauge("database_up", "1 while the database answers.", multiprocess_mode="livemin")


def serve_metrics(listen: str, registry: CollectorRegistry = _registry) -> None:
    host, _, port = listen.rpartition(":")
    listener, _thread = start_http_server(int(port), host.strip("[]"), registry)
    structlog.get_logger().info("serving metrics", address=f"{host}:{listener.server_port}")


class _StandardError(structlog.WriteLogger):
    """A full disk or a closed pipe costs the line, and never the call or the task that logs it."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = exception = critical = msg


def configure_logging(level: str) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            _describe_exception,
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _StandardError(sys.stderr),
        cache_logger_on_first_use=True,
    )
    # The pool logs a traceback for each connection that a restarting database has cut.
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)
    warnings.showwarning = _log_warning


def _log_warning(
    message: object, category: type[Warning], filename: str, lineno: int, *_: object, **__: object
) -> None:
    """So that every line is JSON. As with an exception, the message is left out."""
    structlog.get_logger().warning("warned", category=category.__name__, at=f"{filename}:{lineno}")


def _describe_exception(_logger: object, _method: str, event: EventDict) -> EventDict:
    """The type and the stack, but not the message, which may quote a user's value."""
    if event.pop("exc_info", None) and (error := sys.exception()):
        event["exception"] = type(error).__name__
        event["stack"] = [
            f"{frame.filename}:{frame.lineno} in {frame.name}"
            for frame in traceback.extract_tb(error.__traceback__)
        ]
    return event
