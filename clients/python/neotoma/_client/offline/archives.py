"""Checks an archive a part at a time, from a file or from a server, and unpacks a checked one.

The log is held to the rule of erasure: what an erasure reaches is blank, and nothing else is. An
erasure reaches the facts, corrections and links, from or to its entity, that were accepted up to
its own receipt's time, or else just the one of its entity's that it names. It comes after them in
the log, so the verdict must wait for the end. Until then their IDs wait in a temporary database,
which keeps memory flat.
"""

import re
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from hashlib import sha256
from typing import IO, Any, NamedTuple

from neotoma._client.offline.checkpoints import (
    Checkpoint,
    Envelope,
    Unsound,
    checked_checkpoint,
    instance_key_from,
    microseconds,
    newer_format,
    rewritten,
    rolled_back,
)
from neotoma._client.offline.part_files import ARCHIVE, Origin, PartReader, cut_short
from neotoma._protocol.errors import NeotomaError, excerpt
from neotoma._protocol.identity import observation_id_of
from neotoma._protocol.keys import is_signed_by
from neotoma._protocol.limits import MAX_WRITE_BYTES, MAX_WRITE_OBSERVATIONS
from neotoma._protocol.merkle import Frontier
from neotoma._protocol.signing import ARCHIVE_TAG, FORMAT_VERSION, description_of
from neotoma.v1.archive_service_pb2 import ArchiveEnd, ArchivePart, ArchiveStart
from neotoma.v1.proof_pb2 import LoggedWrite
from neotoma.v1.source_service_pb2 import Source
from neotoma.v1.write_pb2 import AcceptedWrite, Receipt

# The stage, how far it has come, and how far it will go if that is known.
Progress = Callable[[str, int, int | None], None]

_SOURCE_ID = re.compile("[0-9a-f]{64}")
_MAY_FOLLOW: dict[str | None, tuple[str, ...]] = {
    None: ("start",),
    "start": ("write", "source", "end"),
    "write": ("write", "source", "end"),
    "source": ("content", "source", "end"),
    "content": ("content", "source", "end"),
    "end": (),
}

ERASABLE_STATEMENTS = frozenset({"facts", "correction", "link"})


@dataclass(frozen=True, slots=True)
class Archive:
    """What a sound archive holds: the log up to its checkpoint, and sources."""

    checkpoint: Checkpoint
    public_key: bytes
    # Observations that erase something, and observations that have been erased.
    erasures: int
    erased: int
    sources: int


def check_archive(
    file: Origin, public_key: bytes | str | None = None, *, on_progress: Progress | None = None
) -> Archive:
    """Needs no server. Without `public_key`, it takes the archive's word for who made it."""
    key = None if public_key is None else instance_key_from(public_key)
    with PartReader(ARCHIVE, file) as parts, ArchiveCheck(key, on_progress=on_progress) as check:
        parts.open()
        check.add(parts)
        return check.result()


class ArchiveCheck(ExitStack):
    """Raises at the first fault. The log must extend `kept`, if there is one."""

    def __init__(
        self,
        public_key: bytes | None,
        kept: Checkpoint | None = None,
        on_progress: Progress | None = None,
    ) -> None:
        super().__init__()
        self._public_key = public_key
        self._kept = kept
        self._on_progress = on_progress or (lambda *_: None)
        self._last_kind: str | None = None
        self._tree = Frontier()
        self._root_at_kept = self._tree.root()
        self._ledger = ErasureLedger()
        self.callback(self._ledger.close)
        self._erasures = self._erased = self._sources = 0
        self._descriptions = sha256()

    @property
    def is_complete(self) -> bool:
        return self._last_kind == "end"

    def add(self, parts: Iterable[ArchivePart]) -> None:
        for part in parts:
            kind = part.WhichOneof("part")
            if kind not in _MAY_FOLLOW[self._last_kind]:
                raise Unsound("A part of the archive is unknown or out of place.")
            if kind in ("source", "end"):
                is_after_log = self._last_kind in ("start", "write")
                self._end_log() if is_after_log else self._end_source()
            self._last_kind = kind
            getattr(self, f"_add_{kind}")(getattr(part, str(kind)))

    def result(self) -> Archive:
        if not self.is_complete:
            raise cut_short()
        counts = self._erasures, self._erased, self._sources
        return Archive(self.checkpoint, self.start.instance_key, *counts)

    def _add_start(self, start: ArchiveStart) -> None:
        if start.format_version > FORMAT_VERSION:
            raise newer_format(
                f"The archive has format {start.format_version}, and this version of Neotoma "
                f"reads {FORMAT_VERSION}. Upgrade it."
            )
        self.start = start
        key = self._public_key or start.instance_key
        self.checkpoint = checked_checkpoint(start.checkpoint, key)
        if (start.format_version, start.instance_key) != (FORMAT_VERSION, key):
            raise Unsound("The start of the archive has been altered.")

    def _add_write(self, write: LoggedWrite) -> None:
        first, indexes = self._tree.size + 1, write.indexes[:]
        if write.position != first or self._tree.size + len(indexes) > self.checkpoint.position:
            raise Unsound("A write is missing or out of place.", position=first)
        space, kept_position = self.checkpoint.space, self._kept and self._kept.position
        envelope = Envelope(write.accepted, write.recorded_at, space, indexes, first)
        resolutions = envelope.receipt.resolutions
        accepted_at_us = microseconds(envelope.receipt.accepted_at)
        erasables: list[Erasable] = []
        for position, index in enumerate(indexes, first):
            observation, found = envelope.observation(index, position), resolutions[index]
            if observation is None or observation.WhichOneof("statement") in ERASABLE_STATEMENTS:
                ends, is_blank = (found.entity_id, found.to_entity_id), observation is None
                own_id = observation_id_of(envelope.receipt.write_id, index, found.entity_id)
                itself = f"{found.entity_id} {own_id}"
                erasables.append((position, *ends, itself, accepted_at_us, is_blank))
                self._erased += is_blank
            elif observation.HasField("erase"):
                erased_id = found.entity_id or observation.erase.source_id
                if observation.erase.observation_id:
                    erased_id += f" {observation.erase.observation_id}"
                self._ledger.add_erasure(erased_id, accepted_at_us)
                self._erasures += 1
            self._tree.add(envelope.leaf(index))
            if position == kept_position:
                self._root_at_kept = self._tree.root()
        self._ledger.add_erasables(erasables)
        self._on_progress("log", self._tree.size, self.checkpoint.position)

    def _end_log(self) -> None:
        size, kept = self._tree.size, self._kept
        if size != self.checkpoint.position:
            raise Unsound("A write is missing or out of place.", position=size + 1)
        if self._erasures or self._erased:
            self._ledger.check()
        if self._tree.root() != self.checkpoint.root_hash:
            raise Unsound("The log is not its checkpoint's: something was moved or replaced.")
        if kept and size < kept.position:
            raise rolled_back(kept, size)
        if kept and self._root_at_kept != kept.root_hash:
            raise rewritten(kept)

    def _add_source(self, source: Source) -> None:
        if not _SOURCE_ID.fullmatch(source.source_id):
            raise Unsound(f"{excerpt(source.source_id)} is not the ID of a source.")
        if self._ledger.has_erasure_of(source.source_id):
            raise Unsound("The source was erased, and is back.", source_id=source.source_id)
        if "\0" in source.name + source.media_type:  # It would blur the signed description.
            raise Unsound("The source's name has been altered.", source_id=source.source_id)
        self._source, self._content, self._size_bytes = source, sha256(), 0
        self._descriptions.update(description_of(source))

    def _add_content(self, piece: bytes) -> None:
        self._content.update(piece)
        self._size_bytes += len(piece)
        if self._size_bytes > self._source.size_bytes:
            self._end_source()

    def _end_source(self) -> None:
        source = self._source
        if (self._content.hexdigest(), self._size_bytes) != (source.source_id, source.size_bytes):
            raise Unsound("The source's content does not match its ID.", source_id=source.source_id)
        self._sources += 1
        self._on_progress("sources", self._sources, None)

    def _add_end(self, end: ArchiveEnd) -> None:
        signed = ARCHIVE_TAG + end.sources_hash + self.start.checkpoint.checkpoint
        if not is_signed_by(self.start.instance_key, signed, end.signature):
            raise Unsound("The end of the archive does not match the instance's signature.")
        if end.sources_hash != self._descriptions.digest():
            raise Unsound("A source has been added, renamed or left out.")


# The position, both ends, its entity with its own ID, when it was accepted, and if it is blank.
Erasable = tuple[int, str, str, str, int, bool]

_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE erasables (
        position INTEGER PRIMARY KEY, near, far, itself, accepted_at_us, is_blank
    );
    CREATE TABLE erasures (erased_id TEXT, until_us, PRIMARY KEY (erased_id, until_us));
"""
_FIRST_BREACH = """
    SELECT position, is_blank FROM erasables
    WHERE is_blank != EXISTS (
        SELECT 1 FROM erasures WHERE erased_id IN (near, far, itself) AND until_us >= accepted_at_us
    )
    ORDER BY position LIMIT 1
"""


class ErasureLedger:
    def __init__(self) -> None:
        # An AsyncClient calls from one thread after another.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_TABLES)

    def close(self) -> None:
        self._database.close()

    def add_erasables(self, erasables: Iterable[Erasable]) -> None:
        self._add("INSERT INTO erasables VALUES (?, ?, ?, ?, ?, ?)", erasables)

    def add_erasure(self, erased_id: str, accepted_at_us: int) -> None:
        """The ID is a source's, an entity's, or an entity's and then its observation's."""
        self._add("INSERT OR IGNORE INTO erasures VALUES (?, ?)", [(erased_id, accepted_at_us)])

    def has_erasure_of(self, erased_id: str) -> bool:
        found = self._database.execute("SELECT 1 FROM erasures WHERE erased_id = ?", [erased_id])
        return found.fetchone() is not None

    def check(self) -> None:
        if breach := self._database.execute(_FIRST_BREACH).fetchone():
            position, is_blank = breach
            problem = "is blank, and nothing erased it" if is_blank else "was erased, and is back"
            raise Unsound(f"An observation {problem}.", position=position)

    def _add(self, statement: str, rows: Iterable[tuple[Any, ...]]) -> None:
        try:
            self._database.executemany(statement, rows)
        except sqlite3.OperationalError as error:
            message = f"Cannot write a temporary file: {error}. TMPDIR says where it goes."
            raise NeotomaError("RESOURCE_EXHAUSTED", "TEMPORARY_FILE", message) from None


@dataclass(slots=True)
class Batch:
    """Whole writes. Together they are no larger than one write may be, unless there is just one."""

    writes: list[AcceptedWrite] = field(default_factory=list)
    last_position: int = 0
    observations: int = 0
    size_bytes: int = 0

    def has_room_for(self, write: LoggedWrite) -> bool:
        return (
            self.observations + len(write.indexes) <= MAX_WRITE_OBSERVATIONS
            and self.size_bytes + write.ByteSize() <= MAX_WRITE_BYTES
        )

    def add(self, write: LoggedWrite) -> None:
        self.writes.append(write.accepted)
        self.last_position = write.position + len(write.indexes) - 1
        self.observations += len(write.indexes)
        self.size_bytes += write.ByteSize()


class SpooledSource(NamedTuple):
    source: Source
    # It lasts until the next item is asked for.
    content: IO[bytes]


def unpacked(archive: Iterable[ArchivePart]) -> Iterator[Batch | SpooledSource]:
    parts, batch = iter(archive), Batch()
    for part in parts:
        if batch.writes and not (part.HasField("write") and batch.has_room_for(part.write)):
            yield batch
            batch = Batch()
        if part.HasField("write"):
            batch.add(part.write)
        elif part.HasField("source"):
            with tempfile.TemporaryFile() as content:
                while content.tell() < part.source.size_bytes and (piece := next(parts, None)):
                    content.write(piece.content)
                content.seek(0)
                yield SpooledSource(part.source, content)


def observation_id_at(archive: Iterable[ArchivePart], position: int) -> str | None:
    """What an import into an empty space puts at a position. It leaves out what is erased."""
    for part in archive:
        accepted = part.write.accepted
        held = [index for index in part.write.indexes if accepted.write.observations[index]]
        if position <= len(held):
            receipt, index = Receipt.FromString(accepted.receipt.receipt), held[position - 1]
            return observation_id_of(receipt.write_id, index, receipt.resolutions[index].entity_id)
        position -= len(held)
    return None
