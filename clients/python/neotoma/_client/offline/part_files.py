"""The container of archives and evidence: a line that names the format, then a gzip stream of
protobuf messages, each after its length as a varint.
"""

import gzip
import io
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Generic, TypeAlias, TypeVar

from google.protobuf.message import DecodeError, Message
from google.protobuf.proto import serialize_length_prefixed

from neotoma._client.offline.checkpoints import Unsound, newer_format
from neotoma._client.output_files import PRIVATE, Destination, Output, file_errors, label_of
from neotoma._protocol.errors import NeotomaError, invalid
from neotoma.v1.archive_service_pb2 import ArchivePart
from neotoma.v1.proof_pb2 import EvidencePart

Origin: TypeAlias = str | os.PathLike[str] | IO[bytes]
Part = TypeVar("Part", bound=Message)

_VERSION = 1
# Each part has come in one gRPC reply.
_MAX_PART_BYTES = 4 * 1024 * 1024
_MAX_LENGTH_BYTES = 4
_MAX_LINE_BYTES = 64
_GZIP_WINDOW_BITS = 16 + zlib.MAX_WBITS


@dataclass(frozen=True)
class Format(Generic[Part]):
    noun: str
    prefix: bytes
    part_type: type[Part]

    @property
    def first_line(self) -> bytes:
        return b"%b%d\n" % (self.prefix, _VERSION)

    def starts(self, file: io.BufferedReader) -> bool:
        """Reads nothing away, so it works on a pipe too."""
        return file.peek(len(self.prefix)).startswith(self.prefix)


ARCHIVE = Format("an archive", b"neotoma-archive/", ArchivePart)
EVIDENCE = Format("an evidence file", b"neotoma-evidence/", EvidencePart)


class PartWriter(Output, Generic[Part]):
    def __init__(self, format: Format[Part], to: Destination, overwrite: bool) -> None:
        super().__init__(to, overwrite, PRIVATE)
        self._unwritten = format.first_line  # A refused export writes nothing to a pipe.
        # Hashes and salts do not shrink, so higher levels gain little.
        self._compressor = zlib.compressobj(1, wbits=_GZIP_WINDOW_BITS)

    def add(self, parts: Iterable[Part]) -> None:
        framed = io.BytesIO()
        for part in parts:
            serialize_length_prefixed(part, framed)
        self.write(self._unwritten + self._compressor.compress(framed.getvalue()))
        self._unwritten = b""

    def commit(self) -> None:
        self.write(self._compressor.flush())
        super().commit()


class PartReader(ExitStack, Generic[Part]):
    """Each iteration starts from the first part, so a pipe is copied to a temporary file."""

    def __init__(self, format: Format[Part], origin: Origin) -> None:
        super().__init__()
        self._format = format
        self._origin = origin
        self._label = label_of(origin, "file")

    def open(self) -> None:
        with file_errors(self._label):
            given = self._origin
            if isinstance(given, str | os.PathLike):
                given = self.enter_context(Path(given).open("rb"))  # noqa: SIM115
            elif isinstance(given, io.TextIOBase) or not hasattr(given, "read"):
                raise invalid("file", "Expected a path, or a file opened in binary mode.")
            self._check_first_line(given.readline(_MAX_LINE_BYTES))
            self._file = given
            if not given.seekable():
                self._file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                shutil.copyfileobj(given, self._file)
                self._file.seek(0)
            self._start = self._file.tell()

    def __iter__(self) -> Iterator[Part]:
        with file_errors(self._label):
            self._file.seek(self._start)
            try:
                with gzip.GzipFile(fileobj=self._file, mode="rb") as content:
                    while (encoded := _next_message(content)) is not None:
                        yield self._format.part_type.FromString(encoded)
            except EOFError:
                raise cut_short() from None
            except (gzip.BadGzipFile, zlib.error, DecodeError):
                raise Unsound("The file is damaged or altered: it cannot be decoded.") from None

    def _check_first_line(self, line: bytes) -> None:
        expected, noun = self._format.first_line, self._format.noun
        if line == expected:
            return
        if line and expected.startswith(line):
            raise cut_short()
        version = line.removeprefix(self._format.prefix).strip()
        if version.isdigit() and int(version) > _VERSION and line.startswith(self._format.prefix):
            raise newer_format(
                f"The file has format {int(version)}, and this version of Neotoma reads "
                f"{_VERSION}. Upgrade it."
            )
        if expected.strip() in line.replace(b"\0", b""):
            raise Unsound("The file was altered, as by an editor. Copy it again, as binary.")
        problem = f"It is not {noun} of Neotoma's." if line else "The file is empty."
        raise invalid(self._label, problem, "INVALID_FILE")


def cut_short() -> NeotomaError:
    return NeotomaError("DATA_LOSS", "TRUNCATED", "The file is truncated: its end is missing.")


def _next_message(content: gzip.GzipFile) -> bytes | None:
    size_bytes = 0
    for place in range(_MAX_LENGTH_BYTES):
        if not (byte := content.read(1)):
            if place:
                raise EOFError
            return None
        size_bytes |= (byte[0] & 0x7F) << 7 * place
        if byte[0] < 0x80:
            break
    if byte[0] >= 0x80 or size_bytes > _MAX_PART_BYTES:
        raise DecodeError
    encoded = content.read(size_bytes)
    if len(encoded) < size_bytes:
        raise EOFError
    return encoded
