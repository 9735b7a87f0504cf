"""Walks through whole tables of a space, a page at a time, to check them."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import Column, Connection, select

from neotoma_server.store.bounded import in_keyset_order
from neotoma_server.store.entities import ENTITY_COLUMNS
from neotoma_server.store.tables import entities, observations
from neotoma_server.store.tables import keyframes as keyframes_table

_ROWS_PER_QUERY = 2000


def entity_ids(connection: Connection, space: str, page_size: int) -> Iterator[list[str]]:
    """In order, those that have a row of state and those that have observations."""
    after = ""
    while True:
        found: set[str] = set()
        for table in (entities, observations):
            column = table.c.entity_id
            query = select(column).distinct().where(table.c.space == space, column > after)
            found.update(connection.scalars(query.order_by(column).limit(page_size)))
        if not found:
            return
        page = sorted(found)[:page_size]
        yield page
        after = page[-1]


def entity_rows(connection: Connection, space: str, ids: Collection[str]) -> dict[str, Any]:
    """Whole rows, which start with ENTITY_COLUMNS."""
    others = entities.c["entity_type", "status", "in_conflict", "comparables"]
    query = select(*ENTITY_COLUMNS, *others).where(
        entities.c.space == space, entities.c.entity_id.in_(ids)
    )
    return {row.entity_id: row for row in connection.execute(query)}


def keyframes(
    connection: Connection, space: str, ids: Collection[str]
) -> Iterator[tuple[str, int, bytes]]:
    table = keyframes_table
    in_space = table.c.space == space
    keys = select(table.c.entity_id, table.c.position).where(in_space, table.c.entity_id.in_(ids))
    for entity_id, position in connection.execute(keys.order_by(*keys.selected_columns)).all():
        query = (
            select(table.c.state).where(in_space).filter_by(entity_id=entity_id, position=position)
        )
        yield entity_id, position, connection.execute(query).scalar_one()


def rows(
    connection: Connection, space: str, columns: Sequence[Column[Any]]
) -> Iterator[list[tuple[Any, ...]]]:
    """The columns must include the table's key, but for the space."""
    table = columns[0].table
    key = [column for column in table.primary_key if column.name != "space"]
    query = select(*columns).where(table.c.space == space).limit(_ROWS_PER_QUERY)
    after = None
    while page := connection.execute(in_keyset_order(query, key, after)).all():
        yield list(map(tuple, page))
        after = [getattr(page[-1], column.name) for column in key]
