"""Reads an archive that has been checked, in the pieces that an instance takes."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from neotoma.identity import observation_id_of
from neotoma.limits import MAX_WRITE_BYTES, MAX_WRITE_OBSERVATIONS
from neotoma.v1.archive_service_pb2 import ArchivePart
from neotoma.v1.proof_pb2 import LoggedWrite
from neotoma.v1.source_service_pb2 import Source
from neotoma.v1.write_pb2 import AcceptedWrite, Receipt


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
