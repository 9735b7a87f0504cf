"""Claims side by side, and settling them."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from starlette.responses import Response

from neotoma import Claim, Conflict, Snapshot, WriteResult
from neotoma._client import queries, revisions
from neotoma._client.entities import get, get_many
from neotoma._client.prefixes import full_id
from neotoma._client.steps import Page
from neotoma._client.values import Reference, entity_type_of
from neotoma._documents.results import clipped, shown
from neotoma._protocol.errors import invalid
from neotoma._protocol.limits import MAX_PAGE_SIZE
from neotoma._web.inspector.acts import Done, Form, Undo, guarded
from neotoma._web.inspector.differences import Difference, differences, meaning
from neotoma._web.inspector.visit import Visit, whole_number

_ROWS = 12
_FILTERS = ("type", "field", "writer")
_REASON = "Chosen in the inspector."


@dataclass(frozen=True, slots=True)
class Side:
    """The claims of one value."""

    claims: list[Claim]
    # Where the first is in the field's conflicts.
    index: int
    difference: Difference


@dataclass(frozen=True, slots=True)
class Dispute:
    """A field, or one key of a map. The winner's side is first."""

    field: str
    map_key: str | None
    sides: list[Side]
    # The action that settling it takes a grant for.
    action: str


async def conflicts(visit: Visit) -> Response:
    if entity_id := visit.text("entity"):
        entity = await visit.ask(get, await visit.ask(full_id, entity_id))
        found = [Conflict(entity.entity_id, field, []) for field in entity.conflicts]
        page = counted = Page(found, "", None)
        return await _page(visit, page, {entity.entity_id: entity}, only=entity, counted=counted)
    chosen = {name: visit.text(name) for name in _FILTERS}
    page, everything = await asyncio.gather(
        visit.ask(queries.conflicts, **chosen, page_size=_ROWS, page_token=visit.page_token),
        visit.ask(queries.conflicts, page_size=MAX_PAGE_SIZE),
    )
    # Past the first thousand, the fields and writers on offer are those of the chosen type.
    sample, types = everything, {entity_type_of(each.entity_id) for each in everything.items}
    if everything.next_page_token:
        types.update(each.name for each in (await visit.ask(queries.entity_types)).items)
        if chosen["type"]:
            sample = await visit.ask(queries.conflicts, chosen["type"], page_size=MAX_PAGE_SIZE)
    matches = [each for each in sample.items if _passes(each, chosen)]
    entities = await visit.ask(
        get_many,
        [each.entity_id for each in page.items],
        fields={each.field for each in page.items},
    )
    choices = {name: _choices(sample.items, chosen, name) for name in _FILTERS}
    choices["type"] |= dict.fromkeys(types - choices["type"].keys(), 0)
    counted = Page(matches, "", None, sample.next_page_token)
    return await _page(visit, page, entities, only=None, counted=counted, choices=choices)


async def resolve(visit: Visit, form: Form) -> Done:
    # The name is percent-encoded, since a browser would alter its line breaks.
    field, index = unquote(form["field"]), whole_number(form["claim"], "claim")

    async def settle(entity: Snapshot, version: int | None) -> WriteResult:
        claims = entity.conflicts.get(field, [])
        if index >= len(claims):
            raise invalid("", "There is no such claim in conflict.")
        winner = next(each for each in claims if each.map_key == claims[index].map_key)
        return await visit.ask(
            revisions.side_with,
            entity.entity_id,
            field,
            claims[index],
            pin=bool(form["pin"]) or _is_pinned(winner),
            reason=_REASON,
            expected_version=version,
        )

    may_undo = visit.may("correct", form["entity"].rpartition("_")[0])
    entity, result = await guarded(
        visit.caller, form["entity"], field, form["seen"], settle, may_retract=may_undo
    )
    claim = entity.conflicts[field][index]
    value = claim.value
    words = await visit.label(value.entity_id) if isinstance(value, Reference) else shown(value)
    outcome = "cleared" if value is None else f"“{clipped(words, 60)}”"
    name = field if claim.map_key is None else f"{field} {claim.map_key}"
    subject = f"{clipped(name, 40)} of {await visit.label(result.entity_id)}"
    message = f"{'Pinned' if form['pin'] else 'Settled'} {subject} as {outcome}."
    return Done(message, Undo.of(result.observation_id) if may_undo else None)


async def _page(
    visit: Visit, page: Page[Conflict], entities: dict[str, Snapshot], **context: Any
) -> Response:
    disputes: dict[str, list[Dispute]] = {}
    for each in page.items:
        # It may have been settled since it was listed.
        if (entity := entities.get(each.entity_id)) and each.field in entity.conflicts:
            disputes.setdefault(each.entity_id, []).extend(_disputes(entity, each.field))
    listed = [(entities[entity_id], own) for entity_id, own in disputes.items()]
    return await visit.page("conflicts", page=page, disputes=listed, **context)


def _values(conflict: Conflict, name: str) -> list[str]:
    """Those by which a filter finds it."""
    if name == "writer":
        return conflict.writers
    return [conflict.field if name == "field" else entity_type_of(conflict.entity_id)]


def _passes(conflict: Conflict, chosen: dict[str, str]) -> bool:
    return all(value in _values(conflict, name) for name, value in chosen.items() if value)


def _choices(sample: list[Conflict], chosen: dict[str, str], name: str) -> dict[str, int]:
    """How many conflicts each would leave, with the other filters as they are."""
    others = chosen | {name: ""}
    counts = Counter(v for each in sample if _passes(each, others) for v in _values(each, name))
    return {value: counts[value] for value in (*counts, chosen[name]) if value}


def _disputes(entity: Snapshot, field: str) -> Iterator[Dispute]:
    claims = entity.conflicts[field]
    by_key: dict[str | None, dict[Hashable, list[int]]] = {}
    for index, claim in enumerate(claims):
        by_key.setdefault(claim.map_key, {}).setdefault(meaning(claim.value), []).append(index)
    for map_key, by_value in by_key.items():
        winner, *others = by_value.values()
        ranked = [winner, *sorted(others, key=len, reverse=True)]
        found = differences([claims[side[0]].value for side in ranked])
        sides = [
            Side([claims[index] for index in side], side[0], difference)
            for side, difference in zip(ranked, found, strict=True)
        ]
        yield Dispute(
            field, map_key, sides, "correct" if _is_pinned(claims[winner[0]]) else "write"
        )


def _is_pinned(winner: Claim) -> bool:
    """Only another correction can then take its place."""
    return winner.provenance.kind == "correction"
