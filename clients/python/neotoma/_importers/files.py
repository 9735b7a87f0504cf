"""The file to import: a private copy, and that copy's text."""

import io
import os
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from typing import IO, Any

from neotoma import NeotomaError
from neotoma._encodings import encoding_of
from neotoma._importers.plans import Attachment
from neotoma._protocol.errors import excerpt, invalid
from neotoma._protocol.limits import MAX_SOURCE_BYTES

CHUNK_BYTES = 1 << 20

_NOT_TEXT = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"%PDF-")
_ADVICE = "Name its encoding with --encoding"


def bad_file(description: str) -> NeotomaError:
    return invalid("", description, "INVALID_FILE")


@dataclass(frozen=True, slots=True)
class Copy:
    """An import reads its file more than once. A private copy cannot change in between."""

    name: str
    source_id: str
    size_bytes: int
    _file: IO[bytes]

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(_OwnPosition(self._file))

    def as_attachment(self) -> dict[str, Attachment]:
        if self.size_bytes > MAX_SOURCE_BYTES:
            problem = f"A source holds at most {MAX_SOURCE_BYTES // 2**20} MiB"
            advice = "Give --no-keep-file to import its rows without keeping it."
            raise invalid(self.name, f"{problem}. {advice}", "LIMIT_EXCEEDED")
        return {self.source_id: Attachment(self.name, self.open)}


class Text:
    """A copy as text, which can be read any number of times. A byte-order mark may begin it."""

    def __init__(self, file: Copy, encoding: str | None) -> None:
        self.file = file
        if file.open().peek().startswith(_NOT_TEXT):
            problem = "This is an old or locked workbook, a PDF or an archive"
            raise bad_file(f"{problem}. Save it as CSV.")
        found = encoding or encoding_of(file.open().read())
        try:
            "a".encode(found)
        except (LookupError, UnicodeError):
            raise bad_file(f"{excerpt(found)} is not a text encoding.") from None
        self._encoding = found
        if "\0" in self.start(4096).lstrip().partition("\n")[0]:
            raise bad_file(f"The file begins with NULs, not text. {_ADVICE}, such as utf-16-le.")
        # For the report, so that a wrong guess is not silent.
        self.notes: list[str] = []
        if not encoding and found not in ("ascii", "utf-8", "utf-8-sig"):
            name = found.upper().replace("CP", "Windows-")
            self.notes.append(f"Read as {name}. --encoding chooses another.")

    def lines(self) -> Iterator[str]:
        number = 1
        try:
            for line in io.TextIOWrapper(self.file.open(), self._encoding):
                yield line
                number += 1
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):  # It comes from reading ahead.
                number += error.object[: error.start].count(b"\n")
            raise bad_file(f"Line {number} is not {self._encoding}. {_ADVICE}.") from None

    def start(self, characters: int) -> str:
        """For a guess at what the file holds. `lines` reports what cannot be decoded."""
        reader = io.TextIOWrapper(self.file.open(), self._encoding, errors="replace")
        try:
            return reader.read(characters).lstrip("\ufeff")
        except UnicodeError:  # UTF-16 without its mark.
            return ""


@contextmanager
def copied(source: IO[bytes], name: str) -> Iterator[Copy]:
    with tempfile.TemporaryFile() as file:
        content_hash = sha256()
        while chunk := source.read(CHUNK_BYTES):
            content_hash.update(chunk)
            file.write(chunk)
        # It names the source, so it must not depend on the locale or the file system.
        name = unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))
        yield Copy(name, content_hash.hexdigest(), file.tell(), file)


class _OwnPosition(io.RawIOBase):
    """Lets one reading of a file begin while another is under way."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._file.seek(self._position)
        self._position = self._file.seek(offset, whence)
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._position)
        content = self._file.read(len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)
