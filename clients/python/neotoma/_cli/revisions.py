"""Putting right what was stored: corrections, retractions, merges, deletion and erasure."""

from functools import partial
from itertools import islice
from typing import Annotated

import typer

from neotoma._cli.erasure import erase
from neotoma._cli.writes import (
    BasedOn,
    ExpectedVersion,
    Locator,
    Source,
    declared_fields,
    print_preview,
    print_warnings,
    print_write_json,
    report_decision,
    report_write,
    typed_fields,
)
from neotoma._documents.fields import external_actor
from neotoma._documents.results import counted
from neotoma._documents.values import observed_time
from neotoma._protocol.errors import invalid
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import (
    ActorName,
    ActorVerifiedBy,
    Assignments,
    DryRun,
    EntityId,
    FromId,
    Limit,
    ObservationId,
    ObservedAt,
    OnBehalfOf,
    OptionalType,
    Reason,
    SourceId,
)
from neotoma._terminal.output import say
from neotoma._terminal.sections import Commands, Section


def correct(
    invocation: Invocation,
    entity_id: EntityId,
    assignments: Assignments = None,
    reason: Reason = None,
    source: Source = None,
    locator: Locator = None,
    source_id: SourceId = None,
    on_behalf_of: OnBehalfOf = None,
    actor_name: ActorName = None,
    actor_verified_by: ActorVerifiedBy = None,
    based_on: BasedOn = None,
    expected_version: ExpectedVersion = None,
    dry_run: DryRun = False,
) -> None:
    """Set fields so that later facts cannot change them.

    To change them again, correct again, or retract the correction.
    """

    result = invocation.client.correct(
        entity_id,
        typed_fields(invocation, assignments, declared_fields(invocation, entity_id)),
        reason=reason,
        source=source,
        locator=locator,
        source_id=source_id,
        on_behalf_of=external_actor(on_behalf_of, actor_name, actor_verified_by),
        based_on=based_on or (),
        expected_version=expected_version,
        dry_run=dry_run,
    )
    report_write(invocation, result, dry_run, "correct")


def resolve(
    invocation: Invocation,
    entity_id: EntityId,
    choice: Annotated[str, typer.Argument(metavar="FIELD=TEXT | FIELD:=JSON | FIELD")],
    observation_id: Annotated[
        str | None,
        typer.Option("--observation", metavar="ID", help="Take FIELD's value from this claim."),
    ] = None,
    pin: Annotated[bool, typer.Option("--pin", help="Make it a correction.")] = False,
    reason: Reason = None,
    expected_version: ExpectedVersion = None,
    dry_run: DryRun = False,
) -> None:
    """Settle a conflict with a value, or with one of its claims."""

    settle = partial(
        invocation.client.resolve,
        entity_id,
        pin=pin,
        reason=reason,
        expected_version=expected_version,
        dry_run=dry_run,
    )
    if observation_id is not None:
        result = settle(choice, observation_id=observation_id)
    elif "=" in choice:
        declared = declared_fields(invocation, entity_id)
        [(field, value)] = typed_fields(invocation, [choice], declared).items()
        result = settle(field, value)
    else:
        raise invalid("", "Give FIELD=TEXT, or FIELD with --observation ID.")
    report_write(invocation, result, dry_run, "resolve")


def retract(
    invocation: Invocation,
    observation_id: ObservationId,
    reason: Reason = None,
    observed_at: ObservedAt = None,
) -> None:
    """Withdraw an observation, as if it had never been made."""
    moment = observed_time(observed_at)
    result = invocation.client.retract(observation_id, reason=reason, observed_at=moment)
    report_decision(invocation, result, f"Retracted {observation_id} from {result.entity_id}")


def reinstate(
    invocation: Invocation,
    observation_id: ObservationId,
    reason: Reason = None,
    observed_at: ObservedAt = None,
) -> None:
    """Make a retracted observation count again."""
    moment = observed_time(observed_at)
    result = invocation.client.reinstate(observation_id, reason=reason, observed_at=moment)
    report_decision(invocation, result, f"Reinstated {observation_id} on {result.entity_id}")


def split(
    invocation: Invocation,
    observation_ids: Annotated[list[str], typer.Argument(metavar="OBSERVATION_ID...")],
    key: Annotated[str | None, typer.Option(metavar="K", help="The other entity's key.")] = None,
    entity_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="An entity that exists.")
    ] = None,
    new: Annotated[bool, typer.Option("--new", help="A new entity, under a random key.")] = False,
    reason: Reason = None,
    dry_run: DryRun = False,
) -> None:
    """Move observations to the entity that they are really about."""
    result = invocation.client.split(
        observation_ids, key=key, entity_id=entity_id, new=new, reason=reason, dry_run=dry_run
    )
    if invocation.as_json:
        print_write_json(invocation, result)
        return
    moved = counted(len(set(observation_ids)), "observation")
    say(f"{'Would move' if dry_run else 'Moved'} {moved} to {result.entity_id}")
    for outcome in result.results[len(result.results) // 2 :]:  # The retractions.
        print_warnings(outcome)
    if dry_run:
        print_preview(invocation, result)


def duplicates(
    invocation: Invocation,
    entity_type: OptionalType = None,
    entity_id: Annotated[
        str | None, typer.Option("--entity", metavar="ID", help="Only this entity's groups.")
    ] = None,
    limit: Limit = None,
) -> None:
    """List entities that share an identifier."""
    groups = islice(invocation.client.duplicates(entity_type, entity_id=entity_id), limit)
    rows = (
        (" + ".join(group.fields), f"{group.entity_count:,}", " ".join(group.entity_ids))
        for group in groups
    )
    invocation.print_listing(groups, ("Same", "Count", "Entities"), rows, "group")


def merge(
    invocation: Invocation,
    from_id: FromId,
    into_id: Annotated[str, typer.Argument(metavar="INTO_ID")],
    reason: Reason = None,
    observed_at: ObservedAt = None,
    dry_run: DryRun = False,
) -> None:
    """Treat two entities as one."""
    moment = observed_time(observed_at)
    result = invocation.client.merge(
        from_id, into_id, reason=reason, observed_at=moment, dry_run=dry_run
    )
    verb = "Would merge" if dry_run else "Merged"
    report_decision(invocation, result, f"{verb} {from_id} into {into_id}", dry_run)


def unmerge(
    invocation: Invocation,
    from_id: FromId,
    reason: Reason = None,
    observed_at: ObservedAt = None,
    dry_run: DryRun = False,
) -> None:
    """Undo a merge."""
    moment = observed_time(observed_at)
    result = invocation.client.unmerge(from_id, reason=reason, observed_at=moment, dry_run=dry_run)
    verb = "Would unmerge" if dry_run else "Unmerged"
    report_decision(invocation, result, f"{verb} {from_id}", dry_run)


def delete(
    invocation: Invocation,
    entity_id: EntityId,
    reason: Reason = None,
    observed_at: ObservedAt = None,
    dry_run: DryRun = False,
) -> None:
    """Hide an entity, and keep its history."""
    moment = observed_time(observed_at)
    result = invocation.client.delete(entity_id, reason=reason, observed_at=moment, dry_run=dry_run)
    verb = "Would delete" if dry_run else "Deleted"
    report_decision(invocation, result, f"{verb} {result.entity_id}", dry_run)


def restore(
    invocation: Invocation,
    entity_id: EntityId,
    reason: Reason = None,
    observed_at: ObservedAt = None,
    dry_run: DryRun = False,
) -> None:
    """Bring back a deleted entity."""
    moment = observed_time(observed_at)
    result = invocation.client.restore(
        entity_id, reason=reason, observed_at=moment, dry_run=dry_run
    )
    verb = "Would restore" if dry_run else "Restored"
    report_decision(invocation, result, f"{verb} {result.entity_id}", dry_run)


COMMANDS: Commands = {
    Section.REVISE: {
        "resolve": resolve,
        "correct": correct,
        "retract": retract,
        "reinstate": reinstate,
        "duplicates": duplicates,
        "merge": merge,
        "unmerge": unmerge,
        "split": split,
        "delete": delete,
        "restore": restore,
        "erase": erase,
    },
}
