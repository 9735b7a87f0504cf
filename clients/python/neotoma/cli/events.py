"""`watch`."""

import sys
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from neotoma.cli.invocation import Invocation, Types
from neotoma.cli.text import say, shown

if TYPE_CHECKING:
    from neotoma.operations.events import Event


def watch(
    invocation: Invocation,
    types: Types = None,
    entities: Annotated[
        list[str] | None, typer.Option("--entity", metavar="ID", help="This entity.")
    ] = None,
    kinds: Annotated[
        list[str] | None, typer.Option("--kind", metavar="KIND", help="Such as facts or merge.")
    ] = None,
    start: Annotated[
        str, typer.Option("--from", metavar="start|now|CURSOR", help="Where to begin.")
    ] = "now",
    count: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Stop after N events.")
    ] = None,
) -> None:
    """Print each change once it is durable. If the server restarts, carry on with none missed."""
    with invocation.client.watch(
        types=types or (), entities=entities or (), kinds=kinds or (), start=start
    ) as events:
        if not invocation.as_json:
            print("Watching. Ctrl-C stops.", file=sys.stderr, flush=True)
        for event in islice(events, count):
            if invocation.as_json:
                invocation.print_json(event)
            else:
                say(_line(event))


def _line(event: "Event") -> str:
    details = [
        f"{label} {', '.join(names)}"
        for label, names in (
            ("created with" if event.created else "changed", event.fields_changed),
            ("conflict on", event.conflicts_opened),
            ("settled", event.conflicts_closed),
        )
        if names
    ]
    subject = event.entity_id or f"{event.kind} of {event.entity_type}"
    moment = shown(event.recorded_at.replace(microsecond=0))
    if event.entity_id and event.kind != "facts":
        way = "from" if event.is_target else "to" if event.link_kind else "with"
        other = event.other_entity_id and f"{way} {event.other_entity_id}"
        details.insert(0, " ".join(filter(None, (event.kind, event.link_kind, other))))
    summary = "; ".join(details) or "no field changed"
    return f"{event.position:>6}  {moment}  {event.writer}  {subject}  {summary}"
