"""Postgres, the reference engine.

A write's rows go as one array for each column, encoded here in the binary format of `array_send`.
psycopg can encode arrays too, but takes 23 µs of CPU for 100 hashes, where this takes 13.
"""

import asyncio
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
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
from sqlalchemy.util import await_, greenlet_spawn

from neotoma.v1 import erasure_service_pb2 as pb
from neotoma_server.core.errors import StartupError
from neotoma_server.store import statements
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

_CHANNEL = "neotoma"
_SEVERAL_HOSTS = re.compile(r"(?P<start>\w+://(.*@)?)(?P<hosts>[^/?@]+,[^/?@]+)(?P<rest>[^@]*)")
_MIGRATION_LOCK = int.from_bytes(b"neotoma")
_RELISTEN_SECONDS = 0.5
_CANCEL_SECONDS = 2
_PREPARED_STATEMENTS = 250
_BRIEF_CONNECTIONS = 4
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
    "SET tcp_keepalives_count = 3; SET tcp_user_timeout = 25000"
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

    def __init__(self, database_url: str, *, is_replica: bool = False) -> None:
        url = _parsed(database_url)
        shown = {name: url.query[name] for name in ["host"] if name in url.query}
        description = unquote(url.set(drivername="postgresql", query=shown).render_as_string())
        # Of several hosts, this finds the primary, also after a failover.
        role = {"target_session_attrs": "any" if is_replica else "read-write"}
        options = {**_CONNECTION_DEFAULTS, **role, **url.query}
        url = url.set(drivername="postgresql+psycopg", query=options)
        super().__init__(create_engine(url, **ENGINE_OPTIONS), description)
        event.listen(self.engine, "connect", _configure)
        self._brief = create_async_engine(url, **ENGINE_OPTIONS | {"pool_size": _BRIEF_CONNECTIONS})
        event.listen(self._brief.sync_engine, "connect", _configure_brief)
        self._brief_turns = asyncio.Semaphore(_BRIEF_CONNECTIONS)

    def on_connect(self, listener: Callable[[], None]) -> None:
        super().on_connect(listener)
        event.listen(self._brief.sync_engine, "connect", lambda *_: listener())

    async def briefly(self, work: Callable[[Connection], Result]) -> Result | None:
        def connected() -> Result:
            with self._brief.sync_engine.connect() as connection:
                return work(connection)

        if self._brief_turns.locked():
            return None
        async with self._brief_turns:
            try:
                return await greenlet_spawn(connected)
            except DBAPIError:
                return None

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with self.writing() as connection:
            if connection.exec_driver_sql("SHOW server_encoding").scalar() != "UTF8":
                raise StartupError(f"The database {self.description} must have the encoding UTF8.")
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
        return self._apply(connection, changes, announcement, head)

    def _apply(
        self, connection: Connection, changes: RowChanges, announcement: str, head: Head | None
    ) -> bool:
        """One statement and one round trip, with each column sent as an array."""
        parameters: list[object] = []
        if head:
            parameters += head.space, head.position, head.chain, head.recorded_at_us
        steps = []
        for action, rows_by_table in changes.by_action():
            for table, rows in rows_by_table.items():
                steps.append((action, table))
                columns = zip(*rows, strict=True)
                parameters += map(_array_of, self._type_names(action, table), columns)
        if announcement:
            parameters.append(announcement)
        statement = self._statement(tuple(steps), bool(announcement), bool(head))
        return bool(statements.run(connection, statement, parameters))

    @cache  # noqa: B019 - there is one of these in a process
    def _type_names(self, action: Action, table: Table) -> list[str]:
        columns = table.primary_key if action is Action.DELETE else table.columns
        return [_type_name_of(column, self.engine.dialect) for column in columns]

    @cache  # noqa: B019
    def _statement(
        self, steps: tuple[tuple[Action, Table], ...], announces: bool, checks_head: bool
    ) -> str:
        numbers, parts = count(5 if checks_head else 1), [_UNMOVED_HEAD] * checks_head
        # Each part waits for the first, so the head is locked before any other row.
        condition = " WHERE EXISTS (SELECT FROM step0)" * checks_head
        for action, table in steps:
            arrays = (f"${next(numbers)}::{name}[]" for name in self._type_names(action, table))
            rows = f"SELECT * FROM unnest({', '.join(arrays)}){condition}"
            if action is Action.DELETE:
                parts.append(_deletion(table, rows))
            else:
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

    async def listen(self, on_announcement: Callable[[str], None]) -> None:
        """Uses a connection of its own, outside the pool."""
        _, options = self.engine.dialect.create_connect_args(self.engine.url)
        while True:
            try:
                connecting = psycopg.AsyncConnection.connect(**options, autocommit=True)
                async with await connecting as connection:
                    await connection.execute(f"LISTEN {_CHANNEL}")
                    on_announcement("")
                    async for notification in connection.notifies():
                        on_announcement(notification.payload)
            except psycopg.Error as error:
                log.warning("not listening to the database", cause=type(error).__name__)
            await asyncio.sleep(_RELISTEN_SECONDS)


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


def _deletion(table: Table, keys: str) -> str:
    """Looks up each key by itself. A join, planned while the table was tiny, would read it all."""
    names = ", ".join(f"key{number}" for number in range(len(table.primary_key)))
    place = f"SELECT ctid FROM {table.name} WHERE ({key_list(table)}) = ({names})"
    places = f"SELECT ({place}) FROM ({keys}) AS deleted ({names})"
    return f"DELETE FROM {table.name} WHERE ctid = ANY (ARRAY({places}))"


def _parsed(database_url: str) -> URL:
    """Several hosts may be listed as libpq has it, with commas, or as SQLAlchemy has it."""
    try:
        if not (listed := _SEVERAL_HOSTS.fullmatch(database_url)):
            url = make_url(database_url)
        else:
            hosts = [("host", host) for host in listed["hosts"].split(",")]
            url = make_url(listed["start"] + listed["rest"]).update_query_pairs(hosts)
        if url.get_backend_name() in ("postgresql", "postgres"):
            return url
    except (ArgumentError, ValueError):
        pass
    raise StartupError("The database URL must look like postgresql://USER@HOST/DATABASE.")


def _configure(connection: psycopg.Connection[Any], record: ConnectionPoolEntry) -> None:
    connection.execute(_SESSION_SETTINGS)
    connection.commit()

    def run(statement: str, parameters: Sequence[object]) -> list[statements.Row]:
        if not parameters:
            connection.execute(statement, prepare=False)
            return []
        cursor = psycopg.RawCursor(connection)
        return cursor.execute(statement, parameters, prepare=True, binary=True).fetchall()

    _equip(connection, record, run)


def _configure_brief(adapted: AdaptedConnection, record: ConnectionPoolEntry) -> None:
    connection: psycopg.AsyncConnection[Any] = adapted.driver_connection
    # Work that must wait does so the usual way, where it can be stopped.
    await_(connection.execute(f"{_SESSION_SETTINGS}; SET lock_timeout = {_BRIEF_LOCK_WAIT_MS}"))
    await_(connection.commit())

    async def fetch(statement: str, parameters: Sequence[object]) -> list[statements.Row]:
        cursor = psycopg.AsyncRawCursor(connection)
        await cursor.execute(statement, parameters, prepare=True, binary=True)
        return await cursor.fetchall()

    _equip(connection, record, lambda statement, parameters: await_(fetch(statement, parameters)))


def _equip(
    connection: psycopg.BaseConnection[Any],
    record: ConnectionPoolEntry,
    run: Callable[[str, Sequence[object]], list[statements.Row]],
) -> None:
    connection.prepared_max = _PREPARED_STATEMENTS
    connection.adapters.register_dumper(_Encoded, _EncodedDumper)
    record.info[statements.RUNNER] = run
    record.info[statements.ARRAY_LOOKUP] = _look_up
