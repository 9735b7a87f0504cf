"""`count`, `types`, `lookup` and `duplicates`."""

from itertools import islice
from typing import Annotated

import typer

from neotoma._cli.entities import (
    IncludeDeleted,
    OptionalType,
    Where,
    print_snapshots,
    query_options,
)
from neotoma._cli.invocation import Invocation, Limit
from neotoma._cli.tables import print_rows
from neotoma._cli.text import counted, say
from neotoma._cli.times import KnownAt, ValidAt
from neotoma.errors import invalid


def count(
    invocation: Invocation,
    entity_type: OptionalType = None,
    where: Where = None,
    include_deleted: IncludeDeleted = False,
    known_at: KnownAt = None,
    valid_at: ValidAt = None,
) -> None:
    """Count the entities that meet conditions."""
    options = query_options(invocation, entity_type, where, known_at, valid_at)
    total = invocation.client.count(entity_type, include_deleted=include_deleted, **options)
    if invocation.as_json:
        invocation.print_json({"count": total})
    else:
        say(str(total))


def types(invocation: Invocation) -> None:
    """List the types that have entities."""
    found = invocation.client.entity_types()
    if invocation.as_json:
        invocation.print_lines(found)
        return
    rows = ((each.name, f"{'over ' * each.has_more}{each.entity_count:,}") for each in found)
    say(counted(print_rows(("Type", "Entities"), rows), "type"))


def lookup(
    invocation: Invocation,
    identifier: Annotated[
        str | None,
        typer.Argument(metavar="[IDENTIFIER]", help="An ID, a key, or an identifying value."),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=TEXT", help="An identifying field, in place of IDENTIFIER."),
    ] = None,
    entity_type: Annotated[
        str | None, typer.Option("--type", metavar="TYPE", help="Default: all types.")
    ] = None,
) -> None:
    """Find entities by any identifier."""
    from neotoma._cli.assignments import field_values

    client = invocation.client
    if (identifier is None) == (not by):
        raise invalid("", "Give either an identifier or --by FIELD=TEXT.")
    if identifier is not None:
        found = client.lookup(identifier, entity_type)
    else:
        fields = client.field_settings(entity_type) if entity_type else {}
        found = client.lookup(field_values(by or (), fields), entity_type)
    print_snapshots(invocation, found)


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
    if invocation.as_json:
        invocation.print_lines(groups)
        return
    rows = (
        (" + ".join(group.fields), f"{group.entity_count:,}", " ".join(group.entity_ids))
        for group in groups
    )
    say(counted(print_rows(("Same", "Count", "Entities"), rows), "group"))
