"""What was said and when, how an entity changed, and why a value wins."""

import io
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neotoma import NeotomaError
from neotoma._cli.entities import claim_label, evidence_cells
from neotoma._documents.results import (
    NAMING_FIELDS,
    assigned,
    clipped,
    counted,
    coverage_in_words,
    diff_document,
    explanation_document,
    flattened,
    shown,
)
from neotoma._documents.times import Clock
from neotoma._documents.values import position_or_time, time_or_day
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import (
    EntityId,
    Kinds,
    KnownAt,
    Limit,
    NewestFirst,
    ObservationId,
    Types,
    ValidAt,
)
from neotoma._terminal.output import print_rows, say, to_the_second
from neotoma._terminal.sections import Commands, Section

if TYPE_CHECKING:
    from neotoma import Basis, Difference, ExplainedClaim, LogEntry, Snapshot


Writer = Annotated[
    str | None, typer.Option(metavar="NAME", help="Only by this writer, or NAME@PEER.")
]
SourceName = Annotated[str | None, typer.Option(metavar="NAME", help="Only from this source.")]
Since = Annotated[
    str | None, typer.Option(metavar="TIME", help="Stored from a time, a day, or 1h ago.")
]
Until = Annotated[
    str | None, typer.Option(metavar="TIME", help="Stored before this time, or through this day.")
]
ObservedBound = Annotated[
    str | None, typer.Option(metavar="TIME", help="The same, for when it was observed.")
]

_SUMMARY_CHARACTERS = 200
_TITLES_AT_ONCE = 500
_MAX_REASON_BYTES = 2000

_WINNERS = {
    "latest": "The latest claim wins.",
    "priority": "The claim with the highest priority wins.",
    "correction": "A correction wins.",
}
_LOSSES = {"latest": "a later claim", "priority": "a higher priority", "correction": "a correction"}


def history(
    invocation: Invocation,
    entity_id: EntityId,
    kinds: Kinds = None,
    writer: Writer = None,
    source: SourceName = None,
    since: Since = None,
    until: Until = None,
    observed_since: ObservedBound = None,
    observed_until: ObservedBound = None,
    newest_first: NewestFirst = False,
    limit: Limit = None,
) -> None:
    """List everything said about an entity, by version."""
    listing = invocation.client.history(
        entity_id,
        kinds=kinds or (),
        writer=invocation.writer_named(writer),
        source=source,
        **_windows(since, until, observed_since, observed_until),
        newest_first=newest_first,
    )
    print_entries(invocation, islice(listing, limit), entity_id)


def changes(
    invocation: Invocation,
    types: Types = None,
    kinds: Kinds = None,
    writer: Writer = None,
    source: SourceName = None,
    source_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Only what cites this stored source.")
    ] = None,
    since: Since = None,
    until: Until = None,
    observed_since: ObservedBound = None,
    observed_until: ObservedBound = None,
    newest_first: NewestFirst = False,
    limit: Limit = None,
) -> None:
    """List what happened, by time, writer, type or source."""
    listing = invocation.client.changes(
        types=types or (),
        kinds=kinds or (),
        writer=invocation.writer_named(writer),
        source=source,
        source_id=source_id,
        **_windows(since, until, observed_since, observed_until),
        newest_first=newest_first,
    )
    print_entries(invocation, islice(listing, limit))


def observation(invocation: Invocation, observation_id: ObservationId) -> None:
    """Show one observation in full."""
    entry = invocation.client.observation(observation_id)
    [(_, titles)] = _with_titles(invocation, [entry])
    document = _entry_document(entry, titles)
    if invocation.as_json:
        invocation.print_json(document)
        return
    width = max(map(len, document))
    for name, value in document.items():
        if value:
            say(f"{name.replace('_', ' '):<{width}}  {shown(value)}")


def _windows(
    since: str | None, until: str | None, observed_since: str | None, observed_until: str | None
) -> dict[str, Any]:
    """Says what any relative time was taken to mean."""
    clock = Clock()
    bounds = {
        "since": time_or_day(since, "--since", clock),
        "until": time_or_day(until, "--until", clock),
        "observed_since": time_or_day(observed_since, "--observed-since", clock),
        "observed_until": time_or_day(observed_until, "--observed-until", clock),
    }
    for note in clock.notes():
        print(f"Note: {note}", file=sys.stderr)
    return bounds


def print_entries(
    invocation: Invocation, entries: "Iterable[LogEntry]", subject_id: str | None = None
) -> None:
    """Observations take a few short lines each, since their IDs leave no room for a table."""
    if invocation.as_json:
        invocation.print_lines(
            _entry_document(entry, titles) for entry, titles in _with_titles(invocation, entries)
        )
        return
    total = 0
    for entry, titles in _with_titles(invocation, entries):
        total += 1
        writer, source, observed = evidence_cells(invocation, entry.provenance)
        subject = "" if entry.entity_id == subject_id else entry.entity_id or entry.entity_type
        subject = f"{subject}  {titles.get(entry.entity_id, '')}".strip()
        recorded = to_the_second(entry.recorded_at)
        kind = (
            entry.kind + " (retracted)" * entry.retracted + " (reverted)" * bool(entry.reverted_by)
        )
        say(f"{entry.position:>6}  {recorded}  {writer}  {kind}  {subject}".rstrip())
        cited_reason = _cited_reason(invocation, entry)
        reason = entry.reason or cited_reason
        for line in (
            f"{summary_of(entry)}  {titles.get(entry.other_entity_id or '', '')}".strip(),
            reason and f"reason: {reason}",
            source and not cited_reason and f"source: {source}",
            observed != recorded and f"observed: {observed}",
            entry.reverted_by and f"reverted by {entry.reverted_by}",
            *(f"based on {basis_id}" for basis_id in entry.based_on),
            f"observation {entry.observation_id}",
        ):
            if line:
                say(f"{'':8}{line}")
    say(counted(total, "observation"))


def _entry_document(entry: "LogEntry", titles: dict[str, str]) -> dict[str, Any]:
    return flattened(entry) | {"title": titles.get(entry.entity_id, "")}


def _with_titles(
    invocation: Invocation, entries: "Iterable[LogEntry]"
) -> "Iterator[tuple[LogEntry, dict[str, str]]]":
    """What its entities are called now, by ID. One request serves many entries."""
    from neotoma._documents.briefs import ends_of, name_of

    remaining = iter(entries)
    while batch := list(islice(remaining, _TITLES_AT_ONCE)):
        found = invocation.client.get_many(ends_of(batch), fields=NAMING_FIELDS)
        titles = {entity_id: name_of(snapshot) for entity_id, snapshot in found.items()}
        yield from ((entry, titles) for entry in batch)


def _cited_reason(invocation: Invocation, entry: "LogEntry") -> str:
    """The kinds that hold no free text cite their reason. Empty if it is not a short text."""
    source_id = entry.provenance.source_id
    if not source_id or entry.provenance.source or entry.kind in ("facts", "correction"):
        return ""
    content = io.BytesIO()
    try:
        source = invocation.client.source(source_id)
        if source.media_type == "text/plain" and source.size_bytes <= _MAX_REASON_BYTES:
            invocation.client.download_source(source_id, content)
    except NeotomaError as error:
        if error.reason != "SOURCE_NOT_FOUND":
            raise
    return content.getvalue().decode(errors="replace").rstrip()


def summary_of(entry: "LogEntry") -> str:
    target = entry.target_observation_id
    parts = (
        entry.covers and coverage_in_words(entry.covers),
        entry.link_kind,
        entry.other_entity_id and f"{'to' if entry.link_kind else 'into'} {entry.other_entity_id}",
        entry.erased_source_id and f"the source {entry.erased_source_id}",
        assigned(entry.fields),
        entry.removals and f"removed {assigned(entry.removals)}",
        target and f"{'restates' if entry.kind in ('facts', 'correction') else 'of'} {target}",
    )
    summary = "  ".join(part for part in parts if isinstance(part, str) and part)
    return clipped(summary, _SUMMARY_CHARACTERS)


def diff(
    invocation: Invocation,
    entity_id: EntityId,
    start: Annotated[str, typer.Argument(metavar="FROM", help="A version, a time or a day.")],
    end: Annotated[str | None, typer.Argument(metavar="[TO]", help="Default: now.")] = None,
    valid: Annotated[
        bool, typer.Option("--valid", help="By when things were observed, not when stored.")
    ] = False,
) -> None:
    """Show how an entity differs between two versions or times."""
    found = invocation.client.diff(
        entity_id,
        position_or_time(start, "FROM") or 0,
        position_or_time(end, "TO"),
        clock="valid" if valid else "known",
    )
    if invocation.as_json:
        invocation.print_json(diff_document(found))
        return
    say(f"Before: {_state(found.before)}")
    say(f"After:  {_state(found.after)}")
    rows = (_difference_row(invocation, difference) for difference in found.differences)
    say(counted(print_rows(("Field", "Before", "After", "Writer"), rows), "difference"))


def why(
    invocation: Invocation,
    entity_id: EntityId,
    field: Annotated[str, typer.Argument(metavar="FIELD")],
    known_at: KnownAt = None,
    valid_at: ValidAt = None,
    limit: Limit = None,
) -> None:
    """Show every claim on a field, and why one wins."""
    explanation = invocation.client.why(
        entity_id,
        field,
        known_at=position_or_time(known_at, "--known-at"),
        valid_at=time_or_day(valid_at, "--valid-at"),
        limit=limit,
    )
    if invocation.as_json:
        invocation.print_json(explanation_document(explanation))
        return
    conflict = ", in conflict" * explanation.in_conflict
    say(f"{field} of {explanation.entity_id}: strategy {explanation.strategy}{conflict}")
    if explanation.winner is None:
        withdrawn = " or ".join(sorted({claim.status for claim in explanation.claims}))
        say(f"Every claim is {withdrawn or 'retracted'}.")
    elif explanation.rule in _WINNERS and explanation.strategy not in ("union", "map"):
        say(_WINNERS[explanation.rule])
    for claim in explanation.claims:
        print()
        _print_claim(invocation, claim, explanation.entity_id)


def _print_claim(invocation: Invocation, claim: "ExplainedClaim", survivor_id: str) -> None:
    provenance, actor = claim.provenance, claim.provenance.on_behalf_of
    _, source, observed = evidence_cells(invocation, provenance)
    writer = invocation.attributed(provenance.writer, provenance.origin)
    parts = [] if claim.removals and claim.value is None else [shown(claim.value)]
    if claim.removals:
        parts.append(f"removes {shown(claim.removals)}")
    say(f"{claim.status:<9}  {'  '.join(parts)}")
    priority = f", priority {provenance.priority}" if provenance.priority else ""
    for line in (
        claim.lost_by and f"lost to {_LOSSES.get(claim.lost_by, claim.lost_by)}",
        f"{provenance.kind} by {writer} ({provenance.tier.lower()}), observed {observed}{priority}",
        actor and f"for {actor}, verified by {actor.verified_by or 'nothing'}",
        claim.reason and f"reason: {claim.reason}",
        source and f"source: {source}",
        provenance.source_id
        and source != provenance.source_id
        and f"stored as {provenance.source_id}",
        claim.entity_id != survivor_id and f"made on {claim.entity_id}",
        *map(basis_in_words, claim.bases),
        f"origin {provenance.origin}, version {provenance.position}",
        f"observation {provenance.observation_id}",
    ):
        if line:
            say(f"{'':11}{line}")


def basis_in_words(basis: "Basis") -> str:
    changed = ", ".join(basis.changed_fields)
    cause = f"{changed} changed" if changed else basis.cause
    where = f" on {basis.entity_id}" if basis.entity_id else ""
    verdict = f"{basis.status} ({cause})" if cause else basis.status
    return f"based on {basis.observation_id}{where}: {verdict}"


def _state(snapshot: "Snapshot | None") -> str:
    if snapshot is None:
        return "did not exist"
    merged = f", merged with {', '.join(snapshot.merged_ids)}" if snapshot.merged_ids else ""
    return (
        f"{snapshot.entity_id}, version {snapshot.version}{', deleted' * snapshot.deleted}{merged}"
    )


def _difference_row(invocation: Invocation, difference: "Difference") -> tuple[str, ...]:
    before, after = difference.before, difference.after
    either = after or before
    label = claim_label(difference.field, either) if either else difference.field
    return (
        label + "[]" * difference.is_element,
        *(shown(claim.value) if claim else "" for claim in (before, after)),
        invocation.attributed(after.provenance.writer, after.provenance.origin) if after else "",
    )


COMMANDS: Commands = {
    Section.HISTORY: {
        "history": history,
        "changes": changes,
        "observation": observation,
        "diff": diff,
        "why": why,
    },
}
