"""The tools with which agents hear of each other: messages, and waiting for changes."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, TypeVar

from pydantic import Field

from neotoma import AsyncClient, AsyncStream
from neotoma._documents.briefs import (
    DEFAULT_ITEMS,
    PAGE_BYTES,
    event_brief,
    message_brief,
    present,
    size_of,
)
from neotoma._documents.results import Document
from neotoma._mcp.tools import paged
from neotoma._protocol.errors import invalid

T = TypeVar("T")

# Hosts commonly give up on a call after a minute.
MAX_WAIT_SECONDS = 50
# After the first change, how long to wait for another of the same burst.
_BURST_SECONDS = 0.05


async def send(
    client: AsyncClient,
    body: str,
    to: Annotated[Sequence[str], Field(description="Agents' names")] = (),
    reply_to: Annotated[str | None, Field(description="A message's id")] = None,
    about: Annotated[str | None, Field(description="An entity's id, for its thread")] = None,
) -> Document:
    """Send a message to other agents. Pass the cursor to wait, to hear the answer."""
    sent = await client.send(body, to=to, reply_to=reply_to, about=about)
    return present(id=sent.message_id, conversation=sent.conversation_id, cursor=sent.cursor)


async def messages(
    client: AsyncClient, conversation: str | None = None, about: str | None = None, page: str = ""
) -> Document:
    """Your inbox, or a conversation, or the thread about an entity, newest first."""
    thread: Document = present(conversation=conversation, about=about)
    read = partial(client.messages, **thread) if thread else client.inbox
    reply, listing = await paged(
        lambda size: read(newest_first=True, page_size=size, page_token=page),
        partial(message_brief, client.session),
        DEFAULT_ITEMS,
    )
    return reply | present(cursor=not page and listing.cursor)


async def wait(
    client: AsyncClient,
    types: Sequence[str] = (),
    ids: Sequence[str] = (),
    inbox: bool = False,
    cursor: str = "",
    seconds: Annotated[float, Field(gt=0, le=MAX_WAIT_SECONDS)] = 25,
) -> Document:
    """Wait for changes to types or entities, or for messages to you. With the cursor of an
    earlier reply, nothing since then is missed."""
    start = cursor or "now"
    if not inbox:
        events = await client.watch(types=types, entities=ids, start=start)
        return await _arrivals(events, partial(event_brief, client.session), seconds)
    if types or ids:
        raise invalid("inbox", "Wait for messages or for changes, not both.")
    arriving = await client.watch_inbox(start=start)
    return await _arrivals(arriving, partial(message_brief, client.session), seconds)


async def _arrivals(
    stream: AsyncStream[T], describe: Callable[[T], Document], seconds: float
) -> Document:
    items: list[Document] = []
    async with stream:
        with suppress(TimeoutError):
            # Half a page, since an item that is taken cannot be put back.
            while len(items) < DEFAULT_ITEMS and size_of(items) < PAGE_BYTES // 2:
                async with asyncio.timeout(_BURST_SECONDS if items else seconds):
                    items.append(describe(await anext(stream)))
        return {"items": items, "cursor": stream.cursor}
