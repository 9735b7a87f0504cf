"""What people call the things that a page has only IDs for.

A template asks as it goes, and gets a stand-in. One round of calls then finds everything that was
asked for, and the page is rendered again.
"""

import asyncio
import re
from collections.abc import Awaitable, Iterable
from contextlib import aclosing
from itertools import islice

from neotoma import LogEntry, Reference, Snapshot
from neotoma._client import history as log
from neotoma._client.entities import get_many
from neotoma._client.reasons import REASON_NAME
from neotoma._client.schemas import get_schema
from neotoma._client.sources import DOWNLOAD
from neotoma._client.values import ENTITY_ID, entity_type_of
from neotoma._documents.results import NAMING_FIELDS, clipped, shown
from neotoma._protocol.errors import NeotomaError
from neotoma._web.gateway import Caller
from neotoma.v1.source_service_pb2 import DownloadSourceRequest

DESCRIBING_FIELDS = ("email", "number", "external_id", "domain", "memo", "text", "body")
# A key that a client minted, or that is another entity's ID, tells a person nothing.
_MACHINE_KEY = re.compile(r"(\w+_)?[0-9a-f]{32,}")
_MOST_LOOKED_UP = 300
# Of each kind of thing that takes a call of its own: two for each row of a page of history.
_MOST_CALLS = 100
_CALLS_AT_ONCE = 8
_NOW = 2**63
_MOST_SCHEMAS = 10
_MOST_CHARACTERS = 90
_MOST_REASON_BYTES = 64 * 1024


class Labels(dict[str, str]):
    """By entity ID. A merged entity goes by its survivor's name."""

    def __init__(self) -> None:
        self.wanted: dict[str, None] = {}
        self.deleted: set[str] = set()
        # In each of these, a key is a wish, and its value is None until that is met.
        self._own: dict[tuple[str, int], str | None] = {}
        self._past: dict[tuple[str, int], str | None] = {}
        self._claims: dict[str, LogEntry | None] = {}
        self._reasons: dict[str, str | None] = {}

    def __missing__(self, entity_id: str) -> str:
        if not ENTITY_ID.fullmatch(entity_id):
            return entity_id
        self.wanted[entity_id] = None
        return f"{entity_type_of(entity_id)} {entity_id[-32:-26]}"

    @property
    def has_wishes(self) -> bool:
        return bool(self.wanted or self._reasons)

    def own(self, entity_id: str, position: int = _NOW) -> str:
        """At a position in history. If merges have mixed its name with others', the one before."""
        return self._own.setdefault((entity_id, position)) or self[entity_id]

    def then(self, entity_id: str, position: int) -> str:
        return self._past.setdefault((entity_id, position)) or self[entity_id]

    def claim(self, observation_id: str) -> LogEntry | None:
        return self._claims.setdefault(observation_id)

    def reason(self, source_id: str) -> str | None:
        """A merge, a retraction and the like give their reason as a source."""
        return self._reasons.setdefault(source_id)

    async def look_up(self, caller: Caller, known_at: int | None = None) -> None:
        # Claims come first, since their values may refer to entities.
        await _each(self._find_claim(caller, each) for each in self._claims)
        for claim in filter(None, self._claims.values()):
            references = (it for it in claim.fields.values() if isinstance(it, Reference))
            self.wanted |= dict.fromkeys(each.entity_id for each in references)
        found = await self._name(caller, known_at)
        merged = {i: found[i].entity_id for i, _ in self._own if i in found and found[i].merged_ids}
        merges: dict[str, list[LogEntry]] = {}
        await _each(_find_merges(caller, each, merges) for each in set(merged.values()))
        moments = {
            (entity_id, position): (entity_id, before)
            for entity_id, position in self._own
            if (
                before := _last_apart(
                    entity_id, position, merges.get(merged.get(entity_id, ""), [])
                )
            )
        }
        wanted = dict.fromkeys([*self._past, *moments.values()])
        await _each(self._find_past(caller, *moment) for moment in wanted)
        self._own |= {wish: self._past.get(moment) for wish, moment in moments.items()}
        await _each(self._find_reason(caller, source_id) for source_id in self._reasons)

    async def _name(self, caller: Caller, known_at: int | None) -> dict[str, Snapshot]:
        wanted, fields = list(self.wanted)[:_MOST_LOOKED_UP], NAMING_FIELDS + DESCRIBING_FIELDS
        found = await caller.ask(get_many, wanted, fields=fields, known_at=known_at)
        unnamed: dict[str, list[str]] = {}
        for entity_id, snapshot in found.items():
            if snapshot.deleted:
                self.deleted.add(entity_id)
            if label := _label_of(snapshot):
                self[entity_id] = clipped(label, _MOST_CHARACTERS)
            else:
                unnamed.setdefault(snapshot.type, []).append(entity_id)
        for entity_type, entity_ids in list(unnamed.items())[:_MOST_SCHEMAS]:
            await self._name_by_identity(caller, entity_type, entity_ids, known_at)
        return found

    async def _name_by_identity(
        self, caller: Caller, entity_type: str, ids: list[str], known_at: int | None
    ) -> None:
        try:
            rules = (await caller.ask(get_schema, entity_type)).identity
        except NeotomaError as error:
            if error.reason != "SCHEMA_NOT_FOUND":
                raise
            return
        for fields in rules[:1]:
            found = await caller.ask(get_many, ids, fields=fields, known_at=known_at)
            for entity_id, snapshot in found.items():
                if label := " · ".join(_texts(snapshot, fields)):
                    self[entity_id] = clipped(label, _MOST_CHARACTERS)

    async def _find_past(self, caller: Caller, entity_id: str, position: int) -> None:
        self._past[entity_id, position] = await label(caller, entity_id, position)

    async def _find_claim(self, caller: Caller, observation_id: str) -> None:
        self._claims[observation_id] = await caller.ask(log.observation, observation_id)

    async def _find_reason(self, caller: Caller, source_id: str) -> None:
        request = DownloadSourceRequest(space=caller.session.space, source_id=source_id)
        async with aclosing(caller.stream(DOWNLOAD, request)) as responses:
            first = await anext(responses)
            if first.source.name == REASON_NAME and first.source.size_bytes <= _MOST_REASON_BYTES:
                content = first.content + b"".join([each.content async for each in responses])
                self._reasons[source_id] = content.decode(errors="replace").strip()


async def label(caller: Caller, entity_id: str, known_at: int | None = None) -> str:
    labels = Labels()
    labels.wanted[entity_id] = None
    await labels.look_up(caller, known_at)
    return labels[entity_id]


async def _find_merges(caller: Caller, survivor: str, found: dict[str, list[LogEntry]]) -> None:
    page = await caller.ask(log.history, survivor, kinds=["merge"], newest_first=True)
    found[survivor] = [entry for entry in page.items if not entry.reverted_by]


def _last_apart(entity_id: str, position: int, merges: list[LogEntry]) -> int | None:
    """Just before its next merge, or else before the latest that took it into another."""
    ends = (each for each in merges if entity_id in (each.entity_id, each.other_entity_id))
    following = min((each.position for each in ends if each.position > position), default=0)
    own = max((each.position for each in merges if each.entity_id == entity_id), default=0)
    return (following or own) - 1 if following or own else None


async def _each(findings: Iterable[Awaitable[None]]) -> None:
    """A few at a time. What is erased, or hidden from the key, keeps its stand-in."""
    waiting = islice(findings, _MOST_CALLS)
    while batch := list(islice(waiting, _CALLS_AT_ONCE)):
        for outcome in await asyncio.gather(*batch, return_exceptions=True):
            is_absent = getattr(outcome, "code", "") in ("NOT_FOUND", "PERMISSION_DENIED")
            if isinstance(outcome, BaseException) and not is_absent:
                raise outcome


def telling_keys(snapshot: Snapshot) -> list[str]:
    return [key for key in snapshot.keys if not _MACHINE_KEY.fullmatch(key)]


def _label_of(snapshot: Snapshot) -> str:
    keys = telling_keys(snapshot)
    names = [*_texts(snapshot, NAMING_FIELDS), *keys, *_texts(snapshot, DESCRIBING_FIELDS)]
    return names[0] if names else ""


def _texts(snapshot: Snapshot, fields: Iterable[str]) -> list[str]:
    values = (snapshot.fields.get(name) for name in fields)
    return [
        shown(value)
        for value in values
        if not isinstance(value, Reference | list | dict | None) and str(value).strip()
    ]
