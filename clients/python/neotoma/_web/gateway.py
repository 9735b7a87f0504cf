"""The one connection to the server, and the identities under which requests use it.

The server's streams, of events and of sources, are passed on as HTTP responses. Each waits for the
stream's first message, so that a refusal still gets its own status.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Concatenate, ParamSpec, TypeVar
from urllib.parse import quote

from google.protobuf.message import Message
from starlette.responses import Response, StreamingResponse

from neotoma import AsyncStream
from neotoma._client.connection import Metadata, Session
from neotoma._client.events import WATCH
from neotoma._client.runners import AsyncRunner
from neotoma._client.sources import DOWNLOAD
from neotoma._client.steps import Method, Operation, Receive, exchange, handshake
from neotoma._documents.results import error_document, printable, to_json
from neotoma._protocol.errors import NeotomaError
from neotoma.v1.event_service_pb2 import WatchRequest, WatchResponse
from neotoma.v1.source_service_pb2 import DownloadSourceRequest

P = ParamSpec("P")
T = TypeVar("T")
Reply = TypeVar("Reply", bound=Message)

# Far above any real token, and below what gRPC allows in metadata.
_MAX_AUTHORIZATION_CHARACTERS = 4096


class Gateway(AsyncRunner):
    def as_itself(self) -> "Caller":
        self.session.may_retry = False  # The page says at once that the server is down.
        return Caller(self, self.session)

    async def as_bearer(self, authorization: str | None, space: str = "") -> "Caller":
        """A token goes only to the instance that is pinned for the server's address."""
        if not self.session.instance_id:
            await self._run(handshake(self.session))
        return Caller(self, _BorrowedSession(self.session, authorization, space))

    def end_streams(self) -> None:
        for stream in list(self._streams):
            stream.close()


@dataclass(frozen=True, slots=True)
class Caller:
    gateway: Gateway
    session: Session

    async def ask(
        self,
        operation: Callable[Concatenate[Session, P], Operation[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        return await self.gateway._run(operation(self.session, *args, **kwargs))

    async def drain(self, operation: Operation[T]) -> T:
        """For an operation that reads a stream to its end."""
        return await self.gateway._run_drained(operation)

    async def stream(self, method: Method[Reply], request: Message) -> AsyncGenerator[Reply, None]:
        """Does not reconnect: the HTTP caller does, with a token that is still good."""
        stream: AsyncStream[Any] = AsyncStream(self.gateway)
        step: Operation[Any] = exchange(self.session, method, request)
        try:
            while (response := await self.gateway._run(step, stream._perform)) is not None:
                yield response
                step = _receive()
        finally:
            stream.close()


class _BorrowedSession(Session):
    """Passes on what a caller sent. Like a guest's, it has no key to fall back on."""

    # An unsigned write that was sent twice would be stored twice.
    may_retry = False

    def __init__(self, own: Session, authorization: str | None, space: str) -> None:
        super().__init__(
            own.address, None, space or own.space, own.data_dir, None, own.timeout_seconds, True
        )
        self.instance_id = own.instance_id
        if authorization and not _fits_in_metadata(authorization):
            message = "The Authorization header is not a token. `neotoma token` prints one."
            raise NeotomaError("UNAUTHENTICATED", "TOKEN_INVALID", message)
        self._authorization = authorization

    def credentials(self) -> Metadata:
        return (("authorization", self._authorization),) if self._authorization else ()


async def server_sent_events(
    caller: Caller, request: WatchRequest, frames_of: Callable[[WatchResponse], Iterable[str]]
) -> Response:
    responses = caller.stream(WATCH, request)
    first = await anext(responses)

    async def body() -> AsyncIterator[str]:
        async with aclosing(responses):
            yield "retry: 1000\n" + "".join(frames_of(first))
            try:
                async for response in responses:
                    yield "".join(frames_of(response))
            except NeotomaError as error:
                yield f"event: failure\ndata: {to_json(error_document(error))}\n\n"

    # The header stops nginx from holding events back.
    return StreamingResponse(body(), 200, {"X-Accel-Buffering": "no"}, "text/event-stream")


async def download(caller: Caller, source_id: str) -> Response:
    """Always an attachment of no known type, so that no browser shows or runs it."""
    request = DownloadSourceRequest(space=caller.session.space, source_id=source_id)
    responses = caller.stream(DOWNLOAD, request)
    first = await anext(responses)

    async def body() -> AsyncIterator[bytes]:
        # The last piece waits for the check, so that damaged content never arrives whole.
        held, digest = first.content, sha256(first.content)
        async with aclosing(responses):
            async for response in responses:
                yield held
                held = response.content
                digest.update(held)
        if digest.hexdigest() != source_id:
            raise NeotomaError("DATA_LOSS", "DAMAGED", f"Source {source_id} fails its hash.")
        yield held

    name = quote(printable(first.source.name) or source_id, safe="")
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{name}",
        "Content-Length": str(first.source.size_bytes),
    }
    return StreamingResponse(body(), 200, headers, "application/octet-stream")


def _fits_in_metadata(text: str) -> bool:
    return text.isascii() and text.isprintable() and len(text) <= _MAX_AUTHORIZATION_CHARACTERS


def _receive() -> Operation[Any]:
    return (yield Receive())
