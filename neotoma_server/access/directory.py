"""Keeps the local settings in memory, and current, so that checking a call needs no query."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import structlog

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.event_service_pb2 import Subscription
from neotoma_server.access.settings import Settings, load_settings
from neotoma_server.core.errors import Refusal
from neotoma_server.store import settings
from neotoma_server.store.database import Database

_POLL_SECONDS = 0.4
_PATIENCE_SECONDS = 5

log = structlog.get_logger()


class Directory:
    def __init__(self, database: Database) -> None:
        self.settings = Settings()
        self._database = database
        self._refreshing = asyncio.Lock()
        self._refreshes_begun = 0
        self._observers: set[Callable[[], None]] = set()
        self._current_until = 0.0

    @property
    def is_current(self) -> bool:
        """Whether the database has answered lately, and has not failed since."""
        return time.monotonic() < self._current_until

    def subscription(self, space: str, name: str) -> Subscription | None:
        return self.settings.subscriptions.get((space, name))

    @asynccontextmanager
    async def for_as_long_as(
        self, check: Callable[[], None], until: float | None = None
    ) -> AsyncIterator[None]:
        """Interrupts the block, wherever it waits, with the refusal that `check` comes to raise.

        The check runs when the settings change, and once more just after the Unix time `until`.
        """
        refusals: list[Refusal] = []

        def observer() -> None:
            try:
                check()
            except Refusal as refusal:
                refusals.append(refusal)
                if not interruption.expired():
                    interruption.reschedule(0)

        loop = asyncio.get_running_loop()
        timer = loop.call_later(until - time.time() + 1, observer) if until else None
        try:
            async with asyncio.timeout(None) as interruption:
                self._observers.add(observer)
                yield
        except TimeoutError:
            if not refusals:
                raise
            raise refusals[0] from None
        finally:
            self._observers.discard(observer)
            if timer:
                timer.cancel()

    async def changed_from(self, known: Settings) -> None:
        changed = asyncio.Event()
        self._observers.add(changed.set)
        try:
            if self.settings is known:
                await changed.wait()
        finally:
            self._observers.discard(changed.set)

    async def follow(self) -> None:
        """Keep up with changes made through other servers, until cancelled."""
        while True:
            try:
                await self.refresh()
            except Refusal:
                self._current_until = 0.0  # The database is away. It has been logged.
            except Exception:  # To stop here would be to honour revoked keys from now on.
                log.exception("settings not loaded")
            await asyncio.sleep(_POLL_SECONDS)

    async def refresh(self) -> None:
        """Catch up with the database. Any number of waiting calls share one query."""
        begun_before = self._refreshes_begun
        async with self._refreshing:
            # Fewer, if the one that was under way has failed or been cancelled.
            if self._refreshes_begun <= begun_before:
                self._refreshes_begun += 1
                try:
                    loaded = await self._database.read_urgently(self._load)
                except BaseException:
                    self._refreshes_begun -= 1
                    raise
                self._current_until = time.monotonic() + _PATIENCE_SECONDS
                if loaded is not self.settings:
                    self.settings = loaded
                    for observer in list(self._observers):
                        observer()

    def _load(self) -> Settings:
        with self._database.reading() as connection:
            is_current = settings.version(connection) == self.settings.version
            return self.settings if is_current else load_settings(connection)


def settings_changed(how: str) -> Refusal:
    return Refusal(reasons.ERROR_REASON_SETTINGS_CHANGED, f"{how} Resume from your cursor.")
