"""Checks one moment of a space: first the log, then what is derived from it."""

import time
from collections.abc import Iterator

from neotoma.v1.proof_service_pb2 import VerifyRequest, VerifyResponse
from neotoma_server.proofs.damage import Damaged
from neotoma_server.proofs.log_checks import LogChecks, check_sources
from neotoma_server.proofs.state_checks import check_state
from neotoma_server.read.view import View

_PROGRESS_SECONDS = 0.2


def verify(view: View, _request: VerifyRequest) -> Iterator[VerifyResponse]:
    progress, due = VerifyResponse(size=view.head.position), 0.0
    try:
        for _ in _steps(view, progress):
            if time.monotonic() >= due:
                yield progress
                due = time.monotonic() + _PROGRESS_SECONDS
    except Damaged as found:
        progress.damage.CopyFrom(found.damage)
    progress.is_done = True
    yield progress


def _steps(view: View, progress: VerifyResponse) -> Iterator[None]:
    for position in LogChecks(view).run():
        progress.observations_checked = position
        yield
    for _ in check_sources(view):
        progress.sources_checked += 1
        yield
    for entity_count, record_count in check_state(view):
        progress.entities_checked += entity_count
        progress.observations_replayed += record_count
        yield
