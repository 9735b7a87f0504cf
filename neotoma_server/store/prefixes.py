"""The IDs that start with some hex digits. Each query reads one range of an index."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, select

from neotoma_server.store.bounded import type_in
from neotoma_server.store.entities import Status
from neotoma_server.store.log import is_readable
from neotoma_server.store.tables import entities, observations, sources

_OBSERVATION_DIGITS = 40


def entity_ids(
    connection: Connection, space: str, entity_type: str, digits: str, only_live: bool, limit: int
) -> list[str]:
    """Deleted, merged and erased entities count too, since their IDs are still of use."""
    row, prefix = entities.c, f"{entity_type}_{digits}"
    is_known = (row.status != Status.ABSENT.value) | (row.erased_until_us > 0)
    query = select(row.entity_id).where(
        row.space == space,
        _starts_with(row.entity_id, prefix),
        # The name of another type may start as this prefix does.
        type_in(row.entity_id, [entity_type]),
        row.status == Status.LIVE.value if only_live else is_known,
    )
    return list(connection.scalars(query.order_by(row.entity_id).limit(limit)))


def observation_ids(
    connection: Connection,
    space: str,
    digits: str,
    readable_types: Collection[str] | None,
    limit: int,
) -> list[str]:
    row = observations.c
    lowest, highest = (bytes.fromhex(digits.ljust(_OBSERVATION_DIGITS, pad)) for pad in "0f")
    query = select(row.observation_id).where(
        row.space == space, row.observation_id.between(lowest, highest)
    )
    if readable_types is not None:
        query = query.where(is_readable(readable_types))
    found = connection.scalars(query.order_by(row.observation_id).limit(limit))
    return [observation_id.hex() for observation_id in found]


def source_ids(connection: Connection, space: str, digits: str) -> list[str]:
    row = sources.c
    query = select(row.source_id).where(row.space == space, _starts_with(row.source_id, digits))
    return list(connection.scalars(query))


def _starts_with(column: ColumnElement[str], prefix: str) -> ColumnElement[bool]:
    """Only hex digits follow, and "g" sorts after them all."""
    return (column >= prefix) & (column < f"{prefix}g")
