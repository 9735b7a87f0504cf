"""Short routes with plain JSON values, shaped as `neotoma --json` prints them."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from neotoma._cli.conditions import conditions
from neotoma._cli.documents import snapshot_document
from neotoma._cli.text import to_json
from neotoma._cli.times import observed_time, position_or_time, time_or_day
from neotoma._cli.writes import write_document
from neotoma._web.api import shapes
from neotoma._web.bodies import misshapen, read_json
from neotoma._web.gateway import Caller, Gateway
from neotoma._web.streams import download, server_sent_events
from neotoma.actors import ExternalActor
from neotoma.conversion import conformed
from neotoma.drafts import facts
from neotoma.errors import NeotomaError, excerpt, invalid
from neotoma.operations import entities, events, queries, searching, submitting, writes
from neotoma.operations.access import whoami
from neotoma.operations.schemas import field_settings
from neotoma.schemas import Settings
from neotoma.v1.event_service_pb2 import WatchRequest, WatchResponse

Shape = TypeVar("Shape", bound=msgspec.Struct)


async def store(caller: Caller, _: shapes.InSpace, body: shapes.StoreRequest) -> object:
    """Store facts about an entity."""
    declared = await caller.ask(field_settings, body.type)
    draft = facts(
        body.type,
        _conformed(body.fields, declared),
        key=body.key,
        entity_id=body.entity_id,
        new=body.new,
        remove=_conformed(body.remove, declared),
        observed_at=observed_time(body.observed_at, "observed_at"),
        source=body.source,
        locator=body.locator,
        source_id=body.source_id,
        on_behalf_of=_actor(body.on_behalf_of),
        reason=body.reason,
        priority=body.priority,
        supersedes=body.supersedes,
        expected_version=body.expected_version,
    )
    if body.new:
        writer = await caller.ask(whoami)
        draft.observation.key = writes.new_key_of(writer.public_key, body.idempotency_key, 0)
    result = await caller.ask(
        writes.write_unsigned, draft.observation, body.idempotency_key, dry_run=body.dry_run
    )
    return write_document(result)


async def get(caller: Caller, query: shapes.GetQuery, entity_id: str) -> object:
    """Get an entity's fields, who said each, and its conflicts."""
    return snapshot_document(await caller.ask(entities.get, entity_id, **_view(query)))


async def list_entities(caller: Caller, query: shapes.ListQuery) -> object:
    """List the entities that meet conditions, a page at a time."""
    declared = await _declared(caller, query.type) if query.where and query.type else {}
    page = await caller.ask(
        queries.list_entities,
        query.type,
        where=conditions(query.where, declared, "where"),
        sort=query.sort,
        only_conflicted=query.only_conflicted,
        include_deleted=query.include_deleted,
        page_size=query.page_size,
        page_token=query.page_token,
        **_view(query),
    )
    found = list(map(snapshot_document, page.items))
    return {"entities": found, "next_page_token": page.next_page_token, "cursor": page.cursor}


async def search(caller: Caller, query: shapes.SearchQuery) -> object:
    """Find entities by their words or their meaning."""
    is_typed = query.where and len(query.types) == 1
    declared = await caller.ask(field_settings, query.types[0]) if is_typed else {}
    return await caller.ask(
        searching.search,
        query.text,
        query.types,
        where=conditions(query.where, declared, "where"),
        limit=query.limit,
        mode=query.mode,
    )


async def submit(caller: Caller, _: shapes.InSpace, body: shapes.SubmitRequest) -> object:
    """Submit a new entity as a guest. It needs no token."""
    declared = await caller.ask(submitting.guest_field_settings, body.type)
    return await caller.ask(
        submitting.submit,
        body.type,
        _conformed(body.fields, declared),
        name=body.name,
        on_behalf_of=_actor(body.on_behalf_of),
        idempotency_key=body.idempotency_key,
    )


async def watch(caller: Caller, query: shapes.WatchQuery) -> object:
    """Follow changes as server-sent events. Each event's ID is a cursor."""
    request = WatchRequest(
        space=caller.session.space,
        scope=events.scope_of(query.types, query.entities, query.kinds),
        subscription=query.subscription,
    )
    events.set_start(request, query.start or None)
    return await server_sent_events(caller, request, _frames)


async def get_source(caller: Caller, _: shapes.InSpace, source_id: str) -> object:
    """Download a source's content."""
    return await download(caller, source_id)


@dataclass(frozen=True, slots=True)
class ShortRoute:
    """The handler gets the caller, the query, any body, and the path's parameters."""

    method: str
    path: str
    handler: Callable[..., Awaitable[object]]
    query: type[shapes.InSpace]
    reply: type
    body: type[shapes.Strict] | None = None
    media_type: str = "application/json"

    def route(self, gateway: Gateway) -> Route:
        fields = msgspec.structs.fields(self.query)
        repeatable = {field.encode_name for field in fields if field.default_factory is list}

        async def answer(request: Request) -> Response:
            query = _shaped(self.query, _parameters(request, repeatable), strict=False)
            if isinstance(query, shapes.WatchQuery):
                query.start = request.headers.get("last-event-id") or query.start
            body = [await read_json(request, partial(_shaped, self.body))] if self.body else []
            caller = await gateway.as_bearer(request.headers.get("authorization"), query.space)
            reply = await self.handler(caller, query, *body, **request.path_params)
            if isinstance(reply, Response):
                return reply
            return Response(to_json(reply), media_type=self.media_type)

        return Route(self.path, answer, methods=[self.method])


SHORT_ROUTES = [
    ShortRoute("GET", "/v1/entities/{entity_id}", get, shapes.GetQuery, entities.Snapshot),
    ShortRoute("GET", "/v1/entities", list_entities, shapes.ListQuery, shapes.EntityPage),
    ShortRoute(
        "POST", "/v1/entities", store, shapes.InSpace, writes.WriteResult, shapes.StoreRequest
    ),
    ShortRoute("GET", "/v1/search", search, shapes.SearchQuery, searching.SearchResults),
    ShortRoute(
        "POST",
        "/v1/submissions",
        submit,
        shapes.InSpace,
        submitting.Submitted,
        shapes.SubmitRequest,
    ),
    ShortRoute(
        "GET", "/v1/events", watch, shapes.WatchQuery, events.Event, None, "text/event-stream"
    ),
    ShortRoute(
        "GET",
        "/v1/sources/{source_id}",
        get_source,
        shapes.InSpace,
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


def _view(query: shapes.GetQuery) -> dict[str, Any]:
    return {
        "known_at": position_or_time(query.known_at or None, "known_at"),
        "valid_at": time_or_day(query.valid_at or None, "valid_at"),
        "fields": query.fields,
    }


async def _declared(caller: Caller, entity_type: str) -> Mapping[str, Settings]:
    try:
        return await caller.ask(field_settings, entity_type)
    except NeotomaError as error:
        if error.reason not in ("TOKEN_MISSING", "KEY_UNKNOWN"):
            raise
    try:
        return await caller.ask(submitting.guest_field_settings, entity_type)
    except NeotomaError as error:
        if error.reason != "CLOSED_TO_GUESTS":
            raise
    return {}  # The list itself is refused, with its own reason.


def _conformed(values: Mapping[str, Any], declared: Mapping[str, Settings]) -> dict[str, Any]:
    converted = {}
    for name, value in values.items():
        try:
            converted[name] = conformed(value, declared.get(name, {}))
        except ValueError as error:
            raise invalid(f"fields.{name}", str(error), "INVALID_VALUE") from None
    return converted


def _actor(actor: shapes.Actor | None) -> ExternalActor | None:
    return ExternalActor(**msgspec.structs.asdict(actor)) if actor else None


def _frames(response: WatchResponse) -> Iterator[str]:
    for event in map(events.Event.from_message, response.events):
        yield f"id: {event.cursor}\ndata: {to_json(event)}\n\n"
    if not response.events:
        yield f"id: {response.cursor}\n\n"  # Without data, it only moves Last-Event-ID on.
