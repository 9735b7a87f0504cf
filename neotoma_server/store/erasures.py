"""Finds what an erasure destroys, and blanks it: the one change that the log allows."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Text, cast, delete, func, select, update

from neotoma.v1.observation_pb2 import OBSERVATION_KIND_ERASE, OBSERVATION_KIND_LINK
from neotoma_server.core.kinds import ERASABLE_KINDS, REVERT_KINDS, types_of
from neotoma_server.core.records import Record
from neotoma_server.store import lineage, log, tables
from neotoma_server.store.bounded import chunks
from neotoma_server.store.tables import HAS_SOURCE_ID, HAS_TARGET, IS_ERASURE, observations, writes

# An entity's `erased_until_us` once a single observation of it is erased. It reaches nothing, and
# says that the entity has a past, and that what arrives for it needs a closer look.
PARTLY_ERASED_US = 1

_ACCEPTED_AT_US = (
    select(writes.c.accepted_at_us)
    .where(
        writes.c.space == observations.c.space, writes.c.position == observations.c.write_position
    )
    .scalar_subquery()
)


class Tally(NamedTuple):
    """How many observations have these in common."""

    entity_id: str
    kind: int
    target: str
    source_id: str | None
    total: int


def _erasable(space: str, entity_ids: Iterable[str]) -> Iterator[tuple[ColumnElement[bool], ...]]:
    """Entities' own observations and the links to them are in two indexes."""
    columns = observations.c
    in_space = columns.space == space, log.HAS_BODY
    is_link = HAS_TARGET, columns.kind == OBSERVATION_KIND_LINK
    for chunk in chunks(entity_ids):
        yield *in_space, columns.entity_id.in_(chunk), columns.kind.in_(ERASABLE_KINDS)
        yield *in_space, columns.target.in_(chunk), *is_link


def last_accepted_us(connection: Connection, space: str, entity_ids: Iterable[str]) -> int:
    """When the latest of what an erasure of the entities should destroy was accepted."""
    latest = select(func.max(_ACCEPTED_AT_US)).select_from(observations)
    times = (connection.scalar(latest.where(*each)) for each in _erasable(space, entity_ids))
    return max(filter(None, times), default=0)


def blank(
    connection: Connection, space: str, entity_ids: Iterable[str], accepted_by_us: int
) -> None:
    for conditions in _erasable(space, entity_ids):
        _blank(connection, space, *conditions, accepted_by_us >= _ACCEPTED_AT_US)


def blank_observations(
    connection: Connection, space: str, observation_ids: Iterable[str], accepted_by_us: int
) -> None:
    columns = observations.c
    erasable = columns.space == space, log.HAS_BODY, columns.kind.in_(ERASABLE_KINDS)
    for chunk in chunks(map(bytes.fromhex, observation_ids)):
        is_named = columns.observation_id.in_(chunk)
        _blank(connection, space, *erasable, is_named, accepted_by_us >= _ACCEPTED_AT_US)


def _blank(connection: Connection, space: str, *conditions: ColumnElement[bool]) -> None:
    """SQLite's trigger looks for the erasure. Postgres's asks for a warrant, and drops it."""
    is_postgres = connection.dialect.name == "postgresql"
    warrant = "erasure of " + cast(observations.c.position, Text) if is_postgres else None
    blanks = {"body": b"", "source_name": warrant, "source_id": None, "observed_at_us": 0}
    lineage.drop(connection, space, *conditions)
    connection.execute(update(observations).where(*conditions).values(blanks))


def drop_keyframes(connection: Connection, space: str, entity_ids: Collection[str]) -> None:
    table = tables.keyframes
    for chunk in chunks(entity_ids):
        connection.execute(
            delete(table).where(table.c.space == space, table.c.entity_id.in_(chunk))
        )


def drop_links(connection: Connection, space: str, survivor_ids: Mapping[str, str]) -> None:
    """Of the entities, each given with its survivor."""
    links = tables.links
    for chunk in chunks(survivor_ids):
        survivors = sorted({survivor_ids[entity_id] for entity_id in chunk})
        for end in ("from", "to"):
            # An index leads to the survivors. One on both lists would be probed for every pair.
            named = links.c[f"{end}_id"].concat("")
            theirs = links.c[f"{end}_survivor"].in_(survivors), named.in_(chunk)
            connection.execute(delete(links).where(links.c.space == space, *theirs))


def drop_source(connection: Connection, space: str, source_id: str) -> None:
    for table in (
        tables.sources,
        tables.source_pieces,
        tables.source_uploaders,
        tables.wanted_sources,
    ):
        connection.execute(delete(table).filter_by(space=space, source_id=source_id))


def erased_sources(connection: Connection, space: str, source_ids: Collection[str]) -> set[str]:
    found = log.statements_about(connection, space, source_ids, [OBSERVATION_KIND_ERASE])
    return {record.observation.erase.source_id for record in found}


def count(
    connection: Connection,
    space: str,
    *,
    after: int = 0,
    up_to: int | None = None,
    entity_types: Collection[str] | None = None,
    origins: Collection[str] | None = None,
    unknown_to: str | None = None,
) -> int:
    """`unknown_to` is a peer's ID, and leaves out what was made there or came from there."""
    query = select(func.count()).select_from(log.OBSERVATIONS_WITH_WRITES)
    query = query.where(observations.c.space == space, IS_ERASURE)
    if after:
        query = query.where(observations.c.position > after)
    if up_to is not None:
        query = query.where(observations.c.position <= up_to)
    if entity_types is not None:
        query = query.where(observations.c.entity_type.in_(entity_types))
    if origins is not None:
        query = query.where(writes.c.origin.in_(origins))
    if unknown_to is not None:
        query = query.where(
            writes.c.via.is_distinct_from(unknown_to), writes.c.origin != unknown_to
        )
    return int(connection.execute(query).scalar_one())


def erased_until_us(
    connection: Connection, space: str, entity_ids: Collection[str]
) -> dict[str, int]:
    """By entity, as the log has it."""
    found = log.statements_by(connection, space, entity_ids, [OBSERVATION_KIND_ERASE])
    return {record.entity_id: reach_us(record) for record in sorted(found, key=reach_us)}


def reach_us(erasure: Record) -> int:
    """What the erasure makes of its entity's `erased_until_us`."""
    return PARTLY_ERASED_US if erasure.target else erasure.write.accepted_at_us


def citations(
    connection: Connection, space: str, source_id: str, readable_types: Collection[str] | None
) -> Counter[str]:
    """How many observations of each type cite the source. A revert is of the types it reaches."""
    columns = observations.c
    query = select(columns.entity_type, func.count()).group_by(columns.entity_type)
    query = query.where(columns.space == space, HAS_SOURCE_ID, columns.source_id == source_id)
    rows = connection.execute(query.where(*_readable(readable_types)))
    counts = Counter({row[0]: row[1] for row in rows})
    if counts.pop("", 0):
        reverts = log.Filter(source_id=source_id, kinds=REVERT_KINDS)
        for record in log.records(connection, space, reverts):
            counts.update(types_of(record.observation))
    return counts


def said_of(
    connection: Connection,
    space: str,
    entity_ids: Collection[str],
    readable_types: Collection[str] | None,
) -> Iterator[Tally]:
    """The entities' own observations."""
    for chunk in chunks(entity_ids):
        is_theirs = observations.c.entity_id.in_(chunk)
        yield from _tallies(connection, space, is_theirs, *_readable(readable_types))


def links_to(
    connection: Connection,
    space: str,
    entity_ids: Collection[str],
    readable_types: Collection[str] | None,
) -> Iterator[Tally]:
    is_link = HAS_TARGET, observations.c.kind == OBSERVATION_KIND_LINK
    for chunk in chunks(entity_ids):
        is_theirs = observations.c.target.in_(chunk)
        yield from _tallies(connection, space, *is_link, is_theirs, *_readable(readable_types))


def _tallies(connection: Connection, space: str, *conditions: ColumnElement[bool]) -> list[Tally]:
    alike = observations.c["entity_id", "kind", "target", "source_id"]
    query = select(*alike, func.count()).group_by(*alike)
    query = query.where(observations.c.space == space, log.HAS_BODY, *conditions)
    return list(map(Tally._make, connection.execute(query)))


def _readable(types: Collection[str] | None) -> list[ColumnElement[bool]]:
    return [] if types is None else [log.is_readable(types)]
