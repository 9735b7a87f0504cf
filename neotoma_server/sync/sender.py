"""Reads the log for a peer, batch by batch, leaving out what the peer may not be shown.

Withholding another origin's writes is not enough to keep two satellites apart, since this
instance's own agents write *about* them: an answer, a status, a note. So whatever is on an entity
that a withheld origin began is withheld too, as is whatever refers by ID to such an entity, or is
on an entity whose first observation does.

A participant is only a name, which any satellite may be the first to use. So referring to one
withholds nothing that is about the peer's own entities, such as the answer to its guest.
"""

import asyncio
from collections.abc import AsyncGenerator, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.replication_service_pb2 import Batch, LogPlace, Resume
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.conversations import PARTICIPANT
from neotoma_server.core.errors import Refusal
from neotoma_server.core.flows import PeerGrant
from neotoma_server.core.kinds import LINK_KINDS, types_of
from neotoma_server.core.limits import MAX_BATCH_BYTES
from neotoma_server.core.names import is_entity_id, type_of
from neotoma_server.core.records import Record, facts_of
from neotoma_server.instance import Instance
from neotoma_server.signals.feed import Feeds, LogReader
from neotoma_server.store import Connection, log, peers, writes
from neotoma_server.store.writes import StoredWrite
from neotoma_server.sync.cursors import advanced, place_of

# A stretch with nothing for the peer only moves its cursor, which costs it a commit.
_IDLE_STRETCH_SECONDS = 0.25
# The echo floor can rise while the log stands still, and nothing announces that.
_LOOK_AGAIN_SECONDS = 5
# Such as a note on a message in a conversation about a submission.
_MAX_REFERENCE_STEPS = 4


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
    audience, size_bytes = Audience(connection, head.space, grant), 0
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


class Audience:
    """What one peer may be shown of the log."""

    def __init__(self, connection: Connection, space: str, grant: PeerGrant) -> None:
        self._connection = connection
        self._space = space
        self._peer_id = grant.peer_id
        self._flow = grant.outgoing
        # Each entity's first observation here: its origin, and what it names.
        self._beginnings: dict[str, tuple[str, set[str]]] = {}

    def bodies(self, write: StoredWrite) -> dict[int, bytes]:
        """The observations that the peer may have, by index."""
        origin = write.row.origin
        if not self._flow.allows_origin(origin):
            return {}
        rows = [row for row in write.observations if not self._lack(write, row)]
        bodies = {row.write_index: write.body(row) for row in rows}
        if self._flow.origins is None or origin == self._peer_id:
            return bodies
        named = {
            row.write_index: _named_by(
                Observation.FromString(bodies[row.write_index]), row.entity_id, row.target
            )
            for row in rows
        }
        reached = self._reached(set().union(*named.values()))
        return {
            row.write_index: bodies[row.write_index]
            for row in rows
            if not self._hides(row.entity_id, named[row.write_index], reached)
        }

    def _lack(self, write: StoredWrite, row: Any) -> str:
        far_end = row.target if row.kind in LINK_KINDS else ""
        types = [row.entity_type] if row.entity_type else types_of(write.record(row).observation)
        return self._flow.lack(types, row.kind, far_end)

    def may_see(self, record: Record) -> bool:
        observation = record.observation
        named = _named_by(observation, record.entity_id, record.target)
        return (
            self._flow.allows_origin(record.write.writer.origin)
            and not self._flow.lack(types_of(observation), record.kind, record.to_entity_id)
            and not self._hides(record.entity_id, named, self._reached(named))
        )

    def withheld(self, entity_ids: Collection[str]) -> set[str]:
        """Those of the entities that the peer must hear nothing about."""
        if self._flow.origins is None:
            return set()
        return {
            entity_id
            for entity_id, group in self._reached(entity_ids).items()
            if self._has_foreign(group)
        }

    def _hides(self, entity_id: str, named: set[str], reached: dict[str, set[str]]) -> bool:
        """Whether an observation on that entity, which names these, is withheld."""
        everything = set().union(*(reached[other] for other in named))
        return self._has_foreign(reached.get(entity_id, set())) or self._has_foreign(everything)

    def _has_foreign(self, group: set[str]) -> bool:
        things = {entity_id for entity_id in group if type_of(entity_id) != PARTICIPANT}
        is_its_own = any(self._beginnings[thing][0] == self._peer_id for thing in things)
        origins = (
            self._beginnings[entity_id][0] for entity_id in (things if is_its_own else group)
        )
        return not all(self._flow.allows_origin(origin) for origin in origins if origin)

    def _reached(self, entity_ids: Collection[str]) -> dict[str, set[str]]:
        reached = {entity_id: {entity_id} for entity_id in entity_ids}
        for _ in range(_MAX_REFERENCE_STEPS):
            self._load(set().union(*reached.values()))
            if all(self._beginnings[e][1] <= group for group in reached.values() for e in group):
                break
            for group in reached.values():
                group.update(*[self._beginnings[entity_id][1] for entity_id in group])
        self._load(set().union(*reached.values()))
        return reached

    def _load(self, entity_ids: set[str]) -> None:
        missing = entity_ids - self._beginnings.keys()
        self._beginnings |= dict.fromkeys(missing, ("", set()))
        for record in log.first_records(self._connection, self._space, missing):
            origin = record.write.writer.origin
            # What the peer has said itself, it knows.
            named = set() if origin == self._peer_id else _named_by(record.observation)
            self._beginnings[record.entity_id] = (origin, named)


def _named_by(observation: Observation, *ends: str | None) -> set[str]:
    facts = facts_of(observation)
    removed = (value for removal in facts.removals.values() for value in removal.values)
    values = (*facts.fields.values(), *removed, *observation.link.properties.values())
    return set(filter(is_entity_id, [*filter(None, ends), *_texts_in(values)]))


def _texts_in(values: Iterable[Value]) -> Iterator[str]:
    for value in values:
        match value.WhichOneof("kind"):
            case "reference" | "text":
                yield value.reference or value.text
            case "list":
                yield from _texts_in(value.list.values)
            case "map":
                yield from _texts_in(value.map.entries.values())
