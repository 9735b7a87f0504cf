"""Postgres, the reference engine.

A write's rows go as one array for each column, encoded here in the binary format of `array_send`.
psycopg can encode arrays too, but takes 23 µs of CPU for 100 hashes, where this takes 13.
"""

import asyncio
import re
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from itertools import count
from typing import Any
from urllib.parse import unquote

import psycopg
import structlog
from psycopg.adapt import Dumper
from psycopg.pq import Format
from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Dialect,
    Table,
    create_engine,
    event,
    literal_column,
    make_url,
)
from sqlalchemy.engine import AdaptedConnection
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.pool import ConnectionPoolEntry
from sqlalchemy.util import await_

from neotoma.v1 import erasure_service_pb2 as pb
from neotoma_server.core.errors import StartupError
from neotoma_server.core.limits import DEFAULT_STALL_SECONDS
from neotoma_server.store import shards, statements
from neotoma_server.store.brief_sessions import BriefSessions
from neotoma_server.store.database import ENGINE_OPTIONS, Database, Result
from neotoma_server.store.log import Head
from neotoma_server.store.row_changes import (
    Action,
    RowChanges,
    column_list,
    key_list,
    on_conflict_update,
)
from neotoma_server.store.tables import metadata
from neotoma_server.store.watchdog import Watchdog

_CHANNEL = "neotoma"
_SEVERAL_HOSTS = re.compile(r"(?P<start>\w+://(.*@)?)(?P<hosts>[^/?@]+,[^/?@]+)(?P<rest>[^@]*)")
_MIGRATION_LOCK = int.from_bytes(b"neotoma")
_RELISTEN_SECONDS = 0.5
_CANCEL_SECONDS = 2
_PREPARED_STATEMENTS = 250
# Only `statements.run` prepares. Left to itself psycopg would prepare any query that it has seen a
# few times, and Postgres may then settle on a plan for any values, which can walk a whole log.
_RUNS_BEFORE_PREPARING = sys.maxsize
_BRIEF_LOCK_WAIT_MS = 100
_MIN_ANALYZED_POSITION = 2048
_UNMOVED_HEAD = (
    "SELECT FROM heads WHERE space = $1 AND position = $2::bigint AND chain = $3 "
    "AND recorded_at_us = $4::bigint FOR UPDATE SKIP LOCKED"
)
_SESSION_SETTINGS = (
    # Acknowledged means durable, whatever the cluster's default. `remote_apply` is stronger.
    "SELECT set_config('synchronous_commit', 'on', false)"
    " WHERE current_setting('synchronous_commit') <> 'remote_apply';"
    # Every query has an index, but a plan cached while a table was tiny would not use it.
    "SET enable_seqscan = off;"
    "SET jit = off;"
    # A statement that Postgres logs, such as a slow one, would be logged with its values.
    "SELECT set_config('log_parameter_max_length', '0', false)"
    " WHERE has_parameter_privilege('log_parameter_max_length', 'SET');"
    "SET log_parameter_max_length_on_error = 0;"
    # A machine that vanishes would otherwise keep its space's head locked for hours.
    "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5;"
    "SET tcp_keepalives_count = 3;"
    # So would a frozen process, between two statements or with a result that it does not read.
    "SET idle_in_transaction_session_timeout = {stall_ms}; SET tcp_user_timeout = {stall_ms};"
    "SET lock_timeout = {lock_wait_ms}"
)
_LOGS_VALUES = (
    "SELECT current_setting('log_parameter_max_length') <> '0' AND EXISTS (SELECT FROM pg_settings"
    " WHERE name IN ('log_min_duration_statement', 'log_min_duration_sample') AND setting <> '-1'"
    " OR name = 'log_transaction_sample_rate' AND setting <> '0'"
    " OR name = 'log_statement' AND setting IN ('mod', 'all'))"
)
_CONNECTION_DEFAULTS = {
    "application_name": "neotoma",
    "client_encoding": "UTF8",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}

# An array's header: the number of dimensions, whether there are nulls, the elements' type, a
# length and a first index.
_HEADER = struct.Struct(">iiIii").pack
_LENGTH = struct.Struct(">i").pack
_NULL = _LENGTH(-1)
_BIGINT = struct.Struct(">iq").pack
_INTEGER = struct.Struct(">ii").pack
_BOOLEAN = struct.Struct(">i?").pack
_JSONB_VERSION = b"\1"
_OIDS = {"boolean": 16, "bytea": 17, "bigint": 20, "integer": 23, "text": 25, "jsonb": 3802}

log = structlog.get_logger()


class Postgres(Database):
    begin_reading = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    # Each statement after the lock on a head must see what the last holder committed.
    begin_writing = "BEGIN ISOLATION LEVEL READ COMMITTED"

    def __init__(
        self,
        database_url: str,
        stall_seconds: float = DEFAULT_STALL_SECONDS,
        *,
        is_replica: bool = False,
    ) -> None:
        url = _parsed(database_url)
        shown = {name: url.query[name] for name in ["host"] if name in url.query}
        description = unquote(url.set(drivername="postgresql", query=shown).render_as_string())
        # Of several hosts, this finds the primary, also after a failover.
        role = {"target_session_attrs": "any" if is_replica else "read-write"}
        options = {**_CONNECTION_DEFAULTS, **role, **url.query}
        url = url.set(drivername="postgresql+psycopg", query=options)
        super().__init__(create_engine(url, **ENGINE_OPTIONS), description, stall_seconds)
        self._brief = create_async_engine(url, **ENGINE_OPTIONS).sync_engine
        self._brief_sessions = BriefSessions(self._brief)
        self._has_citus = False
        self._watchdog = Watchdog(stall_seconds, self.lock_wait_seconds)
        self._watchdog.watch(self.engine)
        self._watchdog.watch(self._brief)
        event.listen(self.engine, "connect", self._set_up)
        event.listen(self._brief, "connect", self._set_up_brief)

    def _set_up(self, connection: psycopg.Connection[Any], record: ConnectionPoolEntry) -> None:
        is_direct = _backend_of(connection) == connection.info.backend_pid
        if not is_direct and not self._is_pooled_by_session:
            raise StartupError(
                f"A pooler in front of {self.description} shares sessions among its clients, so "
                "connect to Postgres itself, or set pool_mode = session."
            )
        self._has_citus = connection.execute(shards.HAS_CITUS).fetchone() == (True,)
        _configure(connection, record, self._settings(round(1000 * self.lock_wait_seconds)))

    def _set_up_brief(self, adapted: AdaptedConnection, record: ConnectionPoolEntry) -> None:
        # Work that must wait does so the usual way, where it can be stopped.
        await_(adapted.driver_connection.execute(self._settings(_BRIEF_LOCK_WAIT_MS)))
        await_(adapted.driver_connection.commit())
        adapted.driver_connection.prepare_threshold = _RUNS_BEFORE_PREPARING
        record.info[statements.ARRAY_LOOKUP] = _look_up

    def _settings(self, lock_wait_ms: int) -> str:
        stall_ms = round(1000 * self.stall_seconds)
        return _SESSION_SETTINGS.format(stall_ms=stall_ms, lock_wait_ms=lock_wait_ms)

    @cached_property
    def _is_pooled_by_session(self) -> bool:
        """Otherwise settings, prepared statements and LISTEN would go astray.

        It shows whether a pooler gives out the session that was used last, or each in turn.
        """
        connect = partial(psycopg.connect, **self._connect_options, autocommit=True)
        with connect() as one, connect() as other:
            pairs = {(each is one, _backend_of(each)) for each in (one, one, other, other, one)}
        return len(pairs) == len({backend for _, backend in pairs}) == 2

    @property
    def _connect_options(self) -> dict[str, Any]:
        return dict(self.engine.dialect.create_connect_args(self.engine.url)[1])

    def close(self) -> None:
        super().close()
        self._watchdog.close()

    def on_connect(self, listener: Callable[[], None]) -> None:
        super().on_connect(listener)
        event.listen(self._brief, "connect", lambda *_: listener())

    async def briefly(self, work: Callable[[Connection], Result]) -> Result | None:
        # Citus has not been tried with a lock that is taken inside the statement.
        return None if self._has_citus else await self._brief_sessions.run(work)

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with self.writing() as connection:
            if connection.exec_driver_sql("SHOW server_encoding").scalar() != "UTF8":
                raise StartupError(f"The database {self.description} must have the encoding UTF8.")
            wait_ms = round(1000 * self.migration_wait_seconds)
            connection.exec_driver_sql(f"SET LOCAL lock_timeout = {wait_ms}")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            yield connection

    def interrupt(self, driver_connection: psycopg.Connection[Any]) -> None:
        with suppress(psycopg.Error):
            driver_connection.cancel_safe(timeout=_CANCEL_SECONDS)

    def apply(self, connection: Connection, changes: RowChanges, announcement: str = "") -> None:
        self._apply(connection, changes, announcement, None)

    def apply_if_unmoved(
        self, connection: Connection, changes: RowChanges, announcement: str, head: Head
    ) -> bool:
        with self._watchdog.committing(connection):
            return self._apply(connection, changes, announcement, head)

    def _apply(
        self, connection: Connection, changes: RowChanges, announcement: str, head: Head | None
    ) -> bool:
        """One statement and one round trip, with each column sent as an array.

        The space is a plain parameter, by which a coordinator can choose the shard.
        """
        parameters: list[object] = [head.position, head.chain, head.recorded_at_us] if head else []
        steps, spaces = [], set[object]([head.space] if head else [])
        for action, rows_by_table in changes.by_action():
            for table, rows in rows_by_table.items():
                steps.append((action, table))
                of_rows, *columns = zip(*rows, strict=True)
                spaces.update(of_rows)
                parameters += map(_array_of, self._type_names(action, table), columns)
        if announcement:
            parameters.append(announcement)
        if not steps:
            return True
        (space,) = spaces
        statement = self._statement(tuple(steps), bool(announcement), bool(head), self._has_citus)
        return bool(statements.run(connection, statement, [space, *parameters]))

    @cache  # noqa: B019 - there is one of these in a process
    def _type_names(self, action: Action, table: Table) -> list[str]:
        _space, *columns = table.primary_key if action is Action.DELETE else table.columns
        return [_type_name_of(column, self.engine.dialect) for column in columns]

    @cache  # noqa: B019
    def _statement(
        self,
        steps: tuple[tuple[Action, Table], ...],
        announces: bool,
        checks_head: bool,
        has_citus: bool,
    ) -> str:
        numbers, parts = count(5 if checks_head else 2), [_UNMOVED_HEAD] * checks_head
        # Each part waits for the first, so the head is locked before any other row.
        condition = " WHERE EXISTS (SELECT FROM step0)" * checks_head
        for action, table in steps:
            arrays = (f"${next(numbers)}::{name}[]" for name in self._type_names(action, table))
            rows = f"* FROM unnest({', '.join(arrays)}){condition}"
            if action is Action.DELETE:
                parts.append(_deletion(table, f"SELECT {rows}", has_citus))
            else:
                rows = f"SELECT $1::text, {rows}"
                suffix = on_conflict_update(table) if action is Action.UPSERT else ""
                parts.append(f"INSERT INTO {table.name} ({column_list(table)}) {rows} {suffix}")
        body = ", ".join(f"step{number} AS ({part})" for number, part in enumerate(parts))
        result = f"pg_notify('{_CHANNEL}', ${next(numbers)})" if announces else "1"
        return f"WITH {body} SELECT {result}{condition}"

    def erasure_places(self, connection: Connection) -> Iterator[pb.ErasurePlace]:
        yield pb.ErasurePlace(
            kind=pb.ERASURE_PLACE_KIND_FILES,
            state=pb.ERASURE_STATE_BEYOND_REACH,
            detail="Postgres keeps old rows in its data files until VACUUM FULL, and in its WAL "
            "until that is reused. The server cannot see whether they have gone.",
        )
        if connection.exec_driver_sql(_LOGS_VALUES).scalar():
            yield pb.ErasurePlace(
                kind=pb.ERASURE_PLACE_KIND_STATEMENT_LOG,
                state=pb.ERASURE_STATE_BEYOND_REACH,
                detail="Postgres logs statements with their values. Set log_parameter_max_length "
                "to 0, and delete the logs that it has written.",
            )

    def note_growth(self, before: int, after: int) -> None:
        """Renews the planner's statistics whenever a space has doubled.

        Autovacuum takes up to a minute, and overlooks a new space in a large table. Meanwhile, the
        planner takes the space to be tiny, and may read through all of it to find a few rows.
        """
        if after >= _MIN_ANALYZED_POSITION and after.bit_length() > before.bit_length():
            self._writers.submit(self._analyze)

    def _analyze(self) -> None:
        with suppress(DBAPIError), self.engine.connect() as connection:
            connection.exec_driver_sql(f"ANALYZE (SKIP_LOCKED) {', '.join(metadata.tables)}")

    async def listen(self, on_announcement: Callable[[str], None], wanted: asyncio.Event) -> None:
        """Uses a connection of its own, outside the pool, which also finds Postgres silent."""
        options = self._connect_options
        while True:
            connection = None
            try:
                connecting = psycopg.AsyncConnection.connect(**options, autocommit=True)
                async with await connecting as connection:
                    self._watchdog.add(connection)
                    await self._listen_on(connection, on_announcement, wanted)
            except psycopg.Error as error:
                if isinstance(error, psycopg.errors.ConnectionTimeout):
                    self._watchdog.note_silence()
                elif connection is None:  # A refusal is an answer too, and comes quickly.
                    self._watchdog.is_silent = False
                log.warning("not listening to the database", cause=type(error).__name__)
            await asyncio.sleep(_RELISTEN_SECONDS)

    async def _listen_on(
        self,
        connection: psycopg.AsyncConnection[Any],
        on_announcement: Callable[[str], None],
        wanted: asyncio.Event,
    ) -> None:
        """Only while that is wanted, since each commit would wake this process, its own too."""
        seconds = self.stall_seconds / 5
        while True:
            while not wanted.is_set():
                await self._probe(connection, "UNLISTEN")
                with suppress(TimeoutError):
                    await asyncio.wait_for(wanted.wait(), seconds)
            await self._probe(connection, "LISTEN")
            on_announcement("")
            while wanted.is_set():
                async for notice in connection.notifies(timeout=seconds):
                    on_announcement(notice.payload)
                await self._probe(connection, "LISTEN")

    async def _probe(self, connection: psycopg.AsyncConnection[Any], command: str) -> None:
        """Saying either again changes nothing, and shows that Postgres answers."""
        alarm = asyncio.get_running_loop().call_later(
            self.stall_seconds, self._watchdog.note_silence
        )
        try:
            await connection.execute(f"{command} {_CHANNEL}", prepare=False)
        finally:
            alarm.cancel()
        self._watchdog.is_silent = False


def _backend_of(connection: psycopg.Connection[Any]) -> object:
    """The process that answers. A pooler tells its clients an ID of its own instead."""
    return next(connection.execute("SELECT pg_backend_pid()", prepare=False))[0]


def _sized(values: Sequence[bytes | None]) -> list[bytes]:
    return [_NULL if value is None else _LENGTH(len(value)) + value for value in values]


def _texts(values: Sequence[str | None], prefix: bytes = b"") -> list[bytes]:
    return _sized([None if value is None else prefix + value.encode() for value in values])


_ELEMENTS: dict[str, Callable[[Sequence[Any]], list[bytes]]] = {
    "bytea": _sized,
    "text": _texts,
    "jsonb": lambda values: _texts(values, _JSONB_VERSION),
    "bigint": lambda values: [_BIGINT(8, value) for value in values],
    "integer": lambda values: [_INTEGER(4, value) for value in values],
    "boolean": lambda values: [_BOOLEAN(1, value) for value in values],
}


class _Encoded(bytes):
    """A parameter that is sent as it is. The statement's cast says what it is."""


def _type_name_of(column: ColumnElement[Any], dialect: Dialect) -> str:
    return column.type.compile(dialect).split()[0].lower()


def _array_of(type_name: str, values: Sequence[Any]) -> _Encoded:
    # Postgres finds the nulls by itself, whatever the header says.
    header = _HEADER(1, 1, _OIDS[type_name], len(values), 1)
    return _Encoded(header + b"".join(_ELEMENTS[type_name](values)))


def _look_up(
    connection: Connection, lookup: statements.Lookup, space: str, keys: Sequence[object]
) -> list[statements.Row]:
    statement, key_type = _key_by_key(lookup, connection.dialect)
    return statements.run(connection, statement, [space, _array_of(key_type, keys)])


@cache
def _key_by_key(lookup: statements.Lookup, dialect: Dialect) -> tuple[str, str]:
    """Given a list, Postgres reads through the whole space if it takes that to be small.

    `OFFSET 0` keeps it from making a join of this.
    """
    assert lookup.by is not None
    query = lookup.query.where(lookup.by == literal_column("wanted"))
    one = statements.compiled(query, dialect, ["space"])
    key_type = _type_name_of(lookup.by, dialect)
    keys = f"unnest($2::{key_type}[]) AS wanted"
    return f"SELECT found.* FROM {keys}, LATERAL ({one} OFFSET 0) AS found", key_type


class _EncodedDumper(Dumper):
    format = Format.BINARY

    def dump(self, obj: _Encoded) -> bytes:
        return obj


def _deletion(table: Table, keys: str, has_citus: bool) -> str:
    """Looks up each key by itself. A join, planned while a space was tiny, would read all of it.

    Citus refuses that, so it gets the join, and relies on `note_growth` for a good plan.
    """
    names = ", ".join(f"key{number}" for number in range(1, len(table.primary_key)))
    if has_citus:
        columns = ", ".join(f'"{column.name}"' for column in list(table.primary_key)[1:])
        return f"DELETE FROM {table.name} WHERE space = $1 AND ({columns}) IN ({keys})"
    place = f"SELECT ctid FROM {table.name} WHERE ({key_list(table)}) = ($1, {names})"
    places = f"SELECT ({place}) FROM ({keys}) AS deleted ({names})"
    return f"DELETE FROM {table.name} WHERE ctid = ANY (ARRAY({places}))"


def _parsed(database_url: str) -> URL:
    """Several hosts may be listed as libpq has it, with commas, or as SQLAlchemy has it."""
    try:
        if not (listed := _SEVERAL_HOSTS.fullmatch(database_url)):
            url = make_url(database_url)
        else:
            hosts = [("host", unquote(host)) for host in listed["hosts"].split(",")]
            url = make_url(listed["start"] + listed["rest"]).update_query_pairs(hosts)
        if url.get_backend_name() in ("postgresql", "postgres"):
            # A socket's folder stands in the host's place, as in postgresql://app@%2Ftmp/db.
            return url.set(host=url.host and unquote(url.host))
    except (ArgumentError, ValueError):
        pass
    raise StartupError("The database URL must look like postgresql://USER@HOST/DATABASE.")


def _configure(
    connection: psycopg.Connection[Any], record: ConnectionPoolEntry, settings: str
) -> None:
    connection.execute(settings)
    connection.commit()

    def run(statement: str, parameters: Sequence[object]) -> list[statements.Row]:
        if not parameters:
            connection.execute(statement, prepare=False)
            return []
        cursor = psycopg.RawCursor(connection)
        return cursor.execute(statement, parameters, prepare=True, binary=True).fetchall()

    connection.prepared_max = _PREPARED_STATEMENTS
    connection.prepare_threshold = _RUNS_BEFORE_PREPARING
    connection.adapters.register_dumper(_Encoded, _EncodedDumper)
    record.info[statements.RUNNER] = run
    record.info[statements.ARRAY_LOOKUP] = _look_up
