"""One request for a page: what it asks for, and its rendering.

Everything in a template is escaped; nothing is marked as safe. Pages show entities by what people
call them, so a page is rendered once to learn which labels it needs, and again with them.
"""

import asyncio
import re
import secrets
import zlib
from collections.abc import Iterable
from datetime import date, datetime
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse

from neotoma import Reference, Snapshot
from neotoma._client.access import whoami
from neotoma._client.entities import get_many
from neotoma._client.peers import list_peers
from neotoma._client.schemas import get_schema
from neotoma._client.spaces import info
from neotoma._client.values import ENTITY_ID, entity_type_of
from neotoma._documents.results import (
    NAMING_FIELDS,
    ORIGIN_DIGITS,
    clipped,
    counted,
    coverage_in_words,
    shown,
)
from neotoma._protocol.errors import NeotomaError, excerpt, invalid
from neotoma._web.gateway import Caller
from neotoma._web.inspector.acts import Done, fingerprint

_DESCRIBING_FIELDS = ("email", "number", "external_id", "domain", "memo", "text", "body")
# A key that a client minted, or that is another entity's ID, tells a person nothing.
_MACHINE_KEY = re.compile(r"(\w+_)?[0-9a-f]{32,}")
_MOST_LOOKED_UP = 300
_MOST_SCHEMAS = 10
_MOST_CHARACTERS = 90

_HUES = 8

TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


class Labels(dict[str, str]):
    """Notes the IDs that a template asks for, so that one call can then name them all."""

    def __init__(self) -> None:
        self.wanted: dict[str, None] = {}

    def __missing__(self, entity_id: str) -> str:
        if not ENTITY_ID.fullmatch(entity_id):
            return entity_id
        self.wanted[entity_id] = None
        return f"{entity_type_of(entity_id)} {entity_id[-32:-26]}"

    async def look_up(self, caller: Caller) -> None:
        wanted = list(self.wanted)[:_MOST_LOOKED_UP]
        found = await caller.ask(get_many, wanted, fields=NAMING_FIELDS + _DESCRIBING_FIELDS)
        unnamed: dict[str, list[str]] = {}
        for entity_id, snapshot in found.items():
            if label := _label_of(snapshot):
                self[entity_id] = clipped(label, _MOST_CHARACTERS)
            else:
                unnamed.setdefault(snapshot.type, []).append(entity_id)
        for entity_type, entity_ids in list(unnamed.items())[:_MOST_SCHEMAS]:
            await self._name_by_identity(caller, entity_type, entity_ids)

    async def _name_by_identity(self, caller: Caller, entity_type: str, ids: list[str]) -> None:
        try:
            rules = (await caller.ask(get_schema, entity_type)).identity
        except NeotomaError as error:
            if error.reason != "SCHEMA_NOT_FOUND":
                raise
            return
        for fields in rules[:1]:
            for entity_id, snapshot in (await caller.ask(get_many, ids, fields=fields)).items():
                if label := " · ".join(_texts(snapshot, fields)):
                    self[entity_id] = clipped(label, _MOST_CHARACTERS)


def url(path: str, /, **parameters: object) -> str:
    """Parameters that are None or empty are left out."""
    given = {name: value for name, value in parameters.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


def _day(moment: date) -> str:
    return f"{moment.day} {moment:%b} {moment.year}"


def _time(moment: datetime) -> str:
    return f"{_day(moment)}, {moment:%H:%M}"


def _hue(entity_type: str) -> str:
    return f"hue-{zlib.crc32(entity_type.encode()) % _HUES}"


TEMPLATES.globals["url"] = url
TEMPLATES.filters |= {
    "clipped": clipped,
    "coverage_in_words": coverage_in_words,
    "counted": counted,
    "day": _day,
    "fingerprint": fingerprint,
    "hue": _hue,
    "shown": shown,
    "thousands": "{:,}".format,
    "time": _time,
    "type_of": lambda entity_id: entity_id.rpartition("_")[0],
}
TEMPLATES.tests |= {
    "list": lambda value: isinstance(value, list),
    "reference": lambda value: isinstance(value, Reference),
    "timestamp": lambda value: isinstance(value, datetime),
}


class Visit:
    def __init__(self, caller: Caller, request: Request) -> None:
        self.caller = caller
        self.ask = caller.ask
        self.request = request
        self.page_token = self.text("page")
        # It tells this page's forms from the same forms on any other showing of it.
        self.once = secrets.token_hex(16)
        self.done: Done | None = None
        self._grants: list[str] = []
        self._frame: dict[str, Any] = {"space": caller.session.space, "me": None, "position": None}
        self._origins: dict[str, str] = {}

    async def begin(self) -> None:
        """The position is read before the content, so that no change can fall between them."""
        instance, me = await asyncio.gather(self.ask(info), self.ask(whoami))
        self._frame |= {"me": me.name, "position": instance.position}
        self._grants = me.grants

    def may(self, action: str, entity_type: str | None = None) -> bool:
        """Whether the key has a grant such as "correct" on a type, on "*", or by default on any."""
        if action == "revert" and self.may("admin"):
            return True
        if entity_type is None:
            return any(grant.startswith(f"{action}:") for grant in self._grants)
        return f"{action}:*" in self._grants or f"{action}:{entity_type}" in self._grants

    async def label(self, entity_id: str) -> str:
        """For a message. Templates have `labels`."""
        labels = Labels()
        fallback = labels[entity_id]
        await labels.look_up(self.caller)
        return labels.get(entity_id, fallback)

    def text(self, parameter: str) -> str:
        return self.request.query_params.get(parameter, "")

    def number(self, parameter: str) -> int | None:
        text = self.text(parameter)
        return whole_number(text, parameter) if text else None

    def changed_url(self, **parameters: object) -> str:
        """This page's address, from its first page on, with some parameters changed."""
        kept = {**self.request.query_params, "page": None, "resolved": None, "done": None}
        return url(self.request.url.path, **(kept | parameters))

    def origin_name(self, origin: str) -> str:
        """Empty for this instance. Another's writer may have a name that is in use here too."""
        if origin in ("", self.caller.session.instance_id):
            return ""
        return self._origins.setdefault(origin, origin[:ORIGIN_DIGITS])

    async def page(self, template: str, /, **context: object) -> HTMLResponse:
        """The first rendering finds out which entities and instances need their names."""
        labels = Labels()
        response = self.render(template, labels=labels, **context)
        if labels.wanted:
            await labels.look_up(self.caller)
        if self._origins:
            await self._name_origins()
        if labels or self._origins:
            response = self.render(template, labels=labels, **context)
        return response

    def render(self, template: str, status: int = 200, /, **context: object) -> HTMLResponse:
        html = TEMPLATES.get_template(f"{template}.html").render(self._frame, visit=self, **context)
        return HTMLResponse(html.encode(errors="replace"), status)

    async def _name_origins(self) -> None:
        try:
            peers = (await self.ask(list_peers)).items
        except NeotomaError as error:
            if error.reason != "NOT_GRANTED":  # Only an admin may list them.
                raise
            return
        self._origins |= {each.peer.instance_id: each.peer.name for each in peers}


def whole_number(text: str, name: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise invalid(name, f"{excerpt(text)} is not a whole number.")
    return int(text)


def _label_of(snapshot: Snapshot) -> str:
    keys = [key for key in snapshot.keys if not _MACHINE_KEY.fullmatch(key)]
    names = [*_texts(snapshot, NAMING_FIELDS), *keys, *_texts(snapshot, _DESCRIBING_FIELDS)]
    return names[0] if names else ""


def _texts(snapshot: Snapshot, fields: Iterable[str]) -> list[str]:
    values = (snapshot.fields.get(name) for name in fields)
    return [
        shown(value)
        for value in values
        if not isinstance(value, Reference | list | dict | None) and str(value).strip()
    ]
