"""Bounds the memory that requests take, from the moment that they begin to arrive.

gRPC buffers only the start of a message until it is asked for it, and says nothing of its size
before it is whole. So only a few are asked for at once, and the others wait with their senders. One
that is slow to come makes way, and goes on in one of a few places for such, or is refused. Once it
is here its size is known, and a large one counts against a budget until its call ends.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from weakref import WeakValueDictionary

from neotoma.v1 import error_pb2 as reasons
from neotoma_server.core import limits
from neotoma_server.core.errors import Refusal

Read = Callable[[], Awaitable[object]]

# Small requests come with their headers, so few are ever arriving at once. These need no timer.
_UNWATCHED = 4
_PROMPT = 12
_PROMPT_FOR_A_CONNECTION = 4
_PROMPT_SECONDS = 0.25
# The limits on waiting reads and writes bound those up to this size.
_SMALL_BYTES = 64 * limits.KIB


class Intake:
    def __init__(self) -> None:
        self._unwatched = self._waiting = self._slow = 0
        self._prompt = asyncio.Semaphore(_PROMPT)
        self._by_connection = WeakValueDictionary[str, asyncio.Semaphore]()
        self._held_bytes: Counter[str] = Counter()

    async def receive(self, read: Read, address: Callable[[], str]) -> bytes | None:
        """A call's next message. None if it has no more."""
        if self._unwatched < _UNWATCHED:
            self._unwatched += 1
            try:
                message = await read()
            finally:
                self._unwatched -= 1
        else:
            message = await self._receive_in_turn(read, address())
        return message if isinstance(message, bytes) else None

    async def _receive_in_turn(self, read: Read, address: str) -> object:
        if self._waiting >= limits.MAX_WAITING_REQUESTS:
            raise _overloaded("Too many requests are waiting.")
        loop, is_slow = asyncio.get_running_loop(), False
        connection = self._by_connection.setdefault(
            address, asyncio.Semaphore(_PROMPT_FOR_A_CONNECTION)
        )

        def make_way() -> None:
            nonlocal is_slow
            is_slow = True
            self._slow += 1
            places.close()
            has_room = self._slow <= limits.MAX_SLOW_REQUESTS
            patience.reschedule(loop.time() + limits.MAX_ARRIVAL_SECONDS * has_room)

        try:
            with ExitStack() as places:
                await self._take_places(places, connection)
                places.callback(loop.call_later(_PROMPT_SECONDS, make_way).cancel)
                async with asyncio.timeout(None) as patience:
                    return await read()
        except TimeoutError:
            raise _overloaded("The request is slow to arrive, and others need its place.") from None
        finally:
            self._slow -= is_slow

    async def _take_places(self, places: ExitStack, connection: asyncio.Semaphore) -> None:
        self._waiting += 1
        try:
            for semaphore in (connection, self._prompt):
                await semaphore.acquire()
                places.callback(semaphore.release)
        finally:
            self._waiting -= 1

    def hold(self, space: str, size_bytes: int) -> Callable[[], None] | None:
        """Count a request, if it is large, until what this returns is called."""
        if size_bytes <= _SMALL_BYTES:
            return None
        held = self._held_bytes
        if (
            held[space] + size_bytes > limits.MAX_SPACE_REQUEST_BYTES
            or held.total() + size_bytes > limits.MAX_HELD_REQUEST_BYTES
        ):
            raise _overloaded("Too many large requests are being answered.")
        held[space] += size_bytes

        def let_go() -> None:
            held[space] -= size_bytes
            if not held[space]:
                del held[space]

        return let_go


def _overloaded(cause: str) -> Refusal:
    return Refusal(reasons.ERROR_REASON_OVERLOADED, f"{cause} Try again shortly.")
