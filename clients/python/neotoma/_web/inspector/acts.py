"""What every act shares: its form, its outcome, being done once, and the guard on a field."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Self, TypeVar
from urllib.parse import parse_qsl

from starlette.requests import Request

from neotoma import Snapshot, WriteResult
from neotoma._client import drafts
from neotoma._client.entities import get
from neotoma._client.revisions import decide
from neotoma._documents.results import to_json
from neotoma._protocol.errors import NeotomaError, excerpt, invalid
from neotoma._protocol.limits import MAX_VALUE_BYTES
from neotoma._web.gateway import Caller
from neotoma._web.http import read_body

T = TypeVar("T")

# Percent-encoding may triple a value.
_MAX_FORM_BYTES = 4 * MAX_VALUE_BYTES
_REMEMBERED_ACTS = 1000
_GUARDED_ATTEMPTS = 5


class Form(dict[str, str]):
    """What was posted. A field that was not is empty."""

    # The same for the same form of the same page, filled in the same way.
    key: str

    def __missing__(self, name: str) -> str:
        return ""

    @classmethod
    async def read(cls, request: Request) -> Self:
        body = await read_body(request, _MAX_FORM_BYTES)
        try:
            pairs = parse_qsl(body.decode(), keep_blank_values=True, errors="strict")
        except UnicodeDecodeError:
            raise invalid("", "The form is not UTF-8.") from None
        form = cls((name, text.replace("\r\n", "\n")) for name, text in pairs)
        if not form["once"]:
            raise invalid("", "The form is incomplete. Load its page again.")
        form.key = digest([request.url.path, request.url.query, form])
        return form


@dataclass(frozen=True, slots=True)
class Undo:
    """The act that takes another back."""

    path: str
    fields: Mapping[str, str]

    @classmethod
    def of(cls, observation_id: str) -> Self:
        return cls("/undo", {"observation": observation_id})


@dataclass(frozen=True, slots=True)
class Done:
    message: str
    undo: Undo | None = None
    # By default, the page that the form was on.
    next_page: str | None = None


class Ledger:
    """The latest acts, by the keys of their forms. Sessions end with the process, and so may this.

    An act that failed is forgotten, so that it can be tried again. If it was stored all the same,
    the server knows its idempotency key.
    """

    def __init__(self) -> None:
        self._acts: dict[str, asyncio.Task[Done]] = {}

    async def once(self, key: str, act: Callable[[], Coroutine[Any, Any, Done]]) -> Done:
        task = self._acts.get(key)
        if task is None or (task.done() and self.outcome(key) is None):
            task = self._acts[key] = asyncio.create_task(_unless_stored(act))
            if len(self._acts) > _REMEMBERED_ACTS:
                del self._acts[next(iter(self._acts))]
        return await asyncio.shield(task)

    def outcome(self, key: str) -> Done | None:
        task = self._acts.get(key)
        if task is None or not task.done() or task.cancelled() or task.exception():
            return None
        return task.result()


def fingerprint(snapshot: Snapshot, field: str) -> str:
    """Of what a page shows of a field: its value, whether that is pinned, and its rivals."""
    winner = snapshot.provenance.get(field)
    rivals = [[claim.map_key, claim.value] for claim in snapshot.conflicts.get(field, [])]
    return digest([field, snapshot.fields.get(field), winner and winner.kind, rivals])


async def guarded(
    caller: Caller,
    entity_id: str,
    field: str,
    seen: str,
    act: Callable[[Snapshot, int | None], Awaitable[WriteResult]],
    *,
    may_retract: bool,
) -> tuple[Snapshot, WriteResult]:
    """Claim a field if its fingerprint is `seen`. `act` is given the version to expect, if any."""
    subject = f"The field {excerpt(field)}"

    async def attempt(expects_version: bool) -> tuple[Snapshot, WriteResult]:
        snapshot = await caller.ask(get, entity_id)
        if fingerprint(snapshot, field) != seen:
            raise outdated(subject)
        if expects_version:
            return snapshot, await act(snapshot, snapshot.version)
        if not may_retract:
            raise too_busy("this entity", "Try again.")
        result = await act(snapshot, None)
        before = await caller.ask(get, entity_id, known_at=result.position - 1)
        if fingerprint(before, field) != seen:
            await caller.ask(decide, drafts.retraction(result.entity_id, result.observation_id))
            raise taken_back(subject)
        return snapshot, result

    return await persevering(attempt)


async def persevering(attempt: Callable[[bool], Awaitable[T]]) -> T:
    """Each attempt reads, checks and writes. It is told whether to expect the version that it read.

    The server guards whole entities, so a write to another field means trying again. The last
    attempt expects no version, or a busy agent could lock a person out for good. It must check
    afterwards instead, against the position just before its own, and take back a write that fails.
    If it cannot, it must refuse.
    """
    for _ in range(_GUARDED_ATTEMPTS):
        try:
            return await attempt(True)
        except NeotomaError as error:
            if error.reason != "VERSION_MISMATCH":
                raise
    return await attempt(False)


def outdated(subject: str) -> NeotomaError:
    message = f"{subject} has changed since the page showed it. Look again, then decide."
    return NeotomaError("ABORTED", "CHANGED_MEANWHILE", message)


def taken_back(subject: str) -> NeotomaError:
    message = f"{subject} changed at that very moment, so your change was undone. Look again."
    return NeotomaError("ABORTED", "CHANGED_MEANWHILE", message)


def too_busy(subject: str, advice: str) -> NeotomaError:
    message = f"Nothing was changed: others are writing to {subject} without a pause. {advice}"
    return NeotomaError("ABORTED", "CHANGED_MEANWHILE", message)


async def _unless_stored(act: Callable[[], Awaitable[Done]]) -> Done:
    try:
        return await act()
    except NeotomaError as error:
        if error.reason != "IDEMPOTENCY_KEY_REUSED":
            raise
        return Done("That was done already.")


def digest(document: object) -> str:
    return sha256(to_json(document).encode(errors="replace")).hexdigest()[:32]
