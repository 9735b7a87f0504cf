"""The log as whole writes, with their exact bytes: for peers, archives and checks."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Column, Connection, bindparam, select

from neotoma.v1.write_pb2 import AcceptedWrite, SignedReceipt, SignedWrite, WriteHeader
from neotoma_server.core.limits import MAX_WRITE_OBSERVATIONS
from neotoma_server.store.bounded import if_small
from neotoma_server.store.tables import observations, writes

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


@dataclass(slots=True)
class StoredWrite:
    """Rows of `writes` and `observations`. Large columns are fetched only when asked for."""

    connection: Connection
    space: str
    row: Any
    # All of the write's observations, or the part of them that a peer was sent.
    observations: list[Any]

    def body(self, observation: Any) -> bytes:
        return self._whole(observation, observations.c.body)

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

    def _whole(self, row: Any, column: Column[bytes]) -> bytes:
        content: bytes | None = getattr(row, column.name)
        if content is not None:
            return content
        at = (column.table.c.space == self.space, column.table.c.position == row.position)
        return self.connection.execute(select(column).where(*at)).scalar_one()


def page_after(connection: Connection, space: str, after: int, up_to: int) -> list[StoredWrite]:
    """The writes that begin within the next thousand positions. Both bounds lie between writes."""
    parameters = {"space": space, "after": after, "last": min(after + POSITIONS_PER_PAGE, up_to)}
    rows = connection.execute(_WRITES, parameters).all()
    if not rows:
        return []
    last = rows[-1].position
    parameters |= {"last": last, "end": min(last + MAX_WRITE_OBSERVATIONS, up_to)}
    by_write = defaultdict(list)
    for observation in connection.execute(_OBSERVATIONS, parameters).all():
        by_write[observation.write_position].append(observation)
    return [StoredWrite(connection, space, row, by_write[row.position]) for row in rows]


def pages(connection: Connection, space: str, up_to: int) -> Iterator[list[StoredWrite]]:
    after = 0
    while page := page_after(connection, space, after, up_to):
        yield page
        last = page[-1]
        after = last.row.position + max(len(last.observations) - 1, 0)
