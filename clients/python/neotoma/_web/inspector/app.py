"""The inspector's routes, and what each demands of a browser.

A browser signs in by a one-time link. Links and sessions both end with the process.
"""

import secrets
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from neotoma._client.prefixes import with_full_ids
from neotoma._protocol.errors import NeotomaError
from neotoma._web.gateway import Caller, download
from neotoma._web.http import HttpError, is_same_origin, status_of
from neotoma._web.inspector import (
    activity,
    agents,
    browsing,
    conflicts,
    documents,
    editing,
    entities,
    lineage,
    mending,
    recall,
    reverts,
)
from neotoma._web.inspector import activity as settings
from neotoma._web.inspector.acts import Done, Form, Ledger
from neotoma._web.inspector.visit import Visit, url

_SECRET_BYTES = 24

Handler = Callable[..., Awaitable[Response]]
Act = Callable[..., Coroutine[Any, Any, Done]]

# Each has a page that shows what it would do, and that posts to its own address.
_PLANS: dict[str, mending.Planner] = {
    "/entities/{entity_id}/delete": mending.deletion,
    "/entities/{entity_id}/restore": mending.restoration,
    "/entities/{entity_id}/merge/{into_id}": mending.merger,
    "/entities/{entity_id}/unmerge": mending.separation,
    "/observations/{observation_id}/retract": mending.retraction,
    "/observations/{observation_id}/reinstate": mending.reinstatement,
    "/observations/{observation_id}/undo": mending.undoing,
}

PAGES: dict[str, Handler] = {
    "/": browsing.overview,
    "/search": browsing.search,
    "/types/{name}": browsing.entity_type,
    "/entities/{entity_id}": entities.fields,
    "/entities/{entity_id}/history": entities.history,
    "/entities/{entity_id}/diff": entities.diff,
    "/entities/{entity_id}/why": entities.why,
    "/entities/{entity_id}/graph": entities.neighbours,
    "/entities/{entity_id}/edit": editing.page,
    "/entities/{entity_id}/duplicates": mending.merges,
    **{path: partial(mending.review, planner) for path, planner in _PLANS.items()},
    "/duplicates": mending.duplicates,
    "/observations/{observation_id}": entities.observation,
    "/observations/{observation_id}/lineage": lineage.of_observation,
    "/stale": lineage.stale,
    "/agents": agents.agents,
    "/reverts": reverts.listed,
    "/reverts/plan": reverts.plan,
    "/documents": documents.shelves,
    "/documents/{entity_id}": documents.read,
    "/recall": recall.preview,
    "/conflicts": conflicts.conflicts,
    "/changes": activity.changes,
    "/timeline": activity.timeline,
    "/conversations": activity.conversations,
    "/conversations/{entity_id}": activity.conversation,
    "/keys": settings.keys,
    "/subscriptions": settings.subscriptions,
    "/peers": settings.peers,
}

ACTS: dict[str, Act] = {
    "/entities/{entity_id}/edit": editing.save,
    **{path: partial(mending.confirm, planner) for path, planner in _PLANS.items()},
    "/conflicts/resolve": conflicts.resolve,
    "/undo": mending.undo,
    "/reverts/confirm": reverts.confirm,
    "/reverts/undo": reverts.undo,
    "/agents/suspend": agents.suspend,
    "/agents/resume": agents.resume,
}


class SignIn:
    def __init__(self, url: str, show_link: Callable[[str], None]) -> None:
        self._url = url
        self._show_link = show_link
        # Browsers keep cookies by host alone, and two inspectors may share one.
        self._cookie = f"neotoma_{url.rpartition(':')[2]}"
        self._code = secrets.token_urlsafe(_SECRET_BYTES)
        self._sessions: set[str] = set()

    def offer_link(self) -> None:
        self._show_link(f"{self._url}/sign-in?code={self._code}")

    def admit(self, request: Request, response: Response) -> bool:
        """Spend the link that the request came by, and offer another for the next browser."""
        code = request.query_params.get("code", "")
        if not secrets.compare_digest(code.encode(), self._code.encode()):
            return False
        self._code, session = (secrets.token_urlsafe(_SECRET_BYTES) for _ in range(2))
        self._sessions.add(session)
        # Lax, so that a link from elsewhere opens. No GET changes anything.
        is_secure = request.url.scheme == "https"
        response.set_cookie(self._cookie, session, secure=is_secure, httponly=True, samesite="lax")
        self.offer_link()
        return True

    def knows(self, request: Request) -> bool:
        return request.cookies.get(self._cookie) in self._sessions

    def forget(self, request: Request, response: Response) -> None:
        self._sessions.discard(request.cookies.get(self._cookie, ""))
        response.delete_cookie(self._cookie)


def inspector_app(caller: Caller, sign_in: SignIn) -> Starlette:
    ledger = Ledger()

    def route(path: str, handler: Handler, method: str = "GET") -> Route:
        async def answer(request: Request) -> Response:
            visit = Visit(caller, request)
            if not sign_in.knows(request):
                return visit.render("signed_out", 401, has_used_link=False)
            try:
                if method == "POST" and not is_same_origin(request.headers):
                    message = "Only the inspector's own pages may change anything."
                    raise NeotomaError("PERMISSION_DENIED", "FOREIGN_ORIGIN", message)
                visit.done = ledger.outcome(visit.text("done"))
                if path in PAGES or path in ACTS:
                    await visit.begin()
                return await handler(visit, **await caller.ask(with_full_ids, request.path_params))
            except NeotomaError as error:
                return _problem(visit, error)

        return Route(path, answer, methods=[method])

    async def perform(act: Act, visit: Visit, **arguments: str) -> Response:
        form = await Form.read(visit.request)
        done = await ledger.once(form.key, partial(act, visit, form, **arguments))
        address = urlsplit(done.next_page or visit.request.headers.get("referer", ""))
        parameters = dict(parse_qsl(address.query)) | {"done": form.key}
        # Two slashes would name another site.
        return RedirectResponse(url("/" + address.path.lstrip("/\\"), **parameters), 303)

    async def enter(request: Request) -> Response:
        response = RedirectResponse("/", 303)
        if sign_in.admit(request, response) or sign_in.knows(request):
            return response
        return Visit(caller, request).render("signed_out", 401, has_used_link=True)

    async def leave(visit: Visit) -> Response:
        response = RedirectResponse("/", 303)
        sign_in.forget(visit.request, response)
        return response

    async def unrouted(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        visit = Visit(caller, request)
        if not sign_in.knows(request):
            return visit.render("signed_out", 401, has_used_link=False)
        message = "The inspector has no such page."
        return _problem(visit, HttpError(error.status_code, "NOT_FOUND", "NO_SUCH_ROUTE", message))

    routes = [
        *(route(path, handler) for path, handler in PAGES.items()),
        *(route(path, partial(perform, act), "POST") for path, act in ACTS.items()),
        route("/entities/{entity_id}/edit/preview", editing.preview, "POST"),
        route("/live", activity.live),
        route("/sources/{source_id}", lambda _, source_id: download(caller, source_id)),
        route("/sign-out", leave, "POST"),
        Route("/sign-in", enter),
        Mount("/static", StaticFiles(packages=[(__package__, "static")])),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: unrouted})


def _problem(visit: Visit, error: NeotomaError) -> Response:
    # 401 would say that the browser is signed out, when it is this process's key that is refused.
    status = 403 if error.code == "UNAUTHENTICATED" else status_of(error)
    return visit.render("problem", status, error=error, status=status)
