"""A watch attaches to the feed, reads the log up to where it attached, and then listens.

The two parts meet at one cursor, so there is no gap and no repeat. Attaching comes first, so
that catching up has a fixed goal however fast writes come, and never runs ahead of the feed.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple

import structlog
from google.protobuf.message import Message

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.event_pb2 import Event
from neotoma.v1.event_service_pb2 import Connection, Subscription, WatchRequest, WatchResponse
from neotoma_server.access.grants import Caller
from neotoma_server.access.settings import Directory, settings_changed
from neotoma_server.core.cursors import AFTER_ALL_EVENTS, Cursor, CursorCodec
from neotoma_server.core.errors import Refusal
from neotoma_server.core.limits import MIB
from neotoma_server.core.values import timestamp
from neotoma_server.instance import Instance
from neotoma_server.signals.feed import Feed, Feeds, Listener, LogReader, cursor_not_in_log
from neotoma_server.signals.scopes import Selection
from neotoma_server.signals.subscriptions import Presence, subscription_not_found

_MAX_RESPONSE_BYTES = MIB
_BEATS_PER_PERIOD = 20
_CATCHING_UP_AT_ONCE = 2

log = structlog.get_logger()


class Receiver(NamedTuple):
    """The far end of a server stream."""

    address: str
    # Waits while the receiver is not reading, which is all the flow control that there is.
    send: Callable[[Message], Awaitable[None]]

    async def send_all(self, responses: AsyncIterable[Message]) -> None:
        async for response in responses:
            await self.send(response)


class Enough(Exception):
    """Raised by a receiver within the server, to end its watch."""


class Watches:
    """Sets up a stream for each watch, by scope or by a subscription's name."""

    def __init__(
        self, instance: Instance, directory: Directory, feeds: Feeds, heartbeat_seconds: float
    ) -> None:
        self.presence = Presence(instance, directory)
        self._instance = instance
        self._directory = directory
        self._feeds = feeds
        self._heartbeat_seconds = heartbeat_seconds
        # So that one space's streams do not queue for the threads ahead of everybody else.
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_CATCHING_UP_AT_ONCE)
        )

    async def serve(self, caller: Caller, request: WatchRequest, receiver: Receiver) -> None:
        space, name = caller.space, request.subscription
        reader = LogReader(self._instance, space)
        if name and caller.is_guest:
            raise subscription_not_found(name)
        async with AsyncExitStack() as stack:
            subscription = await self._subscription(space, request, stack) if name else None
            selection = Selection((subscription or request).scope, caller)
            start = _start_of(request, subscription, reader.cursors)
            head = await reader.head(checking=start)
            feed = await stack.enter_async_context(self._feeds.joined(space, head))
            stream = Stream(reader, self._turns[space], feed, selection, start or head, receiver)
            if caller.is_guest:
                stream.hides_ended_up_to = head.position
            if subscription:
                now = timestamp(self._instance.clock.now_us())
                who = Connection(key_name=caller.name, address=receiver.address, connected_at=now)
                stack.enter_context(self.presence.showing(space, subscription, stream, who))
            try:
                await stream.run(self._heartbeat_seconds)
            except Enough:
                pass
            except BaseException as ending:
                is_stopping = (
                    isinstance(ending, Refusal)
                    and ending.reason == reasons.ERROR_REASON_SHUTTING_DOWN
                )
                if not (stream.is_caught_up or is_stopping):
                    # That is all: the writes stand, and the consumer may come back for them.
                    log.warning(
                        "delivery failed",
                        space=space,
                        key=caller.name,
                        subscription=name or None,
                        sent_position=stream.sent_position,
                    )
                raise

    async def _subscription(
        self, space: str, request: WatchRequest, stack: AsyncExitStack
    ) -> Subscription:
        name = request.subscription
        if request.scope.ByteSize():
            message = "Give a scope or a subscription's name, not both."
            raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)
        await self._directory.refresh()
        found = self._directory.subscription(space, name)
        if found is None:
            raise subscription_not_found(name)

        def check() -> None:
            if (current := self._directory.subscription(space, name)) is None:
                raise subscription_not_found(name)
            if current != found:
                raise settings_changed("The subscription has been made anew.")

        await stack.enter_async_context(self._directory.for_as_long_as(check))
        return found


def _start_of(
    request: WatchRequest, subscription: Subscription | None, cursors: CursorCodec
) -> Cursor | None:
    """None means now."""
    if request.HasField("cursor"):
        return cursors.decode(request.cursor)
    if request.from_beginning:
        return cursors.beginning
    return (
        cursors.decode(subscription.start_cursor) if subscription and not request.from_now else None
    )


def _next_beat(heartbeat_seconds: float) -> float:
    """A little early, with other streams': together they share wake-ups and packets."""
    step = heartbeat_seconds / _BEATS_PER_PERIOD
    return (asyncio.get_running_loop().time() // step + _BEATS_PER_PERIOD) * step


class Stream:
    def __init__(
        self,
        reader: LogReader,
        turns: asyncio.Semaphore,
        feed: Feed,
        selection: Selection,
        start: Cursor,
        receiver: Receiver,
    ) -> None:
        self._reader = reader
        self._turns = turns
        self._feed = feed
        self._selection = selection
        self._receiver = receiver
        self._listener: Listener | None = None
        self._is_sending_events = False
        # Everything in scope up to here has been sent.
        self._cursor = start
        # A guest has no past. Up to this position, it hears only of entities that are live now.
        self.hides_ended_up_to = 0

    @property
    def is_caught_up(self) -> bool:
        listener = self._listener
        if listener and listener.is_attached and self._cursor >= listener.start:
            return listener.is_idle and not self._is_sending_events
        return self._cursor >= self._feed.cursor

    @property
    def sent_position(self) -> int:
        return max(self._cursor, self._feed.cursor if self.is_caught_up else self._cursor).position

    async def run(self, heartbeat_seconds: float) -> None:
        """Ends only by raising, or by being cancelled."""
        await self._send([], self._cursor)
        while not self._feed.ended_by:
            listener = self._listener = self._feed.attach(self._selection)
            try:
                while self._cursor != listener.start and not self._feed.ended_by:
                    await self._catch_up(listener.start)
                await self._listen(listener, heartbeat_seconds)
            finally:
                if self.is_caught_up:
                    self._cursor = max(self._cursor, self._feed.cursor)
                self._feed.detach(listener)
        raise self._feed.ended_by

    async def _catch_up(self, goal: Cursor) -> None:
        async with self._turns:
            read, _ = await self._reader.after(self._cursor)
        batches = [batch for batch in read if batch.position <= goal.position]
        if not batches:  # The log no longer leads to where the feed was.
            raise cursor_not_in_log("is in a log that has just been taken back")
        events = [event for batch in batches for event in batch.events]
        if past := {e.entity_id for e in events if e.position <= self.hides_ended_up_to} - {""}:
            live = await self._reader.live_among(past)
            events = [
                e for e in events if e.position > self.hides_ended_up_to or e.entity_id in live
            ]
        end = Cursor(batches[-1].position, AFTER_ALL_EVENTS, batches[-1].chain)
        await self._deliver(filter(self._selection.matches, events), end)

    async def _listen(self, listener: Listener, heartbeat_seconds: float) -> None:
        while listener.is_attached:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(_next_beat(heartbeat_seconds)):
                    await listener.wakeup.wait()
            if listener.is_attached:
                await self._deliver(listener.take(), self._feed.cursor)

    async def _deliver(self, events: Iterable[Event], end: Cursor) -> None:
        """Send the new ones among the events, and move the cursor to `end`."""
        start, decode = self._cursor, self._reader.cursors.decode
        pending: list[Event] = []
        size_bytes = 0
        for event in events:
            if event.position <= start.position and decode(event.cursor) <= start:
                continue
            pending.append(event)
            size_bytes += event.ByteSize()
            if size_bytes > _MAX_RESPONSE_BYTES:
                await self._send(pending, decode(event.cursor))
                pending, size_bytes = [], 0
        await self._send(pending, max(self._cursor, end))

    async def _send(self, events: list[Event], cursor: Cursor) -> None:
        text = self._reader.cursors.encode(cursor.position, cursor.chain, cursor.event_index)
        self._is_sending_events = bool(events)
        finished = cursor.position - (cursor.event_index != AFTER_ALL_EVENTS)
        await self._receiver.send(
            WatchResponse(events=self._selection.shown(events), cursor=text, position=finished)
        )
        self._cursor, self._is_sending_events = cursor, False
