"""The stored files that observations cite."""

import shutil
import sys
import tempfile
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from neotoma._cli.history import print_entries
from neotoma._documents.results import counted
from neotoma._protocol.errors import invalid
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import Limit, Overwrite
from neotoma._terminal.output import say, to_the_second
from neotoma._terminal.sections import Commands, Group, Section

StoredId = Annotated[str, typer.Argument(metavar="SOURCE_ID")]


def add(
    invocation: Invocation,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Or - for standard input.")],
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Default: the file's name.")
    ] = None,
    media_type: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Default: guessed from the name.")
    ] = None,
) -> None:
    """Store a file, under the hash of its content."""
    content = sys.stdin.buffer if file == "-" else file
    stored = invocation.client.upload_source(content, name=name, media_type=media_type)
    invocation.report(stored, f"Stored {counted(stored.size_bytes, 'byte')} as {stored.source_id}")


def get(
    invocation: Invocation,
    source_id: StoredId,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: standard output."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Fetch a source's content, checked against its hash."""
    if output is None or str(output) == "-":
        # A source's bytes could hold terminal escapes.
        if invocation.as_json or sys.stdout.isatty():
            raise invalid("", "Give --output FILE, or redirect the output and leave out --json.")
        with tempfile.TemporaryFile() as content:  # So that a closed pipe ends quietly.
            invocation.client.download_source(source_id, content)
            content.seek(0)
            shutil.copyfileobj(content, sys.stdout.buffer)
        return
    source = invocation.client.download_source(source_id, output, overwrite=overwrite)
    invocation.report(source, f"Wrote {counted(source.size_bytes, 'byte')} to {output}")


def show(invocation: Invocation, source_id: StoredId) -> None:
    """Show a source's name, type and size."""
    source = invocation.client.source(source_id)
    if invocation.as_json:
        invocation.print_json(source)
        return
    say(source.source_id)
    details = (source.name, source.media_type, counted(source.size_bytes, "byte"))
    stored = to_the_second(source.recorded_at)
    say(f"{', '.join(filter(None, details))}, stored {stored}")


def list_sources(invocation: Invocation, limit: Limit = None) -> None:
    """List the stored sources."""
    sources = islice(invocation.client.sources(), limit)
    rows = ((source.source_id, f"{source.size_bytes:,}", source.name) for source in sources)
    invocation.print_listing(sources, ("ID", "Bytes", "Name"), rows, "source")


def learned(invocation: Invocation, source_id: StoredId, limit: Limit = None) -> None:
    """List the observations that cite a source."""
    invocation.client.source(source_id)  # An unknown ID is an error, not an empty list.
    print_entries(invocation, islice(invocation.client.changes(source_id=source_id), limit))


COMMANDS: Commands = {
    Section.SCHEMAS: {
        "source": Group(
            "Store and fetch the files that observations cite.",
            {"add": add, "get": get, "show": show, "list": list_sources, "learned": learned},
        )
    },
}
