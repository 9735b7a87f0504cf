"""Runs the few statements of every write and get on the driver's own cursor.

They are still written with SQLAlchemy, and compiled once. Its work for each execution would take
longer than the database does.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from sqlalchemy import BindParameter, Column, Connection, Dialect, Select, bindparam, literal_column
from sqlalchemy.exc import DBAPIError

from neotoma_server.store.bounded import chunks
from neotoma_server.store.postgres_arrays import array_of, type_name_of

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
