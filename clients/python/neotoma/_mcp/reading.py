"""The tools that read."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from neotoma._cli.conditions import conditions
from neotoma._cli.times import position_or_time, time_or_day
from neotoma._mcp import documents
from neotoma._mcp.replies import (
    DEFAULT_ITEMS,
    PAGE_BYTES,
    Document,
    brief,
    cut,
    leading_entries,
    offset_in,
    paged,
    present,
    sliced,
)
from neotoma._mcp.tools import Limit
from neotoma.async_client import AsyncClient
from neotoma.operations.entities import Snapshot
from neotoma.operations.graph import Link
from neotoma.operations.history import LogEntry

_MAX_HITS = 1000
# With both ends named, this many links still fit a page.
_LINKS_A_PAGE = 20

Where = Annotated[
    Sequence[str],
    Field(description="All must hold: total>=20, tags contains vip, status in a,b, due missing"),
]


async def get(
    client: AsyncClient,
    id: str,
    fields: Annotated[Sequence[str], Field(description="Ask for one to read a cut value")] = (),
    known_at: Annotated[str | None, Field(description="As known at a time or version")] = None,
    valid_at: Annotated[str | None, Field(description="As was true at a time")] = None,
    page: str = "",
) -> Document:
    """An entity's fields, who said each, and its conflicts."""
    snapshot = await client.get(
        id,
        fields=fields,
        known_at=position_or_time(known_at, "known_at"),
        valid_at=time_or_day(valid_at, "valid_at"),
    )
    return documents.entity(client, snapshot, page)


async def lookup(
    client: AsyncClient, identifier: str, type: str | None = None, page: str = ""
) -> Document:
    """Find entities by an exact key or identifying value, such as an email or a name."""
    found = await client.lookup(identifier, type)
    return sliced(list(map(documents.summary, found)), page, DEFAULT_ITEMS)


async def list_entities(
    client: AsyncClient,
    type: str,
    where: Where = (),
    sort: Annotated[str | None, Field(description="A field; -field descends")] = None,
    fields: Sequence[str] = (),
    limit: Limit = DEFAULT_ITEMS,
    page: str = "",
) -> Document:
    """List a type's entities."""
    filters = await _filters(client, type, where)
    reply, listing = await paged(
        lambda size: client.list(
            type, where=filters, sort=sort, fields=fields, page_size=size, page_token=page
        ),
        documents.summary,
        limit,
    )
    if listing.next_page_token and not page:
        reply["total"] = await client.count(type, where=filters)
    if not (reply["items"] or where or page):
        reply["note"] = "There are none. `schemas` lists the types in use."
    return reply | present(cursor=not page and listing.cursor)


async def search(
    client: AsyncClient,
    text: str,
    type: str | None = None,
    where: Annotated[Sequence[str], Field(description="As in list")] = (),
    limit: Limit = 10,
    page: str = "",
) -> Document:
    """Find entities by words or a question, best first. Start here to recall something."""
    filters = await _filters(client, type, where)
    wanted = min(offset_in(page) + limit + 1, _MAX_HITS)
    results = await client.search(text, type, where=filters, limit=wanted)
    hits = [brief(id=hit.entity_id, field=hit.field, snippet=hit.snippet) for hit in results]
    reply = sliced(hits, page, limit)
    return reply | present(mode=results.mode, index_is_behind=not results.is_current)


async def related(
    client: AsyncClient,
    id: str,
    direction: Literal["both", "outgoing", "incoming"] = "both",
    kinds: Sequence[str] = (),
    depth: int = 1,
    page: str = "",
) -> Document:
    """An entity's links and references, and with more depth those of its neighbours."""
    if depth == 1:
        reply, _ = await paged(
            lambda size: client.links(
                id, direction=direction, kinds=kinds, page_size=size, page_token=page
            ),
            _link,
            _LINKS_A_PAGE,
        )
    else:
        reached = await client.traverse(id, depth=depth, direction=direction, kinds=kinds)
        reply = sliced(list(map(_link, reached.links)), page, _LINKS_A_PAGE)
    ends = [link[end] for link in reply["items"] for end in ("from", "to")]
    return reply | present(names=present(**await documents.names_of(client, ends)))


async def history(
    client: AsyncClient,
    id: str | None = None,
    since: str | None = None,
    limit: Limit = DEFAULT_ITEMS,
    page: str = "",
) -> Document:
    """What was recorded about an entity, or without an id about anything, newest first."""

    def describe(entry: LogEntry) -> Document:
        return {
            **brief(kind=entry.kind, id=entry.entity_id != id and entry.entity_id),
            **present(fields=documents.brief_fields(entry.fields)),
            **brief(
                type=not entry.entity_id and entry.entity_type,
                removed=entry.removals,
                link=entry.link_kind,
                to=entry.other_entity_id,
                target=entry.target_observation_id,
                reason=entry.reason,
                retracted=entry.retracted,
                version=entry.position,
            ),
            **documents.attribution(client, entry.provenance),
        }

    start = time_or_day(since, "since")
    reply, _ = await paged(
        lambda size: client.changes(
            entity_id=id, since=start, newest_first=True, page_size=size, page_token=page
        ),
        describe,
        limit,
    )
    return reply


async def why(client: AsyncClient, id: str, field: str, page: str = "") -> Document:
    """Every claim on a field, and the rule that picked its value."""
    explanation = await client.why(id, field, limit=offset_in(page) + DEFAULT_ITEMS + 1)
    claims = [
        {"value": cut(claim.value), "status": claim.status}
        | brief(removed=claim.removals, lost_by=claim.lost_by, reason=claim.reason)
        | documents.attribution(client, claim.provenance)
        for claim in explanation.claims
    ]
    verdict = present(
        strategy=explanation.strategy,
        rule=explanation.rule,
        winner=explanation.winner and explanation.winner.observation_id,
        in_conflict=explanation.in_conflict,
    )
    return verdict | sliced(claims, page, DEFAULT_ITEMS)


async def conflicts(client: AsyncClient, type: str | None = None, page: str = "") -> Document:
    """Fields on which sources disagree, the winning claim first. Settle with update or correct."""

    def fetch(size: int) -> Any:
        return client.list(type, only_conflicted=True, page_size=size, page_token=page)

    def describe(snapshot: Snapshot) -> Document:
        claims = {name: documents.rivals(client, each) for name, each in snapshot.conflicts.items()}
        return {"id": snapshot.entity_id, "conflicts": leading_entries(claims, PAGE_BYTES // 2)}

    return (await paged(fetch, describe, DEFAULT_ITEMS))[0]


async def schemas(client: AsyncClient, type: str | None = None, page: str = "") -> Document:
    """The types in use and built in, or one type's fields and identity rules."""
    if type:
        schema = await client.schema(type)
        fields = [{"name": name, **brief(**each)} for name, each in schema.fields.items()]
        about = brief(
            description=schema.description, identity=schema.identity, strict=schema.strict
        )
        return about | sliced(fields, page)
    types: dict[str, Document] = {}
    async for used in await client.entity_types():
        types[used.name] = {
            "count": f"{used.entity_count}+" if used.has_more else used.entity_count
        }
    for schema in await client.schemas():
        types.setdefault(schema.type, {}).update(brief(identity=schema.identity))
    return sliced([{"type": name, **about} for name, about in types.items()], page)


async def _filters(client: AsyncClient, type: str | None, where: Sequence[str]) -> list[Any]:
    return conditions(where, await client.field_settings(type) if type and where else {}, "where")


def _link(link: Link) -> Document:
    ends = {"from": link.from_id, "kind": link.kind, "to": link.to_id}
    return ends | brief(properties=link.properties, is_field=link.is_reference)
