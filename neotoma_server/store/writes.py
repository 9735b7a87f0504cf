"""The log as it was signed: whole writes with their exact bytes, and the tree over them.

Peers, archives and proofs need those bytes, where log.py gives what the observations say. Beside
each write that was made here lies its first reply, so that a repeat gets the same answer.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, bindparam, select

from neotoma._protocol.merkle import leaf_hash
from neotoma.v1.observation_pb2 import Observation, ObservationKind
from neotoma.v1.write_pb2 import (
    AcceptedWrite,
    SignedReceipt,
    SignedWrite,
    Tier,
    WriteHeader,
    Writer,
)
from neotoma.v1.write_service_pb2 import WriteResponse
from neotoma_server.core.errors import log_damaged
from neotoma_server.core.kinds import LINK_KINDS
from neotoma_server.core.limits import MAX_WRITE_OBSERVATIONS
from neotoma_server.core.merkle import Span, hashes_of, pieces_of
from neotoma_server.core.records import Record, WriteContext, placeholder_for
from neotoma_server.store import log
from neotoma_server.store.bounded import chunks, if_small
from neotoma_server.store.packing import compress, decompress
from neotoma_server.store.row_changes import RowChanges
from neotoma_server.store.statements import Lookup
from neotoma_server.store.tables import observations, replies, writes

POSITIONS_PER_PAGE = 1000

_LARGE = ("header", "receipt", "body")


def _columns_of(table: Any) -> list[Any]:
    return [if_small(c) if c.name in _LARGE else c for c in table.columns if c.name != "space"]


_WRITES = (
    select(*_columns_of(writes))
    .where(
        writes.c.space == bindparam("space"),
        writes.c.position > bindparam("after"),
        writes.c.position <= bindparam("last"),
    )
    .order_by(writes.c.position)
)
_OBSERVATIONS = (
    select(*_columns_of(observations))
    .where(
        observations.c.space == bindparam("space"),
        observations.c.position > bindparam("after"),
        observations.c.position <= bindparam("end"),
        observations.c.write_position <= bindparam("last"),
    )
    .order_by(observations.c.position)
)
_REPLIES = Lookup(
    select(replies.c.replay_key, replies.c.write_position, replies.c.body).where(
        replies.c.space == bindparam("space")
    ),
    by=replies.c.replay_key,
)
_SUBTREES = select(*observations.c["position", "subtree", "write_position", "write_index"]).where(
    observations.c.space == bindparam("space"),
    observations.c.position.in_(bindparam("positions", expanding=True)),
)
_RECEIPT = select(writes.c.receipt, writes.c.recorded_at_us).where(
    writes.c.space == bindparam("space"), writes.c.position == bindparam("position")
)


class WriteRow(NamedTuple):
    position: int
    write_id: bytes
    written_at_us: int
    accepted_at_us: int
    recorded_at_us: int
    writer_name: str
    writer_key: bytes
    writer_first_key: bytes
    tier: Tier.ValueType
    origin: str
    via: str | None
    signature: bytes
    receipt_signature: bytes
    # None if large.
    receipt: bytes | None
    header: bytes | None


class ObservationRow(NamedTuple):
    position: int
    write_position: int
    observed_at_us: int
    write_index: int
    kind: ObservationKind.ValueType
    observation_id: bytes
    chain: bytes
    subtree: bytes
    entity_type: str
    entity_id: str
    target: str | None
    source_name: str | None
    source_id: str | None
    # None if large, and empty if erased.
    body: bytes | None


@dataclass
class StoredWrite:
    """Rows of `writes` and `observations`. Large columns are fetched only when asked for."""

    connection: Connection
    space: str
    row: WriteRow
    # All of the write's observations, or the part of them that a peer was sent.
    observations: list[ObservationRow]

    def body(self, observation: ObservationRow) -> bytes:
        return self._whole(observation, observations.c.body)

    def is_erased(self, observation: ObservationRow) -> bool:
        return observation.body == b""

    def is_stored_as(
        self, row: ObservationRow, record: Record, chain: bytes, subtree: bytes
    ) -> bool:
        """Whether logging the record would give this row, its body aside."""
        expected = log.observation_row(self.space, record, self.row.position, chain, subtree, b"")
        return expected[1:-1] == row[:-1]

    @cached_property
    def context(self) -> WriteContext:
        row = self.row
        writer = Writer(
            name=row.writer_name,
            public_key=row.writer_key,
            first_key=row.writer_first_key,
            tier=row.tier,
            origin=row.origin,
        )
        return WriteContext(
            row.write_id, row.written_at_us, row.recorded_at_us, writer, row.accepted_at_us
        )

    def record(self, row: ObservationRow) -> Record:
        """One that has been erased gets a placeholder."""
        if body := self.body(row):
            observation = Observation.FromString(body)
        else:
            observation = placeholder_for(row.entity_type, row.kind)
        far_end = (row.target or "") if row.kind in LINK_KINDS else ""
        return Record(
            row.position,
            row.observation_id.hex(),
            row.entity_id,
            observation,
            self.context,
            row.write_index,
            far_end,
        )

    def accepted(self, bodies: dict[int, bytes]) -> AcceptedWrite:
        """The write with these observations, by index, and the others withheld."""
        header = self._whole(self.row, writes.c.header)
        count = len(WriteHeader.FromString(header).observation_hashes)
        return AcceptedWrite(
            write=SignedWrite(
                header=header,
                observations=[bodies.get(index, b"") for index in range(count)],
                signature=self.row.signature,
            ),
            receipt=SignedReceipt(
                receipt=self._whole(self.row, writes.c.receipt),
                signature=self.row.receipt_signature,
            ),
        )

    def _whole(self, row: WriteRow | ObservationRow, column: Column[bytes]) -> bytes:
        content: bytes | None = getattr(row, column.name)
        if content is not None:
            return content
        at = (column.table.c.space == self.space, column.table.c.position == row.position)
        return self.connection.execute(select(column).where(*at)).scalar_one()


def page_after(connection: Connection, space: str, after: int, up_to: int) -> list[StoredWrite]:
    """The writes that begin within the next thousand positions. Both bounds lie between writes."""
    parameters = {"space": space, "after": after, "last": min(after + POSITIONS_PER_PAGE, up_to)}
    rows = list(map(WriteRow._make, connection.execute(_WRITES, parameters).all()))
    if not rows:
        return []
    last = rows[-1].position
    parameters |= {"last": last, "end": min(last + MAX_WRITE_OBSERVATIONS, up_to)}
    by_write = defaultdict(list)
    for observation in map(
        ObservationRow._make, connection.execute(_OBSERVATIONS, parameters).all()
    ):
        by_write[observation.write_position].append(observation)
    return [StoredWrite(connection, space, row, by_write[row.position]) for row in rows]


def holding(connection: Connection, space: str, positions: Collection[int]) -> StoredWrite:
    """With just these observations, which are of one write."""
    at = observations.c.space == space, observations.c.position.in_(positions)
    rows = connection.execute(select(*_columns_of(observations)).where(*at)).all()
    query = select(*_columns_of(writes)).where(
        writes.c.space == space, writes.c.position == rows[0].write_position
    )
    return StoredWrite(
        connection,
        space,
        WriteRow._make(connection.execute(query).one()),
        list(map(ObservationRow._make, rows)),
    )


def pages(connection: Connection, space: str, up_to: int) -> Iterator[list[StoredWrite]]:
    after = 0
    while page := page_after(connection, space, after, up_to):
        yield page
        last = page[-1]
        after = last.row.position + max(len(last.observations) - 1, 0)


def queue_reply(changes: RowChanges, space: str, replay_key: bytes, reply: WriteResponse) -> None:
    without_receipt = WriteResponse(position=reply.position, results=reply.results)
    body = compress(without_receipt.SerializeToString())
    changes.inserts[replies].append((space, replay_key, reply.results[0].position, body))


def first_replies(
    connection: Connection, space: str, replay_keys: Collection[bytes]
) -> dict[bytes, WriteResponse]:
    found = {}
    for replay_key, write_position, body in _REPLIES.rows(connection, space, replay_keys):
        reply = found[replay_key] = WriteResponse.FromString(decompress(body))
        reply.receipt.CopyFrom(log.receipt_at(connection, space, write_position))
    return found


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
            rows = {row.position: row for row in self._connection.execute(_SUBTREES, parameters)}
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
