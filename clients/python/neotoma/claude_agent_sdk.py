"""A session store for the Claude Agent SDK. It needs the extra `claude-agent-sdk`."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from neotoma import Client, Snapshot
from neotoma._frameworks import extra
from neotoma._frameworks.records import key_of
from neotoma._frameworks.sessions import MAIN, Sessions, transcripts_of

with extra("claude-agent-sdk"):
    from anyio import Lock, to_thread
    from claude_agent_sdk import (
        SessionKey,
        SessionListSubkeysKey,
        SessionStore,
        SessionStoreEntry,
        SessionStoreListEntry,
        SessionSummaryEntry,
        fold_session_summary,
    )

__all__ = ["NeotomaSessionStore"]

_FIELDS = {"project_key": "text", "session_id": "text", "summary": "text"}


class NeotomaSessionStore(SessionStore):
    """Keeps transcripts in Neotoma. Give it to `ClaudeAgentOptions` as `session_store`.

    Deleting hides a session, and only an erasure destroys it.
    """

    def __init__(self, client: Client, *, type_prefix: str = "") -> None:
        self._sessions = Sessions(client, type_prefix, "claude", _FIELDS)
        self._records = self._sessions.records
        # Threads would not keep the order of calls that overlap.
        self._turns: WeakValueDictionary[str, Lock] = WeakValueDictionary()

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        """An entry whose `uuid` the transcript already has is left out."""
        arguments = _name_of(key), list(entries), partial(self._describe, key), _uuid_of
        async with self._turns.setdefault(_key_of(key), Lock()):
            await to_thread.run_sync(self._sessions.append, _key_of(key), *arguments)

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        return await to_thread.run_sync(self._sessions.read, _key_of(key), _name_of(key))

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        found = await to_thread.run_sync(self._in_project, project_key)
        return [{"session_id": each.fields["session_id"], "mtime": _mtime(each)} for each in found]

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        return await to_thread.run_sync(
            lambda: list(map(self._summary, self._in_project(project_key)))
        )

    async def delete(self, key: SessionKey) -> None:
        """With no `subpath`, the subagents' transcripts go too."""
        name = _name_of(key)
        arguments = (None, {"summary": None}) if name == MAIN else (name, {})
        async with self._turns.setdefault(_key_of(key), Lock()):
            await to_thread.run_sync(self._sessions.clear, _key_of(key), *arguments)

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        names = await to_thread.run_sync(self._sessions.names, _key_of(key))
        return [name.removeprefix(MAIN) for name in names if name != MAIN]

    def _describe(
        self, key: SessionKey, session: Snapshot | None, entries: Sequence[Any]
    ) -> tuple[dict[str, str], list[str]]:
        fields = {"project_key": key["project_key"], "session_id": key["session_id"]}
        if _name_of(key) != MAIN:
            return fields, []
        folded = fold_session_summary(self._summary(session) if session else None, key, [*entries])
        owner_id = self._records.id_of(self._sessions.type, _key_of(key))
        content = self._records.pack_json(owner_id, json.dumps(folded["data"]))
        return fields | {"summary": content}, [content]

    def _in_project(self, project_key: str) -> list[Snapshot]:
        found = self._records.find(self._sessions.type, [("project_key", "=", project_key)])
        return [session for session in found if MAIN in transcripts_of(session)]

    def _summary(self, session: Snapshot) -> SessionSummaryEntry:
        data = json.loads(self._records.unpack_json(session.fields["summary"]))
        return {"session_id": session.fields["session_id"], "mtime": _mtime(session), "data": data}


def _key_of(key: SessionKey | SessionListSubkeysKey) -> str:
    return key_of(key["project_key"], key["session_id"])


def _name_of(key: SessionKey) -> str:
    if key.get("subpath") == "":
        raise ValueError("A subpath may not be empty. Leave it out for the main transcript.")
    return MAIN + (key.get("subpath") or "")


def _uuid_of(entry: SessionStoreEntry) -> str | None:
    return str(entry.get("uuid") or "") or None


def _mtime(session: Snapshot) -> int:
    """The summary is written with each change of the main transcript."""
    return int(session.provenance["summary"].observed_at.timestamp() * 1000)
