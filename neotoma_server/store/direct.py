"""Runs the few statements of every write and get on the driver's own cursor.

They are still written with SQLAlchemy, and compiled once. Its work for each execution would take
longer than the database does.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from sqlalchemy import BindParameter, Connection, Dialect, Select, bindparam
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
    """A query with the parameter `space`, for the rows that have any of some keys."""

    def __init__(self, query_for: Callable[[list[BindParameter[Any]]], _AnySelect]) -> None:
        self._query_for = query_for

    def rows(
        self, connection: Connection, space: str, keys: Iterable[object] = (None,)
    ) -> list[Row]:
        found = []
        for chunk in chunks(keys, _KEYS_PER_QUERY):
            # A key is repeated up to a power of two, so that a few statements serve every count.
            count = 1 << (len(chunk) - 1).bit_length()
            statement, key_count = self._statement(connection.dialect, count)
            found += run(connection, statement, [space, *chunk, *chunk][: 1 + key_count])
        return found

    @cache  # noqa: B019 - each lives as long as its module
    def _statement(self, dialect: Dialect, count: int) -> tuple[str, int]:
        keys: list[BindParameter[Any]] = [bindparam(f"key{number}") for number in range(count)]
        style = "qmark" if dialect.name == "sqlite" else "numeric_dollar"
        positional = type(dialect)(paramstyle=style)  # type: ignore[call-arg]
        compiled = self._query_for(keys).compile(dialect=positional)
        names = compiled.positiontup or []
        assert names == ["space", *(key.key for key in keys)][: len(names)]
        return str(compiled), len(names) - 1
