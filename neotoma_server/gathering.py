"""Lets calls share a round trip to the database, without ever making a lone one wait.

gRPC hands calls over one at a time, so a group that began at once would be small however many
callers there are. A group therefore waits briefly for the last one's callers to come back.
"""

import asyncio
from contextlib import suppress


class Gathering:
    def __init__(self, most_seconds: float) -> None:
        self._most_seconds = most_seconds
        self._quorum = 0
        self._until = 0.0
        self._has_quorum = asyncio.Event()

    def expect(self, callers: int) -> None:
        """After a group: how many were in it, or have come meanwhile."""
        self._quorum = callers if callers > 2 else 0
        self._until = asyncio.get_running_loop().time() + self._most_seconds

    def note_arrival(self, waiting: int) -> None:
        if waiting >= self._quorum:
            self._has_quorum.set()

    async def wait(self, waiting: int) -> None:
        if waiting < self._quorum and asyncio.get_running_loop().time() < self._until:
            self._has_quorum.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._until):
                    await self._has_quorum.wait()
