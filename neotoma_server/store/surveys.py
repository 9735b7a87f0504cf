"""Goes through whole tables of a space, to check them a page at a time or to rebuild them."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Column, ColumnElement, Connection, Table, bindparam, delete, func, select

from neotoma.v1.observation_pb2 import OBSERVATION_KIND_ERASE
from neotoma_server.core.kinds import LINK_KINDS
from neotoma_server.store.bounded import chunks, if_small, in_keyset_order
from neotoma_server.store.entities import ENTITY_COLUMNS
from neotoma_server.store.lineage import BasisRow
from neotoma_server.store.links import LinkRow
from neotoma_server.store.log import OBSERVATIONS_WITH_WRITES, Head
from neotoma_server.store.tables import (
    CLAIMS_NOTHING,
    DERIVED,
    HAS_SOURCE_ID,
    HAS_TARGET,
    bases,
    cells,
    entities,
    events,
    heads,
    index_entries,
    links,
    observations,
    source_pieces,
    sources,
    writes,
)
from neotoma_server.store.tables import keyframes as keyframes_table

_ROWS_PER_QUERY = 2000
_IDS_PER_PAGE = 500

_IN_SPACE = observations.c.space == bindparam("space")
_OF_ENTITIES = observations.c.entity_id.in_(bindparam("ids", expanding=True))
_LAST = func.max(observations.c.position)
_LAST_OWN = (
    select(observations.c.entity_id, _LAST)
    .where(_IN_SPACE, _OF_ENTITIES)
    .group_by(observations.c.entity_id)
)
_LAST_LINKS_TO = (
    select(observations.c.target, _LAST)
    .where(_IN_SPACE, HAS_TARGET, observations.c.target.in_(bindparam("ids", expanding=True)))
    .where(observations.c.kind.in_(LINK_KINDS))
    .group_by(observations.c.target)
)
_ERASURES = (
    select(observations.c.entity_id, observations.c.body, writes.c.accepted_at_us)
    .select_from(OBSERVATIONS_WITH_WRITES)
    .where(_IN_SPACE, CLAIMS_NOTHING, _OF_ENTITIES, observations.c.kind == OBSERVATION_KIND_ERASE)
)


class ErasureRow(NamedTuple):
    entity_id: str
    body: bytes
    accepted_at_us: int


class EventRow(NamedTuple):
    position: int
    chain: bytes
    # None if large.
    body: bytes | None


class Keyframe(NamedTuple):
    entity_id: str
    position: int
    packed: bytes


class IndexRow(NamedTuple):
    entity_id: str
    index_name: str
    key: str
    field: str
    detail: str


class CellRow(NamedTuple):
    entity_id: str
    field: str
    part: str
    comparable: str | None


DerivedRow = IndexRow | CellRow | LinkRow | BasisRow


def head(connection: Connection, space: str) -> Head | None:
    row = connection.execute(select(heads).where(heads.c.space == space)).first()
    return Head(*row) if row else None


def entity_ids(connection: Connection, space: str) -> Iterator[list[str]]:
    """In order, those that have state, keyframes or observations."""
    columns = [table.c.entity_id for table in (entities, keyframes_table, observations)]
    return _distinct(connection, space, columns)


def source_ids(connection: Connection, space: str) -> Iterator[list[str]]:
    """In order, those that have a row or any content."""
    return _distinct(connection, space, [sources.c.source_id, source_pieces.c.source_id])


def cited_here(connection: Connection, space: str, instance_id: str) -> Iterator[list[str]]:
    """The IDs of the sources that writes cite which were made on this instance."""
    is_made_here = select(writes.c.position).where(
        writes.c.space == space,
        writes.c.position == observations.c.write_position,
        writes.c.origin == instance_id,
        writes.c.via.is_(None),
    )
    return _distinct(
        connection, space, [observations.c.source_id], HAS_SOURCE_ID, is_made_here.exists()
    )


def _distinct(
    connection: Connection,
    space: str,
    columns: Sequence[Column[str]],
    *conditions: ColumnElement[bool],
) -> Iterator[list[str]]:
    after = ""
    while True:
        found: set[str] = set()
        for column in columns:
            query = select(column).distinct().where(column.table.c.space == space, *conditions)
            query = query.where(column > after).order_by(column).limit(_IDS_PER_PAGE)
            found.update(connection.scalars(query).all())
        if not found:
            return
        page = sorted(found)[:_IDS_PER_PAGE]
        yield page
        after = page[-1]


def piece_count(connection: Connection, space: str, source_id: str) -> int:
    query = select(func.count()).select_from(source_pieces)
    return connection.execute(query.filter_by(space=space, source_id=source_id)).scalar_one()


def erasure_rows(connection: Connection, space: str, ids: Collection[str]) -> list[ErasureRow]:
    return [
        ErasureRow(*row)
        for chunk in chunks(ids)
        for row in connection.execute(_ERASURES, {"space": space, "ids": chunk})
    ]


def event_rows(
    connection: Connection, space: str, after: int, up_to: int, limit: int
) -> list[EventRow]:
    query = select(events.c.position, events.c.chain, if_small(events.c.body)).where(
        events.c.space == space, events.c.position > after, events.c.position <= up_to
    )
    rows = connection.execute(query.order_by(events.c.position).limit(limit))
    return list(map(EventRow._make, rows))


def last_positions(connection: Connection, space: str, ids: Collection[str]) -> dict[str, int]:
    """By entity, that of its last observation or of the last link to it, erased ones included."""
    found: dict[str, int] = {}
    for query in (_LAST_OWN, _LAST_LINKS_TO):
        for entity_id, position in connection.execute(query, {"space": space, "ids": ids}).all():
            found[entity_id] = max(position, found.get(entity_id, 0))
    return found


def kind_at(connection: Connection, space: str, position: int) -> int | None:
    query = select(observations.c.kind).filter_by(space=space, position=position)
    return connection.execute(query).scalar_one_or_none()


def entity_rows(connection: Connection, space: str, ids: Collection[str]) -> dict[str, Any]:
    """Whole rows, which start with ENTITY_COLUMNS."""
    others = entities.c["entity_type", "status", "in_conflict", "comparables"]
    query = select(*ENTITY_COLUMNS, *others).where(
        entities.c.space == space, entities.c.entity_id.in_(ids)
    )
    return {row.entity_id: row for row in connection.execute(query).all()}


def keyframes(connection: Connection, space: str, ids: Collection[str]) -> Iterator[Keyframe]:
    table = keyframes_table
    in_space = table.c.space == space
    keys = select(table.c.entity_id, table.c.position).where(in_space, table.c.entity_id.in_(ids))
    for entity_id, position in connection.execute(keys.order_by(*keys.selected_columns)).all():
        query = (
            select(table.c.state).where(in_space).filter_by(entity_id=entity_id, position=position)
        )
        yield Keyframe(entity_id, position, connection.execute(query).scalar_one())


def derived_rows(connection: Connection, space: str) -> Iterator[list[DerivedRow]]:
    """In pages, all the rows that cannot be fetched by entity."""
    row_types: dict[Table, Any] = {
        index_entries: IndexRow,
        cells: CellRow,
        links: LinkRow,
        bases: BasisRow,
    }
    for table, row_type in row_types.items():
        key = [column for column in table.primary_key if column.name != "space"]
        query = select(*table.c[row_type._fields]).where(table.c.space == space)
        query, after = query.limit(_ROWS_PER_QUERY), None
        while page := connection.execute(in_keyset_order(query, key, after)).all():
            yield list(map(row_type._make, page))
            after = [getattr(page[-1], column.name) for column in key]


def drop_derived(connection: Connection, space: str) -> None:
    """Everything that can be made again from the log."""
    for table in DERIVED:
        connection.execute(delete(table).where(table.c.space == space))
