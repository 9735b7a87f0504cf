"""Short routes with plain JSON values, shaped as `neotoma --json` prints them.

A route is a handler and the shapes of what it takes and gives, joined in `SHORT_ROUTES`. The same
shapes both check requests and describe them in OpenAPI.
"""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct, field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from neotoma import Dependent, ExternalActor, Snapshot, StaleValue, facts
from neotoma._client import entities, events, guests, history, lineage, queries, writes
from neotoma._client import recall as recalling
from neotoma._client.access import whoami
from neotoma._client.field_settings import Settings
from neotoma._client.prefixes import with_full_ids, with_full_references
from neotoma._client.removals import as_held
from neotoma._client.schemas import field_settings
from neotoma._documents.advice import HTTP, with_advice
from neotoma._documents.conditions import Question
from neotoma._documents.fields import json_fields, json_literals
from neotoma._documents.recall import local_now, text_and_since
from neotoma._documents.results import (
    as_document,
    dependent_document,
    explanation_document,
    flattened,
    snapshot_document,
    to_json,
    write_document,
)
from neotoma._documents.times import Clock
from neotoma._documents.values import observed_time, position_or_time, time_or_day
from neotoma._protocol.errors import Fault, NeotomaError, excerpt, invalid
from neotoma._web.gateway import Caller, Gateway, download, server_sent_events
from neotoma._web.http import misshapen, read_json
from neotoma.v1.event_service_pb2 import WatchRequest, WatchResponse

Fields = Annotated[
    dict[str, Any],
    Meta(description="Plain JSON, converted by the type's schema. Null clears a field."),
]
KnownAt = Annotated[str, Meta(description="A position or a time: what this instance knew then.")]
ValidAt = Annotated[str, Meta(description="A time: what had been observed by then.")]
Conditions = Annotated[list[str], Meta(description="Each such as total>=20. All must hold.")]
Notes = Annotated[list[str], Meta(description="Likely reasons for an empty or partial answer.")]
Selected = Annotated[list[str], Meta(description="Only these fields.")]
PageSize = Annotated[int, Meta(description="Default 100, at most 1,000.")]

Shape = TypeVar("Shape", bound=msgspec.Struct)


class Strict(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class InSpace(Strict, kw_only=True):
    space: Annotated[str, Meta(description="Default: that of `neotoma web`.")] = ""


class GetQuery(InSpace):
    known_at: KnownAt = ""
    valid_at: ValidAt = ""
    fields: Selected = field(name="field", default_factory=list)


class ListQuery(GetQuery):
    type: Annotated[str, Meta(description="Default: all types.")] = ""
    where: Conditions = field(default_factory=list)
    sort: Annotated[list[str], Meta(description="Each a FIELD, or -FIELD to descend.")] = field(
        default_factory=list
    )
    only_conflicted: bool = False
    include_deleted: bool = False
    page_size: PageSize = 0
    page_token: str = ""


class SearchQuery(InSpace, kw_only=True):
    text: Annotated[str, Meta(description="Words, or a question.")] = field(name="q")
    types: list[str] = field(name="type", default_factory=list)
    where: Conditions = field(default_factory=list)
    limit: Annotated[int, Meta(description="At most 1,000.")] = 10
    mode: Annotated[str, Meta(description="keyword, semantic or hybrid.")] = ""


class WhyQuery(InSpace, kw_only=True):
    name: str = field(name="field")
    known_at: KnownAt = ""
    valid_at: ValidAt = ""
    limit: Annotated[int, Meta(ge=1, le=1000, description="The claims last stored.")] = 100


class ImpactQuery(InSpace):
    direct: Annotated[bool, Meta(description="Only what names it in `based_on`.")] = False
    page_size: PageSize = 0
    page_token: str = ""


class StaleQuery(InSpace):
    types: list[str] = field(name="type", default_factory=list)
    entities: list[str] = field(name="entity", default_factory=list)
    page_size: PageSize = 0
    page_token: str = ""


class RecallQuery(InSpace):
    text: Annotated[str, Meta(description="Words, or a question.")] = field(name="q", default="")
    about: Annotated[list[str], Meta(description="Entities' IDs.")] = field(default_factory=list)
    since: Annotated[str, Meta(description="A time or a cursor.")] = ""
    max_tokens: Annotated[int, Meta(description="From 100 to 20,000.")] = recalling.DEFAULT_TOKENS
    briefed: Annotated[str, Meta(description="The cursor of the caller's last briefing.")] = ""


class WatchQuery(InSpace):
    types: list[str] = field(name="type", default_factory=list)
    entities: list[str] = field(name="entity", default_factory=list)
    kinds: list[str] = field(name="kind", default_factory=list)
    subscription: Annotated[str, Meta(description="In place of type, entity and kind.")] = ""
    start: Annotated[
        str, Meta(description="start, now or a cursor. A Last-Event-ID header goes before it.")
    ] = field(name="from", default="")


class Actor(Strict):
    """The outside person that this is written for."""

    provider: str
    id: str
    name: str | None = None
    verified_by: str | None = None


class StoreRequest(Strict):
    """The entity is named by `key`, `entity_id` or `new`, or else by its identifying fields."""

    type: str
    fields: Fields = field(default_factory=dict)
    key: str | None = None
    entity_id: str | None = None
    new: bool = False
    remove: Annotated[dict[str, list[Any]], Meta(description="Elements to take out of sets.")] = (
        field(default_factory=dict)
    )
    observed_at: Annotated[str | None, Meta(description="A day, or a time with its zone.")] = None
    source: str | None = None
    locator: str | None = None
    source_id: str | None = None
    on_behalf_of: Actor | None = None
    reason: str | None = None
    priority: int = 0
    supersedes: list[str] = field(default_factory=list)
    based_on: Annotated[list[str], Meta(description="The observations that this rests on.")] = (
        field(default_factory=list)
    )
    idempotency_key: Annotated[str, Meta(description="Makes it safe to send again.")] = ""
    expected_version: Annotated[int | None, Meta(description="0 means create only.")] = None
    dry_run: bool = False


class SubmitRequest(Strict):
    type: str
    fields: Fields
    name: Annotated[str, Meta(description="The guest's name. Nobody checks it.")] = ""
    on_behalf_of: Actor | None = None
    idempotency_key: Annotated[
        str, Meta(description="Without a bearer token, a secret of 16 or more random characters.")
    ] = ""


@dataclass
class EntityPage:
    """A watch from `cursor` misses nothing that the list lacks."""

    entities: list[Snapshot]
    next_page_token: str
    cursor: str
    notes: Notes


@dataclass(frozen=True, slots=True)
class SearchPage(queries.SearchResults):
    """The hits, best first. `mode` is "keyword", "semantic" or "hybrid"."""

    notes: Notes


@dataclass
class DependentPage:
    dependents: list[Dependent]
    next_page_token: str


@dataclass
class StalePage:
    """A page may be short, or empty, and still have a `next_page_token`."""

    values: list[StaleValue]
    next_page_token: str


@dataclass
class Error:
    """`code` is the name of a gRPC status, and `reason` says more."""

    code: str
    reason: str
    message: str
    faults: list[Fault]
    fault_count: int


@dataclass
class Failure:
    """The body of every response with a status from 400 up."""

    error: Error


async def store(caller: Caller, _: InSpace, body: StoreRequest) -> object:
    """Store facts about an entity."""
    declared = await caller.ask(field_settings, body.type)
    fields = await caller.ask(with_full_references, json_fields(body.fields, declared), declared)
    meant = await caller.ask(with_full_references, json_fields(body.remove, declared), declared)
    drafted = partial(
        facts,
        body.type,
        fields,
        key=body.key,
        entity_id=body.entity_id,
        new=body.new,
        observed_at=observed_time(body.observed_at, "observed_at"),
        source=body.source,
        locator=body.locator,
        source_id=body.source_id,
        on_behalf_of=_actor(body.on_behalf_of),
        reason=body.reason,
        priority=body.priority,
        supersedes=body.supersedes,
        based_on=body.based_on,
        expected_version=body.expected_version,
    )
    draft = drafted(remove=meant)
    if body.remove:
        spelt = json_literals(body.remove, declared)
        draft = drafted(remove=await caller.ask(as_held, draft, spelt, meant))
    if body.new:
        writer = await caller.ask(whoami)
        draft.observation.key = writes.new_key_of(writer.public_key, body.idempotency_key, 0)
    result = await caller.ask(
        writes.write_unsigned, draft.observation, body.idempotency_key, dry_run=body.dry_run
    )
    return with_advice(write_document(result), result, HTTP)


async def get(caller: Caller, query: GetQuery, entity_id: str) -> object:
    """Get an entity's fields, who said each, and its conflicts."""
    return snapshot_document(await caller.ask(entities.get, entity_id, **_view(query)))


async def list_entities(caller: Caller, query: ListQuery) -> object:
    """List the entities that meet conditions, a page at a time."""
    declared = (
        await _declared(caller, query.type) if query.type and (query.where or query.sort) else {}
    )
    clock = Clock(query.page_token)
    question = Question(query.where, declared, "where", query.sort, clock)
    page = await caller.ask(
        queries.list_entities,
        query.type,
        where=question.where,
        sort=question.sort,
        only_conflicted=query.only_conflicted,
        include_deleted=query.include_deleted,
        page_size=query.page_size,
        page_token=clock.page_token,
        **_view(query, clock),
    )
    found = list(map(snapshot_document, page.items))
    return {
        "entities": found,
        "next_page_token": clock.carried(page.next_page_token),
        "cursor": page.cursor,
        "notes": await _notes(caller, query.type, question, not found, query.include_deleted),
    }


async def search(caller: Caller, query: SearchQuery) -> object:
    """Find entities by their words or their meaning."""
    is_typed = query.where and len(query.types) == 1
    declared = await caller.ask(field_settings, query.types[0]) if is_typed else {}
    question = Question(query.where, declared, "where")
    results = await caller.ask(
        queries.search,
        query.text,
        query.types,
        where=question.where,
        limit=query.limit,
        mode=query.mode,
    )
    only_type = query.types[0] if len(query.types) == 1 else ""
    notes = await _notes(caller, only_type, question, not results.hits)
    return SearchPage(**as_document(results), notes=notes)


async def why(caller: Caller, query: WhyQuery, entity_id: str) -> object:
    """Get the claims on a field, the rule that picked the winner, and each claim's bases."""
    explanation = await caller.ask(
        history.why, entity_id, query.name, limit=query.limit, **_clocks(query)
    )
    return explanation_document(explanation)


async def impact(caller: Caller, query: ImpactQuery, observation_id: str) -> object:
    """List what rests on an observation, directly or not, a page at a time."""
    page = await caller.ask(
        lineage.impact,
        observation_id,
        direct=query.direct,
        page_size=query.page_size,
        page_token=query.page_token,
    )
    found = list(map(dependent_document, page.items))
    return {"dependents": found, "next_page_token": page.next_page_token}


async def stale(caller: Caller, query: StaleQuery) -> object:
    """List the live values whose basis is withdrawn or outdated, a page at a time."""
    page = await caller.ask(
        lineage.stale,
        types=query.types,
        entity_ids=query.entities,
        page_size=query.page_size,
        page_token=query.page_token,
    )
    return {"values": list(map(flattened, page.items)), "next_page_token": page.next_page_token}


async def recall(caller: Caller, query: RecallQuery) -> object:
    """Say what to know of something, as text for a model. With no question it is a briefing."""
    text, since = text_and_since(query.text, query.since)
    request = recalling.request_for(
        caller.session, text, query.about, since, query.max_tokens, now=local_now()
    )
    request.briefing_cursors.extend(filter(None, [query.briefed]))
    return await caller.ask(recalling.ask, request)


async def submit(caller: Caller, _: InSpace, body: SubmitRequest) -> object:
    """Submit a new entity as a guest. It needs no token."""
    declared = await caller.ask(guests.guest_field_settings, body.type)
    return await caller.ask(
        guests.submit,
        body.type,
        json_fields(body.fields, declared),
        name=body.name,
        on_behalf_of=_actor(body.on_behalf_of),
        idempotency_key=body.idempotency_key,
    )


async def watch(caller: Caller, query: WatchQuery) -> object:
    """Follow changes as server-sent events. Each event's ID is a cursor."""
    request = WatchRequest(
        space=caller.session.space,
        scope=events.scope_of(query.types, query.entities, query.kinds),
        subscription=query.subscription,
    )
    events.set_start(request, query.start or None)
    return await server_sent_events(caller, request, _frames)


async def get_source(caller: Caller, _: InSpace, source_id: str) -> object:
    """Download a source's content."""
    return await download(caller, source_id)


@dataclass(frozen=True, slots=True)
class ShortRoute:
    """The handler gets the caller, the query, any body, and the path's parameters."""

    method: str
    path: str
    handler: Callable[..., Awaitable[object]]
    query: type[InSpace]
    reply: type
    body: type[Strict] | None = None
    media_type: str = "application/json"

    def route(self, gateway: Gateway) -> Route:
        fields = msgspec.structs.fields(self.query)
        repeatable = {field.encode_name for field in fields if field.default_factory is list}

        async def answer(request: Request) -> Response:
            query = _shaped(self.query, _parameters(request, repeatable), strict=False)
            if isinstance(query, WatchQuery):
                query.start = request.headers.get("last-event-id") or query.start
            body = [await read_json(request, partial(_shaped, self.body))] if self.body else []
            caller = await gateway.as_bearer(request.headers.get("authorization"), query.space)
            shapes = [await _with_full_ids(caller, each) for each in (query, *body)]
            path = await caller.ask(with_full_ids, request.path_params)
            reply = await self.handler(caller, *shapes, **path)
            if isinstance(reply, Response):
                return reply
            return Response(to_json(reply), media_type=self.media_type)

        return Route(self.path, answer, methods=[self.method])


SHORT_ROUTES = [
    ShortRoute("GET", "/v1/entities/{entity_id}", get, GetQuery, entities.Snapshot),
    ShortRoute("GET", "/v1/entities", list_entities, ListQuery, EntityPage),
    ShortRoute("POST", "/v1/entities", store, InSpace, writes.WriteResult, StoreRequest),
    ShortRoute("GET", "/v1/recall", recall, RecallQuery, recalling.Recall),
    ShortRoute("GET", "/v1/search", search, SearchQuery, SearchPage),
    ShortRoute("GET", "/v1/entities/{entity_id}/why", why, WhyQuery, history.Explanation),
    ShortRoute(
        "GET", "/v1/observations/{observation_id}/impact", impact, ImpactQuery, DependentPage
    ),
    ShortRoute("GET", "/v1/stale", stale, StaleQuery, StalePage),
    ShortRoute(
        "POST",
        "/v1/submissions",
        submit,
        InSpace,
        guests.Submitted,
        SubmitRequest,
    ),
    ShortRoute("GET", "/v1/events", watch, WatchQuery, events.Event, None, "text/event-stream"),
    ShortRoute(
        "GET",
        "/v1/sources/{source_id}",
        get_source,
        InSpace,
        bytes,
        None,
        "application/octet-stream",
    ),
]


def _parameters(request: Request, repeatable: set[str]) -> dict[str, Any]:
    parameters: dict[str, Any] = {}
    for name, text in request.query_params.multi_items():
        if name in repeatable:
            parameters.setdefault(name, []).append(text)
        elif parameters.setdefault(name, text) != text:
            raise invalid("", f"The parameter {excerpt(name)} is given twice.")
    return parameters


def _shaped(shape: type[Shape], document: dict[str, Any], *, strict: bool = True) -> Shape:
    try:
        return msgspec.convert(document, shape, strict=strict)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise misshapen(error, is_unknown="unknown field" in str(error)) from None


async def _with_full_ids(caller: Caller, given: Shape) -> Shape:
    completed = await caller.ask(with_full_ids, msgspec.structs.asdict(given))
    return msgspec.structs.replace(given, **completed)


def _view(query: GetQuery, clock: Clock | None = None) -> dict[str, Any]:
    return _clocks(query, clock) | {"fields": query.fields}


def _clocks(query: GetQuery | WhyQuery, clock: Clock | None = None) -> dict[str, Any]:
    return {
        "known_at": position_or_time(query.known_at or None, "known_at", clock),
        "valid_at": time_or_day(query.valid_at or None, "valid_at", clock),
    }


async def _notes(
    caller: Caller, type: str, question: Question, is_empty: bool, include_deleted: bool = False
) -> list[str]:
    if not question.needs_notes(is_empty):
        return []
    asked: dict[str, Any] = {
        "where": question.where,
        "sort": question.sort,
        "include_deleted": include_deleted,
    }
    return question.notes(await caller.ask(queries.query_notes, type, **asked), is_empty)


async def _declared(caller: Caller, entity_type: str) -> Mapping[str, Settings]:
    try:
        return await caller.ask(field_settings, entity_type)
    except NeotomaError as error:
        if error.reason not in ("TOKEN_MISSING", "KEY_UNKNOWN"):
            raise
    try:
        return await caller.ask(guests.guest_field_settings, entity_type)
    except NeotomaError as error:
        if error.reason != "CLOSED_TO_GUESTS":
            raise
    return {}  # The list itself is refused, with its own reason.


def _actor(actor: Actor | None) -> ExternalActor | None:
    return ExternalActor(**msgspec.structs.asdict(actor)) if actor else None


def _frames(response: WatchResponse) -> Iterator[str]:
    for event in map(events.Event.from_message, response.events):
        yield f"id: {event.cursor}\ndata: {to_json(event)}\n\n"
    if not response.events:
        yield f"id: {response.cursor}\n\n"  # Without data, it only moves Last-Event-ID on.
