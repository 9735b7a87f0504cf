"""Looks for a text wherever a server could have left it."""

from contextlib import closing, suppress

from lz4.block import LZ4BlockError
from sqlalchemy import select

from neotoma_server.store.opening import open_database
from neotoma_server.store.packing import decompress
from neotoma_server.store.tables import metadata

# The first four bytes of a packed value give its size, and those of any other value are arbitrary.
_MAX_UNPACKED_BYTES = 2**24


def erase(client, *entity_ids, **options):
    return client.erase(client.plan_erasure(*entity_ids, **options), peer_wait_seconds=0)


def tables_holding(server, marker):
    with (
        closing(open_database(server.database_url, server.data_dir)) as database,
        database.reading() as connection,
    ):
        return {
            table.name
            for table in metadata.tables.values()
            for row in connection.execute(select(table)).all()
            if any(marker.encode() in _readable(value).lower() for value in row)
        }


def statistics_holding(connection, marker):
    """The columns of which Postgres has sampled a value with the marker, as text or as bytes."""
    sampled = "lower(concat(most_common_vals, histogram_bounds, most_common_elems))"
    rows = connection.exec_driver_sql(
        f"SELECT tablename || '.' || attname, {sampled} FROM pg_stats"
        " WHERE schemaname = current_schema()"
    )
    spellings = marker, *(text.encode().hex() for text in (marker, marker.title(), marker.upper()))
    return {column for column, values in rows if any(each in values for each in spellings)}


def _readable(value):
    if not isinstance(value, bytes):
        return str(value).encode()
    if int.from_bytes(value[:4], "little") < _MAX_UNPACKED_BYTES:
        with suppress(LZ4BlockError, ValueError):
            return value + decompress(value)
    return value


def files_holding(folder, marker):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.name for path in files if marker.encode() in path.read_bytes().lower()}
