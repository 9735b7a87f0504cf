"""Claims side by side, and settling them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from starlette.responses import RedirectResponse, Response

from neotoma import Claim, Snapshot
from neotoma._client import history, queries, revisions
from neotoma._client.entities import get
from neotoma._client.steps import Page
from neotoma._documents.results import to_json
from neotoma._protocol.errors import NeotomaError, invalid
from neotoma._web.http import read_body
from neotoma._web.inspector.visit import Visit, url, whole_number

_ENTITIES = 8
_MAX_FORM_BYTES = 4096
_REASON = "Chosen in the inspector."


@dataclass(frozen=True, slots=True)
class Dispute:
    """A field, or one key of a map. Each side is the claims of one value; the winner's is first."""

    field: str
    map_key: str | None
    sides: list[list[Claim]]
    # Where each side's first claim is in the field's conflicts.
    indexes: list[int]


async def conflicts(visit: Visit) -> Response:
    if entity_id := visit.text("entity"):
        page = Page([await visit.ask(get, entity_id)], "", None)
    else:
        page = await visit.ask(
            queries.list_entities,
            only_conflicted=True,
            page_size=_ENTITIES,
            page_token=visit.page_token,
        )
    resolved = visit.text("resolved")
    resolution = await visit.ask(history.observation, resolved) if resolved else None
    return await visit.page(
        "conflicts",
        page=page,
        entity_id=entity_id,
        disputes=[(each, list(_disputes(each))) for each in page.items if each.conflicts],
        # A link from elsewhere must not get just any observation an Undo button.
        resolution=resolution if resolution and resolution.reason == _REASON else None,
    )


async def resolve(visit: Visit) -> Response:
    """The form names the claim by numbers, since a browser would alter a name's line breaks."""
    form = await _form(visit)
    version, field_index, claim_index = (
        whole_number(form.get(name, ""), name) for name in ("version", "field", "claim")
    )
    snapshot = await visit.ask(get, form.get("entity", ""))
    if snapshot.version != version:
        message = "The entity has changed since the page showed it. Look again, then choose."
        raise NeotomaError("ABORTED", "VERSION_MISMATCH", message)
    try:
        field = list(snapshot.conflicts)[field_index]
        claim = snapshot.conflicts[field][claim_index]
    except IndexError:
        raise invalid("claim", "There is no such claim in conflict.") from None
    value: Any = claim.value if claim.map_key is None else {claim.map_key: claim.value}
    settle = partial(
        revisions.resolve,
        entity_id=snapshot.entity_id,
        field=field,
        value=value,
        reason=_REASON,
        expected_version=version,
    )
    try:
        result = await visit.ask(settle)
    except NeotomaError as error:
        if error.reason != "OUTRANKED_BY_CORRECTION":
            raise
        result = await visit.ask(settle, pin=True)
    return _back(visit, result.observation_id)


async def undo(visit: Visit) -> Response:
    observation_id = (await _form(visit)).get("observation", "")
    await visit.ask(revisions.retract, observation_id)
    return _back(visit, observation_id)


def _disputes(snapshot: Snapshot) -> Iterator[Dispute]:
    for field, claims in snapshot.conflicts.items():
        by_key: dict[str | None, dict[str, list[int]]] = {}
        for index, claim in enumerate(claims):
            by_key.setdefault(claim.map_key, {}).setdefault(to_json(claim.value), []).append(index)
        for map_key, by_value in by_key.items():
            winner, *others = by_value.values()
            ranked = [winner, *sorted(others, key=len, reverse=True)]
            sides = [[claims[index] for index in side] for side in ranked]
            yield Dispute(field, map_key, sides, [side[0] for side in ranked])


async def _form(visit: Visit) -> dict[str, str]:
    body = await read_body(visit.request, _MAX_FORM_BYTES)
    return dict(parse_qsl(body.decode(errors="replace")))


def _back(visit: Visit, resolution: str) -> Response:
    place = {"entity": visit.text("entity"), "page": visit.page_token}
    return RedirectResponse(url("/conflicts", **place, resolved=resolution), 303)
