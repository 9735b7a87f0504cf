"""Runs several server processes on one port, and replaces any that dies.

They share nothing but the database, just as servers on different machines do.
"""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from tempfile import TemporaryDirectory

import structlog
from prometheus_client import CollectorRegistry, multiprocess

from neotoma_server import monitoring, server
from neotoma_server.core.errors import StartupError
from neotoma_server.data_folder import sharing
from neotoma_server.instance import open_instance
from neotoma_server.options import ServerOptions

# Not forks: gRPC's threads do not survive one.
_PROCESSES = multiprocessing.get_context("spawn")
_RESTART_SECONDS = 1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

log = structlog.get_logger()


def run(options: ServerOptions, count: int, on_ready: Callable[[str, str], None]) -> None:
    """Like `server.run`."""
    if not options.database_url:
        raise StartupError("Several workers need Postgres, so pass --database-url.")
    with sharing(options.data_dir):  # Migrate, and find any fault, once and not in each worker.
        database = open_instance(
            options.data_dir, options.database_url, stall_seconds=options.stall_seconds
        ).database
        database.close()
    with _reserved(options.listen) as address, _pooled_metrics(options.metrics_listen):
        workers: list[BaseProcess] = []
        each = replace(options, listen=address, metrics_listen=None, shares_port=True)
        try:
            for number in _STOP_SIGNALS:
                signal.signal(number, signal.default_int_handler)
            _start(workers, each, count)
            on_ready(address, database.description)
            _keep_running(workers, each)
        except KeyboardInterrupt:
            pass
        finally:
            for number in _STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)
            for worker in workers:
                worker.terminate()
            for worker in workers:
                worker.join(server.MOST_STOPPING_SECONDS + 1)
                worker.kill()  # In case it is frozen.


def _start(workers: list[BaseProcess], options: ServerOptions, count: int) -> None:
    reports = []
    for _ in range(count):
        report, reporter = _PROCESSES.Pipe(duplex=False)
        with reporter:
            workers.append(_launch(options, reporter))
        reports.append(report)
    for report in reports:
        try:
            report.recv()
        except EOFError:
            raise StartupError("A worker could not start. Its reason is above.") from None


def _keep_running(workers: list[BaseProcess], options: ServerOptions) -> None:
    while True:
        wait([worker.sentinel for worker in workers])
        time.sleep(_RESTART_SECONDS)  # It may be unable to start until the database is back.
        for index, worker in enumerate(workers):
            if not worker.is_alive():
                log.warning("replacing a worker", pid=worker.pid, exit_code=worker.exitcode)
                multiprocess.mark_process_dead(worker.pid)  # type: ignore[no-untyped-call]
                workers[index] = _launch(options, None)


def _launch(options: ServerOptions, reporter: Connection | None) -> BaseProcess:
    worker = _PROCESSES.Process(target=_work, args=(options, reporter))
    worker.start()
    return worker


def _work(options: ServerOptions, reporter: Connection | None) -> None:
    monitoring.configure_logging(options.log_level)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        with suppress(KeyboardInterrupt):
            server.run(options, lambda address, _: reporter.send(address) if reporter else None)
    except StartupError as error:
        log.error("worker cannot start", cause=str(error))
        sys.exit(1)


def _stop_with_parent() -> None:
    """Even after kill -9, so that no orphan keeps the port."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


@contextmanager
def _reserved(listen: str) -> Iterator[str]:
    """Holds the port without listening, so that port 0 gives every worker the same one."""
    host, _, port = listen.rpartition(":")
    family, *_, address = socket.getaddrinfo(host.strip("[]"), port, 0, socket.SOCK_STREAM)[0]
    with socket.socket(family) as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        holder.bind(address)
        yield f"{host}:{holder.getsockname()[1]}"


@contextmanager
def _pooled_metrics(listen: str | None) -> Iterator[None]:
    """The workers keep their figures in files, and this process adds them up."""
    with TemporaryDirectory(prefix="neotoma-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        if listen:
            registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
            monitoring.serve_metrics(listen, registry)
        yield
