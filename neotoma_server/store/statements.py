"""Runs the few statements of every write and get on the driver's own cursor.

They are still written with SQLAlchemy, and compiled once. Its work for each execution would take
longer than the database does.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from sqlalchemy import (
    BindParameter,
    Column,
    Connection,
    Dialect,
    Select,
    SelectBase,
    bindparam,
)
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler

from neotoma_server.store.bounded import chunks

Row = tuple[Any, ...]
_AnySelect = Select[*tuple[Any, ...]]

_KEYS_PER_QUERY = 256
# Where an engine leaves, for each connection, its way of running a statement.
RUNNER = "run"
# And, if it has one, its way of looking up many keys as one parameter.
ARRAY_LOOKUP = "array lookup"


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
        self.query = query
        self.by = by

    def rows(self, connection: Connection, space: str, keys: Iterable[object] = ()) -> list[Row]:
        dialect = connection.dialect
        if self.by is None:
            return run(connection, self._statement(dialect, 0), [space])
        found = []
        for chunk in chunks(dict.fromkeys(keys), _KEYS_PER_QUERY):
            if len(chunk) > 1 and (by_array := connection.info.get(ARRAY_LOOKUP)):
                found += by_array(connection, self, space, chunk)
            else:
                # A key is repeated up to a power of two, so that few statements serve all counts.
                count = 1 << (len(chunk) - 1).bit_length()
                parameters = [space, *chunk, *chunk][: 1 + count]
                found += run(connection, self._statement(dialect, count), parameters)
        return found

    @cache  # noqa: B019 - each lives as long as its module
    def _statement(self, dialect: Dialect, count: int) -> str:
        keys: list[BindParameter[Any]] = [bindparam(f"key{number}") for number in range(count)]
        query = self.query if self.by is None else self.query.where(self.by.in_(keys))
        return compiled(query, dialect, ["space", *(key.key for key in keys)])


def compiled(query: _AnySelect, dialect: Dialect, parameters: list[str]) -> str:
    result = for_the_driver(query, dialect)
    assert result.positiontup == parameters
    return str(result)


def for_the_driver(query: SelectBase, dialect: Dialect) -> SQLCompiler:
    """With its parameters marked as `run` takes them."""
    style = "qmark" if dialect.name == "sqlite" else "numeric_dollar"
    return query.compile(dialect=type(dialect)(paramstyle=style))  # type: ignore[call-arg]
