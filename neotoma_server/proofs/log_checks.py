"""Checks the stored log against its own signatures, and every column against the signed bytes."""

from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from typing import Any

from google.protobuf.message import DecodeError

from neotoma.identity import observation_id_of
from neotoma.merkle import Frontier, leaf_hash
from neotoma.v1.observation_pb2 import OBSERVATION_KIND_LINK, Observation
from neotoma.v1.source_service_pb2 import Source
from neotoma_server.core.arrivals import Arrival, arrival_of, receipt_of
from neotoma_server.core.cursors import first_chain, next_chain
from neotoma_server.core.errors import Refusal
from neotoma_server.core.names import type_of
from neotoma_server.core.records import ERASABLE_KINDS, Record, placeholder_for
from neotoma_server.proofs.damage import Damaged
from neotoma_server.read.view import View
from neotoma_server.store import erasures, log, sources, stored_writes, tables
from neotoma_server.store.stored_writes import StoredWrite

_SOURCES_PER_QUERY = 100


class LogChecks:
    def __init__(self, view: View) -> None:
        self._view = view
        self._frontier = Frontier()
        self._chain = first_chain(view.instance.instance_id, view.space)
        self._schema_position = 0
        self._recorded_at_us = 0
        # By entity, for the page at hand.
        self._erased_until_us: dict[str, int] = {}
        self._cited: dict[str, int] = {}

    def run(self) -> Iterator[int]:
        """Yields the position that it has reached."""
        view = self._view
        has_erasures = erasures.count(view.connection, view.space) > 0
        for page in stored_writes.pages(view.connection, view.space, log.END_OF_ANY_LOG):
            if has_erasures:
                self._load_erasures(page)
            for write in page:
                self._check_write(write)
            self._check_citations()
            yield self._frontier.size
        self._check_end()

    def _load_erasures(self, page: list[StoredWrite]) -> None:
        rows = [row for write in page for row in write.observations]
        ends = {end for row in rows for end in (row.entity_id, row.target) if end}
        self._erased_until_us = erasures.erased_until_us(
            self._view.connection, self._view.space, ends
        )

    def _check_write(self, write: StoredWrite) -> None:
        row, position = write.row, self._frontier.size + 1
        if row.position != position or not write.observations:
            raise Damaged("A write is missing or out of place.", position=position)
        try:
            accepted = write.accepted({})
            arrival = arrival_of(accepted, receipt_of(accepted), self._view.space)
        except Refusal as refusal:
            raise Damaged(refusal.message, position=position) from None
        except DecodeError:
            raise Damaged("The header cannot be decoded.", position=position) from None
        if not _describes(write, arrival) or row.recorded_at_us <= self._recorded_at_us:
            raise Damaged("The row of a write differs from its signed bytes.", position=position)
        self._recorded_at_us = row.recorded_at_us
        receipt_hash = sha256(accepted.receipt.receipt).digest()
        for observation in write.observations:
            self._check_observation(write, arrival, receipt_hash, observation)

    def _check_observation(
        self, write: StoredWrite, arrival: Arrival, receipt_hash: bytes, row: Any
    ) -> None:
        position, index, body = self._frontier.size + 1, row.write_index, write.body(row)
        if row.position != position or not 0 <= index < len(arrival.receipt.resolutions):
            raise Damaged("An observation is missing or out of place.", position=position)
        if body and sha256(body).digest() != arrival.header.observation_hashes[index]:
            raise Damaged("An observation does not match its signed hash.", position=position)
        record = _record_of(arrival, row, body)
        self._check_erasure(record, is_blank=not body)

        self._chain = next_chain(self._chain, record.observation_id)
        subtree = self._frontier.add(leaf_hash(receipt_hash, index, write.row.recorded_at_us))
        if (row.chain, row.subtree) != (self._chain, subtree):
            message = "The tree was not built from this observation: it was moved or replaced."
            raise Damaged(message, position=position)
        expected = log.observation_row(
            self._view.space, record, row.write_position, self._chain, subtree, body
        )
        if expected[1:-1] != tuple(row)[:-1]:
            message = "The row of an observation differs from its signed bytes."
            raise Damaged(message, position=position)
        if record.observation.HasField("schema"):
            self._schema_position = position
        # A peer's sources may not have come, but this instance checked those cited here.
        if (
            row.source_id
            and write.row.origin == self._view.instance.instance_id
            and not write.row.via
        ):
            self._cited.setdefault(row.source_id, position)

    def _check_erasure(self, record: Record, is_blank: bool) -> None:
        is_erased = (
            bool(self._erased_until_us)
            and record.kind in ERASABLE_KINDS
            and any(
                record.write.accepted_at_us <= self._erased_until_us.get(end, 0)
                for end in (record.entity_id, record.to_entity_id)
            )
        )
        if is_blank and not is_erased:
            raise Damaged(
                "An observation is blank, and nothing erased it.", position=record.position
            )
        if is_erased and not is_blank:
            raise Damaged("An observation was erased, and is back.", position=record.position)

    def _check_citations(self) -> None:
        connection, space, cited = self._view.connection, self._view.space, self._cited
        missing = cited.keys() - sources.existing(connection, space, cited)
        for source_id in sorted(missing - erasures.erased_sources(connection, space, missing)):
            message = f"The source that position {cited[source_id]} cites is missing."
            raise Damaged(message, source_id=source_id)
        cited.clear()

    def _check_end(self) -> None:
        view, size = self._view, self._frontier.size
        if stray := log.stray_position(view.connection, view.space, size):
            raise Damaged(
                "An observation is missing or out of place.", position=min(stray, size + 1)
            )
        if view.head.position != size:
            message = f"The log ends at {size}, and its head at {view.head.position}."
            raise Damaged(message, position=min(size, view.head.position) + 1)
        end = (self._chain, self._frontier.packed(), self._schema_position, self._recorded_at_us)
        if view.head != log.Head(view.space, size, *end):
            raise Damaged("The head of the log was not made from it.", position=max(size, 1))


def _describes(write: StoredWrite, arrival: Arrival) -> bool:
    return replace(write.context, recorded_at_us=0) == arrival.write


def _record_of(arrival: Arrival, row: Any, body: bytes) -> Record:
    """From what is signed, except for the kind of an erased observation."""
    resolution = arrival.receipt.resolutions[row.write_index]
    entity_id, to_entity_id = resolution.entity_id, resolution.to_entity_id
    if body:
        observation = Observation.FromString(body)
    else:
        kind = OBSERVATION_KIND_LINK if to_entity_id else row.kind
        observation = placeholder_for(type_of(entity_id), kind)
    observation_id = observation_id_of(arrival.write.write_id, row.write_index, entity_id)
    return Record(
        row.position,
        observation_id,
        entity_id,
        observation,
        arrival.write,
        row.write_index,
        to_entity_id,
    )


def check_sources(view: View) -> Iterator[None]:
    """Yields after each."""
    after = ""
    while page := sources.in_id_order(
        view.connection, view.space, tables.sources.c.source_id > after, None, _SOURCES_PER_QUERY
    ):
        erased = erasures.erased_sources(view.connection, view.space, [s.source_id for s in page])
        for source in page:
            if source.source_id in erased:
                raise Damaged("The source was erased, and is back.", source_id=source.source_id)
            _check_content(view, source)
            yield
        after = page[-1].source_id


def _check_content(view: View, source: Source) -> None:
    digest, size_bytes = sha256(), 0
    for number in range(sources.piece_count(source)):
        content = sources.piece(view.connection, view.space, source.source_id, number) or b""
        digest.update(content)
        size_bytes += len(content)
        if not content:
            break
    if (digest.hexdigest(), size_bytes) != (source.source_id, source.size_bytes):
        raise Damaged("The source's content does not match its ID.", source_id=source.source_id)
