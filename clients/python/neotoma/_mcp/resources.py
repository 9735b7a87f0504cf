"""Entities as resources, and telling a host that one has changed, in the new way and the old.

Each subscription is a watch under the host's own key, so it hears only what that key may read.
The watch is established before the subscription is acknowledged, so no later write is missed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from typing import Any, Self

import mcp_types
from mcp.server.context import ServerRequestContext
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated

from neotoma import AsyncClient, AsyncStream, Event
from neotoma._client.connection import log
from neotoma._client.consumers import CURSOR_REFUSALS
from neotoma._client.values import ENTITY_ID
from neotoma._documents.briefs import MAX_ITEMS, encoded, entity
from neotoma._mcp.queries import names_of
from neotoma._protocol.errors import NeotomaError, excerpt, invalid

_PREFIX = "neotoma://entity/"
_JSON = "application/json"

TEMPLATE = mcp_types.ResourceTemplate(
    name="entity",
    uri_template=_PREFIX + "{id}",
    description="An entity's fields, provenance and conflicts.",
    mime_type=_JSON,
)

Notify = Callable[[str], Awaitable[None]]

# With their survivors, this many fill a watch's scope.
MAX_SUBSCRIPTIONS = 500
# A host reads the entity at each notification, so a burst of changes is told as few.
_QUIET_SECONDS = 0.1
_STATE_KEY = "neotoma/subscriptions"


def entity_id_in(uri: str) -> str:
    if not (uri.startswith(_PREFIX) and ENTITY_ID.fullmatch(uri.removeprefix(_PREFIX))):
        raise invalid("uri", f"{excerpt(uri)} is not of the form {TEMPLATE.uri_template}.")
    return uri.removeprefix(_PREFIX)


def uri_of(entity_id: str) -> str:
    return _PREFIX + entity_id


async def recent(client: AsyncClient) -> list[mcp_types.Resource]:
    """Not every entity, since hosts fetch all the pages of this list when they connect."""
    changes = await client.changes(newest_first=True, page_size=MAX_ITEMS)
    changed = [entry.entity_id for entry in changes.first_page if entry.entity_id]
    return [
        mcp_types.Resource(uri=uri_of(each), name=each, title=name or None, mime_type=_JSON)
        for each, name in (await names_of(client, changed)).items()
    ]


async def read(client: AsyncClient, uri: str) -> mcp_types.TextResourceContents:
    document = entity(client.session, await client.get(entity_id_in(uri)))
    return mcp_types.TextResourceContents(uri=uri, mime_type=_JSON, text=encoded(document))


class Follower:
    """Follows entities through merges, since a merged entity reads as its survivor."""

    _events: AsyncStream[Event]

    def __init__(self, client: AsyncClient, entity_ids: Collection[str]) -> None:
        self._client = client
        self._survivors = {entity_id: entity_id for entity_id in entity_ids}
        self._changed: set[str] = set()
        self._has_news = asyncio.Event()

    async def opened(self) -> Self:
        async with await self._client.watch(entities=self._survivors) as from_now:
            await self._watch_from(from_now.cursor)
        return self

    def start(self, notify: Notify) -> "asyncio.Task[None]":
        """Runs until it is cancelled, or until the server refuses to go on."""
        task = asyncio.create_task(self._run(notify))
        task.add_done_callback(lambda _: self._events.close())
        return task

    async def _run(self, notify: Notify) -> None:
        telling = asyncio.create_task(self._tell(notify))
        try:
            while True:
                await self._take_event()
        except NeotomaError as error:
            log.warning("A subscription has ended. %s", error.message)
        except StopAsyncIteration:  # The client has been closed.
            pass
        finally:
            telling.cancel()

    async def _take_event(self) -> None:
        try:
            event = await anext(self._events)
        except NeotomaError as error:
            if error.reason not in CURSOR_REFUSALS:
                raise
            await self.opened()  # A backup was restored, so anything may have changed.
            self._changed.update(self._survivors)
        else:
            changed = [pair[0] for pair in self._survivors.items() if event.entity_id in pair]
            if event.kind in ("merge", "unmerge", "revert", "unrevert"):
                self._events.close()
                await self._watch_from(event.cursor)
            self._changed.update(changed)
        self._has_news.set()

    async def _watch_from(self, cursor: str) -> None:
        found = await self._client.get_many(self._survivors, fields=["name"])
        for asked in self._survivors:
            self._survivors[asked] = found[asked].entity_id if asked in found else asked
        scope = {*self._survivors, *self._survivors.values()}
        self._events = await self._client.watch(entities=scope, start=cursor)

    async def _tell(self, notify: Notify) -> None:
        while await self._has_news.wait():
            self._has_news.clear()
            changed, self._changed = self._changed, set()
            for entity_id in sorted(changed):
                await notify(uri_of(entity_id))
            await asyncio.sleep(_QUIET_SECONDS)


class Listeners:
    """`subscriptions/listen`, from protocol version 2026-07-28: one request is one stream."""

    def __init__(self) -> None:
        self._handlers: set[ListenHandler] = set()

    async def listen(
        self,
        client: AsyncClient,
        context: ServerRequestContext[Any],
        params: mcp_types.SubscriptionsListenRequestParams,
    ) -> mcp_types.SubscriptionsListenResult:
        entity_ids = set(map(entity_id_in, params.notifications.resource_subscriptions or ()))
        _check_count(len(entity_ids))
        bus = InMemorySubscriptionBus()  # Its own, or hosts would hear of each other's entities.
        handler, following = ListenHandler(bus), None
        if entity_ids:
            follower = await Follower(client, entity_ids).opened()
            following = follower.start(lambda uri: bus.publish(ResourceUpdated(uri=uri)))
            following.add_done_callback(lambda _: handler.close())
        self._handlers.add(handler)
        try:
            return await handler(context, params)
        finally:
            self._handlers.discard(handler)
            if following:
                following.cancel()

    def close(self) -> None:
        for handler in self._handlers:
            handler.close()


class Subscriptions:
    """`resources/subscribe`, in the versions before: subscriptions last as long as a session."""

    def __init__(self, notify: Notify) -> None:
        self._notify = notify
        self._following: dict[str, asyncio.Task[None]] = {}

    @classmethod
    def of(cls, context: ServerRequestContext[Any]) -> "Subscriptions":
        # The SDK keeps a session's state and clean-up here, but gives handlers no public way in.
        connection = context.session._connection
        if _STATE_KEY not in connection.state:
            connection.state[_STATE_KEY] = created = cls(context.session.send_resource_updated)
            connection.exit_stack.callback(created.close)
        subscriptions: Subscriptions = connection.state[_STATE_KEY]
        return subscriptions

    async def add(self, client: AsyncClient, uri: str) -> None:
        if uri in self._following and not self._following[uri].done():
            return
        _check_count(len({*self._following, uri}))
        follower = await Follower(client, [entity_id_in(uri)]).opened()
        self.remove(uri)  # Another request may have subscribed meanwhile.
        self._following[uri] = follower.start(self._notify)

    def remove(self, uri: str) -> None:
        if following := self._following.pop(uri, None):
            following.cancel()

    def close(self) -> None:
        for uri in list(self._following):
            self.remove(uri)


def _check_count(count: int) -> None:
    if count > MAX_SUBSCRIPTIONS:
        description = f"Subscribe to at most {MAX_SUBSCRIPTIONS} entities. `wait` follows a type."
        raise invalid("uri", description, "LIMIT_EXCEEDED")
