"""One request for a page: what it asks for, and its rendering."""

import asyncio
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse

from neotoma._web.gateway import Caller
from neotoma._web.inspector.labels import Labels
from neotoma._web.inspector.rendering import TEMPLATES, url
from neotoma.errors import NeotomaError, excerpt, invalid
from neotoma.operations.access import whoami
from neotoma.operations.instance import info
from neotoma.operations.peers import list_peers

_ORIGIN_DIGITS = 12


class Visit:
    def __init__(self, caller: Caller, request: Request) -> None:
        self.caller = caller
        self.ask = caller.ask
        self.request = request
        self.page_token = self.text("page")
        self._frame: dict[str, Any] = {"space": caller.session.space, "me": None, "position": None}
        self._origins: dict[str, str] = {}

    async def begin(self) -> None:
        """The position is read before the content, so that no change can fall between them."""
        instance, me = await asyncio.gather(self.ask(info), self.ask(whoami))
        self._frame |= {"me": me.name, "position": instance.position}

    def text(self, parameter: str) -> str:
        return self.request.query_params.get(parameter, "")

    def number(self, parameter: str) -> int | None:
        text = self.text(parameter)
        return whole_number(text, parameter) if text else None

    def changed_url(self, **parameters: object) -> str:
        """This page's address, from its first page on, with some parameters changed."""
        kept = {**self.request.query_params, "page": None, "resolved": None}
        return url(self.request.url.path, **(kept | parameters))

    def origin_name(self, origin: str) -> str:
        """Empty for this instance. Another's writer may have a name that is in use here too."""
        if origin in ("", self.caller.session.instance_id):
            return ""
        return self._origins.setdefault(origin, origin[:_ORIGIN_DIGITS])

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
