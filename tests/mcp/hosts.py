"""The SDK's own client, driven from ordinary tests."""

import json
import queue
from contextlib import ExitStack, asynccontextmanager
from functools import partial

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ResourceUpdatedNotification

from neotoma import AsyncClient
from neotoma._mcp.service import Service

NEW, OLD = "auto", "legacy"
DEFAULT_GRANTS = ("read:*", "write:*", "correct:*", "link:*", "merge:*", "delete:*", "schema:*")
_PATIENCE_SECONDS = 60


def uri(entity_id):
    return f"neotoma://entity/{entity_id}"


@asynccontextmanager
async def in_process(server, key, **options):
    """Spares a test the seconds that a new process takes to import the SDK."""
    async with (
        AsyncClient(server.address, key=key, data_dir=server.data_dir) as client,
        mcp.Client(Service(lambda _: client).server, **options) as connected,
    ):
        yield connected


def over_stdio(entry, **options):
    """`entry` is what `mcp-setup` prints."""
    return mcp.Client(mcp.StdioServerParameters(**entry), **options)


@asynccontextmanager
async def over_http(entry, **options):
    async with (
        httpx2.AsyncClient(headers=entry["headers"], timeout=60, trust_env=False) as http,
        mcp.Client(streamable_http_client(entry["url"], http_client=http), **options) as connected,
    ):
        yield connected


class Host(ExitStack):
    def __init__(self, portal, connect, *arguments, mode=NEW):
        super().__init__()
        self._portal, self._mode = portal, mode
        self._updates = queue.Queue()
        self.sdk = self._enter(connect(*arguments, mode=mode, message_handler=self._on_message))

    def ask(self, method, *arguments):
        return self._portal.call(getattr(self.sdk, method), *arguments)

    def call(self, tool, **arguments):
        return json.loads(self._text(tool, arguments, is_error=False))

    def error(self, tool, **arguments):
        return self._text(tool, arguments, is_error=True)

    def store(self, type, fields, **naming):
        reply = self.call("store", entities=[{"type": type, "fields": fields, **naming}])
        return reply["entities"][0]["id"]

    def pages(self, tool, **arguments):
        replies = [self.call(tool, **arguments)]
        while "next" in replies[-1]:
            replies.append(self.call(tool, **arguments, page=replies[-1]["next"]))
        return replies

    def read(self, entity_id):
        [contents] = self.ask("read_resource", uri(entity_id)).contents
        return json.loads(contents.text)

    def subscribe(self, *entity_ids):
        uris = list(map(uri, entity_ids))
        if self._mode == OLD:
            for each in uris:
                self.ask("subscribe_resource", each)
            return
        listening = self._enter(self.sdk.listen(resource_subscriptions=uris))
        self.callback(self._portal.start_task_soon(partial(self._collect, listening)).cancel)

    def next_update(self):
        return self._updates.get(timeout=_PATIENCE_SECONDS)

    def _enter(self, manager):
        return self.enter_context(self._portal.wrap_async_context_manager(manager))

    def _text(self, tool, arguments, is_error):
        result = self.ask("call_tool", tool, arguments)
        [content] = result.content
        assert result.is_error == is_error, content.text
        return content.text

    async def _collect(self, listening):
        async for event in listening:
            self._updates.put(event.uri)

    async def _on_message(self, message):
        if self._mode == OLD and isinstance(message, ResourceUpdatedNotification):
            self._updates.put(message.params.uri)
