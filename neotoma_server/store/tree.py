"""Reads hashes of the log's Merkle tree."""

from collections.abc import Iterable
from hashlib import sha256

from sqlalchemy import Connection, bindparam, select

from neotoma.merkle import leaf_hash
from neotoma_server.core.errors import log_damaged
from neotoma_server.core.merkle import Span, hashes_of, pieces_of
from neotoma_server.store.bounded import chunks
from neotoma_server.store.tables import observations, writes

_AT_POSITIONS = select(
    *observations.c["position", "subtree", "write_position", "write_index"]
).where(
    observations.c.space == bindparam("space"),
    observations.c.position.in_(bindparam("positions", expanding=True)),
)
_RECEIPT = select(writes.c.receipt, writes.c.recorded_at_us).where(
    writes.c.space == bindparam("space"), writes.c.position == bindparam("position")
)


class StoredTree:
    """Remembers what it has read, since the paths of one tree share most of their nodes."""

    def __init__(self, connection: Connection, space: str) -> None:
        self._connection = connection
        self._space = space
        self._pieces: dict[Span, bytes] = {}

    def hashes(self, path: list[Span]) -> list[bytes]:
        self._load({piece for span in path for piece in pieces_of(span)} - self._pieces.keys())
        return hashes_of(path, self._pieces)

    def _load(self, pieces: Iterable[Span]) -> None:
        for chunk in chunks(pieces):
            parameters = {"space": self._space, "positions": [piece.end for piece in chunk]}
            rows = {
                row.position: row for row in self._connection.execute(_AT_POSITIONS, parameters)
            }
            for piece in chunk:
                if (row := rows.get(piece.end)) is None:
                    raise log_damaged(piece.end)
                self._pieces[piece] = (
                    row.subtree
                    if piece.is_stored
                    else self._leaf(row.write_position, row.write_index)
                )

    def _leaf(self, write_position: int, index: int) -> bytes:
        parameters = {"space": self._space, "position": write_position}
        if (write := self._connection.execute(_RECEIPT, parameters).first()) is None:
            raise log_damaged(write_position)
        return leaf_hash(sha256(write.receipt).digest(), index, write.recorded_at_us)
