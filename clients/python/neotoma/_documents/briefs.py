"""Results as a model is shown them: short, and within a budget.

A model pays for every word, so a brief leaves out what is empty or obvious, and no reply outgrows a
page. What does not fit is on the next page, or is marked as cut. Sizes are in bytes of JSON, which
follow the cost in tokens better than characters do.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from neotoma._documents.advice import MCP, advice
from neotoma._documents.results import (
    NAMING_FIELDS,
    ORIGIN_DIGITS,
    Document,
    coverage_in_words,
    jsonable,
)
from neotoma._protocol.errors import invalid

if TYPE_CHECKING:
    from neotoma import (
        Basis,
        Claim,
        Dependent,
        Event,
        Explanation,
        Link,
        LogEntry,
        Message,
        ObservationResult,
        Provenance,
        Snapshot,
        StaleValue,
    )
    from neotoma._client.connection import Session

T = TypeVar("T")

# For a reply's items. Page tokens and the like come on top.
PAGE_BYTES = 16_000
MAX_ITEMS = 100
DEFAULT_ITEMS = 20
_PART_BYTES = 500
_MARK_BYTES = 40
_MARK = re.compile(r"\[cut: \d+ (more|earlier)( characters)?\]")
_SUMMARY_BYTES = 2000
_VALUE_BYTES = 2000
_NAME_BYTES = 120
_BODY_BYTES = 4000
# What a write's IDs and flags may take.
_RESULT_BYTES = 240
# Any tool takes a unique prefix. Among a million IDs, this many digits are ambiguous for about one
# citation in 300 million.
_CITED_DIGITS = 12
_PROVEN_TIERS = ("SIGNED", "AUTHENTICATED")


def encoded(value: object) -> str:
    return json.dumps(value, default=jsonable, ensure_ascii=False, separators=(",", ":"))


def size_of(value: object) -> int:
    return len(encoded(value).encode(errors="replace"))


def as_text(value: object) -> str:
    return value if isinstance(value, str) else encoded(value)


def start_of(text: str, max_bytes: int) -> str:
    start = text[:max_bytes]
    while start and (size := size_of(start)) > max_bytes:
        start = start[: len(start) * max_bytes // size]
    return start


def cut(value: Any, max_bytes: int = _PART_BYTES) -> Any:
    """The value, or else the start of its text and a mark."""
    if size_of(value) <= max_bytes:
        return value
    text = as_text(value)
    start = start_of(text, max(0, max_bytes - _MARK_BYTES))
    return f"{start}…[cut: {len(text) - len(start)} more characters]"


def is_cut(value: Any) -> bool:
    """Whether any part of it bears the mark of a cut."""
    return bool(_MARK.search(as_text(value)))


def present(**parts: Any) -> Document:
    """Without the parts that are empty, false or zero."""
    return {name: part for name, part in parts.items() if part}


def brief(**parts: Any) -> Document:
    return {name: cut(part) for name, part in present(**parts).items()}


def leading(items: Iterable[T], max_bytes: int = PAGE_BYTES) -> list[T]:
    """As many as fit, and at least one."""
    taken: list[T] = []
    for item in items:
        max_bytes -= size_of(item) + 1
        if taken and max_bytes < 0:
            break
        taken.append(item)
    return taken


def leading_entries(entries: Mapping[str, Any], max_bytes: int) -> Document:
    taken = dict(leading(entries.items(), max_bytes))
    left = len(entries) - len(taken)
    return taken | present(**{"…": left and f"[cut: {left} more]"})


def sliced(items: Sequence[Any], page: str, limit: int = MAX_ITEMS) -> Document:
    """A page of a list that is at hand."""
    start = offset_in(page)
    taken = leading(items[start : start + limit])
    end = start + len(taken)
    return {"items": taken, **present(next=end < len(items) and str(end))}


def offset_in(page: str) -> int:
    if page and not (page.isascii() and page.isdigit() and len(page) < 10):
        raise invalid("page", "It is not a page of this call.", "INVALID_PAGE_TOKEN")
    return int(page or 0)


def author(session: Session, name: str, origin: str, tier: str) -> str:
    """A name is only as good as who vouches for it."""
    if origin and origin != session.instance_id:
        name += f"@{origin[:ORIGIN_DIGITS]}"
    return name if tier in _PROVEN_TIERS else f"unverified guest {name}".strip()


def attribution(session: Session, provenance: Provenance) -> Document:
    actor = provenance.on_behalf_of
    return brief(
        by=author(session, provenance.writer, provenance.origin, provenance.tier),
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
    fields = brief_fields(snapshot.fields)
    return {
        "id": snapshot.entity_id,
        "fields": fields,
        **present(cite=citations(snapshot, fields)),
        **brief(in_conflict=list(snapshot.conflicts), deleted=snapshot.deleted),
        **present(by_guest=snapshot.by_guest),
    }


def citations(snapshot: Snapshot, fields: Iterable[str]) -> str | Document:
    """What to put in `based_on`: one observation, or if there are several, each one's fields."""
    names: dict[str, list[str]] = {}
    for name in fields:
        if provenance := snapshot.provenance.get(name):
            names.setdefault(provenance.observation_id[:_CITED_DIGITS], []).append(name)
    return next(iter(names)) if len(names) == 1 else leading_entries(names, _PART_BYTES)


def rivals(session: Session, claims: list[Claim]) -> list[Any]:
    """The claims in a conflict, the winner first."""
    described = (
        {"value": cut(claim.value), **brief(map_key=claim.map_key)}
        | attribution(session, claim.provenance)
        for claim in claims
    )
    shown = leading(described, _SUMMARY_BYTES)
    left = len(claims) - len(shown)
    return [*shown, f"[cut: {left} more; `why` lists them]"] if left else shown


def entity(
    session: Session, snapshot: Snapshot, page: str = "", is_joined: bool = False
) -> Document:
    """Whole if it fits. Or else its fields are paged, with long values cut, unless there is only
    one field, whose text is then paged. For a reader that joins those pages, the marks of the cuts
    stand beside the text and not in it."""
    names = list(snapshot.fields)
    if (
        not page
        and size_of(whole := _with_fields(session, snapshot, snapshot.fields)) <= PAGE_BYTES
    ):
        return whole
    version, _, offset = page.rpartition(".")
    start = offset_in(offset)
    if page and version != str(snapshot.version):
        description = "The entity has changed since that page. Start again."
        raise invalid("page", description, "INVALID_PAGE_TOKEN")
    marks = ""
    if len(names) == 1:
        text = as_text(snapshot.fields[names[0]])
        room_bytes = PAGE_BYTES - size_of(_with_fields(session, snapshot, {names[0]: ""}))
        part = start_of(text[start:], room_bytes - 3 * _MARK_BYTES)
        end, total = start + len(part), len(text)
        before = f"[cut: {start} earlier characters]…" if start else ""
        after = f"…[cut: {total - end} more characters]" if end < total else ""
        fields = {names[0]: part if is_joined else before + part + after}
        marks = before + after if is_joined else ""
    else:
        shortened = ({name: cut(snapshot.fields[name], _VALUE_BYTES)} for name in names[start:])
        # Each is measured as if it were alone, so together they take less.
        fitting = leading(_with_fields(session, snapshot, field) for field in shortened)
        fields = {name: value for each in fitting for name, value in each["fields"].items()}
        end, total = start + len(fields), len(names)
    next_page = present(next=end < total and f"{snapshot.version}.{end}")
    return _with_fields(session, snapshot, fields) | present(cut=marks) | next_page


def is_one_page(session: Session, snapshot: Snapshot, text: str) -> bool:
    """Whether the text is little more than a full page of a snapshot's only field, and not all."""
    pages = [entity(session, snapshot, is_joined=True)]
    while following := pages[-1].get("next"):
        pages.append(entity(session, snapshot, following, is_joined=True))
    parts = [part for each in pages for part in each["fields"].values()]
    if len(parts) < 2 or "".join(parts) in text:
        return False
    return len(text) < 2 * len(parts[0]) and any(text.startswith(part) for part in parts[:-1])


def name_of(snapshot: Snapshot) -> str:
    """What a person would call it, or ""."""
    names = [*map(snapshot.fields.get, NAMING_FIELDS), *snapshot.keys]
    return as_text(cut(next(filter(None, names), ""), _NAME_BYTES))


def ends_of(entries: Iterable[LogEntry]) -> list[str]:
    """The entities that they are about, or lead to."""
    return [end for entry in entries for end in (entry.entity_id, entry.other_entity_id) if end]


def entry_brief(
    session: Session, entry: LogEntry, about: str | None, titles: Mapping[str, str]
) -> Document:
    """Leaves out the entity's ID and title if it is the one that was asked `about`."""
    entity_id = "" if entry.entity_id == about else entry.entity_id
    return {
        **brief(kind=entry.kind, id=entity_id, title=titles.get(entity_id)),
        **present(fields=brief_fields(entry.fields)),
        **brief(
            type=not entry.entity_id and entry.entity_type,
            removed=entry.removals,
            link=entry.link_kind,
            to=entry.other_entity_id,
            to_title=titles.get(entry.other_entity_id or ""),
            target=entry.target_observation_id,
            reason=entry.reason,
            based_on=[basis_id[:_CITED_DIGITS] for basis_id in entry.based_on],
            retracted=entry.retracted,
            reverted=bool(entry.reverted_by),
            covers=entry.covers and coverage_in_words(entry.covers),
            version=entry.position,
        ),
        **attribution(session, entry.provenance),
    }


def explanation_brief(session: Session, explanation: Explanation, page: str) -> Document:
    claims = [
        {"value": cut(claim.value), "status": claim.status}
        | brief(removed=claim.removals, lost_by=claim.lost_by, reason=claim.reason)
        | present(based_on=bases_brief(claim.bases))
        | attribution(session, claim.provenance)
        for claim in explanation.claims
    ]
    verdict = present(
        strategy=explanation.strategy,
        rule=explanation.rule,
        winner=explanation.winner and explanation.winner.observation_id,
        in_conflict=explanation.in_conflict,
    )
    return verdict | sliced(claims, page, DEFAULT_ITEMS)


def bases_brief(bases: list[Basis]) -> Document:
    """By observation. Those that hold come last, and so are the first to be cut."""
    described = {
        basis.observation_id[:_CITED_DIGITS]: brief(
            status=basis.status, cause=basis.cause, id=basis.entity_id, fields=basis.changed_fields
        )
        for basis in sorted(bases, key=lambda basis: basis.status == "holds")
    }
    return leading_entries(described, _SUMMARY_BYTES)


def dependent_brief(session: Session, dependent: Dependent) -> Document:
    entry = entry_brief(session, dependent.entry, about=None, titles={})
    return {"depth": dependent.depth, "live": dependent.is_live} | entry


def stale_brief(session: Session, stale: StaleValue) -> Document:
    said = {"field": stale.field, "value": cut(stale.value)} if stale.field else {}
    return (
        {"id": stale.entity_id, **said, **present(link=stale.link_kind, to=stale.to_entity_id)}
        | {"based_on": bases_brief(stale.bases)}
        | attribution(session, stale.provenance)
    )


def conflicts_brief(session: Session, snapshot: Snapshot) -> Document:
    claims = {name: rivals(session, each) for name, each in snapshot.conflicts.items()}
    return {"id": snapshot.entity_id, "conflicts": leading_entries(claims, PAGE_BYTES // 2)}


def link_brief(link: Link) -> Document:
    ends = {"from": link.from_id, "kind": link.kind, "to": link.to_id}
    cite = link.provenance and link.provenance.observation_id[:_CITED_DIGITS]
    return ends | brief(properties=link.properties, is_field=link.is_reference, cite=cite)


def event_brief(session: Session, event: Event) -> Document:
    return brief(
        kind=event.kind,
        id=event.entity_id,
        type=not event.entity_id and event.entity_type,
        created=event.created,
        vanished=event.vanished,
        fields=event.fields_changed,
        in_conflict=event.conflicts_opened,
        link=event.link_kind,
        other_id=event.other_entity_id,
        by=author(session, event.writer, event.origin, event.tier),
    )


def message_brief(session: Session, message: Message) -> Document:
    return brief(
        id=message.message_id,
        conversation=message.conversation_id,
        reply_to=message.reply_to,
        by=author(session, message.sender, message.origin, message.tier),
        at=message.sent_at.replace(microsecond=0),
        edited=message.edited,
    ) | {"body": cut(message.body, _BODY_BYTES)}


def outcome(result: ObservationResult, max_bytes: int = PAGE_BYTES) -> Document:
    """Says nothing of the fields that simply took effect."""
    notes = present(
        outranked={each.field: each.rule for each in result.outranked},
        outranked_by=result.outranked_by,
        in_conflict=result.conflicts,
        possible_duplicates=result.possible_duplicates,
        cleared=result.cleared,
        warnings=[
            f"{', '.join(each.fields)}: {each.message}".removeprefix(": ")
            for each in result.warnings
        ],
        advice=advice(result, MCP),
    )
    if size_of(notes) > (room_bytes := max_bytes - _RESULT_BYTES):
        notes = {"notes": cut(notes, room_bytes)}
    ids = present(id=result.entity_id, created=result.created, observation_id=result.observation_id)
    return ids | notes


def _with_fields(session: Session, snapshot: Snapshot, fields: Mapping[str, Any]) -> Document:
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
                {"fields": names, **attribution(session, provenance)}
                for provenance, names in names_by_observation.items()
            ],
            conflicts={n: rivals(session, conflicts[n]) for n in fields if n in conflicts},
            violations={name: cut(violations[name]) for name in fields if name in violations},
        ),
    }
