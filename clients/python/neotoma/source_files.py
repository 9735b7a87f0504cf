"""The local end of a source's upload or download, a piece at a time."""

import io
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path
from typing import IO, TypeAlias

from neotoma.errors import NeotomaError, invalid
from neotoma.limits import MAX_SOURCE_BYTES
from neotoma.output_files import Destination, Output, file_errors, label_of

Content: TypeAlias = str | os.PathLike[str] | bytes | IO[bytes]

_PIECE_BYTES = 1024 * 1024


class Upload(ExitStack):
    """Content that is read once for its hash, and again for each attempt to send it."""

    def __init__(self, content: Content) -> None:
        super().__init__()
        self._content = content
        self._label = label_of(content, "content")
        self._lock = threading.Lock()  # An abandoned attempt may still be reading.
        self.source_id = ""
        self.size_bytes = 0
        self.failure: NeotomaError | None = None

    def measure(self) -> None:
        with file_errors(self._label):
            self._file = given = self._opened()
            if not given.seekable():
                self._file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._start = self._file.tell()
            digest = sha256()
            while piece := given.read(_PIECE_BYTES):
                self.size_bytes += len(piece)
                if self.size_bytes > MAX_SOURCE_BYTES:
                    description = f"A source holds at most {MAX_SOURCE_BYTES // 2**20} MiB."
                    raise invalid(self._label, description, "LIMIT_EXCEEDED")
                digest.update(piece)
                if self._file is not given:
                    self._file.write(piece)
            self.source_id = digest.hexdigest()

    def pieces(self) -> Iterator[bytes]:
        """gRPC would hide an exception, so a failure to read ends the pieces and is kept."""
        try:
            for offset in range(0, self.size_bytes, _PIECE_BYTES):
                with self._lock, file_errors(self._label):
                    self._file.seek(self._start + offset)
                    piece = self._file.read(min(_PIECE_BYTES, self.size_bytes - offset))
                yield piece
        except NeotomaError as error:
            self.failure = error

    def _opened(self) -> IO[bytes]:
        content = self._content
        if isinstance(content, bytes | bytearray | memoryview):
            return io.BytesIO(content)
        if isinstance(content, str | os.PathLike):
            return self.enter_context(Path(content).open("rb"))
        if isinstance(content, io.TextIOBase) or not hasattr(content, "read"):
            raise invalid("content", "Expected a path, bytes, or a file opened in binary mode.")
        return content


class Download(Output):
    """Nothing reaches the destination until the whole content has matched its hash."""

    def __init__(self, destination: Destination, overwrite: bool) -> None:
        super().__init__(destination, overwrite)
        self._digest = sha256()

    def begin(self) -> None:
        super().begin()
        if self._file is self._destination:
            spool = tempfile.SpooledTemporaryFile(_PIECE_BYTES)  # noqa: SIM115
            self._file = self.enter_context(spool)

    def add(self, piece: bytes) -> None:
        self._digest.update(piece)
        self.write(piece)

    def finish(self, source_id: str) -> None:
        if self._digest.hexdigest() != source_id:
            message = f"What arrived of source {source_id} does not match its hash. Try again."
            raise NeotomaError("DATA_LOSS", "HASH_MISMATCH", message)
        if not isinstance(self._destination, str | os.PathLike):
            with file_errors(self._label):
                self._file.seek(0)
                shutil.copyfileobj(self._file, self._destination)
        self.commit()
