"""`policy`: minimum tiers, and what guests may do and take."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from neotoma._cli.invocation import Invocation
from neotoma._cli.tables import print_rows
from neotoma._cli.text import as_document, counted, say

if TYPE_CHECKING:
    from neotoma.operations.policies import Policy

EntityType = Annotated[str, typer.Argument(metavar="TYPE")]


def set_policy(
    invocation: Invocation,
    entity_type: EntityType,
    guests: Annotated[
        str | None,
        typer.Option(metavar="MODE", help="closed, read_only, submit_only, read_own or open."),
    ] = None,
    writable: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD", help="Guests may set only these. '*' means all."),
    ] = None,
    readable: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD", help="Guests may see only these. '*' means all."),
    ] = None,
    minimum_tier: Annotated[
        str | None,
        typer.Option(metavar="TIER", help="signed, authenticated, claimed or anonymous."),
    ] = None,
    read_back_lifetime: Annotated[
        int | None, typer.Option(metavar="SECONDS", help="How long a guest's new token lives.")
    ] = None,
) -> None:
    """Change a type's policy. What is left out stays as it was."""
    policy = invocation.client.set_policy(
        entity_type,
        guests=guests,
        writable=writable,
        readable=readable,
        minimum_tier=minimum_tier,
        read_back_lifetime_seconds=read_back_lifetime,
    )
    if invocation.as_json:
        invocation.print_json(policy)
    else:
        print_policies([policy])


def list_policies(invocation: Invocation) -> None:
    """List the types that have a policy. The others are closed to guests."""
    policies = invocation.client.policies()
    if invocation.as_json:
        invocation.print_lines(policies)
    else:
        say(counted(print_policies(policies), "policy", "policies"))


def limits(
    invocation: Invocation,
    calls_per_minute: Annotated[
        int | None, typer.Option(metavar="N", help="All guests together.")
    ] = None,
    calls_per_minute_per_address: Annotated[
        int | None, typer.Option(metavar="N", help="Each IPv4 address or IPv6 /64.")
    ] = None,
    writes_per_minute: Annotated[
        int | None, typer.Option(metavar="N", help="Submissions and replies, all together.")
    ] = None,
    max_write_bytes: Annotated[
        int | None, typer.Option(metavar="N", help="One submission or reply.")
    ] = None,
    max_streams: Annotated[int | None, typer.Option(metavar="N", help="Open at once.")] = None,
) -> None:
    """Show or change what guests may take of each server."""
    changes = {
        "calls_per_minute": calls_per_minute,
        "calls_per_minute_per_address": calls_per_minute_per_address,
        "writes_per_minute": writes_per_minute,
        "max_write_bytes": max_write_bytes,
        "max_streams": max_streams,
    }
    if any(value is not None for value in changes.values()):
        current = invocation.client.set_guest_limits(**changes)
    else:
        current = invocation.client.guest_limits()
    if invocation.as_json:
        invocation.print_json(current)
        return
    rows = ((name.replace("_", " "), f"{value:,}") for name, value in as_document(current).items())
    print_rows(("Limit", "Value"), rows)


def revoke_read_back(
    invocation: Invocation, submission_id: Annotated[str, typer.Argument(metavar="SUBMISSION_ID")]
) -> None:
    """End a guest's access to its submission and thread, for good."""
    invocation.client.revoke_read_back(submission_id)
    if invocation.as_json:
        invocation.print_json({"submission_id": submission_id})
    else:
        say(f"Revoked the read-back token of {submission_id}.")


def print_policies(policies: "Iterable[Policy]") -> int:
    rows = (
        (
            policy.type,
            policy.guests,
            ", ".join(policy.writable),
            ", ".join(policy.readable),
            policy.minimum_tier.lower(),
            f"{policy.read_back_lifetime_seconds:,} s",
        )
        for policy in policies
    )
    return print_rows(("Type", "Guests", "May set", "May see", "Minimum tier", "Read-back"), rows)
