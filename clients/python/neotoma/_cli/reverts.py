"""Undoing what a writer, a source or an import did: the plan, the revert, and their list."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from neotoma import NeotomaError
from neotoma._cli.writes import print_preview
from neotoma._documents.results import (
    clipped,
    counted,
    coverage_in_words,
    flattened,
    printable,
    revert_document,
    shown,
    write_document,
)
from neotoma._documents.values import time_or_day
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import DryRun, Limit, Reason, Types
from neotoma._terminal.output import to_the_second
from neotoma._terminal.sections import Commands, Section

if TYPE_CHECKING:
    from neotoma import LogEntry, RevertedEntity, RevertPlan, Snapshot

_VALUE_CHARACTERS = 60
_RELIANCES = {
    "based_on": "is based on it",
    "answers": "updates, restates or retracts it",
    "during_merge": "came during a merge that is reverted, and may be on the wrong entity",
    "on_new_entity": "is on an entity that it created",
}


def revert(
    invocation: Invocation,
    writer: Annotated[
        str | None, typer.Option(metavar="NAME", help="By this writer: NAME, NAME@PEER or a key.")
    ] = None,
    origin: Annotated[
        str | None, typer.Option(metavar="PEER|ID", help="First accepted by this instance.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="NAME|ID", help="From this source, or this stored one.")
    ] = None,
    types: Types = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Accepted from this time or day.")
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Before this time, or through this day. Default: now."),
    ] = None,
    ongoing: Annotated[
        bool, typer.Option("--ongoing", help="Also whatever matches from now on.")
    ] = False,
    observation_ids: Annotated[
        list[str] | None, typer.Option("--observation", metavar="ID", help="This observation.")
    ] = None,
    write_ids: Annotated[
        list[str] | None, typer.Option("--write", metavar="ID", help="All of this write.")
    ] = None,
    cascade: Annotated[
        bool, typer.Option("--cascade", help="Also what is based on it, directly or not.")
    ] = False,
    undo_own_reverts: Annotated[
        bool, typer.Option("--undo-own-reverts", help="Also undo the reverts that match.")
    ] = False,
    reason: Reason = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Undo what a writer, a source or an import did.

    It covers what is listed, and what meets every other condition. It shows a plan, and asks.
    """
    make_plan = partial(
        invocation.client.plan_revert,
        writer=writer,
        origin=origin,
        source=source,
        types=types or (),
        since=time_or_day(since, "--since"),
        until=time_or_day(until, "--until"),
        ongoing=ongoing,
        observation_ids=observation_ids or (),
        write_ids=write_ids or (),
        cascade=cascade,
    )
    must_ask = not (yes or dry_run)

    def shown_plan(undo_own_reverts: bool) -> "RevertPlan":
        plan = make_plan(undo_own_reverts=undo_own_reverts)
        if must_ask or not invocation.as_json:
            for line in _described(invocation, plan, writer, source):
                print(printable(line), file=sys.stderr if must_ask else sys.stdout, flush=True)
        return plan

    plan = shown_plan(undo_own_reverts)
    may_offer = must_ask and plan.own_reverts and not undo_own_reverts
    if may_offer and _agrees("Undo its own reverts too?"):
        plan = shown_plan(True)
    if dry_run:
        invocation.report(revert_document(plan, None), "Dry run: nothing was reverted.")
        return
    if not (plan.observation_count or ongoing):
        message = "Only reverts match. Undo each with `neotoma unrevert`."
        raise NeotomaError("NOT_FOUND", "NOTHING_TO_REVERT", message)
    if must_ask and not _agrees("Revert?"):
        raise NeotomaError("FAILED_PRECONDITION", "NOT_CONFIRMED", "Nothing was reverted.")
    result = invocation.client.revert(plan, reason=reason)
    invocation.report(
        revert_document(plan, result),
        f"Reverted. To undo it: neotoma unrevert {result.observation_id}",
    )


def _agrees(question: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        message = "Nothing was reverted. Without a terminal to ask on, it needs --yes."
        raise NeotomaError("FAILED_PRECONDITION", "NOT_CONFIRMED", message)
    return typer.confirm(question, err=True)


def _described(
    invocation: Invocation, plan: "RevertPlan", writer: str | None, source: str | None
) -> Iterator[str]:
    """The longest part comes first, so that what matters most is beside the question."""
    own = "are undone too" if plan.undoes_own_reverts else "stay, without --undo-own-reverts"
    sections: dict[str, Iterable[str]] = {
        "Entities, before -> after:": _entity_lines(plan.entities),
        "Schemas that change:": plan.schema_types,
        "Other observations that may rest on it:": _dependent_lines(invocation, plan),
        "Erasures, which cannot be undone:": [
            *map(_entry_line, plan.erasures),
            *_more(plan.erasure_count - len(plan.erasures)),
        ],
        f"Its own reverts, which {own}:": map(_entry_line, plan.own_reverts),
        "Its own unreverts, which stay. Make each of these reverts again:": map(
            _entry_line, plan.own_unreverts
        ),
        "Peers that will not get this revert, and keep what it covers:": plan.unreached_peers,
    }
    for heading, lines in sections.items():
        if indented := [f"  {line}" for line in lines]:
            yield from (heading, *indented)
    yield f"Covers: {coverage_in_words(plan.covers, writer, source)}"
    entities = counted(len(plan.entities), "entity", "entities")
    yield f"{counted(plan.observation_count, 'observation')} on {entities}"
    if plan.observation_count:
        yield f"  kinds: {_tally(plan.kind_counts)}"
        yield f"  writers: {_tally(plan.writer_counts)}"


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name or 'anonymous'} {count:,}" for name, count in counts.items())


def _more(count: int) -> list[str]:
    return [f"and {count:,} more"] if count else []


def _entity_lines(entities: "list[RevertedEntity]") -> Iterator[str]:
    detailed = [entity for entity in entities if entity.detail != "none"]
    for entity in detailed:
        yield entity.entity_id
        changes = list(_changes(entity)) or ["the same values; its links or provenance may change"]
        yield from (f"  {change}" for change in changes)
    yield from _more(len(entities) - len(detailed))


def _changes(entity: "RevertedEntity") -> Iterator[str]:
    before, after = entity.before, entity.after
    states = [_state(entity.entity_id, snapshot) for snapshot in (before, after)]
    if states[0] != states[1]:
        yield " -> ".join(states)
    if entity.detail == "cut":
        yield "too large to compare here"
        return
    if after and after.entity_id != entity.entity_id:
        return
    old, new = before.fields if before else {}, after.fields if after else {}
    for name in sorted(old.keys() | new.keys()):
        values = [shown(side[name]) if name in side else "(none)" for side in (old, new)]
        if values[0] != values[1]:
            yield f"{name}: {' -> '.join(clipped(text, _VALUE_CHARACTERS) for text in values)}"
        elif before and after and (name in before.conflicts) != (name in after.conflicts):
            yield f"{name}: {'in conflict' if name in after.conflicts else 'no longer in conflict'}"


def _state(entity_id: str, snapshot: "Snapshot | None") -> str:
    if snapshot is None:
        return "does not exist"
    if snapshot.entity_id != entity_id:
        return f"merged into {snapshot.entity_id}"
    members = len(snapshot.merged_ids)
    merged = f", with {members:,} merged into it" if members else ""
    return ("deleted" if snapshot.deleted else "exists") + merged


def _dependent_lines(invocation: Invocation, plan: "RevertPlan") -> Iterator[str]:
    for dependent in plan.dependents:
        made = dependent.provenance
        writer = invocation.attributed(made.writer, made.origin)
        fate = "is reverted too" if dependent.is_covered else "stays"
        yield f"{made.observation_id}  {made.kind} by {writer} on {dependent.entity_id}"
        yield f"  {_RELIANCES.get(dependent.reliance, dependent.reliance)}; it {fate}"
    yield from _more(plan.dependent_count - len(plan.dependents))


def _entry_line(entry: "LogEntry") -> str:
    subject = entry.entity_id or entry.erased_source_id or entry.target_observation_id
    if entry.covers:
        subject = coverage_in_words(entry.covers)
    return f"{entry.observation_id}  {to_the_second(entry.recorded_at)}  {subject}".rstrip()


def unrevert(
    invocation: Invocation,
    revert_id: Annotated[str, typer.Argument(metavar="REVERT_ID")],
    reason: Reason = None,
    dry_run: DryRun = False,
) -> None:
    """Undo a revert, so that what it covers counts again."""
    result = invocation.client.unrevert(revert_id, reason=reason, dry_run=dry_run)
    done = f"{'Would undo' if dry_run else 'Undid'} the revert {revert_id}"
    invocation.report(write_document(result), done)
    if dry_run and result.snapshots and not invocation.as_json:
        print_preview(invocation, result)


def reverts(invocation: Invocation, limit: Limit = None) -> None:
    """List the reverts, the newest first."""
    found = islice(invocation.client.reverts(), limit)
    rows = (
        (
            each.revert_id,
            to_the_second(each.provenance.observed_at),
            invocation.attributed(each.provenance.writer, each.provenance.origin),
            "in force" if each.in_force else "undone",
            coverage_in_words(each.covers, each.covered_writer, each.covered_source),
        )
        for each in found
    )
    headings = ("ID", "When", "By", "State", "Covers")
    invocation.print_listing(map(flattened, found), headings, rows, "revert")


COMMANDS: Commands = {
    Section.REVISE: {"revert": revert, "unrevert": unrevert, "reverts": reverts},
}
