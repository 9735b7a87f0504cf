"""A watch that gives its events several at a time, and can tell when it has caught up."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, takewhile
from typing import Any, NamedTuple, cast

from neotoma import Client, Event
from neotoma._client.consumers import Consumer
from neotoma._client.events import EventFeed, watch
from neotoma._client.steps import Operation


class Batch(NamedTuple):
    events: list[Event]
    cursor: str


@contextmanager
def watch_batches(
    client: Client, *, max_events: int, once: bool, **watch_options: Any
) -> Iterator[Iterator[Batch]]:
    """With `once`, the batches end when they reach where the log ends now."""
    goal = (client.info().position or 0) if once else None

    def opening() -> Operation[Consumer[Batch]]:
        consumer = yield from watch(client.session, **watch_options)
        return consumer.through(_BatchFeed(cast(EventFeed, consumer.feed), max_events, goal))

    with client._run_streamed(opening()) as stream:
        yield takewhile(lambda batch: batch.events, stream)


class _BatchFeed:
    """Never waits to fill a batch. An empty one says that the goal has been reached."""

    def __init__(self, events: EventFeed, max_events: int, goal: int | None) -> None:
        self._events = events
        self._max_events = max_events
        self._goal = goal
        self.cursor = events.cursor

    def take(self) -> Batch | None:
        events = list(islice(iter(self._events.take, None), self._max_events))
        self.cursor = self._events.cursor
        has_caught_up = self._goal is not None and self._events.arrived_position >= self._goal
        return Batch(events, self.cursor) if events or has_caught_up else None

    def refill(self) -> Operation[None]:
        return self._events.refill()
