"""The links between entities, and the timeline of their dates."""

from itertools import islice
from typing import Annotated

import typer

from neotoma._cli.writes import BasedOn, report_decision
from neotoma._documents.fields import assigned_fields
from neotoma._documents.results import assigned, counted, link_document, shown, traversal_document
from neotoma._documents.values import observed_time, position_or_time, time_or_day
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import (
    EntityId,
    FromId,
    KnownAt,
    Limit,
    NewestFirst,
    ObservedAt,
    Reason,
    Types,
    ValidAt,
)
from neotoma._terminal.output import print_rows, say
from neotoma._terminal.sections import Commands, Section

Kind = Annotated[str, typer.Argument(metavar="KIND")]
ToId = Annotated[str, typer.Argument(metavar="TO_ID")]
Direction = Annotated[
    str, typer.Option(metavar="both|outgoing|incoming", help="Which links to follow.")
]
_LinkKinds = Annotated[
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
    based_on: BasedOn = None,
) -> None:
    """Link one entity to another.

    Linking again replaces the properties.
    """

    values, moment = assigned_fields(properties or (), {}), observed_time(observed_at)
    result = invocation.client.link(
        from_id, kind, to_id, values, reason=reason, observed_at=moment, based_on=based_on or ()
    )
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
    kinds: _LinkKinds = None,
    known_at: KnownAt = None,
    valid_at: ValidAt = None,
    limit: Limit = None,
) -> None:
    """List the links from an entity and to it."""
    listing = invocation.client.links(
        entity_id,
        direction=direction,
        kinds=kinds or (),
        page_size=min(limit or 1000, 1000),
        known_at=position_or_time(known_at, "--known-at"),
        valid_at=time_or_day(valid_at, "--valid-at"),
    )
    found = islice(listing, limit)
    rows = (
        (e.from_id, e.kind, e.to_id, "(reference)" if e.is_reference else assigned(e.properties))
        for e in found
    )
    invocation.print_listing(
        map(link_document, found), ("From", "Kind", "To", "Properties"), rows, "link"
    )


def traverse(
    invocation: Invocation,
    entity_id: EntityId,
    depth: Annotated[int, typer.Option(metavar="N", help="How many links away; at most 8.")] = 2,
    direction: Direction = "both",
    kinds: _LinkKinds = None,
    max_entities: Annotated[
        int, typer.Option(min=1, metavar="N", help="Fail rather than reach more.")
    ] = 1000,
    known_at: KnownAt = None,
    valid_at: ValidAt = None,
) -> None:
    """Show everything within a few links of an entity."""
    reached = invocation.client.traverse(
        entity_id,
        depth=depth,
        direction=direction,
        kinds=kinds or (),
        max_entities=max_entities,
        known_at=position_or_time(known_at, "--known-at"),
        valid_at=time_or_day(valid_at, "--valid-at"),
    )
    if invocation.as_json:
        invocation.print_json(traversal_document(reached))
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
    rows = ((shown(entry.time), entry.field, entry.entity_id) for entry in entries)
    invocation.print_listing(entries, ("When", "Field", "ID"), rows, "entry", "entries")


COMMANDS: Commands = {
    Section.WRITE: {"link": link, "unlink": unlink},
    Section.READ: {"links": links, "traverse": traverse, "timeline": timeline},
}
