"""The tools that read."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from neotoma import AsyncClient, AsyncListing, LogEntry
from neotoma._documents import briefs
from neotoma._documents.briefs import DEFAULT_ITEMS, brief, offset_in, present, sliced
from neotoma._documents.conditions import Question
from neotoma._documents.recall import local_now, text_and_since
from neotoma._documents.results import NAMING_FIELDS, Document
from neotoma._documents.times import Clock
from neotoma._documents.values import position_or_time, time_or_day
from neotoma._mcp.tools import Limit, paged

_MAX_HITS = 1000
# With both ends named, this many links still fit a page.
_LINKS_A_PAGE = 20

Where = Annotated[
    Sequence[str],
    Field(description="All must hold: n>=2 or due<today, tags contains vip, s in (a,b), x missing"),
]
Sort = Annotated[
    str | None,
    BeforeValidator(lambda keys: ",".join(map(str, keys)) if isinstance(keys, list) else keys),
    Field(description="Fields, as a,-b; - descends"),
]


async def recall(
    client: AsyncClient,
    text: str = "",
    about: Annotated[Sequence[str], Field(description="Entity IDs")] = (),
    since: Annotated[str | None, Field(description="A time, yesterday or a cursor")] = None,
    max_tokens: int = 1500,
) -> str:
    """Start here: all that is known of some words or entities, or what changed since a time. With
    no arguments, a briefing."""
    text, start = text_and_since(text, since)
    recalled = await client.recall(
        text, about=about, since=start, max_tokens=max_tokens, now=local_now()
    )
    return recalled.text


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
    return briefs.entity(client.session, snapshot, page, is_joined=len(fields) == 1)


async def lookup(
    client: AsyncClient, identifier: str, type: str | None = None, page: str = ""
) -> Document:
    """Find entities by an exact key or identifying value, such as an email or a name."""
    found = await client.lookup(identifier, type)
    return sliced(list(map(briefs.summary, found)), page, DEFAULT_ITEMS)


async def list_entities(
    client: AsyncClient,
    type: str,
    where: Where = (),
    sort: Sort = None,
    fields: Sequence[str] = (),
    limit: Limit = DEFAULT_ITEMS,
    page: str = "",
) -> Document:
    """List a type's entities."""
    question = await _question(client, type, where, sort, page)
    filters, token = question.where, question.clock.page_token
    reply, listing = await paged(
        lambda size: client.list(
            type, where=filters, sort=question.sort, fields=fields, page_size=size, page_token=token
        ),
        briefs.summary,
        limit,
    )
    if listing.next_page_token and not page:
        reply["total"] = await client.count(type, where=filters)
    if not (reply["items"] or where or page):
        reply["note"] = "There are none. `schemas` lists the types in use."
    return reply | present(
        next=question.clock.carried(listing.next_page_token),
        notes=not page and await _notes(client, type, question, not reply["items"]),
        cursor=not page and listing.cursor,
    )


async def search(
    client: AsyncClient,
    text: str,
    type: str | None = None,
    where: Annotated[Sequence[str], Field(description="As in list")] = (),
    limit: Limit = 10,
    page: str = "",
) -> Document:
    """Find entities by words or a question, best first."""
    question = await _question(client, type, where)
    wanted = min(offset_in(page) + limit + 1, _MAX_HITS)
    results = await client.search(text, type, where=question.where, limit=wanted)
    hits = [
        brief(id=hit.entity_id, title=hit.title, field=hit.field, snippet=hit.snippet)
        for hit in results
    ]
    reply = sliced(hits, page, limit)
    notes = not page and await _notes(client, type, question, not hits)
    return reply | present(notes=notes, mode=results.mode, index_is_behind=not results.is_current)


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
            briefs.link_brief,
            _LINKS_A_PAGE,
        )
    else:
        reached = await client.traverse(id, depth=depth, direction=direction, kinds=kinds)
        reply = sliced(list(map(briefs.link_brief, reached.links)), page, _LINKS_A_PAGE)
    ends = [link[end] for link in reply["items"] for end in ("from", "to")]
    return reply | present(names=present(**await names_of(client, ends)))


async def history(
    client: AsyncClient,
    id: str | None = None,
    since: Annotated[str | None, Field(description="A time, 1h or yesterday")] = None,
    limit: Limit = DEFAULT_ITEMS,
    page: str = "",
) -> Document:
    """What was recorded about an entity, or without an id about anything, newest first."""
    clock = Clock(page)
    start, token = time_or_day(since, "since", clock), clock.page_token
    titles: dict[str, str] = {}

    async def fetch(size: int) -> AsyncListing[LogEntry]:
        listing = await client.changes(
            entity_id=id, since=start, newest_first=True, page_size=size, page_token=token
        )
        titles.update(await names_of(client, briefs.ends_of(listing.first_page)))
        return listing

    reply, listing = await paged(
        fetch, lambda entry: briefs.entry_brief(client.session, entry, id, titles), limit
    )
    reply |= present(title=titles.get(id or ""))
    notes = not page and clock.notes()
    return reply | present(next=clock.carried(listing.next_page_token), notes=notes)


async def why(client: AsyncClient, id: str, field: str, page: str = "") -> Document:
    """Every claim on a field, and the rule that picked its value."""
    explanation = await client.why(id, field, limit=offset_in(page) + DEFAULT_ITEMS + 1)
    return briefs.explanation_brief(client.session, explanation, page)


async def conflicts(client: AsyncClient, type: str | None = None, page: str = "") -> Document:
    """Fields on which sources disagree, the winning claim first. Settle with update or correct."""

    def fetch(size: int) -> Any:
        return client.list(type, only_conflicted=True, page_size=size, page_token=page)

    return (await paged(fetch, partial(briefs.conflicts_brief, client.session), DEFAULT_ITEMS))[0]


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


async def names_of(client: AsyncClient, entity_ids: Iterable[str]) -> dict[str, str]:
    """What a person would call each entity, or "". It spares the model a `get` for each."""
    snapshots = await client.get_many(entity_ids, fields=NAMING_FIELDS)
    return {asked: briefs.name_of(found) for asked, found in snapshots.items() if not found.deleted}


async def _question(
    client: AsyncClient,
    type: str | None,
    where: Sequence[str],
    sort: str | None = None,
    page: str = "",
) -> Question:
    fields = await client.field_settings(type) if type and (where or sort) else {}
    return Question(where, fields, "where", [sort or ""], Clock(page))


async def _notes(
    client: AsyncClient, type: str | None, question: Question, is_empty: bool
) -> list[str]:
    if not question.needs_notes(is_empty):
        return []
    notes = await client.query_notes(type, where=question.where, sort=question.sort)
    return question.notes(notes, is_empty)
