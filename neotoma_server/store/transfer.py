"""Copies an instance from SQLite into an empty Postgres database, table by table."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import psycopg
from sqlalchemy import Connection, Table, func, inspect, select

from neotoma_server.core.errors import StartupError
from neotoma_server.core.limits import MIB
from neotoma_server.store import tables
from neotoma_server.store.opening import migrate
from neotoma_server.store.row_changes import column_list

# libpq buffers without limit for a server that lags, so each COPY is waited for.
BYTES_PER_COPY = 8 * MIB
_BYTES_PER_VALUE = 50

# Given a table's name and its number of rows, it yields a function to call with how many are done.
Reporting = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]


class Copied(NamedTuple):
    observation_count: int
    space_count: int


def is_unused(target: Connection) -> bool:
    return tables.metadata.tables.keys().isdisjoint(inspect(target).get_table_names())


def copy_everything(source: Connection, target: Connection, reporting: Reporting) -> Copied:
    migrate(target)
    # The engines store embeddings differently, and a server makes these again by itself.
    copied = [table for table in tables.metadata.sorted_tables if table not in tables.SEARCH]
    counts = {table: _count(source, table) for table in copied}
    for table, count in counts.items():
        with reporting(table.name, count) as on_progress:
            copy_table(source, target, table, on_progress)
        if _count(target, table) != count:
            raise StartupError(f"Postgres did not take all of {table.name}. Nothing was copied.")
        target.exec_driver_sql(f"ANALYZE {table.name}")
    return Copied(counts[tables.observations], counts[tables.heads])


def _count(connection: Connection, table: Table) -> int:
    return connection.execute(select(func.count()).select_from(table)).scalar_one()


def copy_table(
    source: Connection, target: Connection, table: Table, on_progress: Callable[[int], None]
) -> None:
    """Values go as SQLite holds them. COPY reads 0 and 1 as booleans, and text as JSON."""
    driver: Any = target.connection.driver_connection
    statement, done = f"COPY {table.name} ({column_list(table)}) FROM STDIN", 0
    try:
        for batch in _batches(source, table):
            with driver.cursor() as cursor, cursor.copy(statement) as copy:
                for row in batch:
                    copy.write_row(row)
            done += len(batch)
            on_progress(done)
    except psycopg.Error as error:
        # Only the kind of error, since its text could quote a value.
        raise StartupError(
            f"Postgres did not take {table.name} ({type(error).__name__}). Nothing was copied."
        ) from None


def _batches(source: Connection, table: Table) -> Iterator[list[tuple[Any, ...]]]:
    batch, size_bytes = [], 0
    with source.exec_driver_sql(f"SELECT {column_list(table)} FROM {table.name}") as rows:
        for row in map(tuple, rows):
            batch.append(row)
            size_bytes += _BYTES_PER_VALUE * len(row)
            size_bytes += sum(len(value) for value in row if isinstance(value, bytes | str))
            if size_bytes >= BYTES_PER_COPY:
                yield batch
                batch, size_bytes = [], 0
    if batch:
        yield batch
