"""The latest positions of a writer, a source or a space, and what followed on their entities.

Each query is a bounded range of one index, so its cost does not follow the size of the log.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from heapq import merge
from itertools import groupby, islice
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, bindparam, func, select

from neotoma.v1.observation_pb2 import Selector
from neotoma.v1.write_pb2 import Writer
from neotoma_server.core.records import Record
from neotoma_server.store import log, reverts
from neotoma_server.store.bounded import chunks
from neotoma_server.store.statements import Lookup
from neotoma_server.store.tables import (
    HAS_SOURCE_ID,
    HAS_SOURCE_NAME,
    entities,
    observations,
    writes,
)

# Of a source's observations, and of a window's, in search of those that are both.
_MOST_WALKED = 10_000
_ENTITIES_PER_QUERY = 250
_FIRST_WRITES = 200

_SURVIVORS = Lookup(
    select(entities.c.entity_id, entities.c.survivor_id).where(
        entities.c.space == bindparam("space")
    ),
    by=entities.c.entity_id,
)


class Found(NamedTuple):
    positions: list[int]
    # There may be more.
    is_partial: bool


def latest_written(
    connection: Connection, head: log.Head, by: Selector, window: range, most: int
) -> Found:
    """Of the selector's writer, or else of all, the last accepted first."""
    runs: list[list[ColumnElement[bool]]]
    if by.writer_key:
        runs = reverts.by_key(by.writer_key)
    elif by.writer_name:
        runs = [reverts.without_key(Writer(name=by.writer_name, origin=by.origin))]
    else:
        runs = [[writes.c.origin == each] for each in reverts.origins(connection, head.space)]
    later, accepted_at_us = writes.alias("later"), writes.c.accepted_at_us
    following = select(func.min(later.c.position)).where(
        later.c.space == head.space, later.c.position > writes.c.position
    )
    spans = (
        select(accepted_at_us, writes.c.position, following.scalar_subquery())
        .where(writes.c.space == head.space, _within(window))
        .order_by(accepted_at_us.desc(), writes.c.position.desc())
    )

    def spans_of(run: list[ColumnElement[bool]]) -> Iterator[tuple[int, int, int | None]]:
        """A few writes may hold enough observations, so the rest are read only if needed."""
        query = spans.where(*run)
        first = connection.execute(query.limit(_FIRST_WRITES)).all()
        yield from map(tuple, first)
        if len(first) == _FIRST_WRITES:
            yield from map(tuple, connection.execute(query.offset(len(first)).limit(most)).all())

    rows = merge(*map(spans_of, runs), key=lambda row: row[:2], reverse=True)
    positions = (
        position
        for (_, start, end), _ in groupby(rows)
        for position in reversed(range(start, end or head.position + 1))
    )
    found = list(islice(positions, most + 1))
    return Found(found[:most], len(found) > most)


def latest_citing(
    connection: Connection, head: log.Head, name: str, source_id: str, window: range, most: int
) -> Found:
    """Of the source with this ID, or else this name, the last stored first.

    A source's index is in order of position, so a window of time is found by walking back to it.
    One that is too far back is found by its time instead.
    """
    columns = observations.c
    cites = (
        (columns.source_id == source_id, HAS_SOURCE_ID)
        if source_id
        else (columns.source_name == name, HAS_SOURCE_NAME)
    )
    citing = select(columns.position).where(columns.space == head.space, *cites)
    found, before = _walked_back(connection, head.space, citing, window, head.position + 1, most)
    if before and len(found) <= most:
        within = latest_written(connection, head, Selector(), window, _MOST_WALKED)
        rest = sorted((each for each in within.positions if each < before), reverse=True)
        if within.is_partial:
            # Writes from peers may be stored out of order, so this cannot vouch for being all.
            start = rest[0] + 1 if rest else before
            found += _walked_back(connection, head.space, citing, window, start, most)[0]
            return Found(found[:most], True)
        for chunk in chunks(rest):
            among = connection.scalars(citing.where(columns.position.in_(chunk)))
            found += sorted(among, reverse=True)
    return Found(found[:most], len(found) > most)


def _walked_back(
    connection: Connection,
    space: str,
    citing: Select[tuple[int]],
    window: range,
    before: int,
    most: int,
) -> tuple[list[int], int | None]:
    """The positions that are in the window, and where it stopped, unless that was the end."""
    columns = observations.c
    is_within = select(_within(window)).where(
        writes.c.space == space, writes.c.position == columns.write_position
    )
    query = citing.add_columns(is_within.scalar_subquery()).order_by(columns.position.desc())
    found: list[int] = []
    for _ in range(0, _MOST_WALKED, most):
        rows = connection.execute(query.where(columns.position < before).limit(most + 1)).all()
        found += (position for position, is_wanted in rows if is_wanted)
        if len(rows) <= most:
            return found, None
        before = rows[-1][0]
        if len(found) > most:
            break
    return found, before


def following(connection: Connection, space: str, since: Mapping[str, int], most: int) -> Found:
    """Each entity's own observations after its position in `since`, in order of position."""
    columns = observations.c
    found: list[int] = []
    for entity_ids in chunks(sorted(since, key=since.__getitem__), _ENTITIES_PER_QUERY):
        query = select(columns.entity_id, columns.position).where(
            columns.space == space,
            columns.entity_id.in_(entity_ids),
            columns.position > since[entity_ids[0]],
        )
        query = query.order_by(columns.entity_id, columns.position)
        rows = connection.execute(query.limit(most + 1)).all()
        found += (position for entity_id, position in rows if position > since[entity_id])
        if (most := most - len(rows)) < 0:
            break
    return Found(sorted(found), most < 0)


def survivor_ids(connection: Connection, space: str, ids: Collection[str]) -> dict[str, str]:
    """Without reading any state."""
    merged = {own: into for own, into in _SURVIVORS.rows(connection, space, ids) if into}
    return {entity_id: merged.get(entity_id, entity_id) for entity_id in ids}


def unerased(connection: Connection, space: str, positions: Sequence[int]) -> Iterator[Record]:
    """In the order given."""
    for chunk in chunks(positions):
        held = set(log.unerased_among(connection, space, chunk))
        yield from log.records_at(connection, space, [each for each in chunk if each in held])


def _within(window: range) -> ColumnElement[bool]:
    return (writes.c.accepted_at_us >= window.start) & (writes.c.accepted_at_us < window.stop)
