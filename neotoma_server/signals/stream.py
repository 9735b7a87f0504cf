"""One watch: reads the log until it reaches the feed, then listens to the feed.

The hand-over has no gap because nothing is awaited between seeing that the stream has reached
the feed's cursor and attaching to it. It has no repeats because the stream drops whatever is not
after its own cursor.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing, suppress

from neotoma.v1.event_pb2 import Event
from neotoma.v1.event_service_pb2 import WatchResponse
from neotoma_server.core.cursors import AFTER_ALL_EVENTS, Cursor
from neotoma_server.core.limits import MIB
from neotoma_server.signals.feed import Feed, Feeds
from neotoma_server.signals.log_reader import LogReader
from neotoma_server.signals.scope import Selection

_MAX_RESPONSE_BYTES = MIB


class Stream:
    def __init__(self, reader: LogReader, selection: Selection, heartbeat_seconds: float) -> None:
        self._reader = reader
        self._selection = selection
        self._heartbeat_seconds = heartbeat_seconds
        self.cursor = reader.cursors.beginning

    async def responses(
        self, feeds: Feeds, space: str, start: Cursor | None
    ) -> AsyncGenerator[WatchResponse]:
        """With no start, from now."""
        head = await self._reader.head(checking=start)
        self.cursor = start or head
        async with feeds.joined(space, head) as feed:
            if head > feed.cursor:
                feed.wake()
            yield self._response([])
            while not feed.ended_by:
                if self.cursor < feed.cursor:
                    batches, _ = await self._reader.after(self.cursor)
                    events = (event for batch in batches for event in batch.events)
                    end = Cursor(batches[-1].position, AFTER_ALL_EVENTS, batches[-1].chain)
                    for response in self._advance(filter(self._selection.matches, events), end):
                        yield response
                else:
                    async with aclosing(self._listen(feed)) as live:
                        async for response in live:
                            yield response
            raise feed.ended_by

    async def _listen(self, feed: Feed) -> AsyncGenerator[WatchResponse]:
        listener = feed.attach(self._selection)
        try:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._heartbeat_seconds):
                        await listener.wakeup.wait()
                if not listener.is_attached:
                    return
                for response in self._advance(listener.take(), feed.cursor):
                    yield response
        finally:
            feed.detach(listener)

    def _advance(self, events: Iterable[Event], end: Cursor) -> Iterator[WatchResponse]:
        """Responses that carry the new ones among the events, and move the cursor to `end`."""
        start = self.cursor
        pending: list[Event] = []
        size_bytes = 0
        for event in events:
            if event.position <= start.position and self._cursor_of(event) <= start:
                continue
            pending.append(event)
            size_bytes += event.ByteSize()
            if size_bytes > _MAX_RESPONSE_BYTES:
                self.cursor = self._cursor_of(event)
                yield self._response(pending)
                pending, size_bytes = [], 0
        self.cursor = max(self.cursor, end)
        yield self._response(pending)

    def _cursor_of(self, event: Event) -> Cursor:
        return self._reader.cursors.decode(event.cursor)

    def _response(self, events: list[Event]) -> WatchResponse:
        position, event_index, chain = self.cursor
        cursor = self._reader.cursors.encode(position, chain, event_index)
        return WatchResponse(events=events, cursor=cursor)
