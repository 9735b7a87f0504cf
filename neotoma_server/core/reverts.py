"""Which observations count for nothing.

State is a function of a set of observations, and a revert takes some out of the set. Whether it
covers one depends only on the two records' signed bytes and receipts, so every instance agrees,
whichever arrives first. Nothing is marked in the log: whatever reduces or replays asks `covering`.

A revert never reaches an erasure, another revert or an unrevert, so no answer here depends on
another. Nor does it reach a built-in schema, which each instance records for itself.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from hashlib import sha256

from neotoma._protocol.signing import SOURCE_TAG
from neotoma.v1.observation_pb2 import OBSERVATION_KIND_REVERT
from neotoma_server.core.kinds import KINDS
from neotoma_server.core.records import Record, WriteContext, lasting_key
from neotoma_server.core.values import microseconds

EARLIEST_US, LATEST_US = -(2**63), 2**63 - 1


@lru_cache(maxsize=256)
def source_hash(name: str) -> bytes:
    return sha256(SOURCE_TAG + name.encode()).digest()


def is_revertible(record: Record) -> bool:
    return KINDS[record.kind].is_revertible and not record.observation.schema.built_in


class Revert:
    """One revert, decoded so that it is quick to ask."""

    def __init__(self, record: Record) -> None:
        statement = record.observation.revert
        selector = self.selector = statement.selector
        self.record = record
        self.revert_id = record.observation_id
        self.entity_types = frozenset(statement.entity_types)
        self.observation_ids = frozenset(statement.observation_ids)
        self.write_ids = frozenset(map(bytes.fromhex, statement.write_ids))
        self.selects = statement.HasField("selector")
        self.selected_types = frozenset(selector.entity_types)
        self.since_us = microseconds(selector.since) if selector.HasField("since") else EARLIEST_US
        self.until_us = microseconds(selector.until) if selector.HasField("until") else LATEST_US
        self._writer = selector.writer_key, selector.writer_name, selector.origin

    @property
    def is_ongoing(self) -> bool:
        return self.selects and self.until_us == LATEST_US

    def covers(self, record: Record) -> bool:
        return self.names(record) and is_revertible(record) and self.may_reach(record)

    def may_reach(self, record: Record) -> bool:
        return not self.entity_types or record.observation.entity_type in self.entity_types

    def names(self, record: Record) -> bool:
        """Whatever its kind."""
        if record.observation_id in self.observation_ids or record.write.write_id in self.write_ids:
            return True
        selector, source = self.selector, record.observation.source
        return (
            self.selects_from(record.write)
            and (not self.selected_types or record.observation.entity_type in self.selected_types)
            and selector.source_id in ("", source.source_id)
            and (not selector.source_hash or selector.source_hash == source_hash(source.name))
        )

    def selects_from(self, write: WriteContext) -> bool:
        key, name, origin = self._writer
        return (
            self.selects
            and self.since_us <= write.accepted_at_us < self.until_us
            and (not key or key == lasting_key(write.writer))
            and (not name or (name == write.writer.name and not write.writer.public_key))
            and (not origin or origin == write.writer.origin)
        )


@dataclass(frozen=True)
class Reverts:
    """A space's reverts and unreverts. Immutable, so that threads and transactions can share it."""

    # In order of position.
    by_id: Mapping[str, Revert] = field(default_factory=dict)
    # By the ID that they name, which may have yet to arrive.
    unreverts: Mapping[str, tuple[Record, ...]] = field(default_factory=dict)

    def after(self, record: Record) -> "Reverts":
        if record.kind == OBSERVATION_KIND_REVERT:
            return Reverts({**self.by_id, record.observation_id: Revert(record)}, self.unreverts)
        revert_id = record.observation.unrevert.revert_id
        of_it = (*self.unreverts.get(revert_id, ()), record)
        return Reverts(self.by_id, {**self.unreverts, revert_id: of_it})

    def undoing(self, revert: Revert) -> Record | None:
        """The latest unrevert that is later than the revert, and confined to the same types."""
        effective = (
            unrevert
            for unrevert in self.unreverts.get(revert.revert_id, ())
            if unrevert.order > revert.record.order
            and set(unrevert.observation.unrevert.entity_types) == revert.entity_types
        )
        return max(effective, key=lambda unrevert: unrevert.order, default=None)

    @cached_property
    def in_force(self) -> tuple[Revert, ...]:
        return tuple(revert for revert in self.by_id.values() if not self.undoing(revert))

    def covering(self, record: Record) -> str:
        """The ID of the first revert in force that covers the record; empty if none does."""
        if not self.in_force:
            return ""
        write, source, by_mark = record.write, record.observation.source, self._by_mark
        marks = (
            record.observation_id,
            write.write_id,
            source_hash(source.name),
            source.source_id,
            lasting_key(write.writer),
            None,
        )
        found = (
            revert
            for mark in marks
            for revert, since_us, until_us in by_mark.get(mark, ())
            if since_us <= write.accepted_at_us < until_us and revert.covers(record)
        )
        first = min(found, key=lambda revert: revert.record.position, default=None)
        return first.revert_id if first else ""

    def differences(self, other: "Reverts") -> set[Revert]:
        """Those that are in force in just one of the two."""
        return set(self.in_force).symmetric_difference(other.in_force)

    def records(self) -> Iterator[Record]:
        yield from (revert.record for revert in self.by_id.values())
        for unreverts in self.unreverts.values():
            yield from unreverts

    @cached_property
    def positions(self) -> frozenset[int]:
        return frozenset(record.position for record in self.records())

    @cached_property
    def _by_mark(self) -> dict[str | bytes | None, list[tuple[Revert, int, int]]]:
        """Those in force, each with a window, under something that all it covers must have.

        So an ordinary write meets next to none of them, however many there are.
        """
        by_mark: dict[str | bytes | None, list[tuple[Revert, int, int]]] = {}
        for revert in self.in_force:
            whenever, selector = (revert, EARLIEST_US, LATEST_US), revert.selector
            for observation_id in revert.observation_ids:
                by_mark.setdefault(observation_id, []).append(whenever)
            for write_id in revert.write_ids:
                by_mark.setdefault(write_id, []).append(whenever)
            if revert.selects:
                mark = selector.source_hash or selector.source_id or selector.writer_key or None
                by_mark.setdefault(mark, []).append((revert, revert.since_us, revert.until_us))
        return by_mark
