"""Finds entities by their index entries."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from neotoma_server.core.index_entries import IDENTIFIERS, REFERENCES, SUBMITTED
from neotoma_server.store.bounded import chunks, in_keyset_order
from neotoma_server.store.tables import index_entries

_HOLDERS = (
    select(index_entries.c.key, index_entries.c.entity_id)
    .where(
        index_entries.c.space == bindparam("space"),
        index_entries.c.index_name == IDENTIFIERS,
        index_entries.c.key.in_(bindparam("keys", expanding=True)),
    )
    .order_by(index_entries.c.key, index_entries.c.entity_id)
    .limit(bindparam("limit"))
)
_HOLDERS_BY_ID = (
    _HOLDERS.with_only_columns(index_entries.c.entity_id)
    .where(index_entries.c.entity_id > bindparam("after"))
    .distinct()
    .order_by(None)
    .order_by(index_entries.c.entity_id)
)


def holders_of(
    connection: Connection,
    space: str,
    identifiers: Collection[str],
    most_each: int,
    with_submitted: bool = True,
) -> dict[str, list[str]]:
    """The first few live entities that have each identifier, however many share it."""
    holders: dict[str, list[str]] = defaultdict(list)
    query = _HOLDERS if with_submitted else _HOLDERS.where(index_entries.c.detail != SUBMITTED)
    for keys in chunks(sorted(identifiers)):
        while keys:
            limit = len(keys) + most_each
            parameters = {"space": space, "keys": keys, "limit": limit}
            rows = connection.execute(query, parameters).all()
            for key, entity_id in rows:
                if len(holders[key]) < most_each and entity_id not in holders[key]:
                    holders[key].append(entity_id)
            last = rows[-1].key if len(rows) == limit else None
            keys = [key for key in keys if last and key >= last and len(holders[key]) < most_each]
    return holders


def holders_in_order(
    connection: Connection, space: str, identifiers: Collection[str], after: str, limit: int
) -> list[str]:
    """Among them are the first live entities, by ID, that have any of the identifiers."""
    parameters = {"space": space, "after": after, "limit": limit}
    return [
        entity_id
        for keys in chunks(identifiers)
        for entity_id in connection.scalars(_HOLDERS_BY_ID, parameters | {"keys": keys})
    ]


def entries_in_order(
    connection: Connection,
    space: str,
    index_names: Collection[str],
    *conditions: ColumnElement[bool],
    after: Sequence[str] | None,
    descending: bool,
    limit: int,
) -> list[tuple[str, str, str]]:
    """Keys, entity IDs and fields from several indexes, as if they were one."""
    columns = index_entries.c["key", "entity_id", "field"]
    query = select(*columns).where(index_entries.c.space == space, *conditions).limit(limit)
    query = in_keyset_order(query, list(columns), after, descending)
    found = [
        (key, entity_id, field)
        for name in index_names
        for key, entity_id, field in connection.execute(
            query.where(index_entries.c.index_name == name)
        )
    ]
    return sorted(found, reverse=descending)[:limit]


def referrers(
    connection: Connection,
    space: str,
    keys: Collection[str],
    fields: Collection[str],
    after: Sequence[str] | None,
    limit: int,
) -> list[tuple[str, str, str, str]]:
    """Entity ID, field, key and detail of the reference entries under any of the keys."""
    columns = index_entries.c["entity_id", "field", "key", "detail"]
    query = select(*columns).where(
        index_entries.c.space == space,
        index_entries.c.index_name == REFERENCES,
        index_entries.c.key.in_(keys),
    )
    if fields:
        query = query.where(index_entries.c.field.in_(fields))
    query = in_keyset_order(query, list(columns), after).limit(limit)
    return [tuple(row) for row in connection.execute(query)]


def shared_identifiers(
    connection: Connection, space: str, *conditions: ColumnElement[bool], after: str, limit: int
) -> list[tuple[str, int]]:
    """Identifiers that more than one live entity has, and how many have each."""
    key = index_entries.c.key
    query = (
        select(key, func.count())
        .where(index_entries.c.space == space, index_entries.c.index_name == IDENTIFIERS)
        .where(key > after, *conditions)
        .group_by(key)
        .having(func.count() > 1)
    )
    return [(row[0], row[1]) for row in connection.execute(query.order_by(key).limit(limit))]
