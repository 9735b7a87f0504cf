"""`neotoma-server copy`: every row but the search indexes, from one moment, in one transaction."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import psycopg
from sqlalchemy import Connection, Table, func, inspect, select

from neotoma_server.core.errors import StartupError
from neotoma_server.core.limits import MIB
from neotoma_server.data_folder import alone_in, note_engine, sharing
from neotoma_server.maintenance.instances import check_exists, opened, progress
from neotoma_server.store import tables
from neotoma_server.store.opening import migrate
from neotoma_server.store.postgres import Postgres
from neotoma_server.store.row_changes import column_list

# libpq buffers without limit for a server that lags, so each COPY is waited for.
_BYTES_PER_COPY = 8 * MIB
_BYTES_PER_VALUE = 50
_WRITING_SERVER = (
    "Stop it first, since what it wrote during the copy would be left behind. "
    "To try the move out while it runs, pass --rehearse."
)


def copy_to_postgres(data_dir: Path, database_url: str, is_rehearsal: bool) -> None:
    check_exists(data_dir, None, "so there is nothing to copy")
    with (
        sharing(data_dir) if is_rehearsal else alone_in(data_dir, _WRITING_SERVER),
        closing(Postgres(database_url)) as postgres,
        opened(data_dir, None) as instance,
        instance.database.reading() as source,
        postgres.migrating() as target,
    ):
        _check_unused(target, postgres.description)
        migrate(target)
        # The engines store embeddings differently, and a server makes these again by itself.
        copied = [table for table in tables.metadata.sorted_tables if table not in tables.SEARCH]
        counts = {table: _count(source, table) for table in copied}
        for table, count in counts.items():
            with progress(f"Copying {table.name}", count) as on_progress:
                copy_table(source, target, table, on_progress)
            if _count(target, table) != count:
                raise StartupError(
                    f"Postgres did not take all of {table.name}. Nothing was copied."
                )
            target.exec_driver_sql(f"ANALYZE {table.name}")
        target.commit()
        if not is_rehearsal:
            note_engine(data_dir, is_postgres=True)
    print(
        f"Copied the instance {instance.instance_id} to {postgres.description}: "
        f"{counts[tables.observations]:,} observations in {counts[tables.heads]:,} space(s)."
    )
    if is_rehearsal:
        print("It lacks whatever has been written since. To move for good, drop that database,")
        print("stop the server, and copy again.")
    else:
        print("From now on, always serve it from there, with the same data folder for its keys:")
        print(f"  neotoma-server serve --data-dir {shlex.quote(str(data_dir))} --database-url URL")
        print("The SQLite file is unchanged. Do not serve it again: the two logs would part.")


def _check_unused(target: Connection, description: str) -> None:
    if not tables.metadata.tables.keys().isdisjoint(inspect(target).get_table_names()):
        raise StartupError(
            f"The database {description} has an instance in it, or tables of the same names. "
            "Create an empty one to copy into."
        )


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
            if size_bytes >= _BYTES_PER_COPY:
                yield batch
                batch, size_bytes = [], 0
    if batch:
        yield batch
