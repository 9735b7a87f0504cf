"""The page on which the owner approves a host.

The owner is whoever can read this process's output, where an approval code is shown. The code works
once, and has too many bits to guess, so there is no lockout for a stranger to trip. There is no
cookie either, so a form on another site has nothing to ride on.
"""

import asyncio
import base64
import secrets
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import jinja2
from mcp.server.auth.provider import AuthorizationParams, construct_redirect_uri
from pydantic import BaseModel
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from neotoma import NeotomaError
from neotoma._mcp.oauth.approvals import Approvals
from neotoma._mcp.oauth.clients import OAuthClient, is_document, is_local
from neotoma._mcp.oauth.seals import Seals
from neotoma._mcp.oauth.tokens import Tokens
from neotoma._protocol.errors import invalid

PATH = "/approve"

_REQUEST_SECONDS = 900
_CODE_BYTES = 10
# Erasing and administration stay with people.
_ACTIONS = {
    "read": "Search, recall and read",
    "write": "Store facts and send messages",
    "link": "Link entities",
    "correct": "Correct and retract",
    "merge": "Merge duplicates",
    "delete": "Delete and restore",
    "schema": "Define types",
}
_TICKED = ("read", "write", "link", "correct")
_HEADERS = {
    # No form-action: browsers would hold the redirect to the host to it as well.
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class _Asking(BaseModel):
    client_id: str
    title: str
    params: AuthorizationParams

    @property
    def destination(self) -> str:
        """Unlike the title, this cannot be faked: the code goes there."""
        uri = self.params.redirect_uri
        if is_local(uri):
            return "a program on this computer"
        return str(uri.host) if uri.scheme == "https" else f"the program that opens {uri.scheme}:"


class ApprovalPage:
    """`announce` is told each host that is approved, and the code for the next."""

    def __init__(
        self,
        origin: str,
        seals: Seals,
        approvals: Approvals,
        tokens: Tokens,
        announce: Callable[[str, str], None],
    ) -> None:
        self._origin = origin
        self._seals = seals
        self._approvals = approvals
        self._tokens = tokens
        self._announce = announce
        self._approving = asyncio.Lock()
        source = files(__package__).joinpath("page.html").read_text("utf-8")
        self._template = jinja2.Template(source, autoescape=True)
        self.code = _new_code()

    def url_for(self, client: OAuthClient, params: AuthorizationParams) -> str:
        asking = _Asking(client_id=client.client_id, title=client.title, params=params)
        sealed = self._seals.sealed("request", asking.model_dump(mode="json"), _REQUEST_SECONDS)
        return f"{self._origin}{PATH}?request={sealed}"

    async def handle(self, request: Request) -> Response:
        claims = self._seals.opened("request", request.query_params.get("request", ""))
        if claims is None:
            return self._shown(
                400, problem="This request has expired. Connect again from the host."
            )
        asking = _Asking.model_validate(claims)
        if request.method != "POST":
            return self._form(200, asking, ticked=_TICKED, types="*")
        site = request.headers.get("sec-fetch-site", "same-origin")
        if site != "same-origin" or request.headers.get("origin", self._origin) != self._origin:
            return self._shown(403, problem="Only this page's own form can approve a host.")
        form = await request.form(max_files=0)
        if form.get("decision") != "approve":
            return self._back(asking, error="access_denied")
        try:
            return self._back(asking, code=await self._approved(asking, form))
        except NeotomaError as error:
            typed = {name: form.get(name, "") for name in ("name", "types")}
            status = 403 if error.reason == "WRONG_CODE" else 400
            ticked = form.getlist("action")
            return self._form(status, asking, **typed, ticked=ticked, problem=error.message)

    async def _approved(self, asking: _Asking, form: FormData) -> str:
        name, types, code = (str(form.get(each, "")).strip() for each in ("name", "types", "code"))
        grants = [
            f"{action}:{entity_type}"
            for action in _ACTIONS
            if action in form.getlist("action")
            for entity_type in dict.fromkeys(types.replace(",", " ").split())
        ]
        async with self._approving:  # Or one code could approve two hosts.
            if not secrets.compare_digest(_plain(code), _plain(self.code)):
                raise invalid("", "That is not the latest approval code.", "WRONG_CODE")
            if not grants:
                raise invalid("", "Choose at least one action, and a type or *.")
            # Chosen only now, or the page would tell strangers which names are in use.
            name = name or self._approvals.free_name(asking.title)
            host = f"{asking.title}, at {asking.destination}"
            approval = await self._approvals.approve(name, grants, host, asking.client_id)
            self.code = _new_code()
        self._announce(name, self.code)
        return self._tokens.new_code(approval, asking.params)

    def _back(self, asking: _Asking, **answer: str) -> Response:
        uri, state = str(asking.params.redirect_uri), asking.params.state
        url = construct_redirect_uri(uri, **answer, state=state, iss=self._origin)
        return RedirectResponse(url, 303, _HEADERS)

    def _form(self, status: int, asking: _Asking, **values: Any) -> Response:
        document = asking.client_id if is_document(asking.client_id) else ""
        return self._shown(status, asking=asking, document=document, actions=_ACTIONS, **values)

    def _shown(self, status: int, **values: Any) -> Response:
        return HTMLResponse(self._template.render(values), status, _HEADERS)


def _new_code() -> str:
    letters = base64.b32encode(secrets.token_bytes(_CODE_BYTES)).decode()
    return "-".join(letters[start : start + 4] for start in range(0, len(letters), 4))


def _plain(code: str) -> bytes:
    return "".join(code.upper().replace("-", " ").split()).encode(errors="replace")
