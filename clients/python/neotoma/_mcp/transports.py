"""The two ways in: standard input and output, and streamable HTTP.

The first serves the one host that started this process. The second serves many, each under the key
that its credential or its OAuth token names.
"""

import json
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import anyio
import uvicorn
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend, RequireAuthMiddleware
from mcp.server.auth.provider import AccessToken
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.routing import Route

from neotoma import AsyncClient, Key
from neotoma._listening import Listener
from neotoma._mcp.hosts import key_for
from neotoma._mcp.local_server import LocalServer
from neotoma._mcp.oauth.approvals import Approvals
from neotoma._mcp.oauth.routes import OAuth
from neotoma._mcp.service import SPELLING, Context, Service

_PATH = "/mcp"
# No web page may call. A rebound host name gains nothing, since every request needs a credential.
_SECURITY = TransportSecuritySettings(validate_host=False, allowed_origins=[])


async def serve_stdio(client: AsyncClient, local: LocalServer | None) -> None:
    """Until the host closes its end."""
    server = Service(lambda _: client, local).server
    lines: Any = _lines()  # The SDK asks for a file, and only iterates over it.
    async with client, stdio_server(lines) as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


class Hosts:
    """Checks credentials and tokens, and keeps a client for each key that has been presented.

    `connect` takes None for the owner, who registers the hosts that are approved.
    """

    def __init__(self, data_dir: Path, connect: Callable[[Key | None], AsyncClient]) -> None:
        self._data_dir = data_dir
        self._connect = connect
        self._clients: dict[str, AsyncClient] = {}
        self.oauth: OAuth | None = None

    def offer_oauth(
        self, origin: str, local: LocalServer | None, announce: Callable[[str, str], None]
    ) -> OAuth:
        approvals = Approvals(self._data_dir, self._client_for, lambda: self._connect(None), local)
        self.oauth = OAuth(origin, _PATH, approvals, announce)
        return self.oauth

    async def verify_token(self, token: str) -> AccessToken | None:
        """Reads the key's file each time, so that a new host or a rotation needs no restart."""
        key = key_for(token, self._data_dir)
        if key is None and self.oauth:
            key = await self.oauth.tokens.key_for(token)
        if key is None:
            return None
        self._client_for(key)
        # The SDK lets only the same client_id continue a session.
        return AccessToken(token=token, client_id=key.public_key.hex(), scopes=[])

    def client_of(self, context: Context) -> AsyncClient:
        assert context.request is not None
        return self._clients[context.request.user.access_token.client_id]

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()

    def _client_for(self, key: Key) -> AsyncClient:
        if (public_key := key.public_key.hex()) not in self._clients:
            self._clients[public_key] = self._connect(key)
        return self._clients[public_key]


class HttpServer(uvicorn.Server):
    """`run` serves until SIGINT or SIGTERM."""

    def __init__(self, listener: Listener, hosts: Hosts, local: LocalServer | None) -> None:
        self.url = listener.url + _PATH
        self._socket = listener.socket
        self._hosts = hosts
        self._service = Service(hosts.client_of, local)
        self._sessions = StreamableHTTPSessionManager(
            self._service.server, security_settings=_SECURITY
        )
        self._running = AsyncExitStack()
        oauth = hosts.oauth
        guarded = RequireAuthMiddleware(
            self._sessions.handle_request, [], oauth.metadata_url if oauth else None
        )
        endpoint = AuthenticationMiddleware(guarded, BearerAuthBackend(hosts))
        routes = [Route(_PATH, endpoint), *(oauth.routes() if oauth else ())]
        super().__init__(listener.config(Starlette(routes=routes)))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._running.push_async_callback(self._hosts.close)
        await self._running.enter_async_context(self._sessions.run())
        await super().startup([self._socket])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.listeners.close()  # They would never end by themselves.
        await super().shutdown([self._socket])
        await self._running.aclose()


async def _lines() -> AsyncIterator[str]:
    async for line in anyio.wrap_file(sys.stdin.buffer):
        yield _with_spelling(line.decode(errors="replace"))


def _with_spelling(line: str) -> str:
    try:
        message = json.loads(line)
        if message["method"] != "tools/call":
            return line
        params = message["params"]
        params["_meta"] = {**(params.get("_meta") or {}), SPELLING: line}
        return json.dumps(message)
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return line  # The SDK says what is wrong with it.
