"""Finds entities by their entries in an index.

Identifiers, references, dates and messages are entries of the same table, and only live entities
have any.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

from sqlalchemy import (
    Connection,
    Select,
    Text,
    bindparam,
    func,
    select,
)

from neotoma_server.core.index_entries import (
    IDENTIFIERS,
    REFERENCES,
    SUBMITTED,
)
from neotoma_server.store.bounded import chunks, in_keyset_order, type_in
from neotoma_server.store.prepared import Prepared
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


class Referrer(NamedTuple):
    entity_id: str
    field: str
    key: str
    # The text by which it refers, unless that is an ID.
    detail: str


def reference_texts(
    connection: Connection, space: str, keys: Collection[str], field: str, limit: int
) -> list[str]:
    """The different texts by which the field refers to anything under the keys."""
    query = select(index_entries.c.detail).where(
        index_entries.c.space == space,
        index_entries.c.index_name == REFERENCES,
        index_entries.c.key.in_(keys),
        index_entries.c.field == field,
        index_entries.c.detail != "",
    )
    return list(connection.scalars(query.distinct().limit(limit)))


def holders_of(
    connection: Connection,
    space: str,
    identifiers: Collection[str],
    most_each: int,
    with_submitted: bool = True,
) -> dict[str, list[str]]:
    """The first few live entities that have each identifier, however many share it."""
    holders: dict[str, list[str]] = defaultdict(list)
    for keys in chunks(sorted(identifiers)):
        # Asked for the first in order, Postgres may read through every identifier of the space.
        # Few are shared, so usually all of the rows fit, and need no order.
        is_ordered = False
        while keys:
            limit = len(keys) * (1 if is_ordered else 2) + most_each
            parameters = {"space": space, "keys": keys, "limit": limit}
            rows = connection.execute(_holders(with_submitted, is_ordered), parameters).all()
            if not is_ordered and len(rows) == limit:
                is_ordered = True
                continue
            for key, entity_id in sorted(rows):
                if len(holders[key]) < most_each and entity_id not in holders[key]:
                    holders[key].append(entity_id)
            last = rows[-1].key if len(rows) == limit else None
            keys = [key for key in keys if last and key >= last and len(holders[key]) < most_each]
    return holders


@cache
def _holders(with_submitted: bool, is_ordered: bool) -> Select[str, str]:
    query = _HOLDERS if with_submitted else _HOLDERS.where(index_entries.c.detail != SUBMITTED)
    return query if is_ordered else query.order_by(None)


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
    *,
    key_range: tuple[str, str] | None = None,
    after: Sequence[str] | None,
    descending: bool,
    limit: int,
) -> list[tuple[str, str, str]]:
    """Keys, entity IDs and fields from several indexes as one. A range excludes its end."""
    query = _entries_in_order(bool(key_range), len(after or ()), descending)
    parameters = {f"after{number}": each for number, each in enumerate(after or ())}
    parameters |= zip(("start", "end"), key_range or (), strict=False)
    found = [
        row
        for name in index_names
        for row in query.rows(connection, space=space, name=name, limit=limit, **parameters)
    ]
    return sorted(found, reverse=descending)[:limit]


@cache
def _entries_in_order(has_range: bool, after_count: int, descending: bool) -> Prepared:
    entries = index_entries.c
    columns = entries["key", "entity_id", "field"]
    query = select(*columns).where(
        entries.space == bindparam("space"), entries.index_name == bindparam("name")
    )
    if has_range:
        query = query.where(entries.key >= bindparam("start"), entries.key < bindparam("end"))
    after = [bindparam(f"after{number}", type_=Text) for number in range(after_count)]
    query = in_keyset_order(query, list(columns), after or None, descending)
    return Prepared(query.limit(bindparam("limit")))


def referrers(
    connection: Connection,
    space: str,
    keys: Collection[str],
    fields: Collection[str],
    after: Sequence[str] | None,
    limit: int,
) -> list[Referrer]:
    """The reference entries under any of the keys."""
    columns = index_entries.c[Referrer._fields]
    query = select(*columns).where(
        index_entries.c.space == space,
        index_entries.c.index_name == REFERENCES,
        index_entries.c.key.in_(keys),
    )
    if fields:
        query = query.where(index_entries.c.field.in_(fields))
    query = in_keyset_order(query, list(columns), after).limit(limit)
    return list(map(Referrer._make, connection.execute(query)))


def shared_identifiers(
    connection: Connection,
    space: str,
    types: Collection[str] | None,
    among: Collection[str] | None,
    after: str,
    limit: int,
    scan_limit: int = 0,
) -> tuple[list[tuple[str, int]], str | None]:
    """Identifiers that more than one live entity has, and how many have each.

    With them comes the last identifier that was looked at, if `scan_limit` was reached.
    """
    key, conditions = index_entries.c.key, []
    if types is not None:
        conditions.append(type_in(key, types))
        if len(types) == 1:  # An identifier is its type, "_" and hex digits.
            (only,) = types
            conditions += [key >= f"{only}_0", key < f"{only}_g"]
    if among is not None:
        conditions.append(key.in_(among))
    scanned = select(key).where(
        index_entries.c.space == space, index_entries.c.index_name == IDENTIFIERS
    )
    scanned, last = scanned.where(key > after, *conditions).order_by(key), None
    if scan_limit and (last := connection.scalar(scanned.offset(scan_limit - 1).limit(1))):
        scanned = scanned.where(key <= last)
    query = scanned.add_columns(func.count()).group_by(key).having(func.count() > 1)
    return [(row[0], row[1]) for row in connection.execute(query.limit(limit))], last
