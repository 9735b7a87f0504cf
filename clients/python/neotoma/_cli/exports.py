"""`export`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from neotoma._cli.archive_imports import described
from neotoma._cli.invocation import Invocation
from neotoma._cli.progress import staged_bar
from neotoma._cli.text import counted, say
from neotoma.errors import invalid

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace FILE.")]
_Format = Literal["archive", "jsonl", "csv"]
_FORMATS_BY_SUFFIX: dict[str, _Format] = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}


def export(
    invocation: Invocation,
    file: Annotated[str, typer.Argument(metavar="[FILE]", help="Default: standard output.")] = "-",
    format: Annotated[
        _Format | None, typer.Option(help="Default: archive, unless FILE is .csv or .jsonl.")
    ] = None,
    entity_type: Annotated[
        str | None, typer.Option("--type", metavar="TYPE", help="For jsonl and csv.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the space as an archive, or its snapshots as JSON Lines or CSV."""
    format = format or _FORMATS_BY_SUFFIX.get(Path(file).suffix.lower(), "archive")
    is_piped = file == "-"
    if format == "archive" and entity_type:
        raise invalid("--type", "An archive holds the whole space. Give --format jsonl or csv.")
    # Text in a CSV file could hold terminal escapes.
    if is_piped and format != "jsonl" and (sys.stdout.isatty() or invocation.as_json):
        raise invalid("", "Name a FILE, or redirect the output and leave out --json.")
    client, to = invocation.client, sys.stdout.buffer if is_piped else file
    with staged_bar(invocation, "Exporting") as show:
        result: object
        if format == "archive":
            result = archive = client.export_archive(to, overwrite=overwrite, on_progress=show)
            summary = described(archive)
        else:
            result = plain = client.export_snapshots(
                to, format, entity_type, overwrite=overwrite, on_progress=show
            )
            entities = counted(plain.entities, "entity", "entities")
            summary = f"{entities}, as of position {plain.position:,},"
    if not is_piped:
        invocation.print_json(result) if invocation.as_json else say(f"Wrote {summary} to {file}")
