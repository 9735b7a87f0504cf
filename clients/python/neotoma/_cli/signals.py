"""`watch`, and the subscriptions that name what it follows."""

import shlex
import subprocess
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from neotoma import NeotomaError
from neotoma._documents.results import to_json
from neotoma._protocol.errors import excerpt
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import Count, CursorFile, Entities, Kinds, Start, Timeout, Types
from neotoma._terminal.output import to_the_second
from neotoma._terminal.sections import Commands, Group, Section

if TYPE_CHECKING:
    from neotoma import Event, Subscription

Name = Annotated[str, typer.Argument(metavar="NAME")]


def watch(
    invocation: Invocation,
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND ARGS...]", help="As --exec, already split."),
    ] = None,
    types: Types = None,
    entities: Entities = None,
    kinds: Kinds = None,
    subscription: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Watch by name, and resume where this key left off."),
    ] = None,
    start: Start = None,
    cursor_file: CursorFile = None,
    count: Count = None,
    timeout: Timeout = None,
    command_line: Annotated[
        str | None,
        typer.Option(
            "--exec",
            metavar="COMMAND",
            help="Run this, with no shell, for each event. Its input is the event as JSON.",
        ),
    ] = None,
) -> None:
    """Print each change once it is durable. If the server restarts, carry on with none missed."""
    if command_line is not None:
        if command:
            raise typer.BadParameter("Give the command once: with --exec, or after --.")
        command = _words(command_line)
    with invocation.client.watch(
        types=types or (),
        entities=entities or (),
        kinds=kinds or (),
        subscription=subscription,
        start=start,
        cursor_file=cursor_file,
        timeout=timeout,
    ) as events:
        invocation.announce("Watching. Ctrl-C stops.")
        handled = events.cursor
        for event in islice(events, count):
            if not command:
                _print(invocation, event)
            elif failure := _run(command, event):
                again = "Watch again" if subscription or cursor_file else f"Use --from {handled}"
                message = (
                    f"{excerpt(command[0])} {failure}. {again} to retry the event at position "
                    f"{event.position}."
                )
                raise NeotomaError("ABORTED", "COMMAND_FAILED", message)
            handled = events.cursor


def _words(command_line: str) -> list[str]:
    try:
        if words := shlex.split(command_line):
            return words
    except ValueError as error:
        raise typer.BadParameter(f"{error}.", param_hint="--exec") from None
    raise typer.BadParameter("The command is empty.", param_hint="--exec")


def _run(command: list[str], event: "Event") -> str | None:
    """Returns how it failed, if it did."""
    try:
        status = subprocess.run(command, input=f"{to_json(event)}\n".encode()).returncode
    except OSError as error:
        return f"could not be run: {error.strerror}"
    if status < 0:
        return f"was ended by signal {-status}"
    return f"exited with status {status}" if status else None


def _print(invocation: Invocation, event: "Event") -> None:
    invocation.report(event, _line(event, invocation.attributed(event.writer, event.origin)))


def _line(event: "Event", writer: str) -> str:
    details = [
        f"{label} {', '.join(names)}"
        for label, names in (
            ("created with" if event.created else "changed", event.fields_changed),
            ("conflict on", event.conflicts_opened),
            ("settled", event.conflicts_closed),
        )
        if names
    ]
    of_no_entity = "erase of a source" if event.kind == "erase" else event.kind
    subject = event.entity_id or f"{of_no_entity} of {event.entity_type}"
    moment = to_the_second(event.recorded_at)
    if not event.entity_id and event.kind in ("revert", "unrevert"):
        reach = (
            f"of the schema of {event.entity_type}" if event.entity_type else event.observation_id
        )
        return f"{event.position:>6}  {moment}  {writer}  {event.kind} {reach}"
    if event.vanished:
        details = ["no longer exists"]
    if event.reference_change:
        reference = f"{event.link_kind} of {event.other_entity_id}"
        details.insert(0, f"{event.reference_change} a reference from {reference}")
    elif event.entity_id and event.kind != "facts":
        way = "from" if event.is_target else "to" if event.link_kind else "with"
        other = event.other_entity_id and f"{way} {event.other_entity_id}"
        details.insert(0, " ".join(filter(None, (event.kind, event.link_kind, other))))
    summary = "; ".join(details) or "no field changed"
    return f"{event.position:>6}  {moment}  {writer}  {subject}  {summary}"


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
    invocation.report(
        created,
        f"{name} covers {_scope(created)}. Follow it with: neotoma watch --subscription {name}",
    )


def list_subscriptions(invocation: Invocation) -> None:
    """List the subscriptions, who is connected, and how many positions behind."""
    subscriptions = invocation.client.subscriptions()
    rows = (
        (each.name, _scope(each), each.created_by, f"{each.positions_behind:,}", _connected(each))
        for each in subscriptions
    )
    headings = ("Name", "Scope", "Created by", "Behind", "Connected")
    invocation.print_listing(subscriptions, headings, rows, "subscription")


def delete(invocation: Invocation, name: Name) -> None:
    """Delete a subscription, and end its streams."""
    invocation.client.delete_subscription(name)
    invocation.report({"name": name}, f"Deleted the subscription {name}.")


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


COMMANDS: Commands = {
    Section.SIGNALS: {
        "watch": watch,
        "subscription": Group(
            "Name the scopes that daemons watch.",
            {"create": create, "list": list_subscriptions, "delete": delete},
        ),
    },
}
