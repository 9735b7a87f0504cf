"""Postgres, the reference engine."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
import structlog
from sqlalchemy import Column, Connection, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from neotoma_server.core.errors import StartupError
from neotoma_server.store.database import ENGINE_OPTIONS, Database
from neotoma_server.store.row_changes import (
    RowChanges,
    column_list,
    key_list,
    on_conflict_update,
)

_CHANNEL = "neotoma"
_MIGRATION_LOCK = int.from_bytes(b"neotoma")
_RELISTEN_SECONDS = 0.5
_CONNECTION_DEFAULTS = {
    "application_name": "neotoma",
    "client_encoding": "UTF8",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
}

log = structlog.get_logger()


class Postgres(Database):
    begin_reading = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    # Each statement after the lock on a head must see what the last holder committed.
    begin_writing = "BEGIN ISOLATION LEVEL READ COMMITTED"

    def __init__(self, database_url: str) -> None:
        try:
            url = make_url(database_url)
        except (ArgumentError, ValueError):
            url = None
        if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
            raise StartupError("The database URL must look like postgresql://USER@HOST/DATABASE.")
        description = url.set(drivername="postgresql", query={}).render_as_string()
        url = url.set(drivername="postgresql+psycopg", query={**_CONNECTION_DEFAULTS, **url.query})
        super().__init__(create_engine(url, **ENGINE_OPTIONS), description)
        event.listen(self.engine, "connect", _configure)

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with self.writing() as connection:
            if connection.exec_driver_sql("SHOW server_encoding").scalar() != "UTF8":
                raise StartupError(f"The database {self.description} must have the encoding UTF8.")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            yield connection

    def apply(self, connection: Connection, changes: RowChanges, announcement: str = "") -> None:
        """One statement and one round trip, with each column sent as an array."""
        steps: list[str] = []
        parameters: list[object] = []

        def unnest(columns: Iterable[Column[Any]], rows: list[tuple[object, ...]]) -> str:
            # An array of nothing but nulls has no type; unnest pads a null array the same way.
            parameters.extend(
                None if values.count(None) == len(values) else list(values)
                for values in zip(*rows, strict=True)
            )
            return f"SELECT * FROM unnest({', '.join(map(self._array, columns))})"

        for table, keys in changes.deletions.items():
            source = unnest(table.primary_key, keys)
            steps.append(f"DELETE FROM {table.name} WHERE ({key_list(table)}) IN ({source})")
        for rows_by_table in (changes.inserts, changes.upserts):
            for table, rows in rows_by_table.items():
                source = unnest(table.columns, rows)
                suffix = on_conflict_update(table) if rows_by_table is changes.upserts else ""
                steps.append(f"INSERT INTO {table.name} ({column_list(table)}) {source} {suffix}")

        body = ", ".join(f"step{number} AS ({step})" for number, step in enumerate(steps))
        if announcement:
            parameters.append(announcement)
        result = f"pg_notify('{_CHANNEL}', %s)" if announcement else "1"
        connection.exec_driver_sql(f"WITH {body} SELECT {result}", tuple(parameters))

    def _array(self, column: Column[Any]) -> str:
        if "array" not in column.info:
            kind = column.type.compile(self.engine.dialect).split()[0]
            column.info["array"] = f"%b::{kind}[]"
        return str(column.info["array"])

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


def _configure(connection: psycopg.Connection[Any], _record: object) -> None:
    connection.execute(
        # Acknowledged means durable, whatever the cluster's default. `remote_apply` is stronger.
        "SELECT set_config('synchronous_commit', 'on', false)"
        " WHERE current_setting('synchronous_commit') <> 'remote_apply';"
        # Every query has an index, but a plan cached while a table was tiny would not use it.
        "SET enable_seqscan = off;"
        "SET jit = off"
    )
    connection.commit()
