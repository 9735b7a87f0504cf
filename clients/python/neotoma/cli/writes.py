"""`store` and `update`."""

from datetime import UTC, datetime, time
from typing import TYPE_CHECKING, Annotated

import typer

from neotoma.cli.invocation import Invocation
from neotoma.cli.text import as_document, say
from neotoma.errors import invalid

if TYPE_CHECKING:
    from neotoma.operations.writes import ObservationResult, WriteResult

Assignments = Annotated[list[str] | None, typer.Argument(metavar="[FIELD=TEXT | FIELD:=JSON]...")]
Removals = Annotated[
    list[str] | None, typer.Option(metavar="FIELD=TEXT", help="Take an element out of a set.")
]
Source = Annotated[str | None, typer.Option(metavar="NAME", help="Where this was learned.")]
Locator = Annotated[str | None, typer.Option(metavar="PLACE", help="Where in the source.")]
Priority = Annotated[int, typer.Option(metavar="N", help="For highest_priority fields.")]
ExpectedVersion = Annotated[
    int | None, typer.Option(metavar="V", help="Only at this version; 0 means create only.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Check, but store nothing.")]

_WHY_OUTRANKED = {"latest": "is later", "priority": "has priority", "correction": "is a correction"}


def store(
    invocation: Invocation,
    entity_type: Annotated[str, typer.Argument(metavar="TYPE")],
    assignments: Assignments = None,
    key: Annotated[str | None, typer.Option(metavar="K", help="Your name for the entity.")] = None,
    entity_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="An entity that exists.")
    ] = None,
    new: Annotated[bool, typer.Option("--new", help="A new entity, under a random key.")] = False,
    remove: Removals = None,
    observed_at: Annotated[
        str | None, typer.Option(metavar="TIME", help="When it was true. Default: now.")
    ] = None,
    source: Source = None,
    locator: Locator = None,
    priority: Priority = 0,
    supersedes: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="An observation that this replaces.")
    ] = None,
    idempotency_key: Annotated[
        str | None, typer.Option(metavar="K", help="Makes it safe to run the command again.")
    ] = None,
    expected_version: ExpectedVersion = None,
    dry_run: DryRun = False,
) -> None:
    """Store facts about an entity.

    FIELD=TEXT is converted to the type that the schema gives the field. FIELD:=null clears it.
    """
    from neotoma.cli.assignments import field_values

    fields = invocation.client.field_settings(entity_type)
    result = invocation.client.store(
        entity_type,
        field_values(assignments or (), fields),
        key=key,
        entity_id=entity_id,
        new=new,
        remove=field_values(remove or (), fields),
        observed_at=None if observed_at is None else moment_of(observed_at, "--observed-at"),
        source=source,
        locator=locator,
        priority=priority,
        supersedes=supersedes or (),
        idempotency_key=idempotency_key,
        expected_version=expected_version,
        dry_run=dry_run,
    )
    _report(invocation, result, dry_run)


def update(
    invocation: Invocation,
    entity_id: Annotated[str, typer.Argument(metavar="ID")],
    assignments: Assignments = None,
    remove: Removals = None,
    source: Source = None,
    locator: Locator = None,
    priority: Priority = 0,
    expected_version: ExpectedVersion = None,
    dry_run: DryRun = False,
) -> None:
    """Set fields in place of the claims that stand now, which settles their conflicts."""
    from neotoma.cli.assignments import field_values

    client = invocation.client
    fields = client.field_settings(client.get(entity_id).type)
    result = client.update(
        entity_id,
        field_values(assignments or (), fields),
        remove=field_values(remove or (), fields),
        source=source,
        locator=locator,
        priority=priority,
        expected_version=expected_version,
        dry_run=dry_run,
    )
    _report(invocation, result, dry_run)


def moment_of(text: str, option: str) -> datetime:
    """A day alone means its start in UTC."""
    from neotoma.conversion import parse_time

    try:
        parsed = parse_time(text)
    except ValueError as error:
        raise invalid(option, str(error)) from None
    return parsed if isinstance(parsed, datetime) else datetime.combine(parsed, time(), UTC)


def write_document(result: "WriteResult") -> dict[str, object]:
    results = [
        as_document(outcome)
        | {"outranked": [loss.field for loss in outcome.outranked]}
        | {"outranked_by": outcome.outranked}
        for outcome in result.results
    ]
    return {"position": result.position, "replayed": result.replayed, "results": results}


def _report(invocation: Invocation, result: "WriteResult", dry_run: bool) -> None:
    if invocation.as_json:
        invocation.print_json(write_document(result))
        return
    for outcome in result.results:
        if result.replayed:
            say(f"Already stored: {outcome.entity_id}, version {outcome.position}")
        elif dry_run:
            say(f"Would {'create' if outcome.created else 'update'} {outcome.entity_id}")
        else:
            verb = "Created" if outcome.created else "Updated"
            say(f"{verb} {outcome.entity_id}, version {outcome.position}")
        _describe(outcome)


def _describe(outcome: "ObservationResult") -> None:
    for label, names in (
        ("set", [name for name in outcome.applied if name not in outcome.cleared]),
        ("cleared", outcome.cleared),
        ("in conflict", outcome.conflicts),
        ("possible duplicate of", outcome.possible_duplicates),
    ):
        if names:
            say(f"  {label}: {', '.join(names)}")
    for loss in outcome.outranked:
        why = _WHY_OUTRANKED.get(loss.rule, "wins")
        say(f"  outranked: {loss.field}, since observation {loss.observation_id} {why}")
    for warning in outcome.warnings:
        say(f"  warning: {warning.message} ({', '.join(warning.fields)})")
