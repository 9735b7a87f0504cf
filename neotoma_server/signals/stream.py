"""One watch: attaches to the feed, reads the log up to where it attached, then listens.

The two parts meet at one cursor, so there is no gap and no repeat. Attaching comes first, so
that catching up has a fixed goal however fast writes come, and never runs ahead of the feed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from google.protobuf.message import Message

from neotoma.v1.event_pb2 import Event
from neotoma.v1.event_service_pb2 import WatchResponse
from neotoma_server.core.cursors import AFTER_ALL_EVENTS, Cursor
from neotoma_server.core.limits import MIB
from neotoma_server.signals.feed import Feed, Listener
from neotoma_server.signals.log_reader import LogReader, cursor_not_in_log
from neotoma_server.signals.scope import Selection

_MAX_RESPONSE_BYTES = MIB


class Receiver(NamedTuple):
    """The far end of a server stream."""

    address: str
    # Waits while the receiver is not reading, which is all the flow control that there is.
    send: Callable[[Message], Awaitable[None]]


class Stream:
    def __init__(
        self,
        reader: LogReader,
        feed: Feed,
        selection: Selection,
        start: Cursor,
        receiver: Receiver,
    ) -> None:
        self._reader = reader
        self._feed = feed
        self._selection = selection
        self._receiver = receiver
        self._listener: Listener | None = None
        self._is_sending_events = False
        # Everything in scope up to here has been sent.
        self._cursor = start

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
        read, _ = await self._reader.after(self._cursor)
        batches = [batch for batch in read if batch.position <= goal.position]
        if not batches:  # The log no longer leads to where the feed was.
            raise cursor_not_in_log("is in a log that has just been taken back")
        events = (event for batch in batches for event in batch.events)
        end = Cursor(batches[-1].position, AFTER_ALL_EVENTS, batches[-1].chain)
        await self._deliver(filter(self._selection.matches, events), end)

    async def _listen(self, listener: Listener, heartbeat_seconds: float) -> None:
        while listener.is_attached:
            with suppress(TimeoutError):
                async with asyncio.timeout(heartbeat_seconds):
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
