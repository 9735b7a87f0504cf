"""`link`, `unlink`, `links`, `traverse` and `timeline`."""

from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from neotoma._cli.invocation import EntityId, Invocation, Limit, Types
from neotoma._cli.tables import print_rows
from neotoma._cli.text import as_document, assigned, counted, say, shown
from neotoma._cli.times import NewestFirst, ObservedAt, observed_time, time_or_day
from neotoma._cli.writes import Reason, report_decision

if TYPE_CHECKING:
    from neotoma.operations.graph import Link

FromId = Annotated[str, typer.Argument(metavar="FROM_ID")]
Kind = Annotated[str, typer.Argument(metavar="KIND")]
ToId = Annotated[str, typer.Argument(metavar="TO_ID")]
Direction = Annotated[
    str, typer.Option(metavar="both|outgoing|incoming", help="Which links to follow.")
]
Kinds = Annotated[
    list[str] | None, typer.Option("--kind", metavar="KIND", help="Only links of this kind.")
]


def link(
    invocation: Invocation,
    from_id: FromId,
    kind: Kind,
    to_id: ToId,
    properties: Annotated[
        list[str] | None, typer.Argument(metavar="[PROPERTY=TEXT | PROPERTY:=JSON]...")
    ] = None,
    reason: Reason = None,
    observed_at: ObservedAt = None,
) -> None:
    """Link one entity to another.

    Linking again replaces the properties.
    """
    from neotoma._cli.assignments import field_values

    values, moment = field_values(properties or (), {}), observed_time(observed_at)
    result = invocation.client.link(from_id, kind, to_id, values, reason=reason, observed_at=moment)
    report_decision(invocation, result, f"Linked {from_id} {kind} {to_id}")


def unlink(
    invocation: Invocation,
    from_id: FromId,
    kind: Kind,
    to_id: ToId,
    reason: Reason = None,
    observed_at: ObservedAt = None,
) -> None:
    """End a link."""
    moment = observed_time(observed_at)
    result = invocation.client.unlink(from_id, kind, to_id, reason=reason, observed_at=moment)
    report_decision(invocation, result, f"Unlinked {from_id} {kind} {to_id}")


def links(
    invocation: Invocation,
    entity_id: EntityId,
    direction: Direction = "both",
    kinds: Kinds = None,
    limit: Limit = None,
) -> None:
    """List the links from an entity and to it."""
    listing = invocation.client.links(entity_id, direction=direction, kinds=kinds or ())
    found = islice(listing, limit)
    if invocation.as_json:
        invocation.print_lines(map(_link_document, found))
        return
    rows = (
        (e.from_id, e.kind, e.to_id, "(reference)" if e.is_reference else assigned(e.properties))
        for e in found
    )
    say(counted(print_rows(("From", "Kind", "To", "Properties"), rows), "link"))


def traverse(
    invocation: Invocation,
    entity_id: EntityId,
    depth: Annotated[int, typer.Option(metavar="N", help="How many links away; at most 8.")] = 2,
    direction: Direction = "both",
    kinds: Kinds = None,
    max_entities: Annotated[
        int, typer.Option(min=1, metavar="N", help="Fail rather than reach more.")
    ] = 1000,
) -> None:
    """Show everything within a few links of an entity."""
    reached = invocation.client.traverse(
        entity_id, depth=depth, direction=direction, kinds=kinds or (), max_entities=max_entities
    )
    if invocation.as_json:
        entities = [{"entity_id": name, "depth": steps} for name, steps in reached.depths.items()]
        edges = [
            {"from": e.from_id, "kind": e.kind, "to": e.to_id, "is_reference": e.is_reference}
            for e in reached.links
        ]
        invocation.print_json({"entities": entities, "links": edges})
        return
    print_rows(("ID", "Depth"), ((name, str(steps)) for name, steps in reached.depths.items()))
    print()
    print_rows(("From", "Kind", "To"), ((e.from_id, e.kind, e.to_id) for e in reached.links))
    entity_count = counted(len(reached.depths), "entity", "entities")
    say(f"{entity_count}, {counted(len(reached.links), 'link')}")


def timeline(
    invocation: Invocation,
    since: Annotated[
        str | None, typer.Option("--since", "--from", metavar="TIME", help="From this time or day.")
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(
            "--until", "--to", metavar="TIME", help="Before this time, or through this day."
        ),
    ] = None,
    types: Types = None,
    entity_id: Annotated[
        str | None, typer.Option("--entity", metavar="ID", help="Only this entity.")
    ] = None,
    newest_first: NewestFirst = False,
    limit: Limit = None,
) -> None:
    """List the values of date and time fields, in order."""
    listing = invocation.client.timeline(
        start=time_or_day(since, "--since"),
        end=time_or_day(until, "--until"),
        types=types or (),
        entity_id=entity_id,
        newest_first=newest_first,
    )
    entries = islice(listing, limit)
    if invocation.as_json:
        invocation.print_lines(entries)
        return
    rows = ((shown(entry.time), entry.field, entry.entity_id) for entry in entries)
    say(counted(print_rows(("When", "Field", "ID"), rows), "entry", "entries"))


def _link_document(edge: "Link") -> dict[str, object]:
    names = {"from_id": "from", "to_id": "to"}
    return {names.get(name, name): value for name, value in as_document(edge).items()}
