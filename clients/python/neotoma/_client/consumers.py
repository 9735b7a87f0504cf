"""Taking items from a feed: how long to wait for one, and when one counts as handled.

A consumer may keep its place in a cursor file, which only one consumer may hold at a time.
"""

import fcntl
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from neotoma._client.steps import Feed, Operation, Pause, Receive, Send, Step, Work
from neotoma._client.values import checked_text
from neotoma._protocol.errors import NeotomaError, invalid

# Far more than a cursor and the largest scope take.
_MAX_CURSOR_FILE_BYTES = 1024 * 1024

T = TypeVar("T")
U = TypeVar("U")

NOTHING_ARRIVED = "NOTHING_ARRIVED"
CURSOR_REFUSALS = ("INVALID_CURSOR", "CURSOR_NOT_IN_LOG")


class CursorFile:
    """Holds the file from now until `release`, or until the process ends, however it ends.

    The file names what it follows, since another stream's cursor would skip events silently.
    """

    def __init__(self, path: str | Path, follows: str) -> None:
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self._follows = follows
        self._saving = threading.Lock()
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Not the file itself, which each save replaces.
            self._holder = open(f"{self.path}.lock", "ab")  # noqa: SIM115
        except OSError as error:
            raise self._unusable(error) from None
        try:
            self.saved = self._hold_and_read()
        except BaseException:
            self.release()
            raise

    @property
    def how_to_start_again(self) -> str:
        return f"To start again, delete {self.path}, and say where to start (start=, or --from)."

    def save(self, cursor: str) -> None:
        """After any crash, the file holds this cursor or an earlier one, whole."""
        with self._saving:
            if self._holder.closed:  # It may be another consumer's by now.
                return
            try:
                with open(f"{self.path}.draft", "w", encoding="ascii") as draft:
                    draft.write(json.dumps({"follows": self._follows, "cursor": cursor}) + "\n")
                    draft.flush()
                    os.fsync(draft.fileno())
                os.replace(draft.name, self.path)
            except OSError as error:
                raise self._unusable(error) from None
            self.saved = cursor

    def release(self) -> None:
        with self._saving:
            self._holder.close()

    def _hold_and_read(self) -> str | None:
        try:
            fcntl.flock(self._holder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with self.path.open("rb") as file:
                content = json.loads(file.read(_MAX_CURSOR_FILE_BYTES))
        except BlockingIOError:
            message = (
                f"Another consumer is using the cursor file {self.path}. Stop it, or give each "
                "a file of its own (cursor_file=, or --cursor-file)."
            )
            raise NeotomaError("FAILED_PRECONDITION", "CURSOR_FILE_IN_USE", message) from None
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._unusable(error) from None
        except (ValueError, RecursionError):
            content = None
        match content:
            case {"follows": self._follows, "cursor": str(cursor)} if _is_plausible(cursor):
                return cursor
            case {"follows": str(other)} if other != self._follows:
                problem = f"follows {other[:200]}, not {self._follows[:200]}"
            case _:
                problem = "is damaged"
        message = f"The cursor file {problem}. {self.how_to_start_again}"
        raise NeotomaError("FAILED_PRECONDITION", "CURSOR_FILE", message)

    def _unusable(self, error: OSError) -> NeotomaError:
        message = f"Cannot use the cursor file {self.path}: {error.strerror}."
        return NeotomaError("FAILED_PRECONDITION", "CURSOR_FILE", message)


def _is_plausible(cursor: str) -> bool:
    """The server judges the rest. A word such as "now" must not pass for a cursor."""
    return cursor.isascii() and cursor.isprintable() and cursor not in ("", "now", "start")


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
