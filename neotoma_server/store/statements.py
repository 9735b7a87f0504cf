"""Runs the few statements of every write and get on the driver's own cursor.

They are still written with SQLAlchemy, and compiled once. Its work for each execution would take
longer than the database does.

Encodes a column of values as a Postgres array, in the binary format of `array_send`.

psycopg can do this too, but finds each element's type anew, which takes ten times as long.
"""

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from sqlalchemy import (
    BindParameter,
    Column,
    ColumnElement,
    Connection,
    Dialect,
    Select,
    bindparam,
    literal_column,
)
from sqlalchemy.exc import DBAPIError

from neotoma_server.store.bounded import chunks

Row = tuple[Any, ...]
_AnySelect = Select[*tuple[Any, ...]]

_KEYS_PER_QUERY = 256
# Where an engine leaves, for each connection, its way of running a statement.
RUNNER = "run"


def run(connection: Connection, statement: str, parameters: Sequence[object] = ()) -> list[Row]:
    """The statement is in the engine's own words. It fails as `connection.execute` would."""
    dialect = connection.dialect
    try:
        rows: list[Row] = connection.info[RUNNER](statement, parameters)
    except dialect.loaded_dbapi.Error as error:
        if dialect.is_disconnect(error, connection.connection.dbapi_connection, None):
            connection.exec_driver_sql("SELECT 1")  # Fails too, and so renews the whole pool.
        raise DBAPIError.instance(None, None, error, dialect.loaded_dbapi.Error) from None
    return rows


class Lookup:
    """A query with the parameter `space`. With `by`, for the rows with any of some keys."""

    def __init__(self, query: _AnySelect, by: Column[Any] | None = None) -> None:
        self._query = query
        self._by = by

    def rows(self, connection: Connection, space: str, keys: Iterable[object] = ()) -> list[Row]:
        dialect = connection.dialect
        if self._by is None:
            return run(connection, self._statement(dialect, 0), [space])
        found = []
        for chunk in chunks(dict.fromkeys(keys), _KEYS_PER_QUERY):
            if len(chunk) > 1 and dialect.name == "postgresql":
                statement, key_type = self._key_by_key(dialect)
                found += run(connection, statement, [space, array_of(key_type, chunk)])
            else:
                # A key is repeated up to a power of two, so that few statements serve all counts.
                count = 1 << (len(chunk) - 1).bit_length()
                parameters = [space, *chunk, *chunk][: 1 + count]
                found += run(connection, self._statement(dialect, count), parameters)
        return found

    @cache  # noqa: B019 - each lives as long as its module
    def _statement(self, dialect: Dialect, count: int) -> str:
        keys: list[BindParameter[Any]] = [bindparam(f"key{number}") for number in range(count)]
        query = self._query if self._by is None else self._query.where(self._by.in_(keys))
        return _compiled(query, dialect, ["space", *(key.key for key in keys)])

    @cache  # noqa: B019
    def _key_by_key(self, dialect: Dialect) -> tuple[str, str]:
        """Given a list, Postgres reads through the whole space if it takes that to be small.

        `OFFSET 0` keeps it from making a join of this.
        """
        assert self._by is not None
        one = _compiled(self._query.where(self._by == literal_column("wanted")), dialect, ["space"])
        key_type = type_name_of(self._by, dialect)
        keys = f"unnest($2::{key_type}[]) AS wanted"
        return f"SELECT found.* FROM {keys}, LATERAL ({one} OFFSET 0) AS found", key_type


def _compiled(query: _AnySelect, dialect: Dialect, parameters: list[str]) -> str:
    style = "qmark" if dialect.name == "sqlite" else "numeric_dollar"
    compiled = query.compile(dialect=type(dialect)(paramstyle=style))  # type: ignore[call-arg]
    assert compiled.positiontup == parameters
    return str(compiled)


# The number of dimensions, whether there are nulls, the elements' type, a length and a first index.
_HEADER = struct.Struct(">iiIii").pack
_LENGTH = struct.Struct(">i").pack
_NULL = _LENGTH(-1)
_BIGINT = struct.Struct(">iq").pack
_INTEGER = struct.Struct(">ii").pack
_BOOLEAN = struct.Struct(">i?").pack
_JSONB_VERSION = b"\1"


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
_OIDS = {"boolean": 16, "bytea": 17, "bigint": 20, "integer": 23, "text": 25, "jsonb": 3802}


class Encoded(bytes):
    """A parameter that is sent as it is. The statement's cast says what it is."""


def type_name_of(column: ColumnElement[Any], dialect: Dialect) -> str:
    return column.type.compile(dialect).split()[0].lower()


def array_of(type_name: str, values: Sequence[Any]) -> Encoded:
    # Postgres finds the nulls by itself, whatever the header says.
    header = _HEADER(1, 1, _OIDS[type_name], len(values), 1)
    return Encoded(header + b"".join(_ELEMENTS[type_name](values)))
