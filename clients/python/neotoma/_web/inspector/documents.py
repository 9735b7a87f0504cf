"""Documents and transcripts, to be read in order. Any type that is a sequence is read alike.

Their text is shown as it is stored. Markdown and HTML are never rendered.
"""

import asyncio
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from neotoma import Reference, Schema, Snapshot
from neotoma._client import queries
from neotoma._client.entities import get, get_many
from neotoma._client.filters import Condition
from neotoma._client.schemas import list_schemas, parts_of
from neotoma._client.steps import Page
from neotoma._documents.results import clipped, shown
from neotoma._protocol.errors import invalid
from neotoma._web.inspector.visit import Visit

_ROWS = 15
_PIECES = 30
_PIECES_BEFORE = 4
_MOST_CHARACTERS = 20_000
_MOST_SHELVES = 6

_WORD = re.compile(r"\w+")
# Search goes by stems, which this process does not know. A long word's start is near enough.
_STEM_CHARACTERS = 5
_COMMON_WORDS = frozenset(
    [
        "a",
        "an",
        "and",
        "are",
        "as",
        "at",
        "be",
        "by",
        "did",
        "do",
        "does",
        "for",
        "from",
        "how",
        "i",
        "in",
        "is",
        "it",
        "of",
        "on",
        "or",
        "that",
        "the",
        "to",
        "was",
        "what",
        "when",
        "where",
        "which",
        "who",
        "why",
        "with",
    ]
)


@dataclass(frozen=True, slots=True)
class Piece:
    """A passage or a turn."""

    entity_id: str
    # Its heading or page, where that differs from the piece before.
    place: str
    speaker: str
    time: Any
    # Runs of its text, and whether each is a word that was searched for.
    runs: list[tuple[str, bool]]
    is_cut: bool


@dataclass(frozen=True, slots=True)
class Shelf:
    """The texts that one type of piece makes up. Each is given by its whole, or by a piece."""

    schema: Schema
    whole_type: str
    page: Page[Snapshot]


async def sequence_types(visit: Visit) -> set[str]:
    """Those whose entities are pieces of a longer text, and so have a place to be shown in."""
    return {schema.type for schema in await visit.ask(list_schemas) if _is_a_text(schema)}


async def shelves(visit: Visit) -> Response:
    schemas = [each for each in await visit.ask(list_schemas) if _is_a_text(each)]
    wanted = [
        each
        for each in schemas
        if visit.text("type") in ("", each.type) and visit.may("read", each.type)
    ]
    found = await asyncio.gather(*(_shelf(visit, each) for each in wanted[:_MOST_SHELVES]))
    stocked = [shelf for shelf in found if shelf.page.items]
    return await visit.page("documents", shelves=stocked, others=wanted[_MOST_SHELVES:])


async def read(visit: Visit, entity_id: str) -> Response:
    """A whole from its start, or a piece in its place. `view` moves away from that place."""
    entity, schemas = await asyncio.gather(visit.ask(get, entity_id), visit.ask(list_schemas))
    texts = {each.type: each for each in schemas if _is_a_text(each)}
    group: Any
    if part_types := list(parts_of(entity.type, texts.values())):
        schema, group, order = texts[part_types[0]], Reference(entity.entity_id), None
    elif entity.type in texts:
        schema = texts[entity.type]
        group, order = (entity.fields.get(_setting(schema, name)) for name in ("group", "order"))
    else:
        raise invalid("", "This is neither a document nor a part of one, nor a turn.")
    await _check_indexed(visit, schema)

    field, view = _setting(schema, "order"), visit.text("view")
    own = _setting(schema, "group")
    in_group: Condition = (own, "missing") if group is None else (own, "=", group)

    async def pieces(operator: str, size: int, token: str = "") -> Page[Snapshot]:
        where = [in_group, *([(field, operator, order)] if operator else [])]
        sort = f"-{field}" if operator == "<" else field
        listing = queries.list_entities
        return await visit.ask(
            listing, schema.type, where=where, sort=sort, page_size=size, page_token=token
        )

    earlier: Page[Snapshot] = Page([], "", None)
    later = earlier
    if order is None or view == "start":
        later = await pieces("", _PIECES, visit.page_token)
    elif view == "earlier":
        earlier = await pieces("<", _PIECES, visit.page_token)
    elif visit.page_token:
        later = await pieces(">=", _PIECES, visit.page_token)
    else:
        earlier, later = await asyncio.gather(pieces("<", _PIECES_BEFORE), pieces(">=", _PIECES))
    in_order = [*reversed(earlier.items), *later.items]
    is_whole = isinstance(group, Reference)
    return await visit.page(
        "reading",
        entity=entity,
        whole=(await visit.ask(get_many, [str(group)])).get(str(group)) if is_whole else None,
        title=_title(schema, entity),
        pieces=list(_pieces(schema, in_order, visit.text("q"))),
        is_piece=order is not None,
        earlier=earlier,
        later=later,
    )


def _is_a_text(schema: Schema) -> bool:
    return all(_setting(schema, name) for name in ("group", "order", "text"))


def _setting(schema: Schema, name: str) -> str:
    return str((schema.sequence or {}).get(name, ""))


def _group_settings(schema: Schema) -> Mapping[str, Any]:
    return schema.fields.get(_setting(schema, "group"), {})


def _title(schema: Schema, piece: Snapshot) -> str:
    named = piece.fields.get("topic") or piece.fields.get(_setting(schema, "group"))
    return clipped(shown(named), 120) if named is not None else schema.type


async def _is_large(visit: Visit, entity_type: str) -> bool:
    return any(each.has_more for each in (await visit.ask(queries.entity_types, entity_type)).items)


async def _is_quick(visit: Visit, schema: Schema) -> bool:
    return bool(_group_settings(schema).get("indexed")) or not await _is_large(visit, schema.type)


async def _check_indexed(visit: Visit, schema: Schema) -> None:
    if not await _is_quick(visit, schema):
        field = _setting(schema, "group")
        message = f"The type {schema.type} is too large to read in order until {field} is indexed."
        raise invalid("", message, "LIMIT_EXCEEDED")


async def _shelf(visit: Visit, schema: Schema) -> Shelf:
    if whole_type := _group_settings(schema).get("reference_type", ""):
        sort = None if await _is_large(visit, whole_type) else "title"
        page = await visit.ask(
            queries.list_entities,
            whole_type,
            sort=sort,
            page_size=_ROWS,
            page_token=visit.page_token,
        )
        return Shelf(schema, whole_type, page)
    is_quick = await _is_quick(visit, schema)
    return Shelf(schema, "", await _one_of_each(visit, schema) if is_quick else Page([], "", None))


async def _one_of_each(visit: Visit, schema: Schema) -> Page[Snapshot]:
    """A piece of each group. It steps through the group's index, and its token is the last's ID."""
    field = _setting(schema, "group")
    last = await visit.ask(get, visit.page_token) if visit.page_token else None
    found: list[Snapshot] = []
    while len(found) <= _ROWS:
        beyond: Condition = (field, ">", last.fields.get(field)) if last else (field, "exists")
        page = await visit.ask(
            queries.list_entities, schema.type, where=[beyond], sort=field, page_size=1
        )
        if not page.items:
            return Page(found, "", None)
        found.append(last := page.items[0])
    return Page(found[:_ROWS], "", None, found[_ROWS - 1].entity_id)


def _pieces(schema: Schema, snapshots: list[Snapshot], query: str) -> Iterator[Piece]:
    stems = {_stem(word) for word in _WORD.findall(query) if word.lower() not in _COMMON_WORDS}
    last_place = ""
    for each in snapshots:
        said, speaker = (each.fields.get(_setting(schema, name)) for name in ("text", "speaker"))
        text = said if isinstance(said, str) else "" if said is None else shown(said)
        page, heading = each.fields.get("page"), each.fields.get("heading")
        place = f"Page {shown(page)}" if page else shown(heading) if heading else ""
        yield Piece(
            each.entity_id,
            place if place != last_place else "",
            "" if speaker is None else shown(speaker),
            each.fields.get("time"),
            list(_runs(text[:_MOST_CHARACTERS], stems)),
            len(text) > _MOST_CHARACTERS,
        )
        last_place = place


def _runs(text: str, stems: set[str]) -> Iterator[tuple[str, bool]]:
    start = 0
    for word in _WORD.finditer(text) if stems else ():
        if _stem(word[0]) in stems:
            yield from ((text[start : word.start()], False), (word[0], True))
            start = word.end()
    yield text[start:], False


def _stem(word: str) -> str:
    return word.casefold().removesuffix("s")[:_STEM_CHARACTERS]
