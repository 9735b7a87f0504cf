"""The files and payloads that observations cite, stored and fetched a piece at a time."""

import io
import mimetypes
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import IO, Self, TypeAlias

from neotoma._client.connection import Session
from neotoma._client.output_files import Destination, Output, file_errors, label_of
from neotoma._client.steps import (
    Method,
    Operation,
    Page,
    Receive,
    Work,
    checked_page_size,
    exchange,
    pages,
)
from neotoma._client.values import checked_text, from_time
from neotoma._protocol.errors import NeotomaError, invalid
from neotoma._protocol.limits import MAX_SOURCE_BYTES
from neotoma.v1 import source_service_pb2 as service

_UPLOAD = Method("SourceService/UploadSource", service.UploadSourceResponse, uploads=True)
DOWNLOAD = Method("SourceService/DownloadSource", service.DownloadSourceResponse, streams=True)
_GET = Method("SourceService/GetSource", service.GetSourceResponse)
_LIST = Method("SourceService/ListSources", service.ListSourcesResponse)
_SLOWEST_UPLOAD_BYTES_PER_SECOND = 100_000
_PIECE_BYTES = 1024 * 1024

Content: TypeAlias = str | os.PathLike[str] | bytes | IO[bytes]


@dataclass(frozen=True, slots=True)
class Source:
    source_id: str  # The SHA-256 of the content, in hex.
    size_bytes: int
    name: str
    media_type: str
    recorded_at: datetime

    @classmethod
    def from_message(cls, message: service.Source) -> Self:
        return cls(
            message.source_id,
            message.size_bytes,
            message.name,
            message.media_type,
            from_time(message.recorded_at),
        )


@dataclass(frozen=True, slots=True)
class UploadResult:
    source_id: str
    size_bytes: int


def upload_source(
    session: Session, content: Content, *, name: str | None = None, media_type: str | None = None
) -> Operation[UploadResult]:
    """Store a path's content, bytes, or the rest of a binary file. The same is stored once.

    A path gives the default `name`, and the name gives the default `media_type`.
    """
    if name is None and isinstance(content, str | os.PathLike):
        name = os.fsencode(os.path.basename(content)).decode(errors="replace")
    name = checked_text(name or "", "name")
    if media_type is None:
        guessed, compression = mimetypes.guess_type(f"/{name}")  # The slash: it is not a URL.
        media_type = None if compression else guessed
    heading = service.UploadSourceRequest(
        space=session.space, name=name, media_type=checked_text(media_type or "", "media_type")
    )
    with Upload(content) as upload:
        yield Work(upload.measure)
        heading.source_id = upload.source_id

        def requests() -> Iterator[bytes]:
            yield heading.SerializeToString()
            for piece in upload.pieces():
                yield service.UploadSourceRequest(content=piece).SerializeToString()

        extra_seconds = upload.size_bytes / _SLOWEST_UPLOAD_BYTES_PER_SECOND
        try:
            response = yield from exchange(session, _UPLOAD, requests, extra_seconds)
        except NeotomaError as error:
            raise upload.failure or error from None
    return UploadResult(response.source_id, response.size_bytes)


def download_source(
    session: Session, source_id: str, to: Destination, *, overwrite: bool = False
) -> Operation[Source]:
    """Write a source's content to a path or a binary file, once it has matched its hash."""
    request = service.DownloadSourceRequest(
        space=session.space, source_id=checked_text(source_id, "source_id")
    )
    with Download(to, overwrite) as download:
        yield Work(download.begin)
        response = first = yield from exchange(session, DOWNLOAD, request)
        while response is not None:
            yield Work(partial(download.add, response.content))
            response = yield Receive(session.timeout_seconds)
        yield Work(partial(download.finish, source_id))
    return Source.from_message(first.source)


def get_source(session: Session, source_id: str) -> Operation[Source]:
    """What is known of a source. Raises SOURCE_NOT_FOUND if there is none."""
    request = service.GetSourceRequest(
        space=session.space, source_id=checked_text(source_id, "source_id")
    )
    return Source.from_message((yield from exchange(session, _GET, request)).source)


def list_sources(session: Session, *, page_size: int = 0) -> Operation[Page[Source]]:
    """Every source, in order of ID."""
    request = service.ListSourcesRequest(
        space=session.space, page_size=checked_page_size(page_size)
    )
    return pages(session, _LIST, request, lambda page: map(Source.from_message, page.sources))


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
