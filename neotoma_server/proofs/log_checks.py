"""Checks what cannot be made again, the log and the sources, and the events that tell of the log.

The log is checked against its own signatures, and all that is stored beside the signed bytes
against those. Nothing vouches for two things: which peer a write came by, and whether an erased
claim was a correction. A source must be what its ID says, and none may have gone or come back.

Each write must have its events, and they must name its observations and its writer. What an event
says had changed is not checked, since only reducing the log in order would tell.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256

from google.protobuf.message import DecodeError

from neotoma._protocol.identity import observation_id_of
from neotoma._protocol.merkle import Frontier, leaf_hash
from neotoma.v1.event_service_pb2 import WatchResponse
from neotoma.v1.observation_pb2 import (
    OBSERVATION_KIND_LINK,
    Observation,
)
from neotoma_server.core.arrivals import Arrival, arrival_of, receipt_of
from neotoma_server.core.cursors import AFTER_ALL_EVENTS, CursorCodec, first_chain, next_chain
from neotoma_server.core.errors import Refusal
from neotoma_server.core.kinds import CATALOG_KINDS, ERASABLE_KINDS
from neotoma_server.core.names import type_of
from neotoma_server.core.records import Record, placeholder_for
from neotoma_server.proofs.damage import Damaged, unreadable_as
from neotoma_server.store import Connection, erasures, events, log, sources, surveys, writes
from neotoma_server.store.packing import decompress
from neotoma_server.store.writes import ObservationRow, StoredWrite

_OUT_OF_PLACE = "An observation is missing or out of place."


class LogChecks:
    def __init__(self, connection: Connection, instance_id: str, space: str) -> None:
        self._connection, self._space = connection, space
        self._stored_head = surveys.head(connection, space)
        size = self._stored_head.position if self._stored_head else 0
        self.claimed_size = size if isinstance(size, int) else 0
        # Everything up to this position is sound.
        self.checked = 0
        self._frontier = Frontier()
        self._chain = first_chain(instance_id, space)
        self._catalog_position = 0
        self._recorded_at_us = 0
        # For the page at hand: by entity, and by its one observation or else "".
        self._erased_until_us: dict[tuple[str, str], int] = {}

    def run(self) -> Iterator[list[StoredWrite]]:
        """Yields each page once it is found sound."""
        with unreadable_as(self._damaged):
            has_erasures = erasures.count(self._connection, self._space) > 0
            for page in writes.pages(self._connection, self._space, log.END_OF_ANY_LOG):
                if has_erasures:
                    self._load_erasures(page)
                for write in page:
                    self._check_write(write)
                yield page
            self._check_end()

    def head(self) -> log.Head:
        """The head that the log gives, as far as it has been checked."""
        end = self._chain, self._frontier.packed(), self._catalog_position, self._recorded_at_us
        return log.Head(self._space, self.checked, *end)

    def _damaged(self, message: str) -> Damaged:
        return Damaged(message, position=self.checked + 1)

    def _load_erasures(self, page: list[StoredWrite]) -> None:
        """They may lie ahead, unchecked. A row that only claims to be one is left for its turn."""
        rows = [row for write in page for row in write.observations]
        ends = {end for row in rows for end in (row.entity_id, row.target) if end}
        until_us = self._erased_until_us = {}
        for erasure in surveys.erasure_rows(self._connection, self._space, ends):
            with suppress(DecodeError, TypeError):
                observation, entity_id = Observation.FromString(erasure.body), erasure.entity_id
                if observation.HasField("erase") and observation.entity_id == entity_id:
                    named = entity_id, observation.erase.observation_id
                    until_us[named] = max(until_us.get(named, 0), erasure.accepted_at_us)

    def _check_write(self, write: StoredWrite) -> None:
        row = write.row
        if row.position != self.checked + 1 or not write.observations:
            position = min(int(row.position), self.checked + 1)
            raise Damaged("A write is missing or out of place.", position=position)
        try:
            accepted = write.accepted({})
            arrival = arrival_of(accepted, receipt_of(accepted), self._space)
        except Refusal as refusal:
            raise self._damaged(refusal.message) from None
        is_as_signed = replace(write.context, recorded_at_us=0) == arrival.write
        if not is_as_signed or row.recorded_at_us <= self._recorded_at_us:
            raise self._damaged("The row of a write differs from its signed bytes.")
        self._recorded_at_us = row.recorded_at_us
        receipt_hash = sha256(accepted.receipt.receipt).digest()
        for observation in write.observations:
            if observation.position > self.checked + 1 > row.position:
                break  # Either there is a gap, which comes next, or this row is named in its turn.
            self._check_observation(write, arrival, receipt_hash, observation)
            self.checked += 1

    def _check_observation(
        self, write: StoredWrite, arrival: Arrival, receipt_hash: bytes, row: ObservationRow
    ) -> None:
        position, index, body = self.checked + 1, row.write_index, write.body(row)
        hashes = arrival.header.observation_hashes
        if row.position != position or not 0 <= index < len(hashes):
            raise self._damaged(_OUT_OF_PLACE)
        if body and sha256(body).digest() != hashes[index]:
            raise self._damaged("An observation does not match its signed hash.")
        record = _record_of(arrival, row, body)
        if self._erased_until_us or not body:
            self._check_erasure(record, is_blank=not body)

        chain = self._chain = next_chain(self._chain, record.observation_id)
        subtree = self._frontier.add(leaf_hash(receipt_hash, index, self._recorded_at_us))
        if not write.is_stored_as(row, record, chain, subtree):
            if (row.chain, row.subtree) != (chain, subtree):
                raise self._damaged("The tree was not built from this observation, at this place.")
            raise self._damaged("The row of an observation differs from its signed bytes.")
        if row.kind in CATALOG_KINDS:
            self._catalog_position = position

    def _check_erasure(self, record: Record, is_blank: bool) -> None:
        near, far = record.entity_id, record.to_entity_id
        is_erased = record.kind in ERASABLE_KINDS and any(
            record.write.accepted_at_us <= self._erased_until_us[named]
            for named in ((near, ""), (far, ""), (near, record.observation_id))
            if named in self._erased_until_us
        )
        if is_blank and not is_erased:
            raise self._damaged("An observation is blank, and no erasure in the log covers it.")
        if is_erased and not is_blank:
            raise self._damaged("An observation was erased, and is back.")

    def _check_end(self) -> None:
        size, claimed = self.checked, self.claimed_size
        if stray := log.stray_position(self._connection, self._space, size):
            raise Damaged(_OUT_OF_PLACE, position=min(stray, size + 1))
        if self._stored_head and claimed != size:
            message = f"The log ends at {size}, and its head at {claimed}."
            raise Damaged(message, position=max(min(size, claimed), 0) + 1)
        if self._stored_head != self.head():
            message = "The head of the log is missing, or was not made from it."
            raise Damaged(message, position=max(size, 1))


def _record_of(arrival: Arrival, row: ObservationRow, body: bytes) -> Record:
    """From what is signed, except for the kind of an erased observation."""
    index = row.write_index
    resolution = arrival.receipt.resolutions[index]
    entity_id, to_entity_id = resolution.entity_id, resolution.to_entity_id
    if body:
        observation = Observation.FromString(body)
    else:
        kind = OBSERVATION_KIND_LINK if to_entity_id else row.kind
        observation = placeholder_for(type_of(entity_id), kind)
    observation_id = observation_id_of(arrival.write.write_id, index, entity_id)
    return Record(
        row.position, observation_id, entity_id, observation, arrival.write, index, to_entity_id
    )


class EventChecks:
    """Takes pages of the log that are sound. What it finds waits, as other damage matters more."""

    def __init__(self, connection: Connection, cursors: CursorCodec, space: str) -> None:
        self._connection, self._space = connection, space
        self._cursors = cursors
        self._position = 0
        self._found: Damaged | None = None

    def take(self, page: list[StoredWrite]) -> None:
        if self._found:
            return
        try:
            self._check(page)
        except Damaged as found:
            self._found = found

    def finish(self) -> None:
        if self._found:
            raise self._found
        beyond = self._position, log.END_OF_ANY_LOG
        if surveys.event_rows(self._connection, self._space, *beyond, limit=1):
            raise Damaged("There are events beyond the end of the log.")

    def _check(self, page: list[StoredWrite]) -> None:
        span = self._position, page[-1].observations[-1].position
        rows = iter(surveys.event_rows(self._connection, self._space, *span, limit=len(page)))
        write = page[0]

        def damaged(_cause: str = "") -> Damaged:
            message = f"The events of position {write.row.position} are not those of the log."
            return Damaged(message, entity_id=write.observations[0].entity_id)

        with unreadable_as(damaged):
            for write in page:
                last = write.observations[-1]
                row, position = next(rows, None), last.position
                if row is None or (row.position, row.chain) != (position, last.chain):
                    raise damaged()
                body = row.body or events.body_at(self._connection, self._space, position)
                if not self._describe(WatchResponse.FromString(decompress(body)), write):
                    raise damaged()
                self._position = position

    def _describe(self, stored: WatchResponse, write: StoredWrite) -> bool:
        remaining, writer = iter(stored.events), write.context.writer
        for row in write.observations:
            position, chain = row.position, row.chain
            named = position, row.observation_id.hex(), row.kind, writer
            last_cursor = self._cursors.encode(position, chain, AFTER_ALL_EVENTS)
            for index, event in enumerate(remaining):
                if (event.position, event.observation_id, event.kind, event.writer) != named:
                    return False
                if event.cursor == last_cursor:
                    break
                if event.cursor != self._cursors.encode(position, chain, index):
                    return False
            else:
                return False
        return next(remaining, None) is None


def check_sources(connection: Connection, instance_id: str, space: str) -> Iterator[None]:
    """Yields after each."""
    with unreadable_as(Damaged):
        # A peer's sources may not have come, but this instance had those that were cited here.
        for cited in surveys.cited_here(connection, space, instance_id):
            missing = set(cited) - sources.existing(connection, space, cited)
            if lost := missing - erasures.erased_sources(connection, space, missing):
                raise Damaged("The source is cited, and is missing.", source_id=min(lost))
        for page in surveys.source_ids(connection, space):
            erased = erasures.erased_sources(connection, space, page)
            for source_id in page:
                damaged = partial(Damaged, source_id=str(source_id))
                if source_id in erased:
                    raise damaged("The source was erased, and is back.")
                with unreadable_as(damaged):
                    if not _is_whole(connection, space, source_id):
                        raise damaged("The source's content does not match its ID.")
                yield


def _is_whole(connection: Connection, space: str, source_id: str) -> bool:
    found = sources.described(connection, space, [source_id], None)
    if not found:
        return False
    digest, size_bytes, count = sha256(), 0, sources.piece_count(found[0])
    if surveys.piece_count(connection, space, source_id) != count:
        return False
    for number in range(count):
        content = sources.piece(connection, space, source_id, number) or b""
        digest.update(content)
        size_bytes += len(content)
    return (digest.hexdigest(), size_bytes) == (source_id, found[0].size_bytes)
