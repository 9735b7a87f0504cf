"""Stored entity state.

A small entity is one row. One that outgrows its row *spills*: each field's head, and each part
of a set or a map, becomes a row of `cells`, so that a write reads and rewrites only what it
touches and a read can page.
"""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import chain
from typing import Any

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, bindparam, exists, func, or_, select, tuple_

from neotoma.v1.observation_pb2 import OBSERVATION_KIND_MERGE
from neotoma_server.core.claims import Register
from neotoma_server.core.fields import HEAD
from neotoma_server.core.reducer import EntityState
from neotoma_server.store.bounded import chunks, if_small, in_keyset_order, type_in
from neotoma_server.store.history import FOR_EVER_US
from neotoma_server.store.log import Head
from neotoma_server.store.packing import Cell, unpack_state
from neotoma_server.store.prepared import Prepared
from neotoma_server.store.statements import Lookup
from neotoma_server.store.tables import (
    HAS_TARGET,
    IN_CONFLICT,
    cells,
    entities,
    heads,
    keyframes,
    observations,
)

CellKey = tuple[str, str]

_CELLS_PER_QUERY = 1000
_CONFLICTED_PER_QUERY = 100

ENTITY_COLUMNS = entities.c[
    "entity_id",
    "version",
    "is_spilled",
    "survivor_id",
    "until_keyframe",
    "erased_until_us",
    "state",
]
_ENTITIES = select(*ENTITY_COLUMNS)
_BY_IDS = Lookup(_ENTITIES.where(entities.c.space == bindparam("space")), by=entities.c.entity_id)
_WITH_HEAD = Lookup(
    select(*ENTITY_COLUMNS, *heads.c).where(
        heads.c.space == bindparam("space"), entities.c.space == heads.c.space
    ),
    by=entities.c.entity_id,
)
_OF_ENTITY = (cells.c.space == bindparam("space"), cells.c.entity_id == bindparam("entity_id"))
_CELLS = select(cells.c.field, cells.c.part, cells.c.state).where(*_OF_ENTITY)
_ALL_HEADS = _CELLS.where(cells.c.part == HEAD)
_HEADS = _ALL_HEADS.where(cells.c.field.in_(bindparam("fields", expanding=True)))
_FIELD = _CELLS.where(cells.c.field == bindparam("field"))
_PARTS = _FIELD.where(cells.c.part.in_(bindparam("parts", expanding=True)))
_LIVE_OF_TYPE = (
    select(entities.c.status)
    .where(
        entities.c.space == bindparam("space"),
        entities.c.entity_type == bindparam("type"),
        entities.c.status == bindparam("status"),
    )
    # The order keeps Postgres on the index, where the type's rows lie together.
    .order_by(entities.c.entity_id)
    .limit(bindparam("limit"))
)
_COUNT_LIVE = Prepared(select(func.count()).select_from(_LIVE_OF_TYPE.subquery()))

_KEYFRAME = (
    select(keyframes.c.position, keyframes.c.state)
    .where(
        keyframes.c.space == bindparam("space"),
        keyframes.c.entity_id == bindparam("entity_id"),
        keyframes.c.position <= bindparam("up_to"),
    )
    .order_by(keyframes.c.position.desc())
    .limit(1)
)

# A read of the past applies about this many observations to a keyframe, at most.
KEYFRAME_INTERVAL = 64


class Status(IntEnum):
    LIVE = 0
    DELETED = 1
    MERGED = 2
    # Something refers to it, but none of its facts has arrived, or all are erased.
    ABSENT = 3


def status_of(state: EntityState, survivor_id: str | None) -> Status:
    if survivor_id:
        return Status.MERGED
    if not state.exists:
        return Status.ABSENT
    return Status.DELETED if state.is_deleted else Status.LIVE


@dataclasses.dataclass(slots=True)
class StoredEntity:
    entity_id: str
    version: int = 0
    is_spilled: bool = False
    survivor_id: str | None = None
    until_keyframe: int = KEYFRAME_INTERVAL
    erased_until_us: int = 0
    # Without its fields, if spilled. Empty, if merged into another.
    state: EntityState = dataclasses.field(default_factory=EntityState)


def stored_entity(row: Sequence[Any]) -> StoredEntity:
    """From a row that starts with ENTITY_COLUMNS."""
    return StoredEntity(row[0], row[1], bool(row[2]), row[3], row[4], row[5], unpack_state(row[6]))


def by_ids(connection: Connection, space: str, ids: Iterable[str]) -> dict[str, StoredEntity]:
    return {row[0]: stored_entity(row) for row in _BY_IDS.rows(connection, space, ids)}


def whole_with_head(
    connection: Connection, space: str, ids: Collection[str]
) -> tuple[Head | None, dict[str, StoredEntity]]:
    """Those of a few entities that exist and are all in their own row, and the head as it was."""
    rows = _WITH_HEAD.rows(connection, space, ids)
    found = (stored for stored in map(stored_entity, rows) if stored.state.exists)
    head = Head(*rows[0][len(ENTITY_COLUMNS) :]) if rows else None
    return head, {stored.entity_id: stored for stored in found if not stored.is_spilled}


def survivors_of(connection: Connection, space: str, ids: Iterable[str]) -> dict[str, StoredEntity]:
    """By the ID asked for, the entity itself or the one that it is merged into, if that exists."""
    found = by_ids(connection, space, ids)
    merged_into = {stored.survivor_id for stored in found.values() if stored.survivor_id}
    everything = found | by_ids(connection, space, merged_into - found.keys())
    survivors = {wanted: everything[own.survivor_id or wanted] for wanted, own in found.items()}
    return {wanted: stored for wanted, stored in survivors.items() if stored.state.exists}


def latest_keyframe(
    connection: Connection, space: str, entity_id: str, up_to: int
) -> tuple[int, EntityState] | None:
    parameters = {"space": space, "entity_id": entity_id, "up_to": up_to}
    row = connection.execute(_KEYFRAME, parameters).first()
    return (row.position, unpack_state(row.state)) if row else None


def pages_of_type(
    connection: Connection, space: str, entity_type: str, status: Status, size: int
) -> Iterator[list[StoredEntity]]:
    """In order of ID."""
    wanted = entities.c.entity_type == entity_type, entities.c.status == status.value
    return _pages(connection, space, wanted, "", size)


def shown_pages(
    connection: Connection, space: str, entity_type: str, after: str, size: int
) -> Iterator[list[StoredEntity]]:
    """The type's live and deleted entities together, in order of ID."""
    is_shown = entities.c.status.not_in([Status.MERGED.value, Status.ABSENT.value])
    wanted = *_ids_of_type(entity_type), is_shown
    return _pages(connection, space, wanted, after or f"{entity_type}_", size)


def in_conflict(
    connection: Connection, space: str, entity_type: str | None, first_id: str
) -> Iterator[StoredEntity]:
    """Live entities of one type or of all, in order of ID, from just before that one."""
    wanted = [IN_CONFLICT, entities.c.status == Status.LIVE.value]
    wanted += _ids_of_type(entity_type) if entity_type else ()
    after = first_id[:-1] or entity_type or ""
    return chain.from_iterable(_pages(connection, space, wanted, after, _CONFLICTED_PER_QUERY))


def _ids_of_type(entity_type: str) -> tuple[ColumnElement[bool], ...]:
    """The end of a range of IDs, since an ID is its type, "_" and hex digits."""
    return entities.c.entity_id < f"{entity_type}_g", type_in(entities.c.entity_id, [entity_type])


def _pages(
    connection: Connection, space: str, wanted: Sequence[ColumnElement[bool]], after: str, size: int
) -> Iterator[list[StoredEntity]]:
    query = _ENTITIES.where(entities.c.space == space, *wanted)
    query = query.order_by(entities.c.entity_id).limit(size)
    while rows := connection.execute(query.where(entities.c.entity_id > after)).all():
        yield list(map(stored_entity, rows))
        after = rows[-1].entity_id


def ids_in_order(
    connection: Connection,
    space: str,
    types: Collection[str] | None,
    after: str | None,
    descending: bool,
    limit: int,
) -> list[str]:
    """Of the types, or of all, whatever their status."""
    query = select(entities.c.entity_id).where(entities.c.space == space).limit(limit)
    if types is not None:
        query = query.where(entities.c.entity_type.in_(types))
    start = None if after is None else [after]
    return list(
        connection.scalars(in_keyset_order(query, [entities.c.entity_id], start, descending))
    )


def changed_since(
    connection: Connection,
    space: str,
    types: Collection[str],
    whole_types: Collection[str],
    position: int,
    observed_by_us: int,
    limit: int,
) -> list[str]:
    """Among the types, those that may have existed at a moment and been otherwise than now.

    Every entity of `whole_types` counts as changed.
    """
    log = observations.c
    is_merged_into = HAS_TARGET & (log.kind == OBSERVATION_KIND_MERGE)
    changes = [entities.c.version > position, entities.c.entity_type.in_(whole_types)]
    if observed_by_us != FOR_EVER_US:
        is_later = (log.space == space) & (log.observed_at_us > observed_by_us)
        named = select(log.entity_id).where(is_later)
        merged_into = select(log.target).where(is_later, is_merged_into)
        changes.append(entities.c.entity_id.in_(named.union(merged_into)))
    by_then = log.space == space, log.position <= position, log.observed_at_us <= observed_by_us
    query = select(entities.c.entity_id).where(
        entities.c.space == space,
        entities.c.entity_type.in_(types),
        or_(*changes),
        exists().where(*by_then, log.entity_id == entities.c.entity_id)
        | exists().where(*by_then, is_merged_into, log.target == entities.c.entity_id),
    )
    return list(connection.scalars(query.limit(limit)))


def count_live(connection: Connection, space: str, entity_type: str, limit: int) -> int:
    [(count,)] = _COUNT_LIVE.rows(
        connection, space=space, type=entity_type, status=Status.LIVE.value, limit=limit
    )
    return int(count)


def entity_types(connection: Connection, space: str) -> list[str]:
    """Every type in use. It steps through the index, at one probe for each type."""
    lowest = select(func.min(entities.c.entity_type).label("name")).where(entities.c.space == space)
    found = lowest.cte(recursive=True)
    following = lowest.where(entities.c.entity_type > found.c.name).scalar_subquery()
    found = found.union_all(select(following).where(found.c.name.is_not(None)))
    return list(connection.scalars(select(found.c.name).where(found.c.name.is_not(None))))


def cells_of(state: EntityState) -> Iterator[tuple[CellKey, Cell]]:
    """The fields that are at hand as cells, in the order in which the table sorts them."""
    for name, head in sorted(state.fields.items()):
        if isinstance(head, Register):
            yield (name, HEAD), head
        else:
            yield (name, HEAD), replace(head, parts={})
            yield from (((name, part), head.parts[part]) for part in sorted(head.parts))


def add_cell(state: EntityState, key: CellKey, cell: Any) -> None:
    """A part's head must have been added before it."""
    name, part = key
    if part == HEAD:
        state.fields[name] = cell
    else:
        head = state.fields[name]
        assert not isinstance(head, Register)
        head.parts[part] = cell


class CellReader:
    """Fetches the packed cells of one spilled entity."""

    def __init__(self, connection: Connection, space: str, entity_id: str) -> None:
        self._connection = connection
        self._entity = {"space": space, "entity_id": entity_id}

    def heads(self, fields: Collection[str]) -> Iterator[tuple[CellKey, bytes]]:
        for chunk in chunks(fields):
            yield from self._fetch(_HEADS, fields=chunk)

    def all_heads(self) -> list[tuple[CellKey, bytes]]:
        return self._fetch(_ALL_HEADS)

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
