"""Explicit links.

A row keeps the ends as they were named, so an unmerge can part them again. Merges can give
several rows the same survivors, and the latest of those decides.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple, Self

from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    and_,
    bindparam,
    exists,
    select,
    union_all,
    update,
)

from neotoma_server.core.records import Record
from neotoma_server.store.bounded import chunks, in_keyset_order
from neotoma_server.store.entities import Status
from neotoma_server.store.row_changes import RowChanges
from neotoma_server.store.tables import entities, links


class LinkRow(NamedTuple):
    space: str
    from_id: str
    kind: str
    to_id: str
    position: int
    is_linked: bool
    from_survivor: str
    to_survivor: str
    observation_id: str
    sort_order: bytes

    @classmethod
    def of(cls, space: str, record: Record, from_survivor: str, to_survivor: str) -> Self:
        return cls(
            space,
            record.entity_id,
            record.link_kind,
            record.to_entity_id,
            record.position,
            record.observation.HasField("link"),
            from_survivor,
            to_survivor,
            record.observation_id,
            record.order,
        )


_GROUP_COLUMNS = ("from_survivor", "kind", "to_survivor")
_GROUPS_PER_QUERY = 25
_LINKS_PER_QUERY = 1000
_later = links.alias("later")
_IS_OVERRIDDEN = exists().where(
    *(_later.c[name] == links.c[name] for name in ("space", *_GROUP_COLUMNS)),
    _later.c.sort_order > links.c.sort_order,
)


def queue(changes: RowChanges, rows: Iterable[LinkRow]) -> None:
    changes.upserts[links] += rows


def queue_removal(changes: RowChanges, space: str, named: Iterable[tuple[str, str, str]]) -> None:
    """Each is the near end, the kind and the far end."""
    for key in named:
        changes.deletions[links].append((space, *key))


def are_queued(changes: RowChanges) -> bool:
    return links in changes.upserts


def between(
    connection: Connection, space: str, ends: Collection[tuple[str, str, str]]
) -> list[LinkRow]:
    """The rows with these survivors and kinds."""
    found: list[LinkRow] = []
    for chunk in chunks(ends, _GROUPS_PER_QUERY):
        parameters = {
            f"{name}_{number}": text
            for number, group in enumerate(chunk)
            for name, text in zip(_GROUP_COLUMNS, group, strict=True)
        }
        rows = connection.execute(_of_groups(len(chunk)), parameters | {"space": space})
        found += (LinkRow(*row) for row in rows)
    return found


@cache
def _of_groups(count: int) -> Executable:
    # One exact probe each. Given lists, Postgres may scan every link of the kind instead.
    in_space = select(links).where(links.c.space == bindparam("space"))
    return union_all(
        *(
            in_space.where(
                *(links.c[name] == bindparam(f"{name}_{number}") for name in _GROUP_COLUMNS)
            )
            for number in range(count)
        )
    )


def move(
    connection: Connection, space: str, entity_ids: Collection[str], old: str, new: str
) -> None:
    """Give the entities' ends of their links another survivor."""
    for named, survivor in (("from_id", "from_survivor"), ("to_id", "to_survivor")):
        theirs = (links.c.space == space, links.c[survivor] == old, links.c[named].in_(entity_ids))
        connection.execute(update(links).where(*theirs).values({survivor: new}))


def live(
    connection: Connection,
    space: str,
    entity_id: str,
    is_outgoing: bool,
    kinds: Collection[str],
    after: Sequence[str] | None,
    limit: int,
    readable_types: Collection[str] | None,
) -> list[LinkRow]:
    """In order of kind, then of the far end."""
    near, far = links.c.from_survivor, links.c.to_survivor
    if not is_outgoing:
        near, far = far, near
    far_is_shown: list[ColumnElement[bool]] = [
        and_(entities.c.space == space, entities.c.entity_id == far)
    ]
    if readable_types is not None:
        far_is_shown.append(entities.c.entity_type.in_(readable_types))
    # A scalar subquery, unlike a join, leaves the engine no choice of which table to start from.
    far_status = select(entities.c.status).where(*far_is_shown).scalar_subquery()
    query = select(links).where(
        links.c.space == space,
        near == entity_id,
        links.c.is_linked,
        ~_IS_OVERRIDDEN,
        far_status == Status.LIVE.value,
    )
    if kinds:
        query = query.where(links.c.kind.in_(kinds))
    query = in_keyset_order(query, [links.c.kind, far], after).limit(limit)
    return [LinkRow(*row) for row in connection.execute(query)]


def linking_between(connection: Connection, space: str, first_id: str, last_id: str) -> set[str]:
    """The survivors in this range of IDs that have ever linked to anything."""
    near = links.c.from_survivor
    query = select(near).distinct().where(links.c.space == space, near >= first_id, near <= last_id)
    return set(connection.scalars(query))


def decided(connection: Connection, space: str, entity_id: str) -> Iterator[LinkRow]:
    """The entity's links, in order, whatever has become of their far ends."""
    near, after = links.c.from_survivor, None
    query = select(links).where(
        links.c.space == space, near == entity_id, links.c.is_linked, ~_IS_OVERRIDDEN
    )
    while True:
        page = in_keyset_order(query, [links.c.kind, links.c.to_survivor], after)
        rows = [LinkRow(*row) for row in connection.execute(page.limit(_LINKS_PER_QUERY))]
        yield from rows
        if len(rows) < _LINKS_PER_QUERY:
            return
        after = [rows[-1].kind, rows[-1].to_survivor]
