"""Finds what reverts name, by index, and the entities and links which that reaches.

Applying a revert and planning one both start here, so a plan shows what will happen.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, func, select

from neotoma.v1.write_pb2 import Writer
from neotoma_server.core.kinds import LINK_KINDS, MERGE_KINDS
from neotoma_server.core.records import Record
from neotoma_server.core.reverts import EARLIEST_US, Revert, Reverts, source_hash
from neotoma_server.store import log
from neotoma_server.store.bounded import chunks
from neotoma_server.store.history import History, Moment
from neotoma_server.store.tables import (
    HAS_FIRST_KEY,
    HAS_SOURCE_ID,
    HAS_SOURCE_NAME,
    observations,
    writes,
)

_WRITES_PER_QUERY = 1000
_WRITER = writes.c["writer_name", "writer_key", "writer_first_key", "origin"]


def named_by(connection: Connection, space: str, revert: Revert, up_to: int) -> Iterator[Record]:
    """Each once, whatever its kind, in no particular order."""
    seen: set[int] = set()
    for positions in _candidates(connection, space, revert):
        fresh = sorted({position for position in positions if position <= up_to} - seen)
        seen.update(fresh)
        yield from filter(revert.names, log.records_at(connection, space, fresh))


def flipped(
    connection: Connection, space: str, before: Reverts, after: Reverts, up_to: int
) -> Iterator[Record]:
    """The observations that count under just one of the two. One may come more than once."""
    for revert in before.differences(after):
        other = after if revert in before.in_force else before
        for record in named_by(connection, space, revert, up_to):
            if revert.covers(record) and not other.covering(record):
                yield record


@dataclass
class Reach:
    """What must be reduced again, once some observations have stopped or started counting."""

    observation_count: int = 0
    last_position: int = 0
    # Each survivor to replay, with those that are now merged into it.
    groups: dict[str, list[str]] = field(default_factory=dict)
    # Whatever was ever joined to an entity with such a merge, and its survivor now.
    regrouped: dict[str, str] = field(default_factory=dict)
    # By the entity that they lead from: the kind and the far end, as they were named.
    links: dict[str, set[tuple[str, str]]] = field(default_factory=dict)

    @property
    def entity_ids(self) -> list[str]:
        return sorted(self.groups.keys() | self.regrouped.keys())


def reach_of(
    connection: Connection, space: str, records: Iterable[Record], reverts: Reverts, up_to: int
) -> Reach:
    """`reverts` are those that hold from now on."""
    reach, named, merged = Reach(), set[str](), set[str]()
    for record in records:
        reach.observation_count += 1
        reach.last_position = max(reach.last_position, record.position)
        named.add(record.entity_id)
        if record.kind in MERGE_KINDS:
            merged.add(record.entity_id)
        elif record.kind in LINK_KINDS:
            named.add(record.to_entity_id)
            of_entity = reach.links.setdefault(record.entity_id, set())
            of_entity.add((record.link_kind, record.to_entity_id))
    # Even one whose survivor stays the same may have keyframes from inside such a merge.
    for merge in log.merge_records(connection, space, merged, up_to):
        merged.update(filter(None, (merge.entity_id, merge.target)))
    named = (named | merged) - {""}
    merges = History(connection, space, Moment(up_to), reverts).merges(named)
    members = merges.members_by_survivor()
    reach.groups = {s: members.get(s, []) for s in map(merges.survivor, sorted(named))}
    reach.regrouped = {entity_id: merges.survivor(entity_id) for entity_id in merged}
    return reach


def writers_named(connection: Connection, space: str, name: str) -> list[Writer]:
    """No index serves this, so it is only for a name that the local settings do not know."""
    query = select(*_WRITER).distinct().where(writes.c.space == space, writes.c.writer_name == name)
    return list(map(_writer, connection.execute(query)))


def writer_with_key(connection: Connection, space: str, key: bytes) -> Writer | None:
    for conditions in by_key(key):
        query = select(*_WRITER).where(writes.c.space == space, *conditions).limit(1)
        if row := connection.execute(query).first():
            return _writer(row)
    return None


def has_written_without_key(connection: Connection, space: str, writer: Writer) -> bool:
    query = select(writes.c.position).where(writes.c.space == space, *without_key(writer))
    return connection.scalar(query.order_by(writes.c.accepted_at_us.desc()).limit(1)) is not None


def by_key(key: bytes) -> list[list[ColumnElement[bool]]]:
    """Conditions that together give a writer's writes, each in order of acceptance by an index."""
    return [[writes.c.writer_key == key], [writes.c.writer_first_key == key, HAS_FIRST_KEY]]


def without_key(writer: Writer) -> list[ColumnElement[bool]]:
    # The concatenation keeps the engine off the index of origins, which holds every write.
    is_of_origin = writes.c.origin + "" == writer.origin
    return [writes.c.writer_key == b"", writes.c.writer_name == writer.name, is_of_origin]


def origins(connection: Connection, space: str) -> list[str]:
    return _distinct(connection, space, writes.c.origin)


def source_names(connection: Connection, space: str) -> dict[bytes, str]:
    """Each that is cited, by its hash."""
    names = _distinct(connection, space, observations.c.source_name, HAS_SOURCE_NAME)
    return {source_hash(name): name for name in names}


def _writer(row: Any) -> Writer:
    return Writer(name=row[0], public_key=row[1], first_key=row[2], origin=row[3])


def _distinct(
    connection: Connection, space: str, column: Column[str], *conditions: ColumnElement[bool]
) -> list[str]:
    """Steps through the column's index, at one probe for each value."""
    lowest = select(func.min(column).label("name"))
    lowest = lowest.where(column.table.c.space == space, *conditions)
    found = lowest.cte(recursive=True)
    following = lowest.where(column > found.c.name).scalar_subquery()
    found = found.union_all(select(following).where(found.c.name.is_not(None)))
    return list(connection.scalars(select(found.c.name).where(found.c.name.is_not(None))))


def _candidates(connection: Connection, space: str, revert: Revert) -> Iterator[Iterable[int]]:
    """Positions that include all that it names. Each query is one probe or range of one index."""
    columns = observations.c

    def where(*conditions: ColumnElement[bool]) -> Iterable[int]:
        query = select(columns.position).where(columns.space == space, log.HAS_BODY, *conditions)
        return connection.scalars(query).all()

    def of_writes(*conditions: ColumnElement[bool]) -> Iterator[Iterable[int]]:
        query = select(writes.c.position).where(writes.c.space == space, *conditions)
        for chunk in chunks(connection.scalars(query).all(), _WRITES_PER_QUERY):
            yield log.positions_of_writes(connection, space, chunk)

    for ids in chunks(revert.observation_ids):
        yield where(columns.observation_id.in_(list(map(bytes.fromhex, ids))))
    for write_ids in chunks(revert.write_ids):
        yield from of_writes(writes.c.write_id.in_(write_ids))
    if not revert.selects:
        return
    selector = revert.selector
    accepted_at_us = writes.c.accepted_at_us
    window = accepted_at_us >= revert.since_us, accepted_at_us < revert.until_us
    has_start = revert.since_us != EARLIEST_US
    has_source = selector.source_id or selector.source_hash
    if (selector.writer_key or selector.writer_name) and (has_start or not has_source):
        for conditions in by_key(selector.writer_key):
            yield from of_writes(*conditions, *window)
    elif selector.source_id:
        yield where(columns.source_id == selector.source_id, HAS_SOURCE_ID)
    elif selector.source_hash:
        if name := source_names(connection, space).get(selector.source_hash):
            yield where(columns.source_name == name, HAS_SOURCE_NAME)
    elif has_start or not selector.entity_types:
        for origin in [selector.origin] if selector.origin else origins(connection, space):
            yield from of_writes(writes.c.origin == origin, *window)
    else:
        yield where(columns.entity_id == "")
        # An ID is its type, "_" and hex digits.
        for name in selector.entity_types:
            yield where(columns.entity_id > f"{name}_", columns.entity_id < f"{name}_g")
