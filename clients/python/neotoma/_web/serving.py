"""Starting and stopping."""

import re
import socket
from collections.abc import Callable, Sequence

import uvicorn

from neotoma._listening import Listener
from neotoma._protocol.errors import excerpt, invalid
from neotoma._web.app import build_app
from neotoma._web.gateway import Gateway
from neotoma._web.inspector.app import SignIn, inspector_app

_ORIGIN = re.compile(r"https?://[^/\s*]+")
_HOST_NAME = re.compile(r"[A-Za-z0-9._-]+")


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
        app = build_app(gateway, inspector, names, list(map(_checked_origin, origins)))
        super().__init__(listener.config(app))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([self._socket])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._gateway.end_streams()  # They would never end by themselves.
        await super().shutdown([self._socket])
        await self._gateway.close()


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
