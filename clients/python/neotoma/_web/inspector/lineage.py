"""What a change is based on, what rests on it, and the values whose bases no longer hold."""

import asyncio
from collections.abc import Iterable
from itertools import groupby

from starlette.responses import Response

from neotoma import Basis, LogEntry
from neotoma._client import history, lineage
from neotoma._protocol.errors import NeotomaError
from neotoma._web.inspector.visit import Visit

_ROWS = 20
_BASES = 30
_BASES_OF_A_STALE_VALUE = 3
# The server judges a bounded number of bases for each page, which may then be empty.
_MOST_EMPTY_PAGES = 3


async def of_observation(visit: Visit, observation_id: str) -> Response:
    entry, bases = await visit.ask(history.with_bases, observation_id)
    bases.sort(key=lambda basis: basis.status == "holds")
    is_direct = bool(visit.text("direct"))
    try:
        page = await visit.ask(
            lineage.impact,
            observation_id,
            direct=is_direct,
            page_size=_ROWS,
            page_token=visit.page_token,
        )
    except NeotomaError as error:
        if error.reason != "LIMIT_EXCEEDED" or is_direct:
            raise
        page = None
    return await visit.page(
        "lineage",
        entry=entry,
        bases=bases[:_BASES],
        basis_count=len(bases),
        entries=await _entries(visit, bases[:_BASES]),
        page=page,
        is_direct=is_direct,
    )


async def stale(visit: Visit) -> Response:
    entity_id, token = visit.text("entity"), visit.page_token
    for _ in range(_MOST_EMPTY_PAGES):
        page = await visit.ask(
            lineage.stale,
            entity_ids=[entity_id] if entity_id else [],
            page_size=_ROWS,
            page_token=token,
        )
        if page.items or not (token := page.next_page_token):
            break
    most = _BASES_OF_A_STALE_VALUE
    entries = await _entries(visit, (basis for each in page.items for basis in each.bases[:most]))
    by_observation = groupby(page.items, lambda each: each.provenance.observation_id)
    groups = [list(values) for _, values in by_observation]
    return await visit.page(
        "stale", page=page, groups=groups, entries=entries, most=most, entity_id=entity_id
    )


async def _entries(visit: Visit, bases: Iterable[Basis]) -> dict[str, LogEntry | None]:
    """None for one that is erased, is not here or may not be read."""

    async def entry_of(observation_id: str) -> LogEntry | None:
        try:
            return await visit.ask(history.observation, observation_id)
        except NeotomaError as error:
            if error.reason != "OBSERVATION_NOT_FOUND":
                raise
            return None

    ids = list({basis.observation_id for basis in bases})
    return dict(zip(ids, await asyncio.gather(*map(entry_of, ids)), strict=True))
