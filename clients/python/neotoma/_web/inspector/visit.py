"""One request for a page: what it asks for, and its rendering.

Everything in a template is escaped; nothing is marked as safe. Pages show entities by what people
call them, so a page is rendered once to learn which labels it needs, and again with them.
"""

import asyncio
import secrets
import zlib
from collections.abc import Callable
from datetime import date, datetime
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse

from neotoma import Reference, Snapshot
from neotoma._client.access import whoami
from neotoma._client.conversations import MESSAGE
from neotoma._client.peers import list_peers
from neotoma._client.spaces import info
from neotoma._documents.results import (
    ORIGIN_DIGITS,
    clipped,
    counted,
    coverage_in_words,
    shown,
)
from neotoma._protocol.errors import NeotomaError, excerpt, invalid
from neotoma._web.gateway import Caller
from neotoma._web.inspector.acts import Done, fingerprint
from neotoma._web.inspector.editors import is_same
from neotoma._web.inspector.labels import Labels, label

_HUES = 8

TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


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
    # A name may be in use on several instances, and a guest may have no key.
    "writer_address": lambda by: by.writer_key.hex() or f"{by.writer}@{by.origin}",
}
TEMPLATES.tests |= {
    "list": lambda value: isinstance(value, list),
    "reference": lambda value: isinstance(value, Reference),
    "same": is_same,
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
        self.grants: list[str] = []
        self._frame: dict[str, Any] = {"space": caller.session.space, "me": None, "position": None}
        self._origins: dict[str, str] = {}

    async def begin(self) -> None:
        """The position is read before the content, so that no change can fall between them."""
        instance, me = await asyncio.gather(self.ask(info), self.ask(whoami))
        self._frame |= {"me": me.name, "position": instance.position}
        self.grants = me.grants

    def may(self, action: str, entity_type: str | None = None) -> bool:
        """Whether the key has a grant such as "correct" on a type, on "*", or by default on any."""
        if action == "revert" and self.may("admin"):
            return True
        if entity_type is None:
            return any(grant.startswith(f"{action}:") for grant in self.grants)
        return f"{action}:*" in self.grants or f"{action}:{entity_type}" in self.grants

    def may_on(self, entity: Snapshot) -> Callable[[str], bool]:
        """As `may`. A message is its sender's to change, except that an admin may delete it."""
        if entity.type == MESSAGE:
            return lambda action: action == "delete" and self.may("admin")
        return lambda action: self.may(action, entity.type)

    def require(self, action: str, entity_type: str) -> None:
        """For a page that is of no use without the grant."""
        if not self.may(action, entity_type):
            message = f"That needs the grant {action}:{entity_type}."
            raise NeotomaError("PERMISSION_DENIED", "NOT_GRANTED", message)

    async def label(self, entity_id: str) -> str:
        """For a message. Templates have `labels`."""
        return await label(self.caller, entity_id)

    def text(self, parameter: str) -> str:
        return self.request.query_params.get(parameter, "")

    def number(self, parameter: str) -> int | None:
        text = self.text(parameter)
        return whole_number(text, parameter) if text else None

    def changed_url(self, **parameters: object) -> str:
        """This page's address, from its first page on, with some parameters changed."""
        kept = {**self.request.query_params, "page": None, "done": None}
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
        if labels.has_wishes:
            await labels.look_up(self.caller)
        if self._origins:
            await self._name_origins()
        if labels.has_wishes or self._origins:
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
