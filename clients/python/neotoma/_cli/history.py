"""`history`, `changes` and `observation`."""

import io
from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from neotoma._cli.entities import evidence, flattened
from neotoma._cli.invocation import EntityId, Invocation, Limit, Types
from neotoma._cli.tables import clipped
from neotoma._cli.text import assigned, counted, say, shown
from neotoma._cli.times import NewestFirst, time_or_day
from neotoma.errors import NeotomaError

if TYPE_CHECKING:
    from neotoma.operations.history import LogEntry

Kinds = Annotated[
    list[str] | None, typer.Option("--kind", metavar="KIND", help="Such as facts or merge.")
]
Writer = Annotated[str | None, typer.Option(metavar="NAME", help="Only by this writer.")]
SourceName = Annotated[str | None, typer.Option(metavar="NAME", help="Only from this source.")]
Since = Annotated[str | None, typer.Option(metavar="TIME", help="Stored from this time or day.")]
Until = Annotated[
    str | None, typer.Option(metavar="TIME", help="Stored before this time, or through this day.")
]
ObservedBound = Annotated[
    str | None, typer.Option(metavar="TIME", help="The same, for when it was observed.")
]

_SUMMARY_CHARACTERS = 200
_MAX_REASON_BYTES = 2000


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
        writer=writer,
        source=source,
        since=time_or_day(since, "--since"),
        until=time_or_day(until, "--until"),
        observed_since=time_or_day(observed_since, "--observed-since"),
        observed_until=time_or_day(observed_until, "--observed-until"),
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
        writer=writer,
        source=source,
        source_id=source_id,
        since=time_or_day(since, "--since"),
        until=time_or_day(until, "--until"),
        observed_since=time_or_day(observed_since, "--observed-since"),
        observed_until=time_or_day(observed_until, "--observed-until"),
        newest_first=newest_first,
    )
    print_entries(invocation, islice(listing, limit))


def observation(
    invocation: Invocation, observation_id: Annotated[str, typer.Argument(metavar="OBSERVATION_ID")]
) -> None:
    """Show one observation in full."""
    entry = invocation.client.observation(observation_id)
    document = flattened(entry)
    if invocation.as_json:
        invocation.print_json(document)
        return
    width = max(map(len, document))
    for name, value in document.items():
        if value:
            say(f"{name.replace('_', ' '):<{width}}  {shown(value)}")


def print_entries(
    invocation: Invocation, entries: "Iterable[LogEntry]", subject_id: str | None = None
) -> None:
    """Observations take a few short lines each, since their IDs leave no room for a table."""
    if invocation.as_json:
        invocation.print_lines(map(flattened, entries))
        return
    total = 0
    for entry in entries:
        total += 1
        writer, source, observed = evidence(invocation, entry.provenance)
        subject = "" if entry.entity_id == subject_id else entry.entity_id or entry.entity_type
        recorded = shown(entry.recorded_at.replace(microsecond=0))
        kind = entry.kind + " (retracted)" * entry.retracted
        say(f"{entry.position:>6}  {recorded}  {writer}  {kind}  {subject}".rstrip())
        cited_reason = _cited_reason(invocation, entry)
        reason = entry.reason or cited_reason
        for line in (
            clipped(_summary(entry), _SUMMARY_CHARACTERS),
            reason and f"reason: {reason}",
            source and not cited_reason and f"source: {source}",
            observed != recorded and f"observed: {observed}",
            f"observation {entry.observation_id}",
        ):
            if line:
                say(f"{'':8}{line}")
    say(counted(total, "observation"))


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
    return content.getvalue().decode(errors="replace")


def _summary(entry: "LogEntry") -> str:
    target = entry.target_observation_id
    parts = (
        entry.link_kind,
        entry.other_entity_id and f"{'to' if entry.link_kind else 'into'} {entry.other_entity_id}",
        entry.erased_source_id and f"the source {entry.erased_source_id}",
        assigned(entry.fields),
        entry.removals and f"removed {assigned(entry.removals)}",
        target and f"{'of' if entry.kind in ('retract', 'reinstate') else 'restates'} {target}",
    )
    return "  ".join(part for part in parts if isinstance(part, str) and part)
