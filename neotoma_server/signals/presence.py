"""Tells the other servers who is connected here, and how far each has got.

It is for people to look at. Delivery never depends on it.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import structlog

from neotoma.v1.event_service_pb2 import Connection, Subscription
from neotoma_server.access.directory import Directory
from neotoma_server.core.errors import Refusal
from neotoma_server.instance import Instance
from neotoma_server.signals.announcements import THIS_PROCESS
from neotoma_server.signals.stream import Stream
from neotoma_server.store import subscriptions

STALE_AFTER_US = 15_000_000
_REPORT_SECONDS = 1.0
_RENEW_SECONDS = 5.0

log = structlog.get_logger()


class Presence:
    def __init__(self, instance: Instance, directory: Directory) -> None:
        self._instance = instance
        self._directory = directory
        self._streams: dict[str, dict[Stream, tuple[str, Connection]]] = defaultdict(dict)
        # By space and subscription: how far streams that have ended got, until that is stored.
        self._ended: dict[str, dict[str, tuple[Subscription, int]]] = defaultdict(dict)
        self._reported: dict[str, tuple[list[Subscription], float]] = {}

    @contextmanager
    def showing(
        self, space: str, subscription: Subscription, stream: Stream, who: Connection
    ) -> Iterator[None]:
        name = subscription.name
        self._streams[space][stream] = name, who
        try:
            yield
        finally:
            del self._streams[space][stream]
            if self._directory.subscription(space, name) == subscription:
                earlier, position = self._ended[space].get(name, (None, 0))
                if earlier != subscription or position < stream.sent_position:
                    self._ended[space][name] = subscription, stream.sent_position

    def here(self, space: str) -> tuple[list[Subscription], dict[str, int]]:
        """Subscriptions with just their name and connections, and how far ended streams got."""
        by_name: dict[str, Subscription] = defaultdict(Subscription)
        for stream, (name, who) in self._streams[space].items():
            who.position = stream.sent_position
            by_name[name].name = name
            by_name[name].connections.append(who)
        # A subscription that is made anew does not inherit the progress of its namesake.
        ended = {
            name: position
            for name, (subscription, position) in self._ended[space].items()
            if self._directory.subscription(space, name) == subscription
        }
        return list(by_name.values()), ended

    async def report(self) -> None:
        """Runs until cancelled. It costs one transaction a space, however many streams."""
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            try:
                await self.flush()
            except Exception:
                log.exception("cannot report who is connected")

    async def flush(self) -> None:
        for space in list(self._streams):
            connected, ended = self.here(space)
            storing = dict(self._ended[space])
            reported, reported_at = self._reported.get(space, ([], 0.0))
            needs_renewing = connected and time.monotonic() - reported_at > _RENEW_SECONDS
            if connected != reported or ended or needs_renewing:
                with suppress(Refusal):  # The database is away. The next report will do.
                    await self._instance.database.write(self._store, space, connected, ended)
                    self._reported[space] = connected, time.monotonic()
                    for name, entry in storing.items():
                        if self._ended[space][name] is entry:
                            del self._ended[space][name]

    def _store(self, space: str, connected: list[Subscription], ended: dict[str, int]) -> None:
        now_us = self._instance.clock.now_us()
        with self._instance.database.writing() as connection:
            subscriptions.note_sent(connection, space, ended)
            subscriptions.report_presence(
                connection, space, THIS_PROCESS, connected, now_us, now_us - STALE_AFTER_US
            )
            connection.commit()
