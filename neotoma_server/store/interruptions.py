"""Stops work in the database once nobody is waiting for it."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self, TypeVar

from sqlalchemy import Connection

Result = TypeVar("Result")

# Most work ends sooner by itself, and stopping it costs its connection.
_ABANDON_AFTER_SECONDS = 0.05

_this_thread = threading.local()


class Abandoned(Exception):
    """Ends work whose caller has gone, or has run out of time. Nobody sees it."""


class Interruptible:
    """One piece of work on a thread, which another thread may abandon."""

    def __init__(self) -> None:
        self._is_abandoned = False
        self._interrupt: Callable[[], None] | None = None
        # Held while interrupting, so that the connection cannot pass to other work meanwhile.
        self._lock = threading.Lock()

    @classmethod
    def on_behalf_of(cls, replies: Sequence[asyncio.Future[Any]]) -> Self:
        """Work that is abandoned once all of these have been cancelled."""
        work = cls()

        def on_done(reply: asyncio.Future[Any]) -> None:
            if reply.cancelled() and all(other.cancelled() for other in replies):
                work.abandon_soon()

        for reply in replies:
            reply.add_done_callback(on_done)
        return work

    def run(self, work: Callable[[], Result]) -> Result:
        _this_thread.work = self
        try:
            return work()
        finally:
            _this_thread.work = None

    def abandon_soon(self) -> None:
        loop = asyncio.get_running_loop()
        loop.call_later(_ABANDON_AFTER_SECONDS, loop.run_in_executor, None, self._abandon)

    def _abandon(self) -> None:
        with self._lock:
            self._is_abandoned = True
            if self._interrupt:
                self._interrupt()

    def _use(self, interrupt: Callable[[], None] | None) -> None:
        with self._lock:
            self._interrupt = interrupt


@contextmanager
def interrupted_by(interrupt: Callable[[Any], None], connection: Connection) -> Iterator[None]:
    """Says how to stop the statements of the block, should this thread's work be abandoned."""
    work: Interruptible | None = getattr(_this_thread, "work", None)
    if work is None:
        yield
        return
    work._use(partial(interrupt, connection.connection.driver_connection))
    try:
        yield
    finally:
        work._use(None)
        if work._is_abandoned:  # The interruption may be pending yet, and would hit other work.
            connection.invalidate()
            raise Abandoned


def stop_if_abandoned(*_: object) -> None:
    """Before each statement, since an interruption between two of them stops neither."""
    work: Interruptible | None = getattr(_this_thread, "work", None)
    if work and work._is_abandoned:
        raise Abandoned
