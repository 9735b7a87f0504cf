"""SQLite, the local default."""

import asyncio
import fcntl
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import IO

from sqlalchemy import URL, Connection, Table, create_engine, event
from sqlalchemy.pool import ConnectionPoolEntry

from neotoma.v1 import erasure_service_pb2 as pb
from neotoma_server.core.errors import Refusal, StartupError
from neotoma_server.core.limits import DEFAULT_STALL_SECONDS, MIB
from neotoma_server.store import statements
from neotoma_server.store.bounded import chunks
from neotoma_server.store.database import ENGINE_OPTIONS, LOCK_WAIT_STALLS, Database, lock_not_free
from neotoma_server.store.row_changes import Action, RowChanges, key_list, on_conflict_update
from neotoma_server.store.spelled import teach_sqlite

_BUSY_TIMEOUT_SECONDS = 30
_LOCK_POLL_SECONDS = 0.02
_ROWS_PER_STATEMENT = 25
_CACHED_STATEMENTS = 400
# The file's `user_version` is one of these or, from an erasure until VACUUM, a random mark above 0.
_SCRUBBED, _NEEDS_TRUNCATION = 0, -1
_SCRUB_AT_ONCE_BYTES = 64 * MIB
_SCRUB_PAUSE_SECONDS = 10
_SCRUB_WAIT_MS = 250
_STEPS_PER_REPORT = 20_000

# What the functions raise that take a file's path, and so have no engine to wrap it.
FileFailure = sqlite3.Error


class Sqlite(Database):
    begin_reading = "BEGIN"
    begin_writing = "BEGIN IMMEDIATE"

    def __init__(self, path: Path, stall_seconds: float = DEFAULT_STALL_SECONDS) -> None:
        # Not `touch`: closing a descriptor would drop this process's locks on an open database.
        if not path.exists():
            path.touch(mode=0o600)
        engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={
                "timeout": LOCK_WAIT_STALLS * stall_seconds,
                "cached_statements": _CACHED_STATEMENTS,
            },
            **ENGINE_OPTIONS,
        )
        super().__init__(engine, str(path), stall_seconds)
        event.listen(engine, "connect", _configure)
        self._path = path
        # SQLite's own lock is polled, with sleeps. This one hands over at once.
        self._write_lock = threading.Lock()
        self._holder: threading.Thread | None = None
        # It is only a hint. The file says whether it is, and may say so from before a crash.
        self._is_scrub_due = True
        self._scrubbing: asyncio.Task[None] | None = None

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._turn_to_write(), super().writing() as connection:
            yield connection

    @contextmanager
    def _turn_to_write(self) -> Iterator[None]:
        self._take_turn()
        try:
            yield
        finally:
            self._give_up_turn()

    def _take_turn(self) -> None:
        if not self._write_lock.acquire(timeout=self.lock_wait_seconds):
            raise lock_not_free()
        self._holder = threading.current_thread()

    def _give_up_turn(self) -> None:
        """Work that has spared other spaces may have failed before it had its turn again."""
        if self._holder is threading.current_thread():
            self._holder = None
            self._write_lock.release()

    @contextmanager
    def sparing_other_spaces(self, connection: Connection) -> Iterator[None]:
        connection.commit()
        self._give_up_turn()
        connection.exec_driver_sql(self.begin_reading)
        yield
        connection.commit()
        self._take_turn()
        connection.exec_driver_sql(self.begin_writing)

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        # The switch to WAL fails at once, instead of waiting, if another process is making it.
        with self._path.with_suffix(".lock").open("w") as lock:
            self._wait_for(lock)
            with self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            with self.writing() as connection:
                yield connection

    def _wait_for(self, lock: IO[str]) -> None:
        deadline = time.monotonic() + self.migration_wait_seconds
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(_LOCK_POLL_SECONDS)
        raise StartupError(f"Another process is migrating {self._path}, and has not finished.")

    def interrupt(self, driver_connection: sqlite3.Connection) -> None:
        driver_connection.interrupt()

    def apply(self, connection: Connection, changes: RowChanges, announcement: str = "") -> None:
        """Several rows to a statement, since each step gives up the GIL and must wait for it."""
        for action, rows_by_table in changes.by_action():
            for table, rows in rows_by_table.items():
                for chunk in chunks(rows, _ROWS_PER_STATEMENT):
                    statement = _statement(action, table, len(chunk))
                    statements.run(connection, statement, list(chain.from_iterable(chunk)))

    def note_erasure(self, connection: Connection) -> None:
        # This field of the file's header commits, or rolls back, with the transaction.
        connection.exec_driver_sql(f"PRAGMA user_version = {1 + secrets.randbits(30)}")
        self._is_scrub_due = True

    async def finish_erasures(self) -> None:
        """Rewrites the whole file, since even `secure_delete` leaves copies of rows that moved.

        A small file is done before the erasure is acknowledged. A large one, or one that a long
        read holds on to, follows in the background, once for any number of erasures.
        """
        if not self._is_scrub_due or (self._scrubbing and not self._scrubbing.done()):
            return
        if self._path.stat().st_size < _SCRUB_AT_ONCE_BYTES:
            await self._try_to_scrub()
        if self._is_scrub_due:
            self._scrubbing = asyncio.create_task(self._keep_scrubbing())

    def erasure_places(self, connection: Connection) -> Iterator[pb.ErasurePlace]:
        files = pb.ErasurePlace(kind=pb.ERASURE_PLACE_KIND_FILES, state=pb.ERASURE_STATE_DONE)
        if (stage := connection.exec_driver_sql("PRAGMA user_version").scalar_one()) != _SCRUBBED:
            need = "free space of up to twice its size"
            if stage == _NEEDS_TRUNCATION:
                need += ", and every long read to have ended"
            files.state = pb.ERASURE_STATE_PENDING
            files.detail = (
                f"The content is still in the SQLite file. Rewriting that needs {need}, and is "
                f"tried every {_SCRUB_PAUSE_SECONDS} seconds."
            )
        yield files

    async def _keep_scrubbing(self) -> None:
        while self._is_scrub_due:
            await asyncio.sleep(_SCRUB_PAUSE_SECONDS)
            await self._try_to_scrub()

    async def _try_to_scrub(self) -> None:
        with suppress(Refusal):  # Such as for want of disk space. It has been logged.
            await self.write(self._scrub)

    def _scrub(self) -> None:
        with self._turn_to_write(), self.engine.connect() as connection:
            stage = connection.exec_driver_sql("PRAGMA user_version").scalar_one()
            while stage != _SCRUBBED:
                if stage != _NEEDS_TRUNCATION:
                    connection.exec_driver_sql("VACUUM")
                    stage = self._advance(connection, stage, _NEEDS_TRUNCATION)
                elif _truncates_wal(connection):
                    stage = self._advance(connection, stage, _SCRUBBED)
                else:
                    return
            self._is_scrub_due = False

    def _advance(self, connection: Connection, done: int, following: int) -> int:
        """Returns the file's stage. Another process may have erased more, and so begun it anew."""
        connection.exec_driver_sql(self.begin_writing)
        stage: int = connection.exec_driver_sql("PRAGMA user_version").scalar_one()
        if stage == done:
            stage = following
            connection.exec_driver_sql(f"PRAGMA user_version = {stage}")
        connection.commit()
        return stage

    async def listen(self, on_announcement: Callable[[str], None], wanted: asyncio.Event) -> None:
        """SQLite announces nothing. Another process's writes are found by polling."""
        await asyncio.Event().wait()


def copy_file(source: Path, target: Path, on_step: Callable[[], None]) -> None:
    """VACUUM INTO reads one moment, and leaves behind the free pages, where erased rows linger."""
    with closing(sqlite3.connect(source, timeout=_BUSY_TIMEOUT_SECONDS)) as database:
        database.set_progress_handler(on_step, _STEPS_PER_REPORT)
        database.execute("VACUUM INTO ?", [str(target.absolute())])


def instance_key_in(path: Path) -> bytes | None:
    """Of a file in any format. It is not migrated."""
    with closing(sqlite3.connect(path)) as database:
        row = database.execute("SELECT public_key FROM instance").fetchone()
    return row[0] if row else None


def gather_in_main_file(database: Database) -> None:
    with database.engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


@cache
def _statement(action: Action, table: Table, row_count: int) -> str:
    marks = ", ".join("?" * len(table.primary_key if action is Action.DELETE else table.columns))
    if action is Action.DELETE:
        # Unlike IN with a list of rows, this always seeks the whole key.
        matches = " OR ".join([f"({key_list(table)}) = ({marks})"] * row_count)
        return f"DELETE FROM {table.name} WHERE {matches}"
    suffix = on_conflict_update(table) if action is Action.UPSERT else ""
    return f"INSERT INTO {table.name} VALUES {', '.join([f'({marks})'] * row_count)} {suffix}"


def _truncates_wal(connection: Connection) -> bool:
    """It cannot while a read is open, and writes must not wait for that."""
    usual_ms = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
    connection.exec_driver_sql(f"PRAGMA busy_timeout = {_SCRUB_WAIT_MS}")
    try:
        return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {usual_ms}")


def _configure(connection: sqlite3.Connection, record: ConnectionPoolEntry) -> None:
    # Acknowledged means durable. On macOS only `fullfsync` reaches the disk.
    connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
    teach_sqlite(connection)

    def run(statement: str, parameters: Sequence[object]) -> list[statements.Row]:
        return connection.execute(statement, parameters).fetchall()

    record.info[statements.RUNNER] = run
