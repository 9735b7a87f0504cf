"""`subscription create`, `subscription list` and `subscription delete`."""

from typing import TYPE_CHECKING, Annotated

import typer

from neotoma._cli.events import Entities, Kinds
from neotoma._cli.invocation import Invocation, Types
from neotoma._cli.tables import print_rows
from neotoma._cli.text import counted, say

if TYPE_CHECKING:
    from neotoma.operations.subscriptions import Subscription

Name = Annotated[str, typer.Argument(metavar="NAME")]


def create(
    invocation: Invocation,
    name: Name,
    types: Types = None,
    entities: Entities = None,
    kinds: Kinds = None,
    from_beginning: Annotated[
        bool, typer.Option("--from-beginning", help="Start with the log, instead of now.")
    ] = False,
) -> None:
    """Give a scope a name."""
    created = invocation.client.create_subscription(
        name,
        types=types or (),
        entities=entities or (),
        kinds=kinds or (),
        from_beginning=from_beginning,
    )
    if invocation.as_json:
        invocation.print_json(created)
    else:
        say(f"{name} covers {_scope(created)}. Follow it with: neotoma watch --subscription {name}")


def list_subscriptions(invocation: Invocation) -> None:
    """List the subscriptions, who is connected, and how many positions behind."""
    subscriptions = invocation.client.subscriptions()
    if invocation.as_json:
        invocation.print_lines(subscriptions)
        return
    rows = (
        (each.name, _scope(each), each.created_by, f"{each.positions_behind:,}", _connected(each))
        for each in subscriptions
    )
    headings = ("Name", "Scope", "Created by", "Behind", "Connected")
    say(counted(print_rows(headings, rows), "subscription"))


def delete(invocation: Invocation, name: Name) -> None:
    """Delete a subscription, and end its streams."""
    invocation.client.delete_subscription(name)
    if invocation.as_json:
        invocation.print_json({"name": name})
    else:
        say(f"Deleted the subscription {name}.")


def _scope(subscription: "Subscription") -> str:
    subjects = ", ".join([*subscription.types, *subscription.entities]) or "everything"
    return f"{subjects} ({', '.join(subscription.kinds)})" if subscription.kinds else subjects


def _connected(subscription: "Subscription") -> str:
    parts = [
        f"{each.key_name} at {each.address} ({each.positions_behind:,} behind)"
        for each in subscription.connections
    ]
    if unlisted := subscription.connection_count - len(parts):
        parts.append(f"and {unlisted:,} more")
    return ", ".join(parts) or "nobody"
