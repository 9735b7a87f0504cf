"""The local end of a source's upload or download, a piece at a time."""

import io
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import IO, TypeAlias

from neotoma.errors import NeotomaError, invalid
from neotoma.limits import MAX_SOURCE_BYTES

Content: TypeAlias = str | os.PathLike[str] | bytes | IO[bytes]
Destination: TypeAlias = str | os.PathLike[str] | IO[bytes]

_PIECE_BYTES = 1024 * 1024


class Upload(ExitStack):
    """Content that is read once for its hash, and again for each attempt to send it."""

    def __init__(self, content: Content) -> None:
        super().__init__()
        self._content = content
        self._label = os.fspath(content) if isinstance(content, str | os.PathLike) else "content"
        self._lock = threading.Lock()  # An abandoned attempt may still be reading.
        self.source_id = ""
        self.size_bytes = 0
        self.failure: NeotomaError | None = None

    def measure(self) -> None:
        with _file_errors(self._label):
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
                with self._lock, _file_errors(self._label):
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


class Download(ExitStack):
    """Nothing reaches the destination until the whole content has matched its hash."""

    def __init__(self, destination: Destination, overwrite: bool) -> None:
        super().__init__()
        self._destination = destination
        self._overwrite = overwrite
        self._digest = sha256()
        self._label = os.fspath(destination) if isinstance(destination, str | os.PathLike) else "to"

    def begin(self) -> None:
        destination = self._destination
        with _file_errors(self._label):
            if isinstance(destination, str | os.PathLike):
                self._begin_beside(Path(destination))
            elif isinstance(destination, io.TextIOBase) or not hasattr(destination, "write"):
                raise invalid("to", "Expected a path, or a file opened in binary mode.")
            else:
                spool = tempfile.SpooledTemporaryFile(_PIECE_BYTES)  # noqa: SIM115
                self._file: IO[bytes] = self.enter_context(spool)

    def add(self, piece: bytes) -> None:
        self._digest.update(piece)
        with _file_errors(self._label):
            self._file.write(piece)

    def finish(self, source_id: str) -> None:
        if self._digest.hexdigest() != source_id:
            message = f"What arrived of source {source_id} does not match its hash. Try again."
            raise NeotomaError("DATA_LOSS", "HASH_MISMATCH", message)
        with _file_errors(self._label):
            if isinstance(self._destination, str | os.PathLike):
                self._move_to(Path(self._destination))
            else:
                self._file.seek(0)
                shutil.copyfileobj(self._file, self._destination)

    def _begin_beside(self, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise invalid(self._label, "It is not a regular file.", "INVALID_FILE")
        if os.path.lexists(path) and not self._overwrite:
            raise FileExistsError
        self._partial = path.parent / f".neotoma-{os.urandom(8).hex()}.partial"
        file = self._partial.open("xb")
        self.callback(self._partial.unlink, missing_ok=True)
        self._file = self.enter_context(file)
        if path.exists():
            shutil.copymode(path, self._partial)

    def _move_to(self, path: Path) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()
        if not self._overwrite:
            path.touch(exist_ok=False)  # Fails if a file has appeared meanwhile.
        self._partial.replace(path)


@contextmanager
def _file_errors(label: str) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        description = "The file exists. Choose another name, or ask to overwrite it."
        raise invalid(label, description, "FILE_EXISTS") from None
    except (OSError, ValueError) as error:  # ValueError: a closed file, or a NUL in a path.
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise invalid(label, f"{cause}.", "INVALID_FILE") from None
