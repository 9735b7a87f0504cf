"""Stored events."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from neotoma.v1.event_pb2 import Event
from neotoma.v1.event_service_pb2 import WatchResponse
from neotoma_server.store.bounded import if_small
from neotoma_server.store.packing import compress, decompress
from neotoma_server.store.row_changes import RowChanges
from neotoma_server.store.tables import events

_WRITES_PER_READ = 500
_BYTES_PER_READ = 512 * 1024

_IN_SPACE = events.c.space == bindparam("space")
_AFTER = (
    select(events.c.position, events.c.chain, if_small(events.c.body))
    .where(_IN_SPACE, events.c.position > bindparam("position"))
    .order_by(events.c.position)
    .limit(_WRITES_PER_READ)
)
_BODY = select(events.c.body).where(_IN_SPACE, events.c.position == bindparam("position"))


class EventBatch(NamedTuple):
    """The events of one write, and where the log stood after it."""

    position: int
    chain: bytes
    events: Sequence[Event]


def queue_events(
    changes: RowChanges, space: str, position: int, chain: bytes, body: WatchResponse
) -> None:
    changes.inserts[events].append((space, position, chain, compress(body.SerializeToString())))


def body_at(connection: Connection, space: str, position: int) -> bytes:
    body: bytes = connection.execute(_BODY, {"space": space, "position": position}).scalar_one()
    return body


def batches_after(connection: Connection, space: str, position: int) -> list[EventBatch]:
    """The next few writes that end after the position. None means that the log ends there."""
    batches: list[EventBatch] = []
    size = 0
    for end, chain, body in connection.execute(
        _AFTER, {"space": space, "position": position}
    ).all():
        encoded = decompress(body or body_at(connection, space, end))
        batches.append(EventBatch(end, chain, WatchResponse.FromString(encoded).events))
        size += len(encoded)
        if size > _BYTES_PER_READ:
            break
    return batches
