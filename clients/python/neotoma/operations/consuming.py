"""Taking items from a feed: how long to wait for one, and when one counts as handled."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from neotoma.cursor_files import CursorFile
from neotoma.errors import NeotomaError, invalid
from neotoma.operations.steps import Feed, Operation, Pause, Receive, Send, Step, Work
from neotoma.values import checked_text

T = TypeVar("T")
U = TypeVar("U")

NOTHING_ARRIVED = "NOTHING_ARRIVED"
CURSOR_REFUSALS = ("INVALID_CURSOR", "CURSOR_NOT_IN_LOG")


class Consumer(Generic[T]):
    def __init__(self, feed: Feed[T], file: CursorFile | None, timeout: float | None) -> None:
        self.feed = feed
        self._file = file
        self._timeout_seconds = timeout

    def next(self) -> Operation[T]:
        """Asking for an item says that the one before has been handled."""
        deadline = self._timeout_seconds and time.monotonic() + self._timeout_seconds
        while True:
            if self._file:
                yield from self.save()
            if (item := self.feed.take()) is not None:
                return item
            if self._file:  # The feed may have passed over things that are not items.
                yield from self.save()
            with _advising(self._file):
                refill = self.feed.refill()
                yield from self._until(deadline, refill) if deadline else refill

    def save(self) -> Operation[None]:
        if self._file and self._file.saved != self.feed.cursor:
            yield Work(partial(self._file.save, self.feed.cursor))

    def through(self, feed: Feed[U]) -> "Consumer[U]":
        """Hands the cursor file on to a consumer of a feed that wraps this one's."""
        return Consumer(feed, self._file, self._timeout_seconds)

    def release(self) -> None:
        if self._file:
            self._file.release()

    def _until(self, deadline: float, operation: Operation[None]) -> Operation[None]:
        """Passes the operation's steps on, each cut to the time that is left."""
        with closing(operation):
            try:
                step = next(operation)
                while (seconds := deadline - time.monotonic()) > 0:
                    try:
                        result = yield _within(seconds, step)
                    except NeotomaError as error:
                        step = operation.throw(error)
                    else:
                        step = operation.send(result)
            except StopIteration:
                return
        message = f"Nothing arrived within {self._timeout_seconds:g} s."
        raise NeotomaError("DEADLINE_EXCEEDED", NOTHING_ARRIVED, message)


def consume(
    open_feed: Callable[[str | None], Operation[Feed[T]]],
    follows: str,
    start: str | None,
    cursor_file: str | Path | None,
    timeout: float | None,
) -> Operation[Consumer[T]]:
    """Opens the feed at the file's cursor or, if there is none yet, at `start`."""
    if start is not None and not checked_text(start, "start"):
        raise invalid("start", 'Expected "now", "start" or a cursor.', "INVALID_CURSOR")
    if timeout is not None and not (
        isinstance(timeout, int | float) and 0 < timeout <= threading.TIMEOUT_MAX
    ):
        raise invalid("timeout", "Expected a number of seconds above 0.")
    if cursor_file is None:
        return Consumer((yield from open_feed(start)), None, timeout)
    if not isinstance(cursor_file, Path) and not checked_text(cursor_file, "cursor_file"):
        raise invalid("cursor_file", "Expected a file's path.")
    file = CursorFile(cursor_file, follows)
    try:
        with _advising(file):
            consumer = Consumer((yield from open_feed(file.saved or start)), file, timeout)
        yield from consumer.save()  # Or else a restart would begin at a later "now".
    except BaseException:
        file.release()
        raise
    return consumer


@contextmanager
def _advising(file: CursorFile | None) -> Iterator[None]:
    try:
        yield
    except NeotomaError as error:
        if file and file.saved and error.reason in CURSOR_REFUSALS:
            error.message += f" {file.how_to_start_again}"
        raise


def _within(seconds: float, step: Step) -> Step:
    if isinstance(step, Pause):
        return Pause(min(seconds, step.seconds))
    if isinstance(step, Send | Receive):
        return replace(step, timeout_seconds=min(seconds, step.timeout_seconds or seconds))
    return step
