"""`diff` and `why`."""

from typing import TYPE_CHECKING, Annotated

import typer

from neotoma._cli.documents import claim_document
from neotoma._cli.entities import claim_label, evidence, flattened
from neotoma._cli.invocation import EntityId, Invocation, Limit
from neotoma._cli.tables import print_rows
from neotoma._cli.text import as_document, counted, say, shown
from neotoma._cli.times import KnownAt, ValidAt, position_or_time, time_or_day

if TYPE_CHECKING:
    from neotoma.operations.entities import Snapshot
    from neotoma.operations.explanations import Difference, ExplainedClaim

_WINNERS = {
    "latest": "The latest claim wins.",
    "priority": "The claim with the highest priority wins.",
    "correction": "A correction wins.",
}
_LOSSES = {"latest": "a later claim", "priority": "a higher priority", "correction": "a correction"}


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
        invocation.print_json(
            {
                "before": _state_document(found.before),
                "after": _state_document(found.after),
                "differences": list(map(_difference_document, found.differences)),
            }
        )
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
        claims = list(map(flattened, explanation.claims))
        invocation.print_json(as_document(explanation) | {"claims": claims})
        return
    conflict = ", in conflict" * explanation.in_conflict
    say(f"{field} of {explanation.entity_id}: strategy {explanation.strategy}{conflict}")
    if explanation.winner is None:
        say("Every claim is retracted.")
    elif explanation.rule in _WINNERS and explanation.strategy not in ("union", "map"):
        say(_WINNERS[explanation.rule])
    for claim in explanation.claims:
        print()
        _print_claim(invocation, claim, explanation.entity_id)


def _print_claim(invocation: Invocation, claim: "ExplainedClaim", survivor_id: str) -> None:
    provenance, actor = claim.provenance, claim.provenance.on_behalf_of
    _, source, observed = evidence(invocation, provenance)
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
        f"origin {provenance.origin}, version {provenance.position}",
        f"observation {provenance.observation_id}",
    ):
        if line:
            say(f"{'':11}{line}")


def _state(snapshot: "Snapshot | None") -> str:
    if snapshot is None:
        return "did not exist"
    merged = f", merged with {', '.join(snapshot.merged_ids)}" if snapshot.merged_ids else ""
    return (
        f"{snapshot.entity_id}, version {snapshot.version}{', deleted' * snapshot.deleted}{merged}"
    )


def _state_document(snapshot: "Snapshot | None") -> dict[str, object] | None:
    names = ("entity_id", "version", "deleted", "merged_ids")
    return {name: getattr(snapshot, name) for name in names} if snapshot else None


def _difference_document(difference: "Difference") -> dict[str, object]:
    return as_document(difference) | {
        "before": difference.before and claim_document(difference.before),
        "after": difference.after and claim_document(difference.after),
    }


def _difference_row(invocation: Invocation, difference: "Difference") -> tuple[str, ...]:
    before, after = difference.before, difference.after
    either = after or before
    label = claim_label(difference.field, either) if either else difference.field
    return (
        label + "[]" * difference.is_element,
        *(shown(claim.value) if claim else "" for claim in (before, after)),
        invocation.attributed(after.provenance.writer, after.provenance.origin) if after else "",
    )
