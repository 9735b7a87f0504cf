"""Finding entities: lists, counts, lookups, conflicts, possible duplicates, and search."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

from neotoma._client.connection import Session
from neotoma._client.drafts import set_fields
from neotoma._client.entities import Snapshot, whole_snapshots
from neotoma._client.filters import Condition, filters_of, set_order, sort_keys_of
from neotoma._client.steps import (
    Method,
    Operation,
    Page,
    Response,
    checked_page_size,
    exchange,
    pages,
    with_token,
)
from neotoma._client.values import (
    Moment,
    Words,
    as_of,
    checked_flag,
    checked_integer,
    checked_text,
    checked_texts,
)
from neotoma._protocol.errors import NeotomaError, invalid
from neotoma._protocol.limits import MAX_PAGE_SIZE
from neotoma.v1 import entity_service_pb2 as service
from neotoma.v1 import search_service_pb2 as search_service

_LIST = Method("EntityService/ListEntities", service.ListEntitiesResponse)
_COUNT = Method("EntityService/CountEntities", service.CountEntitiesResponse)
_TYPES = Method("EntityService/ListEntityTypes", service.ListEntityTypesResponse)
_LOOK_UP = Method("EntityService/LookUpEntities", service.LookUpEntitiesResponse)
_DUPLICATES = Method("EntityService/ListDuplicates", service.ListDuplicatesResponse)
_CONFLICTS = Method("EntityService/ListConflicts", service.ListConflictsResponse)
_EXPLAIN = Method("EntityService/ExplainQuery", service.ExplainQueryResponse)
# All that a server which predates groups says of one.
_REFUSALS_OF_GROUPS = ("A filter's field may not be empty", "an operator that this server knows")

_SEARCH = Method("SearchService/Search", search_service.SearchResponse)
_MODES = Words(search_service.SearchMode.DESCRIPTOR)
_MAX_HITS = 1000
_MAX_WAIT_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Conflict:
    """A field on which claims disagree, and the names of their writers."""

    entity_id: str
    field: str
    writers: list[str]


@dataclass(frozen=True, slots=True)
class DuplicateGroup:
    """Entities with the same values in the `fields` of an identity rule: the first 20 of them."""

    fields: list[str]
    entity_ids: list[str]
    entity_count: int


@dataclass(frozen=True, slots=True)
class EntityType:
    """A type with live entities. They are counted up to 1,000; past that, `has_more` is set."""

    name: str
    entity_count: int
    has_more: bool


def list_entities(
    session: Session,
    type: str | None = None,
    *,
    where: Iterable[Condition] = (),
    sort: str | Iterable[str] | None = None,
    fields: Iterable[str] = (),
    only_conflicted: bool = False,
    include_deleted: bool = False,
    known_at: Moment | None = None,
    valid_at: date | None = None,
    page_size: int = 0,
    page_token: str = "",
) -> Operation[Page[Snapshot]]:
    """The entities of a type, or of all types, that meet every condition.

    `sort` is a field's name, after "-" to descend, or a list of them. Pages are fetched as needed.
    """
    request = service.ListEntitiesRequest(
        space=session.space,
        query=_query(type, where, only_conflicted, include_deleted, known_at, valid_at),
        fields=checked_texts(fields or (), "fields"),
        page_size=checked_page_size(page_size),
    )
    set_order(request, sort)
    return _list_page(session, request, page_token)


def count(
    session: Session,
    type: str | None = None,
    *,
    where: Iterable[Condition] = (),
    only_conflicted: bool = False,
    include_deleted: bool = False,
    known_at: Moment | None = None,
    valid_at: date | None = None,
    limit: int | None = None,
) -> Operation[int]:
    """How many entities `list` would give. With a `limit`, counting stops there."""
    query = _query(type, where, only_conflicted, include_deleted, known_at, valid_at)
    request = service.CountEntitiesRequest(space=session.space, query=query)
    if limit is not None:
        request.limit = checked_integer(limit, "limit", 1, sys.maxsize)
    found = (yield from _filtered(session, _COUNT, request, query.filters)).count
    return min(found, limit or found)  # An older server counts them all.


def query_notes(
    session: Session,
    type: str | None = None,
    *,
    where: Iterable[Condition] = (),
    sort: str | Iterable[str] | None = None,
    include_deleted: bool = False,
) -> Operation[list[str]]:
    """Likely reasons why `list` finds less than was meant, such as a misspelt field."""
    request = service.ExplainQueryRequest(
        space=session.space,
        query=_query(type, where, False, include_deleted, None, None),
        sort_fields=[key.field for key in sort_keys_of(sort) if key.field],
    )
    try:
        return (yield from exchange(session, _EXPLAIN, request)).notes[:]
    except NeotomaError as error:
        if error.code != "UNIMPLEMENTED":  # An older server has nothing to say.
            raise
        return []


def entity_types(
    session: Session, type: str | None = None, *, page_token: str = ""
) -> Operation[Page[EntityType]]:
    """The types that have live entities, with or without a schema, in order of name."""
    request = service.ListEntityTypesRequest(
        space=session.space, entity_type=checked_text(type or "", "type")
    )
    return pages(session, _TYPES, request, _types, page_token)


def lookup(
    session: Session,
    identifier: str | Mapping[str, Any],
    type: str | None = None,
    *,
    limit: int | None = None,
) -> Operation[list[Snapshot]]:
    """The live entities with this ID, key or identifying value, or these identifying fields."""
    request = service.LookUpEntitiesRequest(
        space=session.space, entity_type=checked_text(type or "", "type")
    )
    if limit is not None:
        request.page_size = min(checked_integer(limit, "limit", 1, sys.maxsize), MAX_PAGE_SIZE)
    if isinstance(identifier, Mapping):
        request.identifying_fields.SetInParent()
        set_fields(request.identifying_fields.entries, identifier, "identifier")
    else:
        request.identifier = checked_text(identifier, "identifier")
    found: list[Snapshot] = []
    while True:
        response = yield from exchange(session, _LOOK_UP, request)
        found += yield from whole_snapshots(session, response.snapshots)
        if not response.next_page_token or (limit and len(found) >= limit):
            return found[:limit]
        request.page_token = response.next_page_token


def duplicates(
    session: Session, type: str | None = None, *, entity_id: str | None = None, page_size: int = 0
) -> Operation[Page[DuplicateGroup]]:
    """Groups of live entities that share an identifier. They may be one, or may not."""
    request = service.ListDuplicatesRequest(
        space=session.space,
        entity_type=checked_text(type or "", "type"),
        entity_id=checked_text(entity_id or "", "entity_id"),
        page_size=checked_page_size(page_size),
    )
    return pages(session, _DUPLICATES, request, _groups)


def duplicates_within(
    session: Session, scan_limit: int, page_size: int, page_token: str
) -> Operation[Page[DuplicateGroup]]:
    """A page of `duplicates` that takes a bounded time, and so may be empty without being last."""
    request = service.ListDuplicatesRequest(
        space=session.space, scan_limit=scan_limit, page_size=page_size
    )
    return pages(session, _DUPLICATES, request, _groups, page_token)


def conflicts(
    session: Session,
    type: str | None = None,
    *,
    field: str | None = None,
    writer: str | None = None,
    page_size: int = 0,
    page_token: str = "",
) -> Operation[Page[Conflict]]:
    """The fields in conflict, or those of one name, or those on which a writer has a claim."""
    request = service.ListConflictsRequest(
        space=session.space,
        entity_type=checked_text(type or "", "type"),
        field=checked_text(field or "", "field"),
        writer_name=checked_text(writer or "", "writer"),
        page_size=checked_page_size(page_size),
    )
    return pages(session, _CONFLICTS, request, _conflicts, page_token)


def _conflicts(response: service.ListConflictsResponse) -> list[Conflict]:
    return [Conflict(c.entity_id, c.field, c.writer_names[:]) for c in response.conflicts]


def _types(response: service.ListEntityTypesResponse) -> list[EntityType]:
    return [EntityType(each.name, each.entity_count, each.has_more) for each in response.types]


def _groups(response: service.ListDuplicatesResponse) -> list[DuplicateGroup]:
    return [DuplicateGroup(g.fields[:], g.entity_ids[:], g.entity_count) for g in response.groups]


def _list_page(
    session: Session, request: service.ListEntitiesRequest, page_token: str
) -> Operation[Page[Snapshot]]:
    paged = with_token(request, page_token)
    response = yield from _filtered(session, _LIST, paged, request.query.filters)
    token = response.next_page_token
    return Page(
        (yield from whole_snapshots(session, response.snapshots)),
        response.cursor,
        partial(_list_page, session, request, token) if token else None,
        token,
    )


def _query(
    type: str | None,
    where: Iterable[Condition],
    only_conflicted: bool,
    include_deleted: bool,
    known_at: Moment | None,
    valid_at: date | None,
) -> service.Query:
    return service.Query(
        entity_type=checked_text(type or "", "type"),
        filters=filters_of(where),
        only_conflicted=checked_flag(only_conflicted, "only_conflicted"),
        include_deleted=checked_flag(include_deleted, "include_deleted"),
        as_of=as_of(known_at, valid_at),
    )


def _filtered(
    session: Session,
    method: Method[Response],
    request: Any,
    filters: Iterable[service.Filter],
    extra_seconds: float = 0,
) -> Operation[Response]:
    """An exchange that says so if the server is too old for the filters."""
    try:
        return (yield from exchange(session, method, request, extra_seconds))
    except NeotomaError as error:
        if any(words in error.message for words in _REFUSALS_OF_GROUPS) and any(
            each.operator >= service.OPERATOR_ALL for each in filters
        ):
            error.message += (
                " If every field is named, the server is too old for this question or sort. "
                "Upgrade it, or ask with exact values (:=), no groups and one sort key."
            )
        raise


@dataclass(frozen=True, slots=True)
class SearchHit:
    """The snippet is plain text from that field or, if `field` is empty, from the entity's key."""

    entity_id: str
    type: str
    score: float
    field: str
    snippet: str
    # What a person would call the entity. For a passage, it cites the page or heading.
    title: str = ""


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
    prefix: bool = False,
) -> Operation[SearchResults]:
    """The live entities that best match words or a question, and meet every condition.

    By default the mode is "hybrid" if the server has a model. Without one it is always "keyword".
    The search waits up to `wait_seconds` for the index to reach earlier writes. With `prefix`, the
    last word also matches those that start with it.
    """
    if not isinstance(wait_seconds, int | float) or not 0 <= wait_seconds <= _MAX_WAIT_SECONDS:
        raise invalid("wait_seconds", f"Expected a number from 0 to {_MAX_WAIT_SECONDS}.")
    request = search_service.SearchRequest(
        space=session.space,
        text=checked_text(text, "text"),
        entity_types=checked_texts(types or (), "types"),
        filters=filters_of(where),
        limit=checked_integer(limit, "limit", 1, _MAX_HITS),
        mode=_MODES.number(mode, "mode") if mode else search_service.SEARCH_MODE_UNSPECIFIED,
        max_wait_ms=round(wait_seconds * 1000),
        prefix=checked_flag(prefix, "prefix"),
    )
    response = yield from _filtered(session, _SEARCH, request, request.filters, wait_seconds)
    hits = [
        SearchHit(hit.entity_id, hit.entity_type, hit.score, hit.field, hit.snippet, hit.title)
        for hit in response.hits
    ]
    return SearchResults(hits, _MODES[response.mode], response.indexed_position, response.position)
