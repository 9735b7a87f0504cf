"""Keeps queries within bounds, whatever the number of keys or the size of the rows."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import Column, Label, case, func

Item = TypeVar("Item")

# Both engines limit the parameters of a statement; SQLite to 32,766.
_KEYS_PER_QUERY = 2000
_SMALL_BYTES = 16 * 1024


def chunks(items: Iterable[Item], size: int = _KEYS_PER_QUERY) -> Iterator[list[Item]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def if_small(column: Column[Any]) -> Label[Any]:
    """Null in place of a large blob, which the caller fetches alone if it gets that far.

    A page of rows then takes bounded memory, although one row may hold megabytes.
    """
    return case((func.length(column) <= _SMALL_BYTES, column)).label(column.name)
