"""Serving one host, which started this process, over standard input and output."""

import json
import sys
from collections.abc import AsyncIterator
from typing import Any

import anyio
from mcp.server.stdio import stdio_server

from neotoma import AsyncClient
from neotoma._mcp.local_server import LocalServer
from neotoma._mcp.service import SPELLING, Service


async def serve(client: AsyncClient, local: LocalServer | None) -> None:
    """Until the host closes its end."""
    server = Service(lambda _: client, local).server
    lines: Any = _lines()  # The SDK asks for a file, and only iterates over it.
    async with client, stdio_server(lines) as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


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
