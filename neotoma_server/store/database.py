"""What the server needs from an engine, and the bridge from the event loop to it.

All database code is synchronous. It runs on a small pool of threads, or see `briefly`.
Connections are in autocommit mode and transactions begin explicitly, so that both engines behave
alike.

A thread cannot be cancelled, so a read that nobody is waiting for any more is *abandoned*: the
engine interrupts its statement, it may start no other, and its connection is thrown away.
"""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any, ClassVar, ParamSpec, Self, TypeVar

import structlog
from sqlalchemy import Connection, Engine, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.erasure_service_pb2 import ErasurePlace
from neotoma_server.core.errors import Refusal
from neotoma_server.store import is_outage, statements
from neotoma_server.store.log import Head
from neotoma_server.store.row_changes import RowChanges

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# Readers have threads of their own, so that writers waiting for a lock cannot starve them.
READER_THREADS = 4
# So have reads of the past, which may replay a long history.
PAST_READER_THREADS = 3
_WRITER_THREADS = 8
_SCANS = 2
# A wait for a lock outlasts a frozen holder's grip on it.
LOCK_WAIT_STALLS = 3
_MIGRATION_WAIT_STALLS = 360
ENGINE_OPTIONS: dict[str, Any] = {
    "isolation_level": "AUTOCOMMIT",
    "pool_size": READER_THREADS + PAST_READER_THREADS + _WRITER_THREADS + _SCANS + 1,
    "pool_use_lifo": True,
    # Keeps users' values out of exceptions.
    "hide_parameters": True,
}

log = structlog.get_logger()

# Most work ends sooner by itself, and stopping it costs its connection.
_ABANDON_AFTER_SECONDS = 0.05

_this_thread = threading.local()


class Database(ABC):
    begin_reading: ClassVar[str]
    begin_writing: ClassVar[str]

    def __init__(self, engine: Engine, description: str, stall_seconds: float) -> None:
        self.engine = engine
        self.stall_seconds = stall_seconds
        self.lock_wait_seconds = LOCK_WAIT_STALLS * stall_seconds
        self.migration_wait_seconds = _MIGRATION_WAIT_STALLS * stall_seconds
        event.listen(engine, "before_cursor_execute", stop_if_abandoned)
        # For the operator: where the data is, without any password.
        self.description = description
        self._readers = ThreadPoolExecutor(READER_THREADS, "reader")
        self._past_readers = ThreadPoolExecutor(PAST_READER_THREADS, "past reader")
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._writers = ThreadPoolExecutor(_WRITER_THREADS, "writer")
        self._urgent = ThreadPoolExecutor(1, "urgent")
        self._scans = asyncio.Semaphore(_SCANS)

    def on_connect(self, listener: Callable[[], None]) -> None:
        event.listen(self.engine, "connect", lambda *_: listener())

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction that sees one moment throughout."""
        with self.engine.connect() as connection:
            connection.begin()
            statements.run(connection, self.begin_reading)
            with interrupted_by(self.interrupt, connection):
                yield connection
            # psycopg forgets its prepared statements on a rollback.
            connection.commit()

    @contextmanager
    def reading_once(self) -> Iterator[Connection]:
        """For one statement, which sees one moment without the round trips of a transaction."""
        with self.engine.connect() as connection, interrupted_by(self.interrupt, connection):
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that is rolled back unless the caller commits it."""
        with self.engine.connect() as connection:
            connection.begin()
            statements.run(connection, self.begin_writing)
            yield connection

    @contextmanager
    def sparing_other_spaces(self, connection: Connection) -> Iterator[None]:
        """For long reading in a `writing` transaction that has written nothing yet.

        An engine whose lock covers every space gives it up meanwhile, so check the head after,
        and raise `Overtaken` if it has moved.
        """
        yield

    @abstractmethod
    def interrupt(self, driver_connection: Any) -> None:
        """From another thread, stop the statement that the connection is running, if any."""

    @abstractmethod
    def migrating(self) -> AbstractContextManager[Connection]:
        """Like `writing`, while no other process migrates."""

    @abstractmethod
    def apply(self, connection: Connection, changes: RowChanges, announcement: str = "") -> None:
        """Write the rows. Other processes hear the announcement once the transaction commits."""

    def note_growth(self, before: int, after: int) -> None:  # noqa: B027 - not every engine cares
        """A space's log has grown from one position to another."""

    def note_erasure(self, connection: Connection) -> None:  # noqa: B027 - not every engine can
        """Call in a transaction that erases, and `finish_erasures` after it."""

    async def finish_erasures(self) -> None:  # noqa: B027
        """Clear the engine's files of what has been erased, now or soon, if the engine can."""

    @abstractmethod
    def erasure_places(self, connection: Connection) -> Iterator[ErasurePlace]:
        """Where the engine itself may still hold what has been erased from the tables."""

    @abstractmethod
    async def listen(self, on_announcement: Callable[[str], None], wanted: asyncio.Event) -> None:
        """Until cancelled, pass on announcements whenever they are wanted.

        An empty one means that some may be lost.
        """

    async def read(
        self,
        work: Callable[Parameters, Result],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        """Cancelling this stops the work, also in the database."""
        return await _run_interruptibly(self._readers, lambda: work(*args, **kwargs))

    async def read_the_past(self, work: Callable[[], Result]) -> Result:
        """As `read`, on threads that no quick read waits for."""
        return await _run_interruptibly(self._past_readers, work)

    async def briefly(self, work: Callable[[Connection], Result]) -> Result | None:
        """Run short work on the event loop itself, outside any transaction.

        Handing the GIL to a thread and back costs more than such work does. Its statements still
        wait without blocking. None means that it must be done the usual way: the engine cannot
        wait like that, is busy, or has failed.
        """
        return None

    def apply_if_unmoved(
        self, connection: Connection, changes: RowChanges, announcement: str, head: Head
    ) -> bool:
        """For `briefly`: commit the rows, unless the head has changed or somebody has locked it."""
        return False

    async def read_urgently(self, work: Callable[[], Result]) -> Result:
        """For the settings, so that a revocation does not wait behind slow reads."""
        return await _run(self._urgent, work)

    @asynccontextmanager
    async def scanning(self, steps: Generator[Result]) -> AsyncIterator[AsyncIterator[Result]]:
        """For reading a whole space: runs the steps on their own thread, as they are asked for.

        Leaving the block closes them, and so gives up their connection.
        """
        if self._scans.locked():
            raise Refusal(
                reasons.ERROR_REASON_OVERLOADED,
                f"This server reads through {_SCANS} whole spaces at once. Try again shortly.",
            )

        async def results() -> AsyncIterator[Result]:
            while step := await _run(thread, lambda: list(islice(steps, 1)), may_repeat=False):
                yield step[0]

        async with self._scans:
            thread = ThreadPoolExecutor(1, "scan")
            try:
                yield results()
            finally:
                thread.submit(steps.close)
                thread.shutdown(wait=False)

    async def write(
        self,
        work: Callable[Parameters, Result],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        """The work must be safe to repeat: it is, once, if its connection turns out to be dead."""
        return await _run(self._writers, partial(_insisting, lambda: work(*args, **kwargs)))

    async def write_in_turn(self, space: str, work: Callable[[], Result]) -> Result:
        """For work that may wait long for a space's head. Only one of the space's takes a thread.

        Cancelling this stops the work, if it says how with `interrupted_by`.
        """
        turn = self._turns[space]
        try:
            async with asyncio.timeout(self.lock_wait_seconds):
                await turn.acquire()
        except TimeoutError:
            raise lock_not_free() from None
        try:
            return await _run_interruptibly(self._writers, work)
        finally:
            turn.release()

    def close(self) -> None:
        for threads in (self._readers, self._past_readers, self._writers, self._urgent):
            threads.shutdown(cancel_futures=True)
        self.engine.dispose()


async def _run_interruptibly(threads: ThreadPoolExecutor, work: Callable[[], Result]) -> Result:
    interruptible = Interruptible()
    try:
        return await _run(threads, partial(interruptible.run, work))
    except asyncio.CancelledError:
        interruptible.abandon_soon()
        raise


async def _run(
    threads: ThreadPoolExecutor, work: Callable[[], Result], may_repeat: bool = True
) -> Result:
    attempt = partial(_reconnecting, work) if may_repeat else work
    try:
        return await asyncio.get_running_loop().run_in_executor(threads, attempt)
    except PoolTimeoutError:
        raise _unavailable("PoolTimeout") from None
    except DBAPIError as error:
        if not is_outage(error):
            raise
        cause = getattr(error.orig, "sqlite_errorname", type(error.orig).__name__)
        raise _unavailable(cause) from None


def _unavailable(cause: str) -> Refusal:
    """The cause is the driver's name for it."""
    log.warning("database unavailable", cause=cause)
    if cause in ("LockNotAvailable", "SQLITE_BUSY"):
        return lock_not_free()
    message = "The database did not answer, or could not store the data. Try again."
    if cause in ("DiskFull", "SQLITE_FULL"):
        message = "The database's disk or its temporary folder is full. Make room, and try again."
    return Refusal(reasons.ERROR_REASON_DATABASE_UNAVAILABLE, message)


def lock_not_free() -> Refusal:
    return Refusal(
        reasons.ERROR_REASON_DATABASE_UNAVAILABLE,
        "Gave up waiting for a lock. A long change holds it, or a stuck process, or a commit that "
        "waits for its standby. Try again.",
    )


class Overtaken(Exception):
    """Another process wrote while this one spared other spaces. The work is run once more."""


def was_overtaken() -> bool:
    """Whether this thread's work must keep its lock throughout, so as to finish this time."""
    return getattr(_this_thread, "was_overtaken", False)


def _insisting(work: Callable[[], Result]) -> Result:
    with suppress(Overtaken):
        return work()
    _this_thread.was_overtaken = True
    try:
        return work()
    finally:
        _this_thread.was_overtaken = False


def _reconnecting(work: Callable[[], Result]) -> Result:
    try:
        return work()
    except DBAPIError as error:
        if not error.connection_invalidated:
            raise
    return work()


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
