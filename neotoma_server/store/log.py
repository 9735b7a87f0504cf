"""Reads a space's log, and queues the rows that extend it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from heapq import merge
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import BindParameter, ColumnElement, Connection, and_, bindparam, func, select

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.observation_pb2 import OBSERVATION_KIND_ERASE, OBSERVATION_KIND_MERGE, Observation
from neotoma.v1.write_pb2 import SignedReceipt, SignedWrite, Writer
from neotoma_server.core.conversations import MESSAGE
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.kinds import CATALOG_KINDS, LINK_KINDS, MERGE_KINDS, kind_of
from neotoma_server.core.limits import MAX_WRITE_OBSERVATIONS
from neotoma_server.core.records import Record, WriteContext
from neotoma_server.store.bounded import chunks, constant, if_small, type_in
from neotoma_server.store.row_changes import RowChanges
from neotoma_server.store.statements import Lookup
from neotoma_server.store.tables import (
    CLAIMS_NOTHING,
    HAS_SOURCE_ID,
    HAS_SOURCE_NAME,
    HAS_TARGET,
    IS_ERASURE,
    IS_OF_A_MESSAGE,
    entities,
    heads,
    observations,
    writes,
)

_ROWS_PER_QUERY = 1000
# Past this, their many queries would cost more than a walk through most logs.
_MOST_ENTITIES_READ_APART = 32
END_OF_ANY_LOG = 2**63 - 1


class Head(NamedTuple):
    """The end of a space's log. As a tuple, its row."""

    space: str
    position: int
    chain: bytes
    frontier: bytes
    catalog_position: int
    recorded_at_us: int


class Known(NamedTuple):
    """What a write needs to know of an observation that it names."""

    entity_type: str
    entity_id: str
    kind: int
    position: int
    observed_at_us: int


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Which observations to read. Each part that is given must hold."""

    observation_id: str | None = None
    # Their own observations. The empty ID stands for those of no entity.
    entity_ids: Collection[str] | None = None
    # Their own, and the links and merges that lead to them.
    concerning: Sequence[str] | None = None
    entity_types: Sequence[str] | None = None
    # The reader's. A link needs both of its ends.
    readable_types: Collection[str] | None = None
    kinds: Collection[int] | None = None
    writer_name: str | None = None
    # The start of an instance's ID.
    writer_origin: str | None = None
    source_name: str | None = None
    source_id: str | None = None
    observed_from_us: int | None = None
    observed_before_us: int | None = None
    # A peer's ID. What came from it is left out.
    not_via: str | None = None


_EVERYTHING = Filter()

OBSERVATIONS_WITH_WRITES = observations.join(
    writes,
    and_(
        writes.c.space == observations.c.space, writes.c.position == observations.c.write_position
    ),
)
# What has been erased is left out of every read of records.
HAS_BODY = func.length(observations.c.body) > constant(0)

_HEAD = select(heads).where(heads.c.space == bindparam("space"))
_READ_HEAD = Lookup(_HEAD)
_LOCK_HEAD = Lookup(_HEAD.with_for_update())
_RECORDS = (
    select(
        observations.c.position,
        observations.c.observation_id,
        observations.c.entity_id,
        observations.c.write_index,
        observations.c.target,
        if_small(observations.c.body),
        writes.c.write_id,
        writes.c.written_at_us,
        writes.c.recorded_at_us,
        writes.c.writer_name,
        writes.c.writer_key,
        writes.c.tier,
        writes.c.origin,
        writes.c.accepted_at_us,
        writes.c.writer_first_key,
    )
    .select_from(OBSERVATIONS_WITH_WRITES)
    .where(HAS_BODY)
)
_IN_SPACE = observations.c.space == bindparam("space")
_IDS: BindParameter[Any] = bindparam("ids", expanding=True)
_OF_ENTITIES = (
    _RECORDS.where(
        _IN_SPACE,
        observations.c.entity_id.in_(_IDS),
        observations.c.position > bindparam("after"),
        observations.c.position <= bindparam("up_to"),
    )
    .order_by(observations.c.entity_id, observations.c.position)
    .limit(_ROWS_PER_QUERY)
)
_AT_POSITIONS = _RECORDS.where(_IN_SPACE, observations.c.position.in_(_IDS))
_LAST_ABOUT = select(
    func.max(
        select(observations.c.position)
        .where(
            _IN_SPACE,
            HAS_TARGET,
            observations.c.target == entities.c.entity_id,
            observations.c.kind == bindparam("kind"),
            observations.c.position <= bindparam("up_to"),
            observations.c.observed_at_us <= bindparam("observed_by_us"),
        )
        .order_by(observations.c.position.desc())
        .limit(1)
        .scalar_subquery()
    )
).where(entities.c.space == bindparam("space"), entities.c.entity_id.in_(_IDS))
_FIRST_POSITIONS = select(
    select(observations.c.position)
    .where(_IN_SPACE, observations.c.entity_id == entities.c.entity_id, HAS_BODY)
    .order_by(observations.c.position)
    .limit(1)
    .scalar_subquery()
).where(entities.c.space == bindparam("space"), entities.c.entity_id.in_(_IDS))
_CHAIN = Lookup(select(observations.c.chain).where(_IN_SPACE), by=observations.c.position)
_KNOWN = Lookup(
    select(observations.c.observation_id, *observations.c[Known._fields]).where(_IN_SPACE),
    by=observations.c.observation_id,
)


def space_not_found(space: str) -> Refusal:
    return Refusal(reasons.ERROR_REASON_SPACE_NOT_FOUND, f"There is no space {quoted(space)}.")


def read_head(connection: Connection, space: str) -> Head:
    return Head(*_READ_HEAD.rows(connection, space)[0])


def lock_head(connection: Connection, space: str) -> Head:
    """Take the right to extend the log, until the transaction ends.

    Positions come from here, never from a sequence. A sequence hands out 7 and 8 to two
    transactions that may commit in either order, or not at all, so a reader that has seen 8
    could miss 7 for ever. Under this lock, order of position is order of commit, with no gaps.
    """
    return Head(*_LOCK_HEAD.rows(connection, space)[0])


def chain_at(connection: Connection, space: str, position: int) -> bytes | None:
    return next((chain for (chain,) in _CHAIN.rows(connection, space, [position])), None)


def _column_at(
    connection: Connection, space: str, position: int, column: ColumnElement[Any]
) -> Any:
    at = and_(observations.c.space == space, observations.c.position == position)
    return connection.scalar(select(column).where(at))


def known_observations(connection: Connection, space: str, ids: Iterable[str]) -> dict[str, Known]:
    rows = _KNOWN.rows(connection, space, map(bytes.fromhex, ids))
    return {row[0].hex(): Known(*row[1:]) for row in rows}


def is_readable(types: Collection[str]) -> ColumnElement[bool]:
    """For one who may read only these types. A link needs both of its ends."""
    is_no_link = observations.c.kind.not_in(LINK_KINDS)
    return observations.c.entity_type.in_(types) & (
        is_no_link | type_in(observations.c.target, types)
    )


def records(
    connection: Connection,
    space: str,
    wanted: Filter = _EVERYTHING,
    *,
    after: int = 0,
    up_to: int = END_OF_ANY_LOG,
    newest_first: bool = False,
    rows_per_query: int = _ROWS_PER_QUERY,
) -> Iterator[Record]:
    """The matching observations in order of position, in bounded memory."""
    position = observations.c.position
    query = _RECORDS.where(observations.c.space == space, *_conditions(wanted))
    query = query.order_by(position.desc() if newest_first else position).limit(rows_per_query)

    def run(query: Any, after: int, up_to: int) -> Iterator[Record]:
        while True:
            rows = connection.execute(query.where(position > after, position <= up_to)).all()
            yield from _records_of(connection, space, rows)
            if len(rows) < rows_per_query:
                return
            after, up_to = (after, rows[-1][0] - 1) if newest_first else (rows[-1][0], up_to)

    if wanted.concerning is None:
        return run(query, after, up_to)
    runs = [run(query.where(*each), after, up_to) for each in _runs_concerning(wanted.concerning)]
    merged = merge(*runs, key=lambda record: record.position, reverse=newest_first)
    return (next(same) for _, same in groupby(merged, key=lambda record: record.position))


def _conditions(wanted: Filter) -> Iterator[ColumnElement[bool]]:
    """With that of any partial index which can serve."""
    columns = observations.c
    if wanted.observation_id is not None:
        yield columns.observation_id == bytes.fromhex(wanted.observation_id)
    if wanted.entity_ids is not None:
        yield columns.entity_id.in_(wanted.entity_ids)
    if wanted.entity_types is not None:
        yield columns.entity_type.in_(wanted.entity_types)
        if list(wanted.entity_types) == [MESSAGE]:
            yield IS_OF_A_MESSAGE
    if wanted.readable_types is not None:
        yield is_readable(wanted.readable_types)
    if wanted.kinds is not None:
        yield columns.kind.in_(wanted.kinds)
        if set(wanted.kinds) == {OBSERVATION_KIND_ERASE}:
            yield IS_ERASURE
    if wanted.writer_name is not None:
        yield writes.c.writer_name == wanted.writer_name
    if wanted.writer_origin is not None:
        yield writes.c.origin.startswith(wanted.writer_origin)
    if wanted.source_name is not None:
        yield from (columns.source_name == wanted.source_name, HAS_SOURCE_NAME)
    if wanted.source_id is not None:
        yield from (columns.source_id == wanted.source_id, HAS_SOURCE_ID)
    if wanted.observed_from_us is not None:
        yield columns.observed_at_us >= wanted.observed_from_us
    if wanted.observed_before_us is not None:
        yield columns.observed_at_us < wanted.observed_before_us
    if wanted.not_via is not None:
        yield writes.c.via.is_distinct_from(wanted.not_via)


def _runs_concerning(entity_ids: Sequence[str]) -> Iterator[list[ColumnElement[bool]]]:
    """Conditions that together give what is said of the entities, and towards them.

    An index is in order of position only within one entity, or one target and kind. Asked for
    more at once, a planner walks the whole log instead.
    """
    if len(entity_ids) > _MOST_ENTITIES_READ_APART:
        yield [observations.c.entity_id.in_(entity_ids)]
        yield [HAS_TARGET, observations.c.target.in_(entity_ids)]
        return
    for entity_id in entity_ids:
        yield [observations.c.entity_id == entity_id]
        for kind in (*LINK_KINDS, OBSERVATION_KIND_MERGE):
            yield [HAS_TARGET, observations.c.target == entity_id, observations.c.kind == kind]


def entity_records(
    connection: Connection, space: str, entity_ids: Collection[str], up_to: int, after: int = 0
) -> Iterator[Record]:
    """The entities' own observations, entity by entity in order of ID, in bounded memory."""
    parameters = {"space": space, "up_to": up_to}
    remaining, start = sorted(entity_ids), after
    while remaining:
        # One long history is read on by itself; many short ones share a query.
        ids = remaining if start == after else remaining[:1]
        rows = connection.execute(_OF_ENTITIES, parameters | {"ids": ids, "after": start}).all()
        yield from _records_of(connection, space, rows)
        if len(rows) < _ROWS_PER_QUERY:
            remaining, start = remaining[len(ids) :], after
        else:
            remaining, start = remaining[remaining.index(rows[-1].entity_id) :], rows[-1].position


def records_at(connection: Connection, space: str, positions: Sequence[int]) -> Iterator[Record]:
    """In the order given."""
    for chunk in chunks(positions):
        found = connection.execute(_AT_POSITIONS, {"space": space, "ids": chunk})
        rows = {row.position: row for row in found}
        yield from _records_of(connection, space, map(rows.__getitem__, chunk))


def positions_of_writes(connection: Connection, space: str, starts: Sequence[int]) -> list[int]:
    """Those of the observations, erased ones aside, of the writes that start at these."""
    later = writes.alias("later")
    following = select(func.min(later.c.position)).where(
        later.c.space == space, later.c.position > writes.c.position
    )
    spans = select(writes.c.position, following.scalar_subquery()).where(
        writes.c.space == space, writes.c.position.in_(starts)
    )
    every = (
        position
        for start, end in connection.execute(spans).all()
        for position in range(start, end or start + MAX_WRITE_OBSERVATIONS)
    )
    return unerased_among(connection, space, every)


def unerased_among(connection: Connection, space: str, positions: Iterable[int]) -> list[int]:
    held = select(observations.c.position).where(
        _IN_SPACE, observations.c.position.in_(_IDS), HAS_BODY
    )
    return [
        position
        for chunk in chunks(positions)
        for position in connection.scalars(held, {"space": space, "ids": chunk})
    ]


def first_records(connection: Connection, space: str, entity_ids: Iterable[str]) -> list[Record]:
    """The observation with which each entity began in this log, or began again after erasure."""
    positions = [
        position
        for chunk in chunks(entity_ids)
        for position in connection.scalars(_FIRST_POSITIONS, {"space": space, "ids": chunk})
        if position
    ]
    return list(records_at(connection, space, positions))


def statements_by(
    connection: Connection, space: str, entity_ids: Collection[str], kinds: Collection[int]
) -> list[Record]:
    """The entities' observations of kinds that claim nothing, however many claims there are."""
    rows = _statements("entity_id", frozenset(kinds)).rows(connection, space, entity_ids)
    return list(_records_of(connection, space, rows))


def statements_about(
    connection: Connection, space: str, target_ids: Collection[str], kinds: Collection[int]
) -> list[Record]:
    rows = _statements("target", frozenset(kinds)).rows(connection, space, target_ids)
    return list(_records_of(connection, space, rows))


@cache
def _statements(column: str, kinds: frozenset[int]) -> Lookup:
    """A read of the past makes several of these for each entity that it rebuilds."""
    is_indexed = HAS_TARGET if column == "target" else CLAIMS_NOTHING
    of_kinds = observations.c.kind.in_([constant(kind) for kind in sorted(kinds)])
    return Lookup(_RECORDS.where(_IN_SPACE, is_indexed, of_kinds), by=observations.c[column])


def merge_records(
    connection: Connection, space: str, entity_ids: Collection[str], up_to: int
) -> list[Record]:
    """Each merge and unmerge of every entity that was ever joined to these, by position."""
    found: dict[int, Record] = {}
    visited: set[str] = set()
    while frontier := set(entity_ids) - visited:
        visited |= frontier
        nearby = statements_by(connection, space, frontier, MERGE_KINDS)
        nearby += statements_about(connection, space, frontier, MERGE_KINDS)
        nearby = [record for record in nearby if record.position <= up_to]
        found |= {record.position: record for record in nearby}
        entity_ids = {end for record in nearby for end in (record.entity_id, record.target) if end}
    return [found[position] for position in sorted(found)]


def catalog_records(connection: Connection, space: str, after: int, up_to: int) -> Iterator[Record]:
    of_no_entity = entity_records(connection, space, [""], up_to, after)
    return (record for record in of_no_entity if record.kind in CATALOG_KINDS)


def stray_position(connection: Connection, space: str, size: int) -> int | None:
    """One of a row that lies outside a log of that size."""
    for table in (observations, writes):
        for is_outside in (table.c.position > size, table.c.position < 1):
            query = select(table.c.position).where(table.c.space == space, is_outside).limit(1)
            if (position := connection.scalar(query)) is not None:
                return max(int(position), 1)
    return None


def _records_of(
    connection: Connection, space: str, rows: Iterable[Sequence[Any]]
) -> Iterator[Record]:
    # A peer may send one write in parts, which are recorded at different times.
    contexts: dict[tuple[bytes, int], WriteContext] = {}
    for row in rows:
        position, observation_id, entity_id, index, target, body, write_id = row[:7]
        written_at_us, recorded_at_us = row[7:9]
        if (write := contexts.get((write_id, recorded_at_us))) is None:
            name, public_key, tier, origin, accepted_at_us, first_key = row[9:]
            writer = Writer(
                name=name, public_key=public_key, tier=tier, origin=origin, first_key=first_key
            )
            write = WriteContext(write_id, written_at_us, recorded_at_us, writer, accepted_at_us)
            contexts[write_id, recorded_at_us] = write
        body = body or _column_at(connection, space, position, observations.c.body)
        observation = Observation.FromString(body)
        to_entity_id = target if target and kind_of(observation) in LINK_KINDS else ""
        yield Record(
            position, observation_id.hex(), entity_id, observation, write, index, to_entity_id
        )


def position_at(connection: Connection, head: Head, time_us: int) -> int:
    """The last position that had been stored by then."""
    next_write = (
        select(writes.c.position)
        .where(writes.c.space == head.space, writes.c.recorded_at_us > time_us)
        .order_by(writes.c.recorded_at_us)
        .limit(1)
    )
    return int(connection.scalar(next_write) or head.position + 1) - 1


def last_link_to(
    connection: Connection, space: str, entity_ids: Iterable[str], up_to: int, observed_by_us: int
) -> int:
    """The position of the last link or unlink that any of the entities is the far end of."""
    parameters = {"space": space, "up_to": up_to, "observed_by_us": observed_by_us}
    return max(
        connection.scalar(_LAST_ABOUT, parameters | {"ids": chunk, "kind": kind}) or 0
        for chunk in chunks(entity_ids)
        for kind in LINK_KINDS
    )


def receipt_at(connection: Connection, space: str, write_position: int) -> SignedReceipt:
    query = select(writes.c.receipt, writes.c.receipt_signature).where(
        writes.c.space == space, writes.c.position == write_position
    )
    receipt, signature = connection.execute(query).one()
    return SignedReceipt(receipt=receipt, signature=signature)


def queue_head(changes: RowChanges, head: Head) -> None:
    changes.upserts[heads].append(head)


def queue_write(
    changes: RowChanges,
    space: str,
    position: int,
    write: WriteContext,
    signed: SignedWrite,
    receipt: SignedReceipt,
    via: str | None,
) -> None:
    writer = write.writer
    row = (
        space,
        position,
        write.write_id,
        write.written_at_us,
        write.accepted_at_us,
        write.recorded_at_us,
        writer.name,
        writer.public_key,
        writer.first_key,
        writer.tier,
        writer.origin,
        via,
        signed.signature,
        receipt.signature,
        receipt.receipt,
        signed.header,
    )
    changes.inserts[writes].append(row)


def queue_observation(
    changes: RowChanges,
    space: str,
    record: Record,
    write_position: int,
    chain: bytes,
    subtree: bytes,
    body: bytes,
) -> None:
    row = observation_row(space, record, write_position, chain, subtree, body)
    changes.inserts[observations].append(row)


def observation_row(
    space: str, record: Record, write_position: int, chain: bytes, subtree: bytes, body: bytes
) -> tuple[object, ...]:
    return (
        space,
        record.position,
        write_position,
        record.observed_at_us,
        record.index,
        record.kind,
        bytes.fromhex(record.observation_id),
        chain,
        subtree,
        record.observation.entity_type,
        record.entity_id,
        record.target,
        record.observation.source.name or None,
        record.observation.source.source_id or None,
        body,
    )
