"""Entities as resources."""

import mcp_types

from neotoma._mcp import documents
from neotoma._mcp.replies import MAX_ITEMS, encoded
from neotoma.async_client import AsyncClient
from neotoma.errors import excerpt, invalid
from neotoma.values import ENTITY_ID

_PREFIX = "neotoma://entity/"
_JSON = "application/json"

TEMPLATE = mcp_types.ResourceTemplate(
    name="entity",
    uri_template=_PREFIX + "{id}",
    description="An entity's fields, provenance and conflicts.",
    mime_type=_JSON,
)


def entity_id_in(uri: str) -> str:
    if not (uri.startswith(_PREFIX) and ENTITY_ID.fullmatch(uri.removeprefix(_PREFIX))):
        raise invalid("uri", f"{excerpt(uri)} is not of the form {TEMPLATE.uri_template}.")
    return uri.removeprefix(_PREFIX)


def uri_of(entity_id: str) -> str:
    return _PREFIX + entity_id


async def recent(client: AsyncClient) -> list[mcp_types.Resource]:
    """Not every entity, since hosts fetch all the pages of this list when they connect."""
    changes = await client.changes(newest_first=True, page_size=MAX_ITEMS)
    changed = [entry.entity_id for entry in changes.first_page if entry.entity_id]
    return [
        mcp_types.Resource(uri=uri_of(each), name=each, title=name or None, mime_type=_JSON)
        for each, name in (await documents.names_of(client, changed)).items()
    ]


async def read(client: AsyncClient, uri: str) -> mcp_types.TextResourceContents:
    document = documents.entity(client, await client.get(entity_id_in(uri)))
    return mcp_types.TextResourceContents(uri=uri, mime_type=_JSON, text=encoded(document))
