"""The tools for documents. A host sends the text itself: no tool reads this machine's files."""

from typing import Annotated

from pydantic import Field

from neotoma import AsyncClient, AsyncListing, Reference, Snapshot
from neotoma._client.schemas import parts_of
from neotoma._documents.briefs import DEFAULT_ITEMS, cut, present
from neotoma._documents.results import Document
from neotoma._mcp.tools import paged
from neotoma._protocol.errors import invalid

_TEXT_BYTES = 8000


async def add_document(
    client: AsyncClient,
    name: str,
    text: Annotated[str, Field(description="Markdown, or HTML if the name ends in .html")],
    type_prefix: str = "",
) -> Document:
    """Keep a long text, so that search finds its passages. The same name makes a new version."""
    added = await client.add_document(
        text.encode(errors="replace"), name=name, encoding="utf-8", type_prefix=type_prefix
    )
    return {"id": added.entity_id, "status": added.status} | present(
        passages_added=added.passages_added,
        passages_removed=added.passages_removed,
        notes=added.notes,
    )


async def read_document(client: AsyncClient, id: str, page: str = "") -> Document:
    """Read a document from its start, or on from the passage or turn with this id."""
    entity, schemas = await client.get(id), await client.schemas()
    where: list[tuple[str, str, object]] = []
    if parts := parts_of(entity.type, schemas):
        type, sequence = next(iter(parts.items()))
        where.append((sequence["group"], "=", Reference(entity.entity_id)))
    elif own := next((each.sequence for each in schemas if each.type == entity.type), None):
        type, sequence = entity.type, own
        for setting, operator in (("group", "="), ("order", ">=")):
            if (value := entity.fields.get(sequence.get(setting, ""))) is not None:
                where.append((sequence[setting], operator, value))
    else:
        raise invalid("id", "It is no document, passage or turn. `get` reads it.")

    async def fetch(limit: int) -> AsyncListing[Snapshot]:
        order = sequence.get("order")
        return await client.list(type, where=where, sort=order, page_size=limit, page_token=page)

    def describe(piece: Snapshot) -> Document:
        shown = {name: cut(piece.fields.get(name)) for name in ("page", "heading", "time")}
        speaker, text = (piece.fields.get(sequence.get(name, "")) for name in ("speaker", "text"))
        words = {"speaker": cut(speaker), "text": cut(text, _TEXT_BYTES)}
        return present(id=piece.entity_id, **shown, **words)

    reply, _ = await paged(fetch, describe, DEFAULT_ITEMS)
    return reply
