"""Postgres sessions for short work on the event loop.

The work is synchronous code in a greenlet, which gives way to the loop whenever it waits. A pool's
checkout and a cursor would together take longer than Postgres does, so the sessions are kept here,
and the few statements of a write or a get go straight to libpq.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.errors import LockNotAvailable, UniqueViolation, error_from_result
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGresult
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.util import await_, greenlet_spawn

from neotoma_server.store import statements
from neotoma_server.store.database import Result

_SESSIONS = 4
_PREPARED_STATEMENTS = 250


class BriefSessions:
    def __init__(self, engine: Engine) -> None:
        """The engine is the synchronous face of an asynchronous one."""
        self._engine = engine
        self._idle: list[_Session] = []
        self._busy = 0

    async def run(self, work: Callable[[Connection], Result]) -> Result | None:
        """None if all are busy, or the database fails."""
        if self._busy == _SESSIONS:
            return None
        self._busy += 1
        try:
            return await greenlet_spawn(self._run, work)
        except DBAPIError:
            return None
        finally:
            self._busy -= 1

    def _run(self, work: Callable[[Connection], Result]) -> Result:
        session = self._idle.pop() if self._idle else _Session(self._engine.connect())
        try:
            return work(session.connection)
        except DBAPIError as error:
            # These two are ordinary: a repeated write, and long work that holds a lock.
            if not isinstance(error.orig, UniqueViolation | LockNotAvailable):
                session.close()
            raise
        finally:
            if session.is_reusable:
                self._idle.append(session)
            else:
                session.close()


class _Session:
    def __init__(self, connection: Connection) -> None:
        driver: Any = connection.connection.driver_connection
        self.connection = connection
        self._driver: psycopg.AsyncConnection[Any] = driver
        self._libpq = self._driver.pgconn
        self._loader = Transformer(self._driver)
        self._names: dict[str, bytes] = {}
        connection.detach()
        connection.info[statements.RUNNER] = self._run

    @property
    def is_reusable(self) -> bool:
        """Not if it was cancelled in the middle of a statement."""
        is_idle = self._libpq.transaction_status == TransactionStatus.IDLE
        return is_idle and len(self._names) < _PREPARED_STATEMENTS

    def close(self) -> None:
        self._libpq.finish()

    def _run(self, statement: str, parameters: Sequence[Any]) -> list[statements.Row]:
        name = self._names.get(statement) or self._prepare(statement)
        # Postgres infers each type, so a number goes as text, which suits any width.
        values = [p if isinstance(p, bytes | None) else str(p).encode() for p in parameters]
        formats = [isinstance(p, bytes | str) for p in parameters]
        self._libpq.send_query_prepared(name, values, formats, Format.BINARY)
        result = self._result()
        self._loader.set_pgresult(result)
        return self._loader.load_rows(0, result.ntuples, tuple)

    def _prepare(self, statement: str) -> bytes:
        name = b"brief%d" % len(self._names)
        self._libpq.send_prepare(name, statement.encode())
        self._result()
        self._names[statement] = name
        return name

    def _result(self) -> PGresult:
        """Only once the session is idle again, since an error can come with the commit."""
        libpq = self._libpq
        last: PGresult | None = None
        while libpq.flush():
            self._wait(for_room=True)
        while True:
            while libpq.is_busy():
                self._wait()
            if (result := libpq.get_result()) is None:
                break
            last = result
        assert last is not None
        if last.status == ExecStatus.FATAL_ERROR:
            raise error_from_result(last)
        return last

    def _wait(self, for_room: bool = False) -> None:
        loop, socket = asyncio.get_running_loop(), self._libpq.socket
        ready = asyncio.Event()
        loop.add_reader(socket, ready.set)
        if for_room:
            loop.add_writer(socket, ready.set)
        try:
            await_(ready.wait())
        finally:
            loop.remove_reader(socket)
            if for_room:
                loop.remove_writer(socket)
        self._libpq.consume_input()
