"""Puts the API and the inspector behind the guard."""

from collections.abc import Collection
from functools import cache

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from neotoma._protocol.errors import NeotomaError, excerpt
from neotoma._web.api import rpc
from neotoma._web.api.openapi import openapi_document
from neotoma._web.api.rest import SHORT_ROUTES
from neotoma._web.gateway import Gateway
from neotoma._web.http import Guard, HttpError, error_response

_API_PATHS = ("/v1/", "/rpc/", "/openapi.json")


def build_app(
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
