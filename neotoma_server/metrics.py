"""What Prometheus is told. No label names a space, a key or a type, since those are users' own."""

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
database_up = _gauge("database_up", "1 while the database answers.", multiprocess_mode="livemin")


def serve(listen: str, registry: CollectorRegistry = _registry) -> None:
    host, _, port = listen.rpartition(":")
    listener, _thread = start_http_server(int(port), host.strip("[]"), registry)
    structlog.get_logger().info("serving metrics", address=f"{host}:{listener.server_port}")
