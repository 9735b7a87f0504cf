"""Reads the log for a peer, batch by batch, leaving out what `audiences` withholds from it."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.replication_service_pb2 import Batch, LogPlace, Resume
from neotoma_server.core.errors import Refusal
from neotoma_server.core.flows import PeerGrant
from neotoma_server.core.limits import MAX_BATCH_BYTES
from neotoma_server.instance import Instance
from neotoma_server.signals.feed import Feeds, LogReader
from neotoma_server.store import Connection, log, peers, writes
from neotoma_server.sync.audiences import audience_of
from neotoma_server.sync.cursors import advanced, place_of

# A stretch with nothing for the peer only moves its cursor, which costs it a commit.
_IDLE_STRETCH_SECONDS = 0.25
# The echo floor can rise while the log stands still, and nothing announces that.
_LOOK_AGAIN_SECONDS = 5


async def batches(
    instance: Instance, feeds: Feeds, space: str, grant: PeerGrant, resume: Resume, once: bool
) -> AsyncGenerator[Batch]:
    """Each batch answers where the one before leaves its receiver.

    With `once`, they end on passing where the log ended at the start, however busy it is.
    """
    head = await LogReader(instance, space).head()
    loop = asyncio.get_running_loop()
    async with feeds.joined(space, head) as feed:
        read_to, send_by = resume, loop.time()
        while True:
            batch = await instance.database.read(next_batch, instance, space, grant, read_to)
            is_new_start = batch.rolled_back or batch.sender_scope != read_to.sender_scope
            read_to = advanced(batch)
            is_due = once or loop.time() >= send_by
            if batch.writes or batch.remaining or is_new_start or is_due:
                batch.answers.CopyFrom(resume)
                yield batch
                resume, send_by = read_to, float("inf")
            elif read_to != resume:
                send_by = min(send_by, loop.time() + _IDLE_STRETCH_SECONDS)
            if once and (batch.end.position >= head.position or not batch.remaining):
                return
            if not batch.remaining:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(min(send_by, loop.time() + _LOOK_AGAIN_SECONDS)):
                        await feed.grown_past(batch.end.position)


def next_batch(instance: Instance, space: str, grant: PeerGrant, resume: Resume) -> Batch:
    if not grant.outgoing.is_open:
        message = f"The grant of the peer {grant.peer.name} sends it nothing."
        raise Refusal(reasons.ERROR_REASON_NOT_GRANTED, message)
    with instance.database.reading() as connection:
        head = log.read_head(connection, space)
        places = [resume.at] if resume.furthest == resume.at else [resume.at, resume.furthest]
        batch = Batch(
            answers=resume,
            sender_scope=grant.outgoing.scope,
            rolled_back=not all(_is_in_log(connection, head, place) for place in places),
            offers_sources=grant.outgoing.with_sources,
        )
        echo_floor = head.position
        if resume.also_sends and grant.incoming.is_open:
            echo_floor = peers.progress(connection, space, grant.peer_id).echo_floor
            batch.sender_scope += echo_floor.to_bytes(8)
        goes_on = not batch.rolled_back and batch.sender_scope == resume.sender_scope
        batch.end.CopyFrom(resume.at if goes_on else LogPlace())
        if batch.end.position < head.position:
            _fill(batch, connection, head, grant, echo_floor)
        batch.remaining = head.position - batch.end.position
        return batch


def _is_in_log(connection: Connection, head: log.Head, place: LogPlace) -> bool:
    if place.position == head.position > 0:
        return place == place_of(head.position, head.chain, head.recorded_at_us)
    if 0 < place.position < head.position:
        end = peers.end_of_write(connection, head.space, place.position)
        return end is not None and place == place_of(place.position, *end)
    return place.position == 0


def _fill(
    batch: Batch, connection: Connection, head: log.Head, grant: PeerGrant, echo_floor: int
) -> None:
    audience, size_bytes = audience_of(connection, head.space, grant), 0
    for write in writes.page_after(connection, head.space, batch.end.position, head.position):
        is_echo = write.row.via == grant.peer_id and write.row.position > echo_floor
        if not is_echo and (bodies := audience.bodies(write)):
            accepted = write.accepted(bodies)
            size_bytes += accepted.ByteSize()
            if batch.writes and size_bytes > MAX_BATCH_BYTES:
                return
            batch.writes.append(accepted)
        last = write.observations[-1]
        batch.end.CopyFrom(place_of(last.position, last.chain, write.row.recorded_at_us))
