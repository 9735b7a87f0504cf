"""Tells a frozen Postgres, or a frozen server, from one that is only busy.

TCP cannot: the kernel of a stopped process goes on answering for it.

Postgres ends a session that is idle in a transaction for `stall_seconds`, which frees the locks of
a frozen server. A live one may rightly work that long between two statements, so a thread here
keeps its transactions alive with empty queries.

In the other direction, this process hangs up on a Postgres that has fallen silent, and on a commit
that takes too long. It never cancels one. A commit that is cancelled while it waits for a
synchronous standby becomes visible without that standby, and a retry would be told that it is
stored. After a hang-up it goes on waiting, with its locks, and the retry waits behind it.
"""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import psycopg
from psycopg.pq import TransactionStatus
from sqlalchemy import Connection, Engine, event

Session = psycopg.BaseConnection[Any]

_BEATS_PER_STALL = 5


class Watchdog:
    def __init__(self, stall_seconds: float, commit_seconds: float) -> None:
        self._beat_seconds = stall_seconds / _BEATS_PER_STALL
        self._commit_seconds = commit_seconds
        self._sessions: WeakSet[Session] = WeakSet()
        self._commits_due: WeakKeyDictionary[Session, float] = WeakKeyDictionary()
        self._lock = threading.Lock()  # For those two.
        self._is_closed = threading.Event()
        # While it is, calls fail at once, instead of each waiting to connect.
        self.is_silent = False
        threading.Thread(target=self._keep_watch, name="watchdog", daemon=True).start()

    def watch(self, engine: Engine) -> None:
        event.listen(engine, "do_connect", self._refuse_if_silent)
        event.listen(engine, "connect", lambda _, record: self.add(record.driver_connection))
        event.listen(engine, "close", self._forget)
        event.listen(engine, "commit", self._note_commit)
        event.listen(engine, "checkin", lambda _, record: self._note_end(record.driver_connection))

    def add(self, session: Session) -> None:
        with self._lock:
            self._sessions.add(session)

    @contextmanager
    def committing(self, connection: Connection) -> Iterator[None]:
        """Around a statement that commits by itself."""
        session = self._note_commit(connection)
        try:
            yield
        finally:
            self._note_end(session)

    def note_silence(self) -> None:
        """Whatever is waiting for Postgres fails."""
        self.is_silent = True
        with self._lock:
            for session in self._sessions:
                _hang_up(session)

    def close(self) -> None:
        self._is_closed.set()

    def _refuse_if_silent(self, *_: object) -> None:
        if self.is_silent:
            raise psycopg.OperationalError("Postgres does not answer")

    def _note_commit(self, connection: Connection) -> Session:
        # A connection that has left its pool no longer knows its `driver_connection`.
        session: Session = connection.dialect.get_driver_connection(
            connection.connection.dbapi_connection  # type: ignore[arg-type]
        )
        with self._lock:
            self._commits_due[session] = time.monotonic() + self._commit_seconds
        return session

    def _note_end(self, session: Session | None) -> None:
        if session is not None:
            with self._lock:
                self._commits_due.pop(session, None)

    def _forget(self, session: object, _record: object) -> None:
        """psycopg closes a connection without its lock, and would free it under a beat."""
        if isinstance(session, psycopg.Connection):
            with session.lock, self._lock:
                self._sessions.discard(session)

    def _keep_watch(self) -> None:
        while not self._is_closed.wait(self._beat_seconds):
            self._beat()

    def _beat(self) -> None:
        with self._lock:
            sessions = list(self._sessions)
            for session, due in self._commits_due.items():
                if due < time.monotonic():
                    _hang_up(session)
        for session in sessions:
            if isinstance(session, psycopg.Connection) and session.lock.acquire(blocking=False):
                try:
                    if session in self._sessions and _is_idle_in_transaction(session):
                        with suppress(psycopg.Error):  # Its owner finds out soon enough.
                            session.pgconn.exec_(b"")
                finally:
                    session.lock.release()


def _is_idle_in_transaction(session: Session) -> bool:
    return session.pgconn.transaction_status == TransactionStatus.INTRANS


def _hang_up(session: Session) -> None:
    """Safe from any thread, unlike closing it."""
    with (
        suppress(psycopg.Error, OSError),
        socket.fromfd(session.fileno(), socket.AF_INET, socket.SOCK_STREAM) as duplicate,
    ):
        duplicate.shutdown(socket.SHUT_RDWR)
