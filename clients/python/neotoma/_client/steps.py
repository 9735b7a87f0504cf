"""What an operation may ask of a runner, and the requests and lists that are built from that.

There are four steps: `Send`, `Receive`, `Work` and `Pause`. Operations seldom yield `Send`
themselves. `exchange` puts the handshake, the bearer token and retries around one request, and
`pages` follows a list's page tokens.
"""

import math
import random
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from google.protobuf.message import Message

from neotoma._client.connection import Metadata, Session
from neotoma._client.values import checked_integer, checked_text
from neotoma._protocol.errors import NeotomaError
from neotoma.v1.instance_service_pb2 import GetInfoRequest, GetInfoResponse

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Response = TypeVar("Response", bound=Message)
# Gives an upload's encoded requests, afresh for each attempt.
Requests: TypeAlias = Callable[[], Iterator[bytes]]

_RETRY_PAUSES_SECONDS = (0.05, 0.1, 0.3, 0.6, 1.2)
# A server that has never answered is probably not running, and the caller should hear that soon.
_FIRST_CONTACT_PAUSES_SECONDS = (0.1, 0.3)


@dataclass(frozen=True, slots=True)
class Method(Generic[Response]):
    name: str  # Such as "EntityService/GetEntity".
    response_type: type[Response]
    streams: bool = False
    uploads: bool = False
    package: str = "neotoma.v1"
    # Its requests are signed writes, which may share a call. See `batches`.
    is_batchable: bool = False

    @property
    def path(self) -> str:
        return f"/{self.package}.{self.name}"


@dataclass(slots=True)
class Send:
    """Make a call. The result is its response; for a stream, the first one."""

    method: Method[Any]
    request: bytes | Requests
    metadata: Metadata
    timeout_seconds: float | None


@dataclass(slots=True)
class Receive:
    """Wait for the next response of the stream last opened. The result is None if it has ended."""

    timeout_seconds: float | None = None


@dataclass(slots=True)
class Work:
    """Do something that blocks, and get its result. An AsyncClient does it in a thread."""

    function: Callable[[], object]


@dataclass(slots=True)
class Pause:
    seconds: float


Step: TypeAlias = Send | Receive | Work | Pause
Operation: TypeAlias = Generator[Step, Any, T]


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    items: list[T]
    cursor: str
    fetch_next: "Callable[[], Operation[Page[T]]] | None"
    next_page_token: str = ""


class Feed(Protocol[T_co]):
    """An open stream's state."""

    cursor: str

    def take(self) -> T_co | None:
        """The next item, if one has arrived."""

    def refill(self) -> Operation[None]:
        """Wait for one more response, reconnecting if need be."""


GET_INFO = Method("InstanceService/GetInfo", GetInfoResponse)


def exchange(
    session: Session,
    method: Method[Response],
    request: Message | Requests,
    extra_seconds: float = 0,
) -> Operation[Response]:
    """`extra_seconds` extends the client's timeout, for a slow call. Infinity lifts it."""
    response = yield from _authenticated(session, method, request, extra_seconds)
    # A server ignores the fields that it predates, so a reply that can say so names its moment.
    if hasattr(response, "as_of") and response.as_of != getattr(request, "as_of", response.as_of):
        message = "This server is too old to read that as of the past. Upgrade it."
        raise NeotomaError("UNIMPLEMENTED", "SERVER_TOO_OLD", message)
    return response


def _authenticated(
    session: Session, method: Method[Response], request: Message | Requests, extra_seconds: float
) -> Operation[Response]:
    if not session.instance_id:
        yield from handshake(session)
    encoded = request.SerializeToString() if isinstance(request, Message) else request
    try:
        return (yield from _send(session, method, encoded, session.metadata(), extra_seconds))
    except NeotomaError as error:
        if error.reason == "TOKEN_WRONG_AUDIENCE":
            yield from handshake(session)  # Explains it better, if the instance has changed.
        if error.reason == "KEY_REVOKED" and session.next_key_file:
            error.message += " If a rotation was interrupted, `neotoma key rotate` finishes it."
        if error.reason == "TOKEN_TOO_LONG_LIVED":
            session.shorten_tokens()
        elif error.reason != "TOKEN_EXPIRED":
            raise
    session.drop_token()
    return (yield from _send(session, method, encoded, session.metadata(), extra_seconds))


def handshake(session: Session) -> Operation[GetInfoResponse]:
    response = yield from ask_who_answers(session)
    session.recognise(response.instance_id)
    return response


def ask_who_answers(session: Session) -> Operation[GetInfoResponse]:
    return _send(session, GET_INFO, GetInfoRequest(space=session.space).SerializeToString(), ())


def is_transient(error: NeotomaError) -> bool:
    return error.code in ("UNAVAILABLE", "CANCELLED") or error.reason == "OVERLOADED"


def jittered(seconds: float) -> Pause:
    """Clients that failed together should not all come back together."""
    return Pause(seconds * random.uniform(0.8, 1.2))


def _send(
    session: Session,
    method: Method[Response],
    request: bytes | Requests,
    metadata: Metadata,
    extra_seconds: float = 0,
) -> Operation[Response]:
    """Every attempt sends the same bytes, so a write that did get through is only replayed."""
    pauses = iter(_RETRY_PAUSES_SECONDS if session.instance_id else _FIRST_CONTACT_PAUSES_SECONDS)
    deadline = time.monotonic() + session.timeout_seconds + extra_seconds
    while True:
        timeout_seconds = None if deadline == math.inf else deadline - time.monotonic()
        try:
            response: Response = yield Send(method, request, metadata, timeout_seconds)
            return response
        except NeotomaError as error:
            seconds = next(pauses, None) if session.may_retry else None
            if not is_transient(error) or not seconds or time.monotonic() + 2 * seconds > deadline:
                raise
        yield jittered(seconds)


def checked_page_size(page_size: object) -> int:
    return checked_integer(page_size, "page_size", 0, 2**31 - 1)


def with_token(request: Any, page_token: str) -> Any:
    """A copy, since a listing may be iterated more than once."""
    paged = type(request)(page_token=checked_text(page_token, "page_token"))
    paged.MergeFrom(request)
    return paged


def pages(
    session: Session,
    method: Method[Response],
    request: Any,
    items_of: Callable[[Response], Iterable[T]],
    page_token: str = "",
) -> Operation[Page[T]]:
    response: Any = yield from exchange(session, method, with_token(request, page_token))
    token = response.next_page_token
    fetch_next = partial(pages, session, method, request, items_of, token) if token else None
    return Page(list(items_of(response)), getattr(response, "cursor", ""), fetch_next, token)


def find(listing: Operation[Page[T]], matches: Callable[[T], bool]) -> Operation[T | None]:
    """The first item that matches, on whichever page."""
    page = yield from listing
    while (found := next(filter(matches, page.items), None)) is None and page.fetch_next:
        page = yield from page.fetch_next()
    return found
