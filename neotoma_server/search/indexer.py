"""Runs the indexes' steps in the background, one at a time, on the time that others leave.

A write only notes that its space is due. Work starts a moment later, so that it comes in batches.
While the process is busy, indexing takes a small share of its time, unless a search is waiting.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import structlog

from neotoma_server.search.indexes import Index, Outdated
from neotoma_server.store import DatabaseFailure, is_outage

_GATHER_SECONDS = 1.0
_BUSY_SHARE = 0.04
# Or the first step would take far more than that share of a short burst of writes.
_FIRST_REST_SECONDS = 5
_MAX_REST_SECONDS = 30
# The process is idle if it has used less than this share of a processor for this long.
_IDLE_SHARE = 0.1
_IDLE_SECONDS = 0.1
_OUTDATED_PAUSE_SECONDS = 0.05
_FAILURE_PAUSE_SECONDS = 1.0

Job = tuple[Index, str]

log = structlog.get_logger()


class Indexer:
    def __init__(self) -> None:
        self._indexes: list[Index] = []
        # In the order of their turns.
        self._due: dict[Job, None] = {}
        # The position that each waiting search wants.
        self._waiting: dict[Job, dict[asyncio.Future[None], int]] = defaultdict(dict)
        self._has_work = asyncio.Event()
        self._is_wanted = asyncio.Event()

    def add(self, index: Index, spaces: Iterable[str]) -> None:
        self._indexes.append(index)
        for space in spaces:
            self.note_growth(space)

    def note_growth(self, space: str) -> None:
        for index in self._indexes:
            self._due[index, space] = None
        self._has_work.set()

    async def reach(self, index: Index, space: str, position: int) -> None:
        """Hurry the index along, and return when it has come that far."""
        job, reached = (index, space), asyncio.get_running_loop().create_future()
        self._waiting[job][reached] = position
        self.note_growth(space)
        self._is_wanted.set()
        try:
            await reached
        finally:
            del self._waiting[job][reached]
            if not self._waiting[job]:
                del self._waiting[job]
            if not self._waiting:
                self._is_wanted.clear()

    async def run(self) -> None:
        """Until cancelled."""
        while True:
            await self._has_work.wait()
            await self._pause(_GATHER_SECONDS)
            await self._rest(_FIRST_REST_SECONDS)
            while self._due:
                started = time.monotonic()
                await self._take_turn()
                await self._rest((time.monotonic() - started) * (1 / _BUSY_SHARE - 1))
            self._has_work.clear()

    async def _take_turn(self) -> None:
        job = next((job for job in self._due if job in self._waiting), next(iter(self._due)))
        index, space = job
        del self._due[job]
        try:
            position, is_current = await asyncio.to_thread(index.step, space)
            for reached, wanted in self._waiting.get(job, {}).items():
                if position >= wanted and not reached.done():
                    reached.set_result(None)
            if not await asyncio.to_thread(index.tidy, space) and is_current:
                return
        except Outdated:
            await asyncio.sleep(_OUTDATED_PAUSE_SECONDS)
        except Exception as error:
            if isinstance(error, DatabaseFailure) and is_outage(error):
                log.warning("cannot index", space=space, cause=type(error.orig).__name__)
            else:
                log.exception("cannot index", space=space)
            await asyncio.sleep(_FAILURE_PAUSE_SECONDS)
        self._due[job] = None

    async def _rest(self, seconds: float) -> None:
        """For that long, or until the process is idle or a search waits."""
        until = time.monotonic() + min(seconds, _MAX_REST_SECONDS)
        while (left := until - time.monotonic()) > 0 and not self._is_wanted.is_set():
            used = time.process_time()
            await self._pause(min(left, _IDLE_SECONDS))
            if time.process_time() - used < _IDLE_SHARE * _IDLE_SECONDS:
                return

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._is_wanted.wait()
