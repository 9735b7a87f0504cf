"""Checks one moment of a space: the log, then the sources, then what is derived from the log."""

import time
from collections.abc import Generator, Iterator
from dataclasses import replace

from neotoma.v1.proof_service_pb2 import VerifyResponse
from neotoma_server.access.grants import Caller
from neotoma_server.core.names import INSTANCE_NAME
from neotoma_server.instance import Instance
from neotoma_server.proofs.damage import Damaged
from neotoma_server.proofs.log_checks import EventChecks, LogChecks, check_sources
from neotoma_server.proofs.state_checks import check_state
from neotoma_server.read.view import View
from neotoma_server.store import Connection
from neotoma_server.store.catalogs import Catalogs

_PROGRESS_SECONDS = 0.2


def verify(instance: Instance, space: str) -> Generator[VerifyResponse]:
    """The caller must be one who may read everything."""
    progress, due = VerifyResponse(), 0.0
    try:
        with instance.database.reading() as connection:
            for _ in _steps(instance, connection, space, progress):
                if time.monotonic() >= due:
                    yield progress
                    due = time.monotonic() + _PROGRESS_SECONDS
    except Damaged as found:
        progress.damage.CopyFrom(found.damage)
    progress.is_done = True
    yield progress


def _steps(
    instance: Instance, connection: Connection, space: str, progress: VerifyResponse
) -> Iterator[None]:
    log_checks = LogChecks(connection, instance.instance_id, space)
    event_checks = EventChecks(connection, instance.cursors(space), space)
    progress.size = log_checks.claimed_size
    for page in log_checks.run():
        event_checks.take(page)
        progress.observations_checked = log_checks.checked
        yield
    for _ in check_sources(connection, instance.instance_id, space):
        progress.sources_checked += 1
        yield
    # Schemas are read only now that they are known to be sound, and not from the server's cache.
    afresh, head = replace(instance, catalogs=Catalogs()), log_checks.head()
    catalog = afresh.catalogs.at(connection, space, head.catalog_position)
    view = View(afresh, connection, Caller(INSTANCE_NAME, b"", space, {}), head, catalog)
    for entity_count, record_count in check_state(view):
        progress.entities_checked += entity_count
        progress.observations_replayed += record_count
        yield
    event_checks.finish()
