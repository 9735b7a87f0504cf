"""The keys, grants and spaces, held in memory so that checking a call needs no query."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from neotoma.v1 import error_pb2 as reasons
from neotoma_server.access.grants import EVERYTHING, Caller
from neotoma_server.core.errors import Refusal
from neotoma_server.store import settings
from neotoma_server.store.database import Database
from neotoma_server.store.log import space_not_found


@dataclass
class _Settings:
    version: int = -1
    spaces: frozenset[str] = frozenset()
    names: dict[bytes, str] = field(default_factory=dict)
    grants: dict[tuple[str, str], list[tuple[int, str]]] = field(default_factory=dict)
    callers: dict[tuple[bytes, str], Caller] = field(default_factory=dict)


class Directory:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._settings = _Settings()
        self._refreshing = asyncio.Lock()
        self._refreshes_begun = 0

    async def caller(self, public_key: bytes, space: str) -> Caller:
        if known := self._settings.callers.get((public_key, space)):
            return known
        if public_key not in self._settings.names or space not in self._settings.spaces:
            await self.refresh()  # Another server may have just added it.
        current = self._settings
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

    async def refresh(self) -> None:
        """Catch up with the database. Any number of waiting calls share one query."""
        begun_before = self._refreshes_begun
        async with self._refreshing:
            if self._refreshes_begun == begun_before:
                self._refreshes_begun += 1
                try:
                    self._settings = await self._database.read(self._load)
                except BaseException:
                    self._refreshes_begun -= 1
                    raise

    def _load(self) -> _Settings:
        with self._database.reading() as connection:
            version = settings.version(connection)
            if version == self._settings.version:
                return self._settings
            grants = defaultdict(list)
            for space, agent, action, entity_type in settings.all_grants(connection):
                grants[space, agent].append((action, entity_type))
            spaces = frozenset(settings.spaces(connection))
            return _Settings(version, spaces, settings.key_names(connection), grants)
