"""Reads a space's log, and builds the rows that extend it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, bindparam, select

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.write_pb2 import SignedReceipt, SignedWrite, Writer
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.records import Record, WriteContext
from neotoma_server.store.bounded import chunks, if_small
from neotoma_server.store.tables import heads, observations, writes

_ROWS_PER_QUERY = 1000


class Head(NamedTuple):
    """The end of a space's log. As a tuple, its row."""

    space: str
    position: int
    chain: bytes
    schema_position: int
    recorded_at_us: int


class Known(NamedTuple):
    """What a write needs to know of an observation that it names."""

    entity_type: str
    entity_id: str
    kind: int
    observed_at_us: int


_HEAD = select(heads).where(heads.c.space == bindparam("space"))
_LOCKED_HEAD = _HEAD.with_for_update()
_RECORDS = select(
    observations.c.position,
    observations.c.observation_id,
    observations.c.entity_id,
    observations.c.write_index,
    if_small(observations.c.body),
    writes.c.write_id,
    writes.c.written_at_us,
    writes.c.recorded_at_us,
    writes.c.writer_name,
    writes.c.writer_key,
    writes.c.tier,
    writes.c.origin,
).join_from(
    observations,
    writes,
    and_(
        writes.c.space == observations.c.space, writes.c.position == observations.c.write_position
    ),
)
_KNOWN = select(observations.c.observation_id, *observations.c[Known._fields]).where(
    observations.c.space == bindparam("space"),
    observations.c.observation_id.in_(bindparam("ids", expanding=True)),
)


def space_not_found(space: str) -> Refusal:
    return Refusal(reasons.ERROR_REASON_SPACE_NOT_FOUND, f"There is no space {quoted(space)}.")


def read_head(connection: Connection, space: str) -> Head:
    return Head(*connection.execute(_HEAD, {"space": space}).one())


def lock_head(connection: Connection, space: str) -> Head:
    """Take the right to extend the log, until the transaction ends.

    Positions come from here, never from a sequence. A sequence hands out 7 and 8 to two
    transactions that may commit in either order, or not at all, so a reader that has seen 8
    could miss 7 for ever. Under this lock, order of position is order of commit, with no gaps.
    """
    return Head(*connection.execute(_LOCKED_HEAD, {"space": space}).one())


def chain_at(connection: Connection, space: str, position: int) -> bytes | None:
    chain: bytes | None = _column_at(connection, space, position, observations.c.chain)
    return chain


def _column_at(
    connection: Connection, space: str, position: int, column: ColumnElement[Any]
) -> Any:
    at = and_(observations.c.space == space, observations.c.position == position)
    return connection.scalar(select(column).where(at))


def known_observations(connection: Connection, space: str, ids: Iterable[str]) -> dict[str, Known]:
    return {
        row[0].hex(): Known(*row[1:])
        for chunk in chunks(map(bytes.fromhex, ids))
        for row in connection.execute(_KNOWN, {"space": space, "ids": chunk})
    }


def records(
    connection: Connection,
    space: str,
    *conditions: ColumnElement[bool],
    after: int = 0,
    up_to: int | None = None,
    rows_per_query: int = _ROWS_PER_QUERY,
) -> Iterator[Record]:
    """The matching observations in order of position, in bounded memory."""
    query = _RECORDS.where(observations.c.space == space, *conditions)
    if up_to is not None:
        query = query.where(observations.c.position <= up_to)
    query = query.order_by(observations.c.position).limit(rows_per_query)
    write = None
    while True:
        rows = connection.execute(query.where(observations.c.position > after)).all()
        for row in rows:
            after, observation_id, entity_id, index, body, write_id = row[:6]
            if write is None or write.write_id != write_id:
                write = _write_context(row)
            body = body or _column_at(connection, space, after, observations.c.body)
            observation = Observation.FromString(body)
            yield Record(after, observation_id.hex(), entity_id, observation, write, index)
        if len(rows) < rows_per_query:
            return


def _write_context(row: Sequence[Any]) -> WriteContext:
    write_id, written_at_us, recorded_at_us, name, public_key, tier, origin = row[5:]
    writer = Writer(name=name, public_key=public_key, tier=tier, origin=origin)
    return WriteContext(write_id, written_at_us, recorded_at_us, writer)


def entity_records(
    connection: Connection, space: str, entity_ids: Collection[str], up_to: int
) -> Iterator[Record]:
    for entity_id in entity_ids:
        yield from records(connection, space, observations.c.entity_id == entity_id, up_to=up_to)


def schema_records(connection: Connection, space: str, after: int, up_to: int) -> Iterator[Record]:
    return records(connection, space, observations.c.entity_id == "", after=after, up_to=up_to)


def receipt_at(connection: Connection, space: str, write_position: int) -> SignedReceipt:
    query = select(writes.c.receipt, writes.c.receipt_signature).where(
        writes.c.space == space, writes.c.position == write_position
    )
    receipt, signature = connection.execute(query).one()
    return SignedReceipt(receipt=receipt, signature=signature)


def write_row(
    space: str, position: int, write: WriteContext, signed: SignedWrite, receipt: SignedReceipt
) -> tuple[object, ...]:
    writer = write.writer
    return (
        space,
        position,
        write.write_id,
        write.written_at_us,
        write.recorded_at_us,
        writer.name,
        writer.public_key,
        writer.tier,
        writer.origin,
        signed.signature,
        receipt.signature,
        receipt.receipt,
        signed.header,
    )


def observation_row(
    space: str, record: Record, write_position: int, chain: bytes, body: bytes
) -> tuple[object, ...]:
    return (
        space,
        record.position,
        write_position,
        record.observed_at_us,
        record.index,
        record.kind,
        bytes.fromhex(record.observation_id),
        chain,
        record.observation.entity_type,
        record.entity_id,
        body,
    )
