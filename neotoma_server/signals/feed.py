"""One reader of each space's log, which serves all of this process's live streams.

A feed is handed this process's own commits. For those of other processes it reads the log, when an
announcement wakes it or a poll comes round, so losing an announcement costs only a little time.

It looks up the listeners that an event concerns, so streams that match nothing cost nothing. A
listener's buffer is bounded: one that falls behind is dropped from the feed, and its stream reads
the log by itself, through the same `LogReader`, until it has caught up.
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from copy import deepcopy

import structlog

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.event_pb2 import Event
from neotoma_server.core.cursors import AFTER_ALL_EVENTS, Cursor
from neotoma_server.core.errors import Refusal
from neotoma_server.core.limits import MIB
from neotoma_server.instance import Instance
from neotoma_server.signals.scopes import Selection, topics_of
from neotoma_server.store import Connection, entities, events, log
from neotoma_server.store.events import EventBatch
from neotoma_server.store.log import Head

THIS_PROCESS = os.urandom(8).hex()

# Behind the announcements, for when one is lost or the engine has none.
_POLL_SECONDS = 1.0
_MAX_BUFFER_BYTES = MIB

logger = structlog.get_logger()


def announcement_of(space: str) -> str:
    """Tells the other server processes that the space's log has grown."""
    return f"{THIS_PROCESS} {space}"


def cursor_not_in_log(problem: str) -> Refusal:
    return Refusal(
        reasons.ERROR_REASON_CURSOR_NOT_IN_LOG,
        f"The cursor {problem}; the database may have been restored from a backup. "
        "List again and watch from the list's cursor, or watch from the beginning.",
    )


class LogReader:
    def __init__(self, instance: Instance, space: str) -> None:
        self._database = instance.database
        self.space = space
        self.cursors = instance.cursors(space)

    async def head(self, checking: Cursor | None = None) -> Cursor:
        return await self._database.read(self._head, checking)

    async def after(self, cursor: Cursor) -> tuple[list[EventBatch], bool]:
        """The next few writes with events after the cursor, and whether they end the log."""
        return await self._database.read(self._after, cursor)

    async def live_among(self, entity_ids: set[str]) -> set[str]:
        return await self._database.read(self._live_among, entity_ids)

    def _live_among(self, entity_ids: set[str]) -> set[str]:
        with self._database.reading() as connection:
            found = entities.survivors_of(connection, self.space, entity_ids)
        return {entity_id for entity_id, stored in found.items() if stored.state.is_live}

    def _head(self, checking: Cursor | None) -> Cursor:
        with self._database.reading() as connection:
            return self._checked_head(connection, checking)

    def _after(self, cursor: Cursor) -> tuple[list[EventBatch], bool]:
        with self._database.reading() as connection:
            head = self._checked_head(connection, cursor)
            if cursor == head:
                return [], True
            is_partway = cursor.event_index != AFTER_ALL_EVENTS
            batches = events.batches_after(connection, self.space, cursor.position - is_partway)
            return batches, batches[-1].position == head.position

    def _checked_head(self, connection: Connection, cursor: Cursor | None) -> Cursor:
        """Checked on every read, since a failover can take a log back under a running stream."""
        head = log.read_head(connection, self.space)
        if cursor is not None and cursor != self.cursors.beginning:
            chain: bytes | None = head.chain
            if cursor.position != head.position:
                chain = log.chain_at(connection, self.space, cursor.position)
            if chain != cursor.chain:
                raise cursor_not_in_log(
                    "is ahead of the log" if chain is None else "is from another history"
                )
        return Cursor(head.position, AFTER_ALL_EVENTS, head.chain)


class Listener:
    def __init__(self, selection: Selection, start: Cursor) -> None:
        self.selection = selection
        # It is offered the events after this.
        self.start = start
        self.is_attached = True
        self.wakeup = asyncio.Event()
        self._events: list[Event] = []
        self._size_bytes = 0

    def offer(self, event: Event) -> bool:
        """False if there is no room."""
        self._events.append(event)
        self._size_bytes += event.ByteSize()
        self.wakeup.set()
        return self._size_bytes <= _MAX_BUFFER_BYTES

    @property
    def is_idle(self) -> bool:
        return self.is_attached and not self._events

    def take(self) -> list[Event]:
        events, self._events, self._size_bytes = self._events, [], 0
        self.wakeup.clear()
        return events


class Feed:
    def __init__(self, reader: LogReader, start: Cursor) -> None:
        # Every event up to here has been offered to the listeners that were attached.
        self.cursor = start
        self.ended_by: Refusal | None = None
        self.stream_count = 0
        self._reader = reader
        self._listeners: dict[str, set[Listener]] = defaultdict(set)
        self._wakeup = asyncio.Event()
        self._moved = asyncio.Event()
        self._task = asyncio.create_task(self._follow())

    def attach(self, selection: Selection) -> Listener:
        listener = Listener(selection, self.cursor)
        for topic in selection.topics:
            self._listeners[topic].add(listener)
        return listener

    def detach(self, listener: Listener) -> None:
        if listener.is_attached:
            listener.is_attached = False
            listener.take()
            listener.wakeup.set()
            for topic in listener.selection.topics:
                self._listeners[topic].discard(listener)
                if not self._listeners[topic]:
                    del self._listeners[topic]

    def wake(self) -> None:
        self._wakeup.set()

    async def grown_past(self, position: int) -> None:
        while self.cursor.position <= position and not self.ended_by:
            self._moved.clear()
            await self._moved.wait()
        if self.ended_by:
            raise self.ended_by

    def end(self, reason: Refusal | None = None) -> None:
        self.ended_by = reason
        self._moved.set()
        self._task.cancel()
        for listener in set().union(*self._listeners.values()):
            self.detach(listener)

    def publish(self, head_before: Head, batches: Sequence[EventBatch]) -> None:
        """Take this process's own committed events, sparing a read if they come next."""
        if (head_before.position, head_before.chain) == (self.cursor.position, self.cursor.chain):
            self._dispatch(batches)
        else:
            self.wake()

    def _dispatch(self, batches: Sequence[EventBatch]) -> None:
        for batch in batches:
            if batch.position > self.cursor.position:
                for event in batch.events:
                    self._offer(event)
                self.cursor = Cursor(batch.position, AFTER_ALL_EVENTS, batch.chain)
                self._moved.set()

    def _offer(self, event: Event) -> None:
        concerned = [self._listeners[t] for t in topics_of(event) if t in self._listeners]
        if concerned:  # Or one event in a buffer would keep all of its write's in memory.
            event = deepcopy(event)
        for listener in set().union(*concerned):
            if listener.selection.matches(event) and not listener.offer(event):
                logger.info("stream fell behind", space=self._reader.space, position=event.position)
                self.detach(listener)

    async def reach(self, head: Cursor) -> None:
        """Come level with a head that was just read, or end if the log has been taken back."""
        is_level = self.cursor == head
        while not is_level:
            is_level = await self._read() or self.cursor >= head

    async def _read(self) -> bool:
        """True if there is no more to read for now."""
        try:
            batches, is_at_end = await self._reader.after(self.cursor)
        except Refusal as refusal:
            if refusal.reason == reasons.ERROR_REASON_DATABASE_UNAVAILABLE:
                raise
            self.end(refusal)
            return True
        self._dispatch(batches)
        return is_at_end

    async def _follow(self) -> None:
        while not self.ended_by:
            self._wakeup.clear()
            is_at_end = True
            try:
                with suppress(Refusal):  # The database is away. It has been logged.
                    is_at_end = await self._read()
            except Exception:
                # Such as a table that is missing during a restore. Giving up would leave the
                # streams with heartbeats and no events.
                logger.exception("cannot read the log", space=self._reader.space)
            if is_at_end:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await self._wakeup.wait()


class Feeds:
    """A space has a feed for as long as it has streams."""

    def __init__(self, instance: Instance) -> None:
        self.has_streams = asyncio.Event()
        self._instance = instance
        self._feeds: dict[str, Feed] = {}
        self._closed_by: Refusal | None = None

    @asynccontextmanager
    async def joined(self, space: str, head: Cursor) -> AsyncIterator[Feed]:
        """A feed that has reached the head. One that followed a lost history is replaced."""
        while True:
            with self._held(space, head) as feed:
                await feed.reach(head)
                if not feed.ended_by:
                    yield feed
                    return

    @contextmanager
    def _held(self, space: str, head: Cursor) -> Iterator[Feed]:
        if self._closed_by:
            raise self._closed_by
        feed = self._feeds.get(space)
        if feed is None or feed.ended_by:
            feed = self._feeds[space] = Feed(LogReader(self._instance, space), head)
        feed.stream_count += 1
        self.has_streams.set()
        try:
            yield feed
        finally:
            feed.stream_count -= 1
            if not feed.stream_count:
                feed.end()
                if self._feeds.get(space) is feed:
                    del self._feeds[space]
                if not self._feeds:
                    self.has_streams.clear()

    def publish(self, head_before: Head, batches: Sequence[EventBatch]) -> None:
        if batches and (feed := self._feeds.get(head_before.space)):
            feed.publish(head_before, batches)

    def on_announcement(self, announcement: str) -> None:
        process, _, space = announcement.partition(" ")
        if not announcement:
            for feed in self._feeds.values():
                feed.wake()
        elif process != THIS_PROCESS and space in self._feeds:  # Its own are published to it.
            self._feeds[space].wake()

    def close(self) -> None:
        self._closed_by = Refusal(
            reasons.ERROR_REASON_SHUTTING_DOWN, "The server is stopping. Resume from your cursor."
        )
        for feed in self._feeds.values():
            feed.end(self._closed_by)
