"""Finds entities by their index entries."""

from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import Connection, bindparam, select

from neotoma_server.core.index_entries import IDENTIFIERS
from neotoma_server.store.bounded import chunks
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


def holders_of(
    connection: Connection, space: str, identifiers: Collection[str], most_each: int
) -> dict[str, list[str]]:
    """The first few live entities that have each identifier, however many share it."""
    holders: dict[str, list[str]] = defaultdict(list)
    for keys in chunks(sorted(identifiers)):
        while keys:
            limit = len(keys) + most_each
            parameters = {"space": space, "keys": keys, "limit": limit}
            rows = connection.execute(_HOLDERS, parameters).all()
            for key, entity_id in rows:
                if len(holders[key]) < most_each and entity_id not in holders[key]:
                    holders[key].append(entity_id)
            last = rows[-1].key if len(rows) == limit else None
            keys = [key for key in keys if last and key >= last and len(holders[key]) < most_each]
    return holders
