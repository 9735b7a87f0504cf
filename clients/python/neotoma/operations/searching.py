"""Finding entities by their words or their meaning."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from neotoma.enums import Words
from neotoma.errors import invalid
from neotoma.operations.exchange import exchange
from neotoma.operations.queries import Condition, filters_of
from neotoma.operations.steps import Method, Operation
from neotoma.session import Session
from neotoma.v1 import search_service_pb2 as service
from neotoma.values import checked_integer, checked_text, checked_texts

_SEARCH = Method("SearchService/Search", service.SearchResponse)
_MODES = Words(service.SearchMode.DESCRIPTOR)
_MAX_HITS = 1000
_MAX_WAIT_SECONDS = 60


@dataclass(frozen=True, slots=True)
class SearchHit:
    """The snippet is plain text from that field or, if `field` is empty, from the entity's key."""

    entity_id: str
    type: str
    score: float
    field: str
    snippet: str


@dataclass(frozen=True, slots=True)
class SearchResults:
    """Iterates over the hits, best first. `mode` is "keyword", "semantic" or "hybrid"."""

    hits: list[SearchHit]
    mode: str
    indexed_position: int
    position: int

    @property
    def is_current(self) -> bool:
        """Whether the index held every write that was acknowledged before the search."""
        return self.indexed_position >= self.position

    def __iter__(self) -> Iterator[SearchHit]:
        return iter(self.hits)

    def __len__(self) -> int:
        return len(self.hits)


def search(
    session: Session,
    text: str,
    types: str | Iterable[str] | None = None,
    *,
    where: Iterable[Condition] = (),
    limit: int = 10,
    mode: str | None = None,
    wait_seconds: float = 2,
) -> Operation[SearchResults]:
    """The live entities that best match words or a question, and meet every condition.

    By default the mode is "hybrid" if the server has a model. Without one it is always "keyword".
    The search waits up to `wait_seconds` for the index to reach earlier writes.
    """
    if not isinstance(wait_seconds, int | float) or not 0 <= wait_seconds <= _MAX_WAIT_SECONDS:
        raise invalid("wait_seconds", f"Expected a number from 0 to {_MAX_WAIT_SECONDS}.")
    request = service.SearchRequest(
        space=session.space,
        text=checked_text(text, "text"),
        entity_types=checked_texts(types or (), "types"),
        filters=filters_of(where),
        limit=checked_integer(limit, "limit", 1, _MAX_HITS),
        mode=_MODES.number(mode, "mode") if mode else service.SEARCH_MODE_UNSPECIFIED,
        max_wait_ms=round(wait_seconds * 1000),
    )
    response = yield from exchange(session, _SEARCH, request, extra_seconds=wait_seconds)
    hits = [
        SearchHit(hit.entity_id, hit.entity_type, hit.score, hit.field, hit.snippet)
        for hit in response.hits
    ]
    return SearchResults(hits, _MODES[response.mode], response.indexed_position, response.position)
