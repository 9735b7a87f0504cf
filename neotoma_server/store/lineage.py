"""The index of bases: a row for each ID in the `based_on` of each observation that has a body.

It is read in two directions: from a basis to its dependents, and through the dependents, entity by
entity. A row says nothing of its basis but the ID, so it does not matter which of the two arrives
first, and no retraction, merge or revert changes it. Only erasing the dependent does.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from heapq import merge
from itertools import groupby
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, delete, literal, or_, select, tuple_

from neotoma.v1 import error_pb2 as reasons
from neotoma_server.core.errors import Refusal
from neotoma_server.core.lineage import MAX_DEPENDENTS
from neotoma_server.core.records import Record
from neotoma_server.store import log
from neotoma_server.store.bounded import chunks, in_keyset_order, type_in
from neotoma_server.store.row_changes import RowChanges
from neotoma_server.store.tables import bases, observations

_ROWS_PER_QUERY = 1000


class BasisRow(NamedTuple):
    """All but `basis_id` is of the dependent."""

    entity_id: str
    position: int
    basis_id: bytes
    observation_id: bytes
    to_entity_id: str


class Dependent(NamedTuple):
    # 1 if it names one of the observations that were asked about, 2 if it names such a one...
    depth: int
    position: int
    observation_id: str
    # As the log has it, so it may have been merged since.
    entity_id: str


class Cited(NamedTuple):
    """What the log keeps of an observation even once it is erased."""

    position: int
    entity_id: str
    target: str | None
    has_body: bool


class Place(NamedTuple):
    """Of a dependent, in the order of the primary key."""

    entity_id: str
    position: int


_DEPENDENT = bases.c["position", "observation_id", "entity_id"]
_CITED = select(
    *observations.c["observation_id", "position", "entity_id", "target"], log.HAS_BODY
).where(
    observations.c.space == bindparam("space"),
    observations.c.observation_id.in_(bindparam("ids", expanding=True)),
)


def rows_of(record: Record) -> list[BasisRow]:
    own_id = bytes.fromhex(record.observation_id)
    return [
        BasisRow(record.entity_id, record.position, basis_id, own_id, record.to_entity_id)
        for basis_id in sorted(set(map(bytes.fromhex, record.observation.based_on)))
    ]


def queue(changes: RowChanges, space: str, records: Iterable[Record]) -> None:
    for record in records:
        if record.observation.based_on:
            changes.inserts[bases] += ((space, *row) for row in rows_of(record))


def drop(connection: Connection, space: str, *conditions: ColumnElement[bool]) -> None:
    """Forget the bases of the observations that meet the conditions."""
    theirs = select(observations.c.entity_id, observations.c.position).where(*conditions)
    is_theirs = tuple_(bases.c.entity_id, bases.c.position).in_(theirs)
    connection.execute(delete(bases).where(bases.c.space == space, is_theirs))


def cited(
    connection: Connection,
    space: str,
    observation_ids: Iterable[str],
    readable_types: Collection[str] | None,
) -> dict[str, Cited]:
    """Those of the observations that are in the log, and that may be read."""
    query = _CITED if readable_types is None else _CITED.where(log.is_readable(readable_types))
    return {
        observation_id.hex(): Cited(*rest)
        for chunk in chunks(map(bytes.fromhex, observation_ids))
        for observation_id, *rest in connection.execute(query, {"space": space, "ids": chunk})
    }


def dependents(
    connection: Connection,
    space: str,
    observation_ids: Iterable[str],
    *,
    readable_types: Collection[str] | None = None,
    up_to: int = log.END_OF_ANY_LOG,
    most: int = MAX_DEPENDENTS,
) -> Iterator[Dependent]:
    """What rests on any of the observations, directly or not, by depth and then by position.

    Each comes once, and none of those given comes at all, so a cycle ends. Retracted and reverted
    dependents come too, and the walk goes on through them. It does not go through one that is
    erased, or that `readable_types` leaves out. `log.records_at` gives their records.

    The walk is lazy, at one query for each depth and each 2,000 IDs. On reaching a depth that takes
    it past `most` dependents, it raises LIMIT_EXCEEDED, so it is never silently short.
    """
    seen = set(map(bytes.fromhex, observation_ids))
    frontier, depth, most_seen = sorted(seen), 0, len(seen) + most
    # For DISTINCT, SQLite would read through the whole table, which is in nearly that order.
    query = select(*_DEPENDENT).group_by(*bases.c["observation_id", "position", "entity_id"])
    query = query.limit(most_seen + 1)
    query = query.where(bases.c.space == space, bases.c.position <= up_to)
    query = query.where(bases.c.basis_id.in_(bindparam("ids", expanding=True)))
    query = query.where(*_readable(readable_types))
    while frontier:
        depth += 1
        found = []
        for chunk in chunks(frontier):
            for position, own_id, entity_id in connection.execute(query, {"ids": chunk}).all():
                if own_id not in seen:
                    seen.add(own_id)
                    found.append(Dependent(depth, position, own_id.hex(), entity_id))
            if len(seen) > most_seen:
                raise Refusal(
                    reasons.ERROR_REASON_LIMIT_EXCEEDED,
                    f"More than {most:,} observations rest on that. Start from fewer, or list "
                    "only the direct dependents (--direct), of which there may be any number.",
                )
        yield from sorted(found)
        frontier = [bytes.fromhex(dependent.observation_id) for dependent in found]


def direct_dependents(
    connection: Connection,
    space: str,
    observation_id: str,
    readable_types: Collection[str] | None,
    after: int,
    limit: int,
) -> list[Dependent]:
    """In order of position."""
    query = select(*_DEPENDENT).filter_by(space=space, basis_id=bytes.fromhex(observation_id))
    query = in_keyset_order(query.where(*_readable(readable_types)), [bases.c.position], [after])
    rows = connection.execute(query.limit(limit))
    return [Dependent(1, position, own_id.hex(), entity_id) for position, own_id, entity_id in rows]


def of_types(
    connection: Connection,
    space: str,
    entity_types: Collection[str] | None,
    readable_types: Collection[str] | None,
    start: Place,
) -> Iterator[tuple[Place, list[str]]]:
    """The dependents of these types, or of all, from `start` on, with their bases."""
    conditions = _readable(readable_types)
    if entity_types is None:
        return _by_entity(connection, space, conditions, start)
    # Each type is within a range of the primary key, since an ID is a type, "_" and hex digits.
    return merge(
        *(
            _by_entity(
                connection,
                space,
                [*conditions, bases.c.entity_id < f"{name}_g", type_in(bases.c.entity_id, [name])],
                max(start, Place(f"{name}_", 0)),
            )
            for name in entity_types
        )
    )


def of_entities(
    connection: Connection,
    space: str,
    positions: dict[str, Collection[int] | None],
    readable_types: Collection[str] | None,
    start: Place,
) -> Iterator[tuple[Place, list[str]]]:
    """The dependents on a few entities, with their bases.

    Each entity has the positions of those of its claims that are wanted, or None for all.
    """
    wanted = or_(
        bases.c.to_entity_id != "",
        bases.c.position.in_({at for some in positions.values() for at in some or ()}),
        bases.c.entity_id.in_([entity_id for entity_id, some in positions.items() if some is None]),
    )
    conditions = [bases.c.entity_id.in_(positions), wanted, *_readable(readable_types)]
    return _by_entity(connection, space, conditions, start, seeks=False)


def _by_entity(
    connection: Connection,
    space: str,
    conditions: list[ColumnElement[bool]],
    start: Place,
    seeks: bool = True,
) -> Iterator[tuple[Place, list[str]]]:
    """Unless it `seeks`, the conditions name the entities, and the index is entered at each."""
    key = list(bases.c["entity_id", "position", "basis_id"])
    query = select(*key).where(bases.c.space == space, *conditions).limit(_ROWS_PER_QUERY)

    def onward(after: Sequence[object]) -> ColumnElement[bool]:
        is_later = tuple_(*key) > tuple_(*map(literal, after))
        # Given a range of the key, SQLite reads all of that, and passes over a list of entities.
        return is_later if seeks else is_later.is_(True)

    def rows() -> Iterator[tuple[str, int, bytes]]:
        after: Sequence[object] = [*start, b""]
        while page := connection.execute(query.where(onward(after)).order_by(*key)).all():
            yield from ((row[0], row[1], row[2]) for row in page)
            if len(page) < _ROWS_PER_QUERY:
                return
            after = page[-1]

    for place, its_rows in groupby(rows(), lambda row: Place(*row[:2])):
        yield place, [basis_id.hex() for *_, basis_id in its_rows]


def _readable(types: Collection[str] | None) -> list[ColumnElement[bool]]:
    """A link needs both of its ends."""
    if types is None:
        return []
    far_end = bases.c.to_entity_id
    return [type_in(bases.c.entity_id, types), (far_end == "") | type_in(far_end, types)]
