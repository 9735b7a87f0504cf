"""Finding entities: the types, a type's list, and search."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from starlette.responses import Response

from neotoma import Reference, Snapshot
from neotoma._client import history, queries
from neotoma._client.field_settings import Settings
from neotoma._client.prefixes import with_full_ids
from neotoma._client.schemas import field_settings
from neotoma._client.steps import Page
from neotoma._documents.conditions import Question
from neotoma._documents.results import NAMING_FIELDS, clipped
from neotoma._documents.times import Clock
from neotoma._protocol.errors import NeotomaError
from neotoma._web.inspector.documents import sequence_types
from neotoma._web.inspector.labels import DESCRIBING_FIELDS, telling_keys
from neotoma._web.inspector.visit import Visit

_ROWS = 25
_COLUMNS = 5
_RECENT_CHANGES = 6
# To count more, or to sort more without an index, would take longer as the type grows.
_MOST_COUNTED = 1000


@dataclass(frozen=True, slots=True)
class Matches:
    page: Page[Snapshot] = field(default_factory=lambda: Page([], "", None))
    # Up to one more than _MOST_COUNTED.
    count: int = 0
    # The keys that it is sorted by.
    sort: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Column:
    heading: str
    # Empty for titles that are in no field.
    field: str
    # Why it can't be sorted, if it can't.
    obstacle: str


async def overview(visit: Visit) -> Response:
    types, conflicted, recent = await asyncio.gather(
        visit.ask(queries.entity_types, page_token=visit.page_token),
        visit.ask(queries.count, only_conflicted=True, limit=1),
        visit.ask(history.changes, newest_first=True, page_size=_RECENT_CHANGES),
    )
    return await visit.page("overview", types=types, conflicted=conflicted, recent=recent.items)


async def entity_type(visit: Visit, name: str) -> Response:
    declared, where = await visit.ask(field_settings, name), visit.text("where").strip()
    matches, complaint = Matches(), ""
    try:
        matches = await _matches(visit, name, declared, where)
    except NeotomaError as error:
        if not where or error.code != "INVALID_ARGUMENT":
            raise
        complaint = error.message
    rows, sort = matches.page.items, next(iter(matches.sort), "")
    title = _title_field(rows)
    columns = [
        Column(each or "Title", each, _obstacle(each, rows, declared, matches.count))
        for each in (title, *_other_fields(rows, title, sort.removeprefix("-")))
    ]
    context = {"where": where, "sort": sort, "complaint": complaint, "most": _MOST_COUNTED}
    return await visit.page("type", name=name, matches=matches, columns=columns, **context)


async def search(visit: Visit) -> Response:
    """Whatever has the text as its ID, key or identifying value comes first."""
    if not (text := visit.text("q").strip()):
        return await visit.page("search", text=text, named=[], hits=[], results=None)
    named, results, pieces = await asyncio.gather(
        _named(visit, text),
        visit.ask(queries.search, text, limit=_ROWS, prefix=True),
        sequence_types(visit),
    )
    named_ids = {each.entity_id for each in named}
    hits = [hit for hit in results if hit.entity_id not in named_ids]
    return await visit.page(
        "search", text=text, named=named, hits=hits, results=results, pieces=pieces
    )


async def _named(visit: Visit, text: str) -> list[Snapshot]:
    try:
        text = (await visit.ask(with_full_ids, {"identifier": text}))["identifier"]
    except NeotomaError as error:
        if error.reason != "AMBIGUOUS_ID":  # It is still being typed.
            raise
    return await visit.ask(queries.lookup, text, limit=_ROWS)


async def _matches(
    visit: Visit, name: str, declared: Mapping[str, Settings], where: str
) -> Matches:
    conditions = (await visit.ask(with_full_ids, {"where": [where] * bool(where)}))["where"]
    clock = Clock(visit.page_token)
    question = Question(conditions, declared, "Filter", [visit.text("sort")], clock)
    count = await visit.ask(queries.count, name, where=question.where, limit=_MOST_COUNTED + 1)
    sort, notes = question.sort, []
    if sort and (obstacle := _obstacle(sort[0].removeprefix("-"), [], declared, count)):
        sort, notes = [], [f"It is not sorted by {clipped(sort[0].lstrip('-'), 40)}. {obstacle}"]
    asked: dict[str, Any] = {"where": question.where, "sort": sort}
    page = await visit.ask(
        queries.list_entities, name, page_size=_ROWS, page_token=clock.page_token, **asked
    )
    if question.needs_notes(not page.items):
        notes += question.notes(await visit.ask(queries.query_notes, name, **asked), not page.items)
    page = replace(page, next_page_token=clock.carried(page.next_page_token))
    return Matches(page, count, sort, notes)


def _title_field(rows: list[Snapshot]) -> str:
    """The one that the rows' labels come from, or that repeats them."""
    present = dict.fromkeys(name for row in rows for name in row.fields)
    repeats_of_keys = (n for n in present if all(row.fields.get(n) in row.keys for row in rows))
    describing = () if any(map(telling_keys, rows)) else DESCRIBING_FIELDS
    candidates = chain(NAMING_FIELDS, repeats_of_keys, describing)
    return next((name for name in candidates if name in present), "")


def _other_fields(rows: list[Snapshot], title: str, sorted_by: str) -> list[str]:
    """Those that most rows have."""
    counts = Counter(name for row in rows for name in row.fields if name != title)
    return sorted(sorted(counts, key=lambda n: (n != sorted_by, -counts[n], n))[:_COLUMNS])


def _obstacle(name: str, rows: list[Snapshot], declared: Mapping[str, Settings], count: int) -> str:
    values = [value for row in rows if (value := row.fields.get(name)) is not None]
    if not name:
        return "Only fields can be sorted, and these titles are not in one."
    if values and all(isinstance(value, list | dict) for value in values):
        return "Several values in one field have no order."
    if values and all(isinstance(value, Reference) for value in values):
        return "Links to other entities have no order."
    if count > _MOST_COUNTED and not declared.get(name, {}).get("indexed"):
        return (
            f"A list of over {_MOST_COUNTED:,} sorts only by fields that its schema marks as "
            "indexed. Filter it to fewer first."
        )
    return ""
