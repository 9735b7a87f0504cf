"""A file that appears whole or not at all."""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TypeAlias

from neotoma._protocol.errors import invalid

Destination: TypeAlias = str | os.PathLike[str] | IO[bytes]

PRIVATE = 0o600


class Output(ExitStack):
    """A path is written beside itself until `commit`. An open file is written to directly.

    Without a `mode`, a path gets that of the file that it replaces, or the usual one.
    """

    def __init__(self, destination: Destination, overwrite: bool, mode: int | None = None) -> None:
        super().__init__()
        self._destination = destination
        self._overwrite = overwrite
        self._mode = mode
        self._label = label_of(destination, "to")

    def begin(self) -> None:
        destination = self._destination
        with file_errors(self._label):
            if isinstance(destination, str | os.PathLike):
                self._begin_beside(Path(destination))
            elif isinstance(destination, io.TextIOBase) or not hasattr(destination, "write"):
                raise invalid("to", "Expected a path, or a file opened in binary mode.")
            else:
                self._file: IO[bytes] = destination

    def write(self, content: bytes) -> None:
        with file_errors(self._label):
            self._file.write(content)

    def commit(self) -> None:
        with file_errors(self._label):
            self._file.flush()
            if isinstance(self._destination, str | os.PathLike):
                self._move_to(Path(self._destination))

    def _begin_beside(self, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise invalid(self._label, "It is not a regular file.", "INVALID_FILE")
        if os.path.lexists(path) and not self._overwrite:
            raise FileExistsError
        self._partial = path.parent / f".neotoma-{os.urandom(8).hex()}.partial"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(self._partial, flags, self._mode or 0o666)
        self.callback(self._partial.unlink, missing_ok=True)
        self._file = self.enter_context(os.fdopen(descriptor, "wb"))
        if path.exists() and not self._mode:
            shutil.copymode(path, self._partial)

    def _move_to(self, path: Path) -> None:
        os.fsync(self._file.fileno())
        self._file.close()
        if not self._overwrite:
            path.touch(exist_ok=False)  # Fails if a file has appeared meanwhile.
        self._partial.replace(path)


def label_of(file: object, parameter: str) -> str:
    return os.fspath(file) if isinstance(file, str | os.PathLike) else parameter


@contextmanager
def file_errors(label: str) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        description = "The file exists. Choose another name, or ask to overwrite it."
        raise invalid(label, description, "FILE_EXISTS") from None
    except BrokenPipeError:  # A command ends quietly on this.
        raise
    except (OSError, ValueError) as error:  # ValueError: a closed file, or a NUL in a path.
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise invalid(label, f"{cause}.", "INVALID_FILE") from None
