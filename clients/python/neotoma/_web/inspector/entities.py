"""One entity: its fields at any version, its history and its neighbours."""

import asyncio
from typing import Any

from starlette.responses import Response

from neotoma import Claim, LogEntry, Provenance, Snapshot
from neotoma._client import graph, lineage, sources
from neotoma._client import history as log
from neotoma._client.entities import get
from neotoma._client.schemas import field_settings
from neotoma._client.steps import Page
from neotoma._protocol.errors import NeotomaError
from neotoma._web.inspector.editing import UNPINNABLE
from neotoma._web.inspector.mending import likely_duplicates, undoable
from neotoma._web.inspector.versions import versions_around
from neotoma._web.inspector.visit import Visit

_HISTORY_ROWS = 50
_CLAIMS = 200
_NEIGHBOURS_PER_SIDE = 12


async def fields(visit: Visit, entity_id: str) -> Response:
    version = visit.number("version")
    now = await _as_known_at(visit, entity_id, None)
    if now is None:
        page = await _history(visit, entity_id)
        if any(entry.reverted_by for entry in page.items):
            return await visit.page("vanished", entity_id=entity_id, page=page)
    now = now or await visit.ask(get, entity_id)  # For its error.
    then = now if version is None else await _as_known_at(visit, entity_id, version)
    position = now.version if version is None else version
    versions, declared, duplicates, stale = await asyncio.gather(
        versions_around(visit, entity_id, position, now.version),
        visit.ask(field_settings, now.type),
        likely_duplicates(visit, now),
        visit.ask(lineage.stale, entity_ids=[now.entity_id], page_size=1),
    )
    strategies = {name: settings.get("strategy") for name, settings in declared.items()}
    is_shared = then and any(strategies.get(name) in ("union", "map") for name in then.fields)
    return await visit.page(
        "entity",
        entity=now,
        then=then,
        version=version,
        versions=versions,
        credits=await _credits(visit, entity_id, position) if is_shared else {},
        unpinnable={name for name, strategy in strategies.items() if strategy in UNPINNABLE},
        unset=[n for n, it in declared.items() if n not in now.fields and not it.get("retired")],
        duplicates=duplicates,
        has_stale=bool(stale.items),
    )


async def history(visit: Visit, entity_id: str) -> Response:
    entity, page = await asyncio.gather(visit.ask(get, entity_id), _history(visit, entity_id))
    offered = undoable(visit, entity, page.items)
    return await visit.page("history", entity=entity, page=page, undoable=offered)


async def diff(visit: Visit, entity_id: str) -> Response:
    """By default, what the latest change did."""
    entity = await visit.ask(get, entity_id)
    before, after = visit.number("from"), visit.number("to")
    after = entity.version if after is None else after
    around = await versions_around(visit, entity_id, after, entity.version)
    versions = [*around.earlier, *around.later][::-1]
    if before is None:
        before = next((each.position for each in versions if each.position < after), 0)
    found = await visit.ask(log.diff, entity_id, before, after)
    return await visit.page(
        "diff", entity=entity, versions=versions, before=before, after=after, diff=found
    )


async def why(visit: Visit, entity_id: str) -> Response:
    field, version = visit.text("field"), visit.number("version")
    entity, explanation = await asyncio.gather(
        visit.ask(get, entity_id),
        visit.ask(log.why, entity_id, field, known_at=version, limit=_CLAIMS),
    )
    return await visit.page(
        "why", entity=entity, why=explanation, version=version, most=_CLAIMS, unpinnable=UNPINNABLE
    )


async def neighbours(visit: Visit, entity_id: str) -> Response:
    entity, incoming, outgoing = await asyncio.gather(
        visit.ask(get, entity_id),
        _links(visit, entity_id, "incoming"),
        _links(visit, entity_id, "outgoing"),
    )
    return await visit.page("graph", entity=entity, incoming=incoming, outgoing=outgoing)


async def observation(visit: Visit, observation_id: str) -> Response:
    entry = await visit.ask(log.observation, observation_id)
    source = None
    try:
        if source_id := entry.provenance.source_id:
            source = await visit.ask(sources.get_source, source_id)
    except NeotomaError as error:
        if error.reason != "SOURCE_NOT_FOUND":  # It was erased, or a peer has yet to send it.
            raise
    return await visit.page("observation", entry=entry, source=source)


async def _history(visit: Visit, entity_id: str) -> Page[LogEntry]:
    return await visit.ask(
        log.history,
        entity_id,
        newest_first=True,
        page_size=_HISTORY_ROWS,
        page_token=visit.page_token,
    )


async def _credits(
    visit: Visit, entity_id: str, position: int
) -> dict[str, list[tuple[Any, Provenance]]]:
    """Each set and map in shares, one for each writer and source, with the latest that each said.

    A snapshot has one provenance for a field. Its difference from nothing has one for each part.
    """
    shares: dict[str, dict[object, list[Claim]]] = {}
    for each in (await visit.ask(log.diff, entity_id, 0, position)).differences:
        if each.after and (each.is_element or each.after.map_key is not None):
            by = each.after.provenance
            claimant = (by.writer, by.origin, by.source, by.kind)
            shares.setdefault(each.field, {}).setdefault(claimant, []).append(each.after)
    return {field: list(map(_share, found.values())) for field, found in shares.items()}


def _share(claims: list[Claim]) -> tuple[Any, Provenance]:
    latest = max((claim.provenance for claim in claims), key=lambda by: by.position)
    if claims[0].map_key is None:
        return [claim.value for claim in claims], latest
    return {claim.map_key: claim.value for claim in claims}, latest


async def _as_known_at(visit: Visit, entity_id: str, version: int | None) -> Snapshot | None:
    try:
        return await visit.ask(get, entity_id, known_at=version)
    except NeotomaError as error:
        if error.reason != "ENTITY_NOT_FOUND":
            raise
        return None


async def _links(visit: Visit, entity_id: str, direction: str) -> Page[graph.Link]:
    return await visit.ask(
        graph.links,
        entity_id,
        direction=direction,
        page_size=_NEIGHBOURS_PER_SIDE,
        page_token=visit.text(direction),
    )
