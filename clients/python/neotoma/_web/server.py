"""The process: the API and the inspector behind the guard, from start to stop."""

import re
import socket
from collections.abc import Callable, Collection, Sequence
from functools import cache

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from neotoma._listening import Listener
from neotoma._protocol.errors import NeotomaError, excerpt, invalid
from neotoma._web.api import rpc
from neotoma._web.api.openapi import openapi_document
from neotoma._web.api.rest import SHORT_ROUTES
from neotoma._web.gateway import Gateway
from neotoma._web.http import Guard, HttpError, error_response
from neotoma._web.inspector.app import SignIn, inspector_app

_ORIGIN = re.compile(r"https?://[^/\s*]+")
_HOST_NAME = re.compile(r"[A-Za-z0-9._-]+")

_API_PATHS = ("/v1/", "/rpc/", "/openapi.json")


class WebServer(uvicorn.Server):
    """`run` serves until SIGINT or SIGTERM. Without `show_link`, there is no inspector."""

    def __init__(
        self,
        gateway: Gateway,
        listener: Listener,
        hosts: Sequence[str],
        origins: Sequence[str],
        show_link: Callable[[str], None] | None,
    ) -> None:
        self._gateway = gateway
        self._socket = listener.socket
        self.sign_in = SignIn(listener.url, show_link) if show_link else None
        inspector = inspector_app(gateway.as_itself(), self.sign_in) if self.sign_in else None
        names = [listener.host, *map(_checked_host, hosts)]
        app = _app(gateway, inspector, names, list(map(_checked_origin, origins)))
        super().__init__(listener.config(app))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([self._socket])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._gateway.end_streams()  # They would never end by themselves.
        await super().shutdown([self._socket])
        await self._gateway.close()


def _app(
    gateway: Gateway, inspector: ASGIApp | None, hosts: Collection[str], origins: Collection[str]
) -> ASGIApp:
    api = _api(gateway)
    if origins:  # For the API alone, and never with cookies.
        headers = ["Authorization", "Last-Event-ID"]
        api = CORSMiddleware(api, list(origins), ["GET", "POST"], headers)

    async def either(scope: Scope, receive: Receive, send: Send) -> None:
        app = api if inspector is None or scope["path"].startswith(_API_PATHS) else inspector
        await app(scope, receive, send)

    return Guard(either, hosts, origins)


def _checked_host(host: str) -> str:
    if not _HOST_NAME.fullmatch(host):
        raise invalid("--allow-host", f"{excerpt(host)} is not a name such as example.com.")
    return host


def _checked_origin(origin: str) -> str:
    """As a browser spells it."""
    if not _ORIGIN.fullmatch(spelled := origin.rstrip("/").lower()):
        message = f"{excerpt(origin)} is not a site such as https://example.com."
        raise invalid("--allow-origin", message)
    return spelled


def _api(gateway: Gateway) -> ASGIApp:
    document = cache(openapi_document)
    routes = [
        *(short.route(gateway) for short in SHORT_ROUTES),
        *(rpc.route(gateway, method) for method in rpc.unary_methods()),
        Route("/openapi.json", lambda _: JSONResponse(document())),
    ]
    handlers = {NeotomaError: _failed, HTTPException: _failed}
    return Starlette(routes=routes, exception_handlers=handlers)


async def _failed(request: Request, error: Exception) -> Response:
    if isinstance(error, NeotomaError):
        return error_response(error)
    assert isinstance(error, HTTPException)
    asked = excerpt(f"{request.method} {request.url.path}")
    message = f"There is no route {asked}. /openapi.json lists them all."
    response = error_response(HttpError(error.status_code, "NOT_FOUND", "NO_SUCH_ROUTE", message))
    response.headers.update(error.headers or {})
    return response
