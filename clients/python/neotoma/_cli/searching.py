"""`search`."""

import sys
from typing import Annotated

import typer

from neotoma._cli.entities import Where
from neotoma._cli.invocation import Invocation
from neotoma._cli.tables import print_rows
from neotoma._cli.text import as_document, counted, say


def search(
    invocation: Invocation,
    words: Annotated[list[str], typer.Argument(metavar="TEXT", help="Words, or a question.")],
    types: Annotated[
        list[str] | None, typer.Option("--type", metavar="TYPE", help="Default: all types.")
    ] = None,
    where: Where = None,
    limit: Annotated[int, typer.Option(metavar="N", help="At most 1,000.")] = 10,
    mode: Annotated[
        str | None,
        typer.Option(
            "--mode",
            metavar="MODE",
            help="keyword, semantic or hybrid. Default: hybrid, if the server has a model.",
        ),
    ] = None,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", help="For the index to reach earlier writes.")
    ] = 10,
) -> None:
    """Find entities by their words or their meaning."""
    from neotoma._cli.conditions import conditions

    client = invocation.client
    fields = client.field_settings(types[0]) if where and types and len(types) == 1 else {}
    filters = conditions(where or (), fields)
    found = client.search(
        " ".join(words), types, where=filters, limit=limit, mode=mode, wait_seconds=wait
    )
    if invocation.as_json:
        about = {"mode": found.mode, "is_current": found.is_current}
        invocation.print_lines(as_document(hit) | about for hit in found)
    else:
        rows = (
            (hit.entity_id, f"{hit.score:.2f}", hit.field or "(key)", hit.snippet) for hit in found
        )
        count = print_rows(("ID", "Score", "Field", "Text"), rows)
        say(f"{counted(count, 'hit')}, by {found.mode} search")
    if mode and mode != found.mode:
        print("The server has no embedding model, so this was a keyword search.", file=sys.stderr)
    if not found.is_current:
        behind = f"The index is at position {found.indexed_position:,} of {found.position:,}"
        print(f"{behind}, so the latest changes may be missing.", file=sys.stderr)
