"""Stored entity state.

A small entity is one row. One that outgrows its row *spills*: each field's head, and each part
of a set or a map, becomes a row of `cells`, so that a write reads and rewrites only what it
touches and a read can page.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, bindparam, select, tuple_

from neotoma_server.core.claims import Register
from neotoma_server.core.fields import HEAD
from neotoma_server.core.reducer import EntityState
from neotoma_server.store.bounded import chunks, if_small
from neotoma_server.store.packing import Cell, unpack_state
from neotoma_server.store.tables import cells, entities

CellKey = tuple[str, str]

_CELLS_PER_QUERY = 1000

_ENTITIES = select(
    entities.c.entity_id, entities.c.version, entities.c.is_spilled, entities.c.state
)
_BY_IDS = _ENTITIES.where(
    entities.c.space == bindparam("space"),
    entities.c.entity_id.in_(bindparam("ids", expanding=True)),
)
_OF_ENTITY = (cells.c.space == bindparam("space"), cells.c.entity_id == bindparam("entity_id"))
_CELLS = select(cells.c.field, cells.c.part, cells.c.state).where(*_OF_ENTITY)
_HEADS = _CELLS.where(cells.c.field.in_(bindparam("fields", expanding=True)), cells.c.part == HEAD)
_FIELD = _CELLS.where(cells.c.field == bindparam("field"))
_PARTS = _FIELD.where(cells.c.part.in_(bindparam("parts", expanding=True)))


@dataclass(slots=True)
class StoredEntity:
    entity_id: str
    version: int
    is_spilled: bool
    # Without its fields, if spilled.
    state: EntityState


def _stored(row: Sequence[Any]) -> StoredEntity:
    entity_id, version, is_spilled, state = row
    return StoredEntity(entity_id, version, is_spilled, unpack_state(state))


def by_ids(connection: Connection, space: str, ids: Iterable[str]) -> dict[str, StoredEntity]:
    return {
        row[0]: _stored(row)
        for chunk in chunks(ids)
        for row in connection.execute(_BY_IDS, {"space": space, "ids": chunk})
    }


def in_id_order(
    connection: Connection, space: str, *conditions: ColumnElement[bool], after: str, limit: int
) -> list[StoredEntity]:
    query = _ENTITIES.where(entities.c.space == space, entities.c.entity_id > after, *conditions)
    return list(map(_stored, connection.execute(query.order_by(entities.c.entity_id).limit(limit))))


def cells_of(state: EntityState) -> Iterator[tuple[CellKey, Cell]]:
    """The fields that are at hand as cells, in the order in which the table sorts them."""
    for name, field in sorted(state.fields.items()):
        if isinstance(field, Register):
            yield (name, HEAD), field
        else:
            yield (name, HEAD), replace(field, parts={})
            yield from (((name, part), field.parts[part]) for part in sorted(field.parts))


def add_cell(state: EntityState, key: CellKey, cell: Any) -> None:
    """A part's head must have been added before it."""
    name, part = key
    if part == HEAD:
        state.fields[name] = cell
    else:
        field = state.fields[name]
        assert not isinstance(field, Register)
        field.parts[part] = cell


class CellReader:
    """Fetches the packed cells of one spilled entity."""

    def __init__(self, connection: Connection, space: str, entity_id: str) -> None:
        self._connection = connection
        self._entity = {"space": space, "entity_id": entity_id}

    def heads(self, fields: Collection[str]) -> Iterator[tuple[CellKey, bytes]]:
        for chunk in chunks(fields):
            yield from self._fetch(_HEADS, fields=chunk)

    def parts(self, field: str, parts: Collection[str]) -> Iterator[tuple[CellKey, bytes]]:
        for chunk in chunks(parts):
            yield from self._fetch(_PARTS, field=field, parts=chunk)

    def in_order(
        self, start: CellKey = ("", HEAD), only_field: str | None = None
    ) -> Iterator[tuple[CellKey, bytes]]:
        """Every cell from `start` on, in bounded memory."""
        key = tuple_(cells.c.field, cells.c.part)
        query = select(cells.c.field, cells.c.part, if_small(cells.c.state)).where(*_OF_ENTITY)
        if only_field is not None:
            query = query.where(cells.c.field == only_field)
        query = query.order_by(cells.c.field, cells.c.part).limit(_CELLS_PER_QUERY)
        onward = key >= start
        while True:
            page = self._fetch(query.where(onward))
            for (field, part), packed in page:
                yield (field, part), packed or next(self.parts(field, [part]))[1]
            if len(page) < _CELLS_PER_QUERY:
                return
            onward = key > page[-1][0]

    def _fetch(self, query: Any, **parameters: object) -> list[tuple[CellKey, bytes]]:
        rows = self._connection.execute(query, self._entity | parameters)
        return [((field, part), packed) for field, part, packed in rows]
