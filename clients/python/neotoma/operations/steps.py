"""What an operation may ask of a client, and the shapes in which lists and streams come back."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from google.protobuf.message import Message

from neotoma.session import Metadata

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Response = TypeVar("Response", bound=Message)
# Gives an upload's encoded requests, afresh for each attempt.
Requests: TypeAlias = Callable[[], Iterator[bytes]]


@dataclass(frozen=True, slots=True)
class Method(Generic[Response]):
    name: str  # Such as "EntityService/GetEntity".
    response_type: type[Response]
    streams: bool = False
    uploads: bool = False
    package: str = "neotoma.v1"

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
