"""`source add`, `source get`, `source show`, `source list` and `source learned`."""

import shutil
import sys
import tempfile
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from neotoma._cli.history import print_entries
from neotoma._cli.invocation import Invocation, Limit
from neotoma._cli.tables import print_rows
from neotoma._cli.text import counted, say, shown
from neotoma.errors import invalid

SourceId = Annotated[str, typer.Argument(metavar="SOURCE_ID")]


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
    if invocation.as_json:
        invocation.print_json(stored)
    else:
        say(f"Stored {counted(stored.size_bytes, 'byte')} as {stored.source_id}")


def get(
    invocation: Invocation,
    source_id: SourceId,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: standard output."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE.")] = False,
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
    if invocation.as_json:
        invocation.print_json(source)
    else:
        say(f"Wrote {counted(source.size_bytes, 'byte')} to {output}")


def show(invocation: Invocation, source_id: SourceId) -> None:
    """Show a source's name, type and size."""
    source = invocation.client.source(source_id)
    if invocation.as_json:
        invocation.print_json(source)
        return
    say(source.source_id)
    details = (source.name, source.media_type, counted(source.size_bytes, "byte"))
    stored = shown(source.recorded_at.replace(microsecond=0))
    say(f"{', '.join(filter(None, details))}, stored {stored}")


def list_sources(invocation: Invocation, limit: Limit = None) -> None:
    """List the stored sources."""
    sources = islice(invocation.client.sources(), limit)
    if invocation.as_json:
        invocation.print_lines(sources)
        return
    rows = ((source.source_id, f"{source.size_bytes:,}", source.name) for source in sources)
    say(counted(print_rows(("ID", "Bytes", "Name"), rows), "source"))


def learned(invocation: Invocation, source_id: SourceId, limit: Limit = None) -> None:
    """List the observations that cite a source."""
    invocation.client.source(source_id)  # An unknown ID is an error, not an empty list.
    print_entries(invocation, islice(invocation.client.changes(source_id=source_id), limit))
