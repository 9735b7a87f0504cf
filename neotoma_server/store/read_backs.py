"""Guests' read-back tokens, of which only the hashes are kept."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection, select, update

from neotoma_server.store.row_changes import RowChanges
from neotoma_server.store.tables import (
    IS_REVOKED,
    read_back_tokens,
)


class ReadBack(NamedTuple):
    """As a tuple, its row."""

    space: str
    token_hash: bytes
    expires_at_us: int
    is_revoked: bool
    submission_id: str
    guest_name: str


def queue(changes: RowChanges, token: ReadBack) -> None:
    changes.inserts[read_back_tokens].append(token)


def by_hash(connection: Connection, space: str, token_hash: bytes) -> ReadBack | None:
    query = select(read_back_tokens).filter_by(space=space, token_hash=token_hash)
    return ReadBack(*row) if (row := connection.execute(query).first()) else None


def revoke(connection: Connection, space: str, token_hash: bytes) -> None:
    query = update(read_back_tokens).filter_by(space=space, token_hash=token_hash)
    connection.execute(query.values(is_revoked=True))


def revoked_hashes(connection: Connection, spaces: Iterable[str], now_us: int) -> frozenset[bytes]:
    """Of the tokens that would otherwise still work."""
    table = read_back_tokens
    query = select(table.c.token_hash).where(
        table.c.space.in_(spaces), IS_REVOKED, table.c.expires_at_us > now_us
    )
    return frozenset(connection.scalars(query))
