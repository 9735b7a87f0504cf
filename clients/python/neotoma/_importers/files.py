"""The file to import, and which format it is in."""

import io
import os
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import PurePath
from typing import IO, Any

from neotoma._importers.encodings import CHUNK_BYTES, evident_encoding
from neotoma._importers.plan import Attachment
from neotoma.errors import invalid
from neotoma.limits import MAX_SOURCE_BYTES

_FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    ".json": "json",
    ".csv": "csv",
}


@dataclass(frozen=True, slots=True)
class Copy:
    """An import reads its file more than once. A private copy cannot change in between."""

    name: str
    source_id: str
    size_bytes: int
    _file: IO[bytes]

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(_OwnPosition(self._file))

    def text(self, encoding: str) -> io.TextIOWrapper:
        return io.TextIOWrapper(self.open(), encoding)

    def as_attachment(self) -> dict[str, Attachment]:
        if self.size_bytes > MAX_SOURCE_BYTES:
            problem = f"A source holds at most {MAX_SOURCE_BYTES // 2**20} MiB"
            advice = "Give --no-keep-file to import its rows without keeping it."
            raise invalid(self.name, f"{problem}. {advice}", "LIMIT_EXCEEDED")
        return {self.source_id: Attachment(self.name, self.open)}

    def likely_format(self) -> str:
        start = self.open().read(4096)
        if start.startswith(b"PK\x03\x04"):
            return "xlsx"
        text = start.decode(evident_encoding(start) or "utf-8", errors="replace")
        named = _FORMATS_BY_SUFFIX.get(PurePath(self.name).suffix.lower())
        if named == "tsv" and "\t" not in text:
            return "csv"
        first = text.lstrip("\ufeff \t\r\n")[:1]
        if named == "jsonl" and first == "[":
            return "json"
        return named or ("json" if first in ("{", "[") else "csv")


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
