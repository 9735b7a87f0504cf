"""`store` and `update`, and how every command reports a write."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neotoma._cli.entities import print_snapshot
from neotoma._documents.advice import COMMAND, advice, with_advice
from neotoma._documents.fields import assigned_fields, assigned_literals, external_actor
from neotoma._documents.results import counted, write_document
from neotoma._documents.values import observed_time
from neotoma._protocol.errors import invalid
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import (
    ActorName,
    ActorVerifiedBy,
    Assignments,
    DryRun,
    EntityId,
    EntityType,
    ObservedAt,
    OnBehalfOf,
    Reason,
    SourceId,
)
from neotoma._terminal.output import say
from neotoma._terminal.sections import Commands, Section

if TYPE_CHECKING:
    from neotoma import Draft, ObservationResult, WriteResult


Removals = Annotated[
    list[str] | None, typer.Option(metavar="FIELD=TEXT", help="Take an element out of a set.")
]
Source = Annotated[str | None, typer.Option(metavar="NAME", help="Where this was learned.")]
Locator = Annotated[str | None, typer.Option(metavar="PLACE", help="Where in the source.")]
Priority = Annotated[int, typer.Option(metavar="N", help="For highest_priority fields.")]
BasedOn = Annotated[
    list[str] | None,
    typer.Option(metavar="OBSERVATION_ID", help="An observation that this rests on. May repeat."),
]
ExpectedVersion = Annotated[
    int | None, typer.Option(metavar="V", help="Only at this version; 0 means create only.")
]

_DONE = {"update": "Updated", "correct": "Corrected", "resolve": "Resolved"}
_WHY_OUTRANKED = {"latest": "is later", "priority": "has priority", "correction": "is a correction"}


def store(
    invocation: Invocation,
    entity_type: EntityType,
    assignments: Assignments = None,
    key: Annotated[str | None, typer.Option(metavar="K", help="Your name for the entity.")] = None,
    entity_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="An entity that exists.")
    ] = None,
    new: Annotated[bool, typer.Option("--new", help="A new entity, under a random key.")] = False,
    remove: Removals = None,
    observed_at: ObservedAt = None,
    source: Source = None,
    locator: Locator = None,
    source_id: SourceId = None,
    source_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Store this file, and cite it.")
    ] = None,
    on_behalf_of: OnBehalfOf = None,
    actor_name: ActorName = None,
    actor_verified_by: ActorVerifiedBy = None,
    reason: Reason = None,
    priority: Priority = 0,
    based_on: BasedOn = None,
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

    if source_file and source_id:
        raise invalid("", "Give either --source-file or --source-id.")
    from neotoma import facts

    declared = invocation.client.field_settings(entity_type)
    fields = typed_fields(invocation, assignments, declared)
    subject = facts(entity_type, fields, key=key, entity_id=entity_id, new=new)
    write = partial(
        invocation.client.store,
        entity_type,
        fields,
        key=key,
        entity_id=entity_id,
        new=new,
        remove=_removals(invocation, subject, remove, declared),
        observed_at=observed_time(observed_at),
        source=source_file.name if source_file and source is None else source,
        locator=locator,
        on_behalf_of=external_actor(on_behalf_of, actor_name, actor_verified_by),
        reason=reason,
        priority=priority,
        based_on=based_on or (),
        supersedes=supersedes or (),
        idempotency_key=idempotency_key,
        expected_version=expected_version,
    )
    if source_file and dry_run:
        source_file.open("rb").close()
    elif source_file:
        if not idempotency_key:  # A retry's content includes the citation.
            write(dry_run=True)  # A refused write must not leave its file behind.
        source_id = invocation.client.upload_source(source_file).source_id
    report_write(invocation, write(source_id=source_id, dry_run=dry_run), dry_run)


def update(
    invocation: Invocation,
    entity_id: EntityId,
    assignments: Assignments = None,
    remove: Removals = None,
    source: Source = None,
    locator: Locator = None,
    source_id: SourceId = None,
    on_behalf_of: OnBehalfOf = None,
    actor_name: ActorName = None,
    actor_verified_by: ActorVerifiedBy = None,
    reason: Reason = None,
    priority: Priority = 0,
    based_on: BasedOn = None,
    expected_version: ExpectedVersion = None,
    dry_run: DryRun = False,
) -> None:
    """Set fields in place of the claims that stand now.

    This settles their conflicts.
    """

    declared = declared_fields(invocation, entity_id)
    result = invocation.client.update(
        entity_id,
        typed_fields(invocation, assignments, declared),
        remove=_removals(invocation, entity_id, remove, declared),
        source=source,
        locator=locator,
        source_id=source_id,
        on_behalf_of=external_actor(on_behalf_of, actor_name, actor_verified_by),
        reason=reason,
        priority=priority,
        based_on=based_on or (),
        expected_version=expected_version,
        dry_run=dry_run,
    )
    report_write(invocation, result, dry_run)


def declared_fields(invocation: Invocation, entity_id: str) -> dict[str, dict[str, Any]]:
    from neotoma._client.values import entity_type_of

    return invocation.client.field_settings(entity_type_of(entity_id))


def typed_fields(
    invocation: Invocation, assignments: list[str] | None, declared: dict[str, dict[str, Any]]
) -> dict[str, Any]:
    from neotoma._client.prefixes import with_full_references

    client, fields = invocation.client, assigned_fields(assignments or (), declared)
    return client._run(with_full_references(client.session, fields, declared))


def _removals(
    invocation: Invocation,
    subject: "Draft | str",
    arguments: list[str] | None,
    declared: dict[str, dict[str, Any]],
) -> dict[str, Any]:
    from neotoma._client.removals import as_held

    spelt = assigned_literals(arguments or (), declared)
    meant = typed_fields(invocation, arguments, declared)
    return invocation.client._run(as_held(invocation.client.session, subject, spelt, meant))


def print_write_json(invocation: Invocation, result: "WriteResult") -> None:
    invocation.print_json(with_advice(write_document(result), result, COMMAND))


def report_decision(
    invocation: Invocation, result: "WriteResult", done: str, dry_run: bool = False
) -> None:
    if invocation.as_json:
        print_write_json(invocation, result)
        return
    [outcome] = result.results
    if outcome.outranked_by:
        stored = "It would be stored" if dry_run else f"Stored at version {outcome.position}"
        say(f"{stored}, but it changes nothing now.")
        say(f"  outranked: observation {outcome.outranked_by} is later")
    else:
        say(done if dry_run else f"{done}, version {outcome.position}")
    _describe(outcome)
    if dry_run:
        print_preview(invocation, result)


def print_preview(invocation: Invocation, result: "WriteResult") -> None:
    for snapshot in result.snapshots:
        print()
        print_snapshot(invocation, snapshot)
    if result.omitted_snapshots:
        say(
            f"Too much to show: {counted(result.omitted_snapshots, 'entity', 'entities')} left out."
        )
    elif not result.snapshots:
        say("No snapshot to show: you may not read the type, or the server is too old to send one.")


def report_write(
    invocation: Invocation, result: "WriteResult", dry_run: bool, action: str = "update"
) -> None:
    if invocation.as_json:
        print_write_json(invocation, result)
        return
    for outcome in result.results:
        if result.replayed:
            say(f"Already stored: {outcome.entity_id}, version {outcome.position}")
        elif dry_run:
            say(f"Would {'create' if outcome.created else action} {outcome.entity_id}")
        else:
            verb = "Created" if outcome.created else _DONE[action]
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
    print_warnings(outcome)


def print_warnings(outcome: "ObservationResult") -> None:
    for warning in outcome.warnings:
        names_given = f" ({', '.join(warning.fields)})" if warning.fields else ""
        say(f"  warning: {warning.message}{names_given}")
    for line in advice(outcome, COMMAND):
        say(f"  {line}")


COMMANDS: Commands = {
    Section.WRITE: {"store": store, "update": update},
}
