"""Keeps queries within bounds, whatever the number of keys or the size of the rows."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import (
    Column,
    ColumnElement,
    Label,
    Select,
    case,
    func,
    literal_column,
    tuple_,
)

Item = TypeVar("Item")
Query = TypeVar("Query", bound=Select[*tuple[Any, ...]])

# Both engines limit the parameters of a statement; SQLite to 32,766.
_KEYS_PER_QUERY = 2000
_SMALL_BYTES = 16 * 1024


def chunks(items: Iterable[Item], size: int = _KEYS_PER_QUERY) -> Iterator[list[Item]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def constant(number: int) -> ColumnElement[int]:
    """Written into the statement, where a plain number would become a parameter."""
    return literal_column(f"{number:d}")


def if_small(column: Column[Any]) -> Label[Any]:
    """Null in place of a large blob, which the caller fetches alone if it gets that far.

    A page of rows then takes bounded memory, although one row may hold megabytes.
    """
    return case((func.length(column) <= constant(_SMALL_BYTES), column)).label(column.name)


def in_keyset_order(
    query: Query,
    columns: Sequence[ColumnElement[Any]],
    after: Sequence[Any] | None,
    descending: bool = False,
) -> Query:
    """Sorted by the columns and starting after a row, so the last page costs as the first does."""
    if after is not None:
        key, last = tuple_(*columns), tuple_(*after)
        query = query.where(key < last if descending else key > last)
    return query.order_by(*(column.desc() if descending else column for column in columns))


def type_in(entity_id: ColumnElement[str], types: Collection[str]) -> ColumnElement[bool]:
    return func.substr(entity_id, 1, func.length(entity_id) - 33).in_(types)
