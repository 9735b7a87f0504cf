"""`watch`, and the options that other commands share with it."""

import shlex
import subprocess
import sys
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neotoma._cli.invocation import Invocation, Types
from neotoma._cli.text import say, shown, to_json
from neotoma.errors import NeotomaError, excerpt

if TYPE_CHECKING:
    from neotoma.operations.events import Event

Entities = Annotated[list[str] | None, typer.Option("--entity", metavar="ID", help="This entity.")]
Kinds = Annotated[
    list[str] | None, typer.Option("--kind", metavar="KIND", help="Such as facts or merge.")
]
Start = Annotated[
    str | None,
    typer.Option(
        "--from", metavar="start|now|CURSOR", help="Where to begin, if no cursor is saved."
    ),
]
CursorFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Keep the cursor here, and resume from it.")
]
Count = Annotated[int | None, typer.Option(min=0, metavar="N", help="Stop after N.")]
Timeout = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="Fail if nothing arrives for this long.")
]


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
        if not invocation.as_json:
            print("Watching. Ctrl-C stops.", file=sys.stderr, flush=True)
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
    if invocation.as_json:
        invocation.print_json(event)
    else:
        say(_line(event, invocation.attributed(event.writer, event.origin)))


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
    moment = shown(event.recorded_at.replace(microsecond=0))
    if event.reference_change:
        reference = f"{event.link_kind} of {event.other_entity_id}"
        details.insert(0, f"{event.reference_change} a reference from {reference}")
    elif event.entity_id and event.kind != "facts":
        way = "from" if event.is_target else "to" if event.link_kind else "with"
        other = event.other_entity_id and f"{way} {event.other_entity_id}"
        details.insert(0, " ".join(filter(None, (event.kind, event.link_kind, other))))
    summary = "; ".join(details) or "no field changed"
    return f"{event.position:>6}  {moment}  {writer}  {subject}  {summary}"
