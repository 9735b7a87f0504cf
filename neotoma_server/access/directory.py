"""The local settings, held in memory so that checking a call needs no query."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.event_service_pb2 import Subscription
from neotoma_server.access.grants import Caller
from neotoma_server.core.errors import Refusal
from neotoma_server.core.names import EVERYTHING
from neotoma_server.store import settings, subscriptions
from neotoma_server.store.database import Database
from neotoma_server.store.log import space_not_found

_POLL_SECONDS = 0.4


@dataclass
class _Settings:
    version: int = -1
    spaces: frozenset[str] = frozenset()
    names: dict[bytes, str] = field(default_factory=dict)
    grants: dict[tuple[str, str], list[tuple[int, str]]] = field(default_factory=dict)
    subscriptions: dict[tuple[str, str], Subscription] = field(default_factory=dict)
    callers: dict[tuple[bytes, str], Caller] = field(default_factory=dict)


class Directory:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._settings = _Settings()
        self._refreshing = asyncio.Lock()
        self._refreshes_begun = 0
        self._observers: set[Callable[[], None]] = set()

    async def caller(self, public_key: bytes, space: str) -> Caller:
        if public_key not in self._settings.names or space not in self._settings.spaces:
            await self.refresh()  # Another server may have just added it.
        return self.known_caller(public_key, space)

    def known_caller(self, public_key: bytes, space: str) -> Caller:
        current = self._settings
        if known := current.callers.get((public_key, space)):
            return known
        if public_key not in current.names:
            raise Refusal(
                reasons.ERROR_REASON_KEY_UNKNOWN,
                "The token's key is not registered here. `neotoma key create` registers one.",
            )
        if space not in current.spaces:
            raise space_not_found(space)
        name = current.names[public_key]
        types: dict[int, frozenset[str]] = {}
        for scope in (space, EVERYTHING):
            for action, entity_type in current.grants.get((scope, name), ()):
                types[action] = types.get(action, frozenset()) | {entity_type}
        caller = current.callers[public_key, space] = Caller(name, public_key, space, types)
        return caller

    def subscription(self, space: str, name: str) -> Subscription | None:
        return self._settings.subscriptions.get((space, name))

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

    async def follow(self) -> None:
        """Keep up with changes made through other servers, until cancelled."""
        while True:
            with suppress(Refusal):  # The database is away. It has been logged.
                await self.refresh()
            await asyncio.sleep(_POLL_SECONDS)

    async def refresh(self) -> None:
        """Catch up with the database. Any number of waiting calls share one query."""
        begun_before = self._refreshes_begun
        async with self._refreshing:
            if self._refreshes_begun == begun_before:
                self._refreshes_begun += 1
                try:
                    loaded = await self._database.read(self._load)
                except BaseException:
                    self._refreshes_begun -= 1
                    raise
                if loaded is not self._settings:
                    self._settings = loaded
                    for observer in list(self._observers):
                        observer()

    def _load(self) -> _Settings:
        with self._database.reading() as connection:
            version = settings.version(connection)
            if version == self._settings.version:
                return self._settings
            grants = defaultdict(list)
            for space, agent, action, entity_type in settings.all_grants(connection):
                grants[space, agent].append((action, entity_type))
            spaces = frozenset(settings.spaces(connection))
            names = settings.key_names(connection)
            return _Settings(version, spaces, names, grants, subscriptions.every(connection))


def settings_changed(how: str) -> Refusal:
    return Refusal(reasons.ERROR_REASON_SETTINGS_CHANGED, f"{how} Resume from your cursor.")
