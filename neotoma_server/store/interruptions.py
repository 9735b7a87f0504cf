"""Stops a read in the database once nobody is waiting for it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Connection

Result = TypeVar("Result")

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

    def run(self, work: Callable[[], Result]) -> Result:
        _this_thread.work = self
        try:
            return work()
        finally:
            _this_thread.work = None

    def abandon(self) -> None:
        """It may block, so call it off the event loop."""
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
