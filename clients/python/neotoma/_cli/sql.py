"""`sql`."""

import sys
from typing import Annotated

import typer

from neotoma._documents.results import printable, shown
from neotoma._documents.rows import row_document
from neotoma._documents.values import position_or_time
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import KnownAt
from neotoma._terminal.progress import progress_bar
from neotoma._terminal.sections import Commands, Section


def sql(
    invocation: Invocation,
    query: Annotated[str, typer.Argument(metavar="QUERY", help="One SELECT, in DuckDB's SQL.")],
    known_at: KnownAt = None,
) -> None:
    """Sum, group and join: a table for each type, and `links`."""
    with progress_bar(invocation, "Querying"):
        result = invocation.client.sql(query, known_at=position_or_time(known_at, "--known-at"))
    documents = map(row_document, result)
    rows = (["" if cell is None else shown(cell) for cell in row.values()] for row in documents)
    invocation.print_listing(documents, result.columns, rows, "row")
    for note in result.notes:
        print(f"Note: {printable(note)}", file=sys.stderr)


COMMANDS: Commands = {Section.READ: {"sql": sql}}
