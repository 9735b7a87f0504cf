"""`correct`, `resolve`, `retract`, `reinstate`, `split`, `merge`, `delete` and their undoing."""

from functools import partial
from typing import Annotated

import typer

from neotoma._cli.actors import ActorName, ActorVerifiedBy, OnBehalfOf, external_actor
from neotoma._cli.invocation import EntityId, Invocation
from neotoma._cli.text import counted, say
from neotoma._cli.times import ObservedAt, observed_time
from neotoma._cli.writes import (
    Assignments,
    DryRun,
    ExpectedVersion,
    Locator,
    Reason,
    Source,
    SourceId,
    declared_fields,
    report,
    report_decision,
    write_document,
)
from neotoma.errors import invalid

ObservationId = Annotated[str, typer.Argument(metavar="OBSERVATION_ID")]
FromId = Annotated[str, typer.Argument(metavar="FROM_ID")]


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
    expected_version: ExpectedVersion = None,
    dry_run: DryRun = False,
) -> None:
    """Set fields so that later facts cannot change them.

    To change them again, correct again, or retract the correction.
    """
    from neotoma._cli.assignments import field_values

    result = invocation.client.correct(
        entity_id,
        field_values(assignments or (), declared_fields(invocation, entity_id)),
        reason=reason,
        source=source,
        locator=locator,
        source_id=source_id,
        on_behalf_of=external_actor(on_behalf_of, actor_name, actor_verified_by),
        expected_version=expected_version,
        dry_run=dry_run,
    )
    report(invocation, result, dry_run, "correct")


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
    from neotoma._cli.assignments import field_values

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
        [(field, value)] = field_values([choice], declared_fields(invocation, entity_id)).items()
        result = settle(field, value)
    else:
        raise invalid("", "Give FIELD=TEXT, or FIELD with --observation ID.")
    report(invocation, result, dry_run, "resolve")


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
        invocation.print_json(write_document(result))
        return
    moved = counted(len(set(observation_ids)), "observation")
    say(f"{'Would move' if dry_run else 'Moved'} {moved} to {result.entity_id}")


def merge(
    invocation: Invocation,
    from_id: FromId,
    into_id: Annotated[str, typer.Argument(metavar="INTO_ID")],
    reason: Reason = None,
    observed_at: ObservedAt = None,
) -> None:
    """Treat two entities as one."""
    moment = observed_time(observed_at)
    result = invocation.client.merge(from_id, into_id, reason=reason, observed_at=moment)
    report_decision(invocation, result, f"Merged {from_id} into {into_id}")


def unmerge(
    invocation: Invocation, from_id: FromId, reason: Reason = None, observed_at: ObservedAt = None
) -> None:
    """Undo a merge."""
    moment = observed_time(observed_at)
    result = invocation.client.unmerge(from_id, reason=reason, observed_at=moment)
    report_decision(invocation, result, f"Unmerged {from_id}")


def delete(
    invocation: Invocation,
    entity_id: EntityId,
    reason: Reason = None,
    observed_at: ObservedAt = None,
) -> None:
    """Hide an entity, and keep its history."""
    moment = observed_time(observed_at)
    result = invocation.client.delete(entity_id, reason=reason, observed_at=moment)
    report_decision(invocation, result, f"Deleted {result.entity_id}")


def restore(
    invocation: Invocation,
    entity_id: EntityId,
    reason: Reason = None,
    observed_at: ObservedAt = None,
) -> None:
    """Bring back a deleted entity."""
    moment = observed_time(observed_at)
    result = invocation.client.restore(entity_id, reason=reason, observed_at=moment)
    report_decision(invocation, result, f"Restored {result.entity_id}")
