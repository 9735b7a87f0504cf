"""Recall's reads. Each has a bound, and many small ones share a statement."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Table,
    and_,
    bindparam,
    exists,
    func,
    literal_column,
    select,
    union_all,
)

from neotoma.v1.event_service_pb2 import WatchResponse
from neotoma_server.core.index_entries import REFERENCES
from neotoma_server.core.values import TEXT_FAMILY, TIME_FAMILY
from neotoma_server.store.bounded import chunks, constant, if_small
from neotoma_server.store.conditions import comparable_of
from neotoma_server.store.entities import Status
from neotoma_server.store.entries import Referrer
from neotoma_server.store.events import EventBatch, body_at
from neotoma_server.store.links import LinkRow
from neotoma_server.store.log import Head
from neotoma_server.store.packing import decompress
from neotoma_server.store.prepared import Among, Inlined, Prepared
from neotoma_server.store.tables import (
    BRIEFING_TYPES,
    IN_CONFLICT,
    IS_OF_A_BRIEFING,
    bases,
    entities,
    events,
    index_entries,
    keyframes,
    links,
    observations,
)

_PROBES_PER_QUERY = 8
_SPACE: ColumnElement[str] = bindparam("space")


class Probe(NamedTuple):
    """What leads to a key, from the entities whose IDs start in one way."""

    key: str
    prefix: str = ""


def referrers(
    connection: Connection, space: str, probes: Sequence[Probe], most_each: int
) -> dict[Probe, list[Referrer]]:
    rows = _probed(connection, space, "references", probes, most_each)
    return {probe: sorted(map(Referrer._make, found)) for probe, found in rows.items()}


def link_rows(
    connection: Connection, space: str, entity_ids: Sequence[str], most_each: int
) -> list[list[LinkRow]]:
    """From each entity, and then to each. Those that unlink, or are overridden, are among them."""
    probes = [Probe(entity_id) for entity_id in entity_ids]
    return [
        sorted(map(LinkRow._make, found))
        for end in ("from_survivor", "to_survivor")
        for found in _probed(connection, space, end, probes, most_each).values()
    ]


def _probed(
    connection: Connection, space: str, way: str, probes: Sequence[Probe], most_each: int
) -> dict[Probe, list[Sequence[Any]]]:
    found: dict[Probe, list[Sequence[Any]]] = {probe: [] for probe in probes}
    for chunk in chunks(list(found), _PROBES_PER_QUERY):
        parameters: dict[str, object] = {"space": space}
        for number, (key, prefix) in enumerate(chunk):
            # After its type, an ID has hex digits. Without one, it starts with a letter.
            end = prefix + "g" if prefix else "{"
            parameters |= {f"key{number}": key, f"start{number}": prefix, f"end{number}": end}
        for number, *row in _union(way, len(chunk), most_each).rows(connection, **parameters):
            found[chunk[number]].append(row)
    return found


@cache
def _union(way: str, count: int, most_each: int) -> Prepared:
    # Asked for several keys at once, an engine would sort all of their rows before its limit.
    parts = (_probe(way, number).limit(constant(most_each)) for number in range(count))
    return Prepared(union_all(*(select(part.subquery()) for part in parts)))


def _probe(way: str, number: int) -> Select[*tuple[Any, ...]]:
    numbered: ColumnElement[int] = literal_column(str(number)).label("probe")
    key: ColumnElement[str] = bindparam(f"key{number}")
    if way != "references":
        far = links.c.to_survivor if way == "from_survivor" else links.c.from_survivor
        query = select(numbered, *links.c).where(links.c.space == _SPACE, links.c[way] == key)
        return query.order_by(links.c.kind, far)
    entries = index_entries.c
    return (
        select(numbered, *entries[Referrer._fields])
        .where(entries.space == _SPACE, entries.index_name == REFERENCES, entries.key == key)
        .where(entries.entity_id >= bindparam(f"start{number}"))
        .where(entries.entity_id < bindparam(f"end{number}"))
        .order_by(entries.entity_id, entries.field, entries.detail)
    )


def lately_written(connection: Connection, space: str, entity_type: str, most: int) -> list[str]:
    """The entities of the type's latest observations, if there is an index of them."""
    if entity_type not in BRIEFING_TYPES:
        return []
    rows = _lately_written(most).rows(connection, space=space, type=entity_type)
    return [entity_id for (entity_id,) in rows]


@cache
def _lately_written(most: int) -> Prepared:
    log = observations.c
    # With the list of types first, SQLite passes over the index, and walks back through the log.
    query = select(log.entity_id).where(
        log.space == _SPACE, log.entity_type == bindparam("type"), IS_OF_A_BRIEFING
    )
    return Prepared(query.order_by(log.position.desc()).limit(constant(most)))


class Unfinished(NamedTuple):
    entity_id: str
    version: int
    # The start of its comparable text: for a time, the family and the day.
    due: str | None


def unfinished(
    connection: Connection,
    space: str,
    entity_type: str,
    among: Collection[str] | None,
    finished: frozenset[str],
) -> list[Unfinished]:
    """Those with none of these statuses, in any case. Without `among`, the type must be small."""
    query = _unfinished(finished, is_among=among is not None)
    rows = query.rows(connection, space=space, type=entity_type, ids=list(among or ()))
    return list(map(Unfinished._make, rows))


@cache
def _unfinished(finished: frozenset[str], is_among: bool) -> Prepared:
    columns, status = entities.c, func.lower(func.coalesce(comparable_of("status"), ""))
    due = func.substr(comparable_of("due"), 1, len(TIME_FAMILY + "2026-05-01"))
    is_open = and_(
        status.not_in([TEXT_FAMILY + word for word in sorted(finished)]),
        comparable_of("completed_at").is_(None),
        comparable_of("closed_at").is_(None),
    )
    query = select(columns.entity_id, columns.version, Inlined(due))
    query, live = query.where(columns.space == _SPACE, Inlined(is_open)), constant(Status.LIVE)
    if is_among:  # The sum keeps the engine on the primary key.
        return Prepared(
            query.where(Among(columns.entity_id, "ids"), columns.status + constant(0) == live)
        )
    return Prepared(query.where(columns.entity_type == bindparam("type"), columns.status == live))


def conflicted(connection: Connection, space: str, types: list[str] | None, most: int) -> list[str]:
    """The first live ones by ID, of these types or of all."""
    rows = _conflicted(types is None).rows(connection, space=space, types=types, most=most)
    return [entity_id for (entity_id,) in rows]


@cache
def _conflicted(of_all: bool) -> Prepared:
    columns = entities.c
    query = select(columns.entity_id).where(
        columns.space == _SPACE, IN_CONFLICT, columns.status == constant(Status.LIVE)
    )
    if not of_all:  # Joined to nothing, the type keeps the engine on the index of conflicts.
        query = query.where(Among(Inlined(columns.entity_type + ""), "types"))
    return Prepared(query.order_by(columns.entity_id).limit(bindparam("most")))


def with_keyframes(connection: Connection, space: str, entity_ids: Collection[str]) -> set[str]:
    """Those with a history too long to read whole."""
    return _having(connection, space, entity_ids, keyframes)


def with_bases(connection: Connection, space: str, entity_ids: Collection[str]) -> set[str]:
    """Those with an observation that says what it rests on."""
    return _having(connection, space, entity_ids, bases)


def _having(connection: Connection, space: str, ids: Collection[str], table: Table) -> set[str]:
    rows = _has_a_row(table).rows(connection, space=space, ids=list(ids))
    return {entity_id for entity_id, has_one in rows if has_one}


@cache
def _has_a_row(table: Table) -> Prepared:
    has_one = exists().where(table.c.space == _SPACE, table.c.entity_id == entities.c.entity_id)
    # As a column, it is one probe for each entity, and never a join.
    query = select(entities.c.entity_id, has_one).where(entities.c.space == _SPACE)
    return Prepared(query.where(Among(entities.c.entity_id, "ids")))


_EVENTS = select(events.c.position, events.c.chain, if_small(events.c.body)).where(
    events.c.space == _SPACE, events.c.position > bindparam("after")
)
_LATEST_EVENTS = Prepared(_EVENTS.order_by(events.c.position.desc()))
_FIRST_EVENTS = Prepared(_EVENTS.with_only_columns(func.min(events.c.position)))


def latest_events(
    connection: Connection, head: Head, after: int, most: int
) -> tuple[list[EventBatch], bool]:
    """The last writes that end after a position, newest first, and whether those are all.

    They stop once they hold that many events.
    """
    # Each observation has an event, so no more rows than these can be needed.
    space, start = head.space, max(after, head.position - most)
    batches = []
    for end, chain, body in _LATEST_EVENTS.rows(connection, space=space, after=start):
        encoded = decompress(body or body_at(connection, space, end))
        batches.append(EventBatch(end, chain, WatchResponse.FromString(encoded).events))
    if start == after:
        return batches, True
    [(first,)] = _FIRST_EVENTS.rows(connection, space=space, after=after)
    return batches, first is None or first > start
