"""Storing and fetching the files and payloads that observations cite."""

import mimetypes
import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Self

from neotoma.errors import NeotomaError
from neotoma.operations.exchange import exchange
from neotoma.operations.paging import checked_page_size, pages
from neotoma.operations.steps import Method, Operation, Page, Receive, Work
from neotoma.output_files import Destination
from neotoma.session import Session
from neotoma.source_files import Content, Download, Upload
from neotoma.v1 import source_service_pb2 as service
from neotoma.values import checked_text, from_time

_UPLOAD = Method("SourceService/UploadSource", service.UploadSourceResponse, uploads=True)
DOWNLOAD = Method("SourceService/DownloadSource", service.DownloadSourceResponse, streams=True)
_GET = Method("SourceService/GetSource", service.GetSourceResponse)
_LIST = Method("SourceService/ListSources", service.ListSourcesResponse)
_SLOWEST_UPLOAD_BYTES_PER_SECOND = 100_000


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
