"""Entities and their provenance, as a model is shown them."""

from collections.abc import Iterable, Mapping
from typing import Any

from neotoma._mcp.replies import (
    PAGE_BYTES,
    Document,
    as_text,
    brief,
    cut,
    leading,
    leading_entries,
    offset_in,
    present,
    size_of,
    start_of,
)
from neotoma.async_client import AsyncClient
from neotoma.errors import invalid
from neotoma.operations.entities import Claim, Provenance, Snapshot

_SUMMARY_BYTES = 2000
_VALUE_BYTES = 2000
_NAME_BYTES = 120
_ORIGIN_DIGITS = 12
_NAMING_FIELDS = ("name", "title", "subject")
_PROVEN_TIERS = ("SIGNED", "AUTHENTICATED")


def author(client: AsyncClient, name: str, origin: str, tier: str) -> str:
    """A name is only as good as who vouches for it."""
    if origin and origin != client.session.instance_id:
        name += f"@{origin[:_ORIGIN_DIGITS]}"
    return name if tier in _PROVEN_TIERS else f"unverified guest {name}".strip()


def attribution(client: AsyncClient, provenance: Provenance) -> Document:
    actor = provenance.on_behalf_of
    return brief(
        by=author(client, provenance.writer, provenance.origin, provenance.tier),
        on_behalf_of=actor and str(actor),
        at=provenance.observed_at.replace(microsecond=0),
        source=provenance.source,
        locator=provenance.locator,
        correction=provenance.kind == "correction",
        observation_id=provenance.observation_id,
    )


def brief_fields(fields: Mapping[str, Any]) -> Document:
    return leading_entries({name: cut(value) for name, value in fields.items()}, _SUMMARY_BYTES)


def summary(snapshot: Snapshot) -> Document:
    return {
        "id": snapshot.entity_id,
        "fields": brief_fields(snapshot.fields),
        **brief(in_conflict=list(snapshot.conflicts), deleted=snapshot.deleted),
    }


def rivals(client: AsyncClient, claims: list[Claim]) -> list[Any]:
    """The claims in a conflict, the winner first."""
    described = (
        {"value": cut(claim.value), **brief(map_key=claim.map_key)}
        | attribution(client, claim.provenance)
        for claim in claims
    )
    shown = leading(described, _SUMMARY_BYTES)
    left = len(claims) - len(shown)
    return [*shown, f"[cut: {left} more; `why` lists them]"] if left else shown


def entity(client: AsyncClient, snapshot: Snapshot, page: str = "") -> Document:
    """Whole if it fits. Or else its fields are paged, with long values cut, unless there is only
    one field, whose text is then paged."""
    names = list(snapshot.fields)
    if not page and size_of(whole := _with_fields(client, snapshot, snapshot.fields)) <= PAGE_BYTES:
        return whole
    version, _, offset = page.rpartition(".")
    start = offset_in(offset)
    if page and version != str(snapshot.version):
        description = "The entity has changed since that page. Start again."
        raise invalid("page", description, "INVALID_PAGE_TOKEN")
    if len(names) == 1:
        text = as_text(snapshot.fields[names[0]])
        room_bytes = PAGE_BYTES - size_of(_with_fields(client, snapshot, {names[0]: ""}))
        part = start_of(text[start:], room_bytes)
        fields, end, total = {names[0]: part}, start + len(part), len(text)
    else:
        shortened = ({name: cut(snapshot.fields[name], _VALUE_BYTES)} for name in names[start:])
        # Each is measured as if it were alone, so together they take less.
        fitting = leading(_with_fields(client, snapshot, field) for field in shortened)
        fields = {name: value for each in fitting for name, value in each["fields"].items()}
        end, total = start + len(fields), len(names)
    next_page = present(next=end < total and f"{snapshot.version}.{end}")
    return _with_fields(client, snapshot, fields) | next_page


async def names_of(client: AsyncClient, entity_ids: Iterable[str]) -> dict[str, str]:
    """What a person would call each entity, or "". It spares the model a `get` for each."""
    snapshots = await client.get_many(entity_ids, fields=_NAMING_FIELDS)
    return {asked: _name_of(found) for asked, found in snapshots.items() if not found.deleted}


def _name_of(snapshot: Snapshot) -> str:
    names = [*map(snapshot.fields.get, _NAMING_FIELDS), *snapshot.keys]
    return as_text(cut(next(filter(None, names), ""), _NAME_BYTES))


def _with_fields(client: AsyncClient, snapshot: Snapshot, fields: Mapping[str, Any]) -> Document:
    names_by_observation: dict[Provenance, list[str]] = {}
    for name in fields:
        names_by_observation.setdefault(snapshot.provenance[name], []).append(name)
    conflicts, violations = snapshot.conflicts, snapshot.violations
    return {
        "id": snapshot.entity_id,
        "version": snapshot.version,
        **brief(keys=snapshot.keys, deleted=snapshot.deleted, merged_ids=snapshot.merged_ids),
        "fields": fields,
        **present(
            provenance=[
                {"fields": names, **attribution(client, provenance)}
                for provenance, names in names_by_observation.items()
            ],
            conflicts={n: rivals(client, conflicts[n]) for n in fields if n in conflicts},
            violations={name: cut(violations[name]) for name in fields if name in violations},
        ),
    }
