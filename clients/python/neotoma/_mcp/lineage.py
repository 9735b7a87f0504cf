"""The tools that follow `based_on`."""

from neotoma import AsyncClient
from neotoma._documents import briefs
from neotoma._documents.briefs import DEFAULT_ITEMS
from neotoma._documents.results import Document
from neotoma._mcp.tools import paged

# A model would take an empty page for the answer, so this many are passed over.
_MOST_EMPTY_PAGES = 20


async def impact(client: AsyncClient, observation_id: str, page: str = "") -> Document:
    """What is based on an observation, directly or not."""
    reply, _ = await paged(
        lambda size: client.impact(observation_id, page_size=size, page_token=page),
        lambda dependent: briefs.dependent_brief(client.session, dependent),
        DEFAULT_ITEMS,
    )
    return reply


async def stale(
    client: AsyncClient, type: str | None = None, id: str | None = None, page: str = ""
) -> Document:
    """Values whose basis is withdrawn or outdated. Check, then store again."""
    types, entity_ids = [type] if type else [], [id] if id else []

    async def page_at(token: str) -> Document:
        reply, _ = await paged(
            lambda size: client.stale(
                types=types, entity_ids=entity_ids, page_size=size, page_token=token
            ),
            lambda value: briefs.stale_brief(client.session, value),
            DEFAULT_ITEMS,
        )
        return reply

    reply = await page_at(page)
    for _ in range(_MOST_EMPTY_PAGES):
        if reply["items"] or "next" not in reply:
            break
        reply = await page_at(reply["next"])
    return reply
