"""The one connection to the server, and the identities under which requests use it."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

from google.protobuf.message import Message

from neotoma.async_client import AsyncRunner, AsyncStream
from neotoma.errors import NeotomaError
from neotoma.operations.exchange import exchange, handshake
from neotoma.operations.steps import Method, Operation, Receive, Response
from neotoma.session import Metadata, Session

P = ParamSpec("P")
T = TypeVar("T")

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

    async def stream(
        self, method: Method[Response], request: Message
    ) -> AsyncGenerator[Response, None]:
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


def _fits_in_metadata(text: str) -> bool:
    return text.isascii() and text.isprintable() and len(text) <= _MAX_AUTHORIZATION_CHARACTERS


def _receive() -> Operation[Any]:
    return (yield Receive())
