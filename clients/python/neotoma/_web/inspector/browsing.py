"""Finding entities: the overview, a type's table, and search."""

import asyncio
from collections import Counter
from itertools import chain

from starlette.responses import Response

from neotoma._cli.conditions import conditions
from neotoma._web.inspector.labels import NAMING_FIELDS
from neotoma._web.inspector.visit import Visit
from neotoma.errors import NeotomaError
from neotoma.operations import queries, searching
from neotoma.operations.entities import Snapshot
from neotoma.operations.history import changes
from neotoma.operations.schemas import field_settings
from neotoma.operations.steps import Page

_ROWS = 25
_COLUMNS = 5
_RECENT_CHANGES = 6


async def overview(visit: Visit) -> Response:
    types, conflicted, recent = await asyncio.gather(
        visit.ask(queries.entity_types, page_token=visit.page_token),
        visit.ask(queries.list_entities, only_conflicted=True, page_size=1),
        visit.ask(changes, newest_first=True, page_size=_RECENT_CHANGES),
    )
    return await visit.page("overview", types=types, conflicted=conflicted, recent=recent.items)


async def entity_type(visit: Visit, name: str) -> Response:
    declared, in_use = await asyncio.gather(
        visit.ask(field_settings, name), visit.ask(queries.entity_types, name)
    )
    size = in_use.items[0] if in_use.items else None
    where, sort = visit.text("where").strip(), visit.text("sort")
    page: Page[Snapshot] = Page([], "", None)
    complaint = ""
    try:
        page = await visit.ask(
            queries.list_entities,
            name,
            where=conditions([where] if where else [], declared, "Filter"),
            sort=sort,
            page_size=_ROWS,
            page_token=visit.page_token,
        )
    except NeotomaError as error:
        if not where or error.code != "INVALID_ARGUMENT":
            raise
        complaint = error.message
    columns = _columns(page.items, sort.removeprefix("-"))
    # Sorting by a field without an index reads the whole type.
    is_large = size is not None and size.has_more
    sortable = [c for c in columns if not is_large or declared.get(c, {}).get("indexed")]
    context = {"where": where, "sort": sort, "complaint": complaint, "sortable": sortable}
    return await visit.page("type", name=name, size=size, page=page, columns=columns, **context)


async def search(visit: Visit) -> Response:
    """Whatever has the text as its ID, key or identifying value comes first."""
    if not (text := visit.text("q").strip()):
        return await visit.page("search", text=text, named=[], hits=[], results=None)
    named, results = await asyncio.gather(
        visit.ask(queries.lookup, text), visit.ask(searching.search, text, limit=_ROWS)
    )
    named_ids = {each.entity_id for each in named}
    hits = [hit for hit in results if hit.entity_id not in named_ids]
    return await visit.page("search", text=text, named=named[:_ROWS], hits=hits, results=results)


def _columns(snapshots: list[Snapshot], sorted_by: str) -> list[str]:
    """The fields that most rows have, less the one that names the rows."""
    counts = Counter(name for each in snapshots for name in each.fields)
    repeats_of_keys = (n for n in counts if all(s.fields.get(n) in s.keys for s in snapshots))
    counts.pop(next(chain(filter(counts.get, NAMING_FIELDS), repeats_of_keys), ""), None)
    return sorted(sorted(counts, key=lambda n: (n != sorted_by, -counts[n], n))[:_COLUMNS])
