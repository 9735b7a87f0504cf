"""The file to import: a private copy, and that copy's text."""

import io
import os
import re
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
from neotoma._importers.refusals import Remedy, refusal
from neotoma._protocol.errors import excerpt
from neotoma._protocol.limits import MAX_SOURCE_BYTES

CHUNK_BYTES = 1 << 20

# What a file is, by how it begins, and what to do with it.
_UNPACK = "Unpack it, and import what it holds."
_NOT_TEXT = {
    rb"%PDF-": "a PDF, not a table. To store its text, import it without options.",
    rb"\xd0\xcf\x11\xe0": "an old or locked Office file, such as .xls. Save it as CSV.",
    rb"PK\x03\x04": f"a ZIP archive. {_UNPACK}",
    rb"\x1f\x8b": f"compressed with gzip. {_UNPACK}",
    rb"BZh\d1AY": f"compressed with bzip2. {_UNPACK}",
    rb"\xfd7zXZ": f"compressed with xz. {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"compressed with Zstandard. {_UNPACK}",
    rb"7z\xbc\xaf": f"a 7-Zip archive. {_UNPACK}",
    rb".{257}ustar[\0 ]": f"a tar archive. {_UNPACK}",
    rb"SQLite format 3\0": "a SQLite database. Export a table as CSV.",
    rb"PAR1[\0-\x08\x0e-\x1f]": "a Parquet file. Give --format parquet.",
    rb"ARROW1\0": "an Arrow file. Save it as Parquet.",
    rb"Obj\x01": "an Avro file. Save it as Parquet or JSON.",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "a picture. `neotoma source add` keeps it as it is.",
}
_ADVICE = "Name its encoding with --encoding"


def bad_file(description: str, assumption: str = "", **changes: Any) -> NeotomaError:
    """`changes` to the options would settle it, as in a `Remedy`."""
    return refusal(Remedy("", description, "INVALID_FILE", changes, assumption))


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
            changes = {"keep_file": False}
            raise refusal(Remedy(self.name, f"{problem}. {advice}", "LIMIT_EXCEEDED", changes))
        return {self.source_id: Attachment(self.name, self.open)}


class Text:
    """A copy as text, which can be read any number of times. A byte-order mark may begin it."""

    def __init__(self, file: Copy, encoding: str | None) -> None:
        self.file = file
        start = file.open().peek()
        for pattern, what in _NOT_TEXT.items():
            if re.match(pattern, start, re.DOTALL):
                raise bad_file(f"The file is {what}")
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

    def lines(self, *, keep_ends: bool = False) -> Iterator[str]:
        """Each ends in a line feed, unless its own end is to be kept."""
        number, newline = 1, "" if keep_ends else None
        try:
            for line in io.TextIOWrapper(self.file.open(), self._encoding, newline=newline):
                yield line
                number += 1
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):  # It comes from reading ahead.
                number += error.object[: error.start].count(b"\n")
            raise bad_file(f"Line {number} is not {self._encoding}. {_ADVICE}.") from None

    def pieces(self) -> Iterator[str]:
        """For a file whose one line may be all of it."""
        reader = io.TextIOWrapper(self.file.open(), self._encoding)
        try:
            while piece := reader.read(CHUNK_BYTES):
                yield piece
        except UnicodeError:
            raise bad_file(f"It is cut off, or is not {self._encoding}. {_ADVICE}.") from None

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
