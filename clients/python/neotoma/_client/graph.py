"""Following links, and dates."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Any, Self

from neotoma._client.connection import Session
from neotoma._client.entities import Provenance
from neotoma._client.steps import Method, Operation, Page, checked_page_size, exchange, pages
from neotoma._client.values import (
    Moment,
    as_of,
    checked_flag,
    checked_integer,
    checked_text,
    checked_texts,
    from_value,
    from_values,
    time_range,
)
from neotoma._protocol.errors import invalid
from neotoma.v1 import graph_service_pb2 as service

_LINKS = Method("GraphService/ListLinks", service.ListLinksResponse)
_TRAVERSE = Method("GraphService/Traverse", service.TraverseResponse)
_TIMELINE = Method("GraphService/ListTimeline", service.ListTimelineResponse)
_DIRECTIONS = {
    "both": service.DIRECTION_UNSPECIFIED,
    "outgoing": service.DIRECTION_OUTGOING,
    "incoming": service.DIRECTION_INCOMING,
}


@dataclass(frozen=True, slots=True)
class Link:
    """In a traversal, a link has neither properties nor provenance."""

    from_id: str
    kind: str
    to_id: str
    properties: dict[str, Any]
    # It comes from a reference in the field named by `kind`, and changes with that field.
    is_reference: bool
    provenance: Provenance | None

    @classmethod
    def from_message(cls, message: service.Edge) -> Self:
        return cls(
            message.from_entity_id,
            message.kind,
            message.to_entity_id,
            from_values(message.properties),
            message.is_reference,
            Provenance.from_message(message.provenance) if message.HasField("provenance") else None,
        )


@dataclass(frozen=True, slots=True)
class Traversal:
    # How many links away each entity is, nearest first. The start is at 0.
    depths: dict[str, int]
    links: list[Link]


@dataclass(frozen=True, slots=True)
class TimelineEntry:
    time: date
    entity_id: str
    entity_type: str
    field: str

    @classmethod
    def from_message(cls, message: service.TimelineEntry) -> Self:
        return cls(from_value(message.time), message.entity_id, message.entity_type, message.field)


def links(
    session: Session,
    entity_id: str,
    *,
    direction: str = "both",
    kinds: Iterable[str] = (),
    known_at: Moment | None = None,
    valid_at: date | None = None,
    page_size: int = 0,
    page_token: str = "",
) -> Operation[Page[Link]]:
    """An entity's "outgoing" links, then its "incoming" ones. The clocks are those of `get`."""
    request = service.ListLinksRequest(
        space=session.space,
        entity_id=checked_text(entity_id, "entity_id"),
        direction=_direction(direction),
        kinds=checked_texts(kinds or (), "kinds"),
        as_of=as_of(known_at, valid_at),
        page_size=checked_page_size(page_size),
    )
    return pages(
        session, _LINKS, request, lambda page: map(Link.from_message, page.edges), page_token
    )


def traverse(
    session: Session,
    entity_id: str,
    *,
    depth: int = 2,
    direction: str = "both",
    kinds: Iterable[str] = (),
    max_entities: int = 0,
    known_at: Moment | None = None,
    valid_at: date | None = None,
) -> Operation[Traversal]:
    """Everything within `depth` links. Too much is refused, never cut short."""
    request = service.TraverseRequest(
        space=session.space,
        entity_id=checked_text(entity_id, "entity_id"),
        direction=_direction(direction),
        kinds=checked_texts(kinds or (), "kinds"),
        max_depth=checked_integer(depth, "depth", 1, 2**31 - 1),
        max_entities=checked_integer(max_entities, "max_entities", 0, 2**31 - 1),
        as_of=as_of(known_at, valid_at),
    )
    response = yield from exchange(session, _TRAVERSE, request)
    depths = {reached.entity_id: reached.depth for reached in response.entities}
    return Traversal(depths, list(map(Link.from_message, response.edges)))


def timeline(
    session: Session,
    *,
    start: date | None = None,
    end: date | None = None,
    types: Iterable[str] = (),
    entity_id: str | None = None,
    newest_first: bool = False,
    page_size: int = 0,
    page_token: str = "",
) -> Operation[Page[TimelineEntry]]:
    """The values of the fields that schemas declare as dates or timestamps, in order of time."""
    request = service.ListTimelineRequest(
        space=session.space,
        range=time_range(start, end, ("start", "end")),
        entity_types=checked_texts(types or (), "types"),
        entity_id=checked_text(entity_id or "", "entity_id"),
        newest_first=checked_flag(newest_first, "newest_first"),
        page_size=checked_page_size(page_size),
    )
    return pages(
        session,
        _TIMELINE,
        request,
        lambda page: map(TimelineEntry.from_message, page.entries),
        page_token,
    )


def _direction(word: object) -> "service.Direction.ValueType":
    if not isinstance(word, str) or word not in _DIRECTIONS:
        raise invalid("direction", f"{word!r} is not one of {', '.join(_DIRECTIONS)}.")
    return _DIRECTIONS[word]
