"""A session for the OpenAI Agents SDK. It needs the extra `openai-agents`."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from neotoma import Client
from neotoma._frameworks import extra
from neotoma._frameworks.records import key_of
from neotoma._frameworks.sessions import MAIN, Sessions

with extra("openai-agents"):
    from agents import SessionSettings, TResponseInputItem
    from agents.memory.session import await_session_mutation
    from agents.memory.session_settings import coerce_session_settings, resolve_session_limit

__all__ = ["NeotomaSession"]

_T = TypeVar("_T")


class NeotomaSession:
    """Keeps a conversation in Neotoma: `Runner.run(…, session=NeotomaSession("id", client))`.

    Popping and clearing hide items, and only an erasure destroys them.
    """

    def __init__(
        self,
        session_id: str,
        client: Client,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
        type_prefix: str = "",
    ) -> None:
        self._sessions = Sessions(client, type_prefix, "openai", {"session_id": "text"})
        self._key = key_of(session_id)
        self.session_id = session_id
        self.session_settings: SessionSettings | None = coerce_session_settings(
            session_settings or {}
        )

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The latest, oldest first. A negative limit is none."""
        limit = resolve_session_limit(limit, self.session_settings)
        if limit is not None and limit < 0:
            limit = None
        return await asyncio.to_thread(self._sessions.read, self._key, MAIN, limit) or []

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        fields = {"session_id": self.session_id}
        await self._finish(self._sessions.append, MAIN, list(items), lambda *_: (fields, ()))

    async def pop_item(self) -> TResponseInputItem | None:
        return await self._finish(self._sessions.pop, MAIN)

    async def clear_session(self) -> None:
        await self._finish(self._sessions.clear, None, {})

    async def _finish(self, change: Callable[..., _T], *arguments: object) -> _T:
        """A cancelled caller waits for the change, which could otherwise land after its next."""
        result: _T = await await_session_mutation(asyncio.to_thread(change, self._key, *arguments))
        return result
