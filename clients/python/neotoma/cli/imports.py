"""`import`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from neotoma.cli import archive_imports
from neotoma.cli.invocation import Invocation
from neotoma.cli.text import counted, say
from neotoma.cli.writes import DryRun, SourceId
from neotoma.errors import excerpt, invalid

if TYPE_CHECKING:
    from neotoma.importers.load import ImportReport


def import_file(
    invocation: Invocation,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A CSV file or an archive, or - for stdin.")
    ],
    entity_type: Annotated[
        str | None, typer.Option("--type", metavar="TYPE", help="Of every row.")
    ] = None,
    key_column: Annotated[
        str | None, typer.Option(metavar="C", help="The column that names each row's entity.")
    ] = None,
    source_column: Annotated[
        str | None, typer.Option(metavar="C", help="The column that names each row's source.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the file's name.")
    ] = None,
    source_id: SourceId = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="Such as cp1250.")] = None,
    delimiter: Annotated[
        str | None, typer.Option(metavar="CHARACTER", help='One character, or "tab".')
    ] = None,
    header_row: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The row that names the columns.")
    ] = None,
    exact_headers: Annotated[
        bool, typer.Option("--exact-headers", help="Keep headings' case and spaces in field names.")
    ] = False,
    allow_short_rows: Annotated[
        bool, typer.Option("--allow-short-rows", help="Take missing last cells as empty.")
    ] = False,
    total_rows: Annotated[
        Literal["skip", "keep"] | None, typer.Option(help="Settles rows that look like totals.")
    ] = None,
    decimal_mark: Annotated[Literal[".", ","] | None, typer.Option(help="Settles 1.234.")] = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, typer.Option(help="Settles 03/04/2026.")
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="For times without one: UTC, Europe/Lisbon.")
    ] = None,
    list_separator: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Splits the cells of list fields.")
    ] = None,
    merge: archive_imports.Merge = False,
    public_key: archive_imports.PublicKey = None,
    dry_run: DryRun = False,
) -> None:
    """Store each row of a CSV file as an observation, or bring in an archive.

    A file with bad rows stores nothing, and importing a file again adds nothing.
    """
    from neotoma.importers.csv_table import open_csv
    from neotoma.importers.load import import_table
    from neotoma.importers.options import ImportOptions
    from neotoma.proofs.part_files import ARCHIVE

    content = archive_imports.opened(invocation, file)
    if ARCHIVE.starts(content):
        if entity_type:
            raise invalid("--type", "The file is an archive, which is imported whole.")
        archive_imports.import_archive(invocation, content, merge, public_key, dry_run)
        return
    if not entity_type or merge or public_key:
        problem = "The file does not begin as an archive does. A table needs --type TYPE"
        raise invalid("", f"{problem}, and takes neither --merge nor --public-key.")
    options = ImportOptions(
        type=entity_type,
        key_column=key_column,
        source_column=source_column,
        source=source,
        source_id=source_id,
        exact_headers=exact_headers,
        allow_short_rows=allow_short_rows,
        total_rows=total_rows,
        decimal_mark=decimal_mark,
        date_order=date_order,
        timezone=_zone(timezone) if timezone else None,
        list_separator=list_separator,
        dry_run=dry_run,
    )
    with (
        open_csv(
            content,
            "stdin" if str(file) == "-" else file.name,
            named_columns=[name for name in (key_column, source_column) if name],
            encoding=encoding,
            delimiter="\t" if delimiter in ("tab", r"\t") else delimiter,
            header_row=header_row,
        ) as table,
        _progress_bar(shown=sys.stderr.isatty() and not invocation.as_json) as progress,
    ):
        report = import_table(invocation.client, table, options, progress)
    if invocation.as_json:
        invocation.print_json(report)
    else:
        _describe(report, dry_run)


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        problem = f"{excerpt(name)} is not a zone such as UTC or Europe/Lisbon."
        raise invalid("--timezone", problem) from None


@contextmanager
def _progress_bar(*, shown: bool) -> Iterator[Callable[[str, int], None]]:
    if not shown:
        yield lambda stage, rows_done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = ("{task.description}", BarColumn(), "{task.completed:,} rows")
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Checking", total=None)

        def advance(stage: str, rows_done: int) -> None:
            # The rows are counted while they are checked.
            is_counted = stage != bar.tasks[0].description
            total = bar.tasks[0].completed if is_counted else None
            bar.update(task, description=stage, completed=rows_done, total=total)

        yield advance


def _describe(report: "ImportReport", dry_run: bool) -> None:
    for note in report.notes:
        say(note)
    rows = counted(report.rows, "row")
    added = counted(report.observations_added, "observation")
    if not report.observations_added:
        say(f"Nothing new: {rows} imported before." if report.rows else "The file has no rows.")
        return
    if dry_run:
        say(f"Checked {rows}: would add {added}.")
    else:
        created = counted(report.entities_created or 0, "entity", "entities")
        say(f"Read {rows}: added {added}, and created {created}.")
    if report.already_imported:
        say(f"{counted(report.already_imported, 'row')} had been imported before.")
    say(f"Fields: {', '.join(report.fields)}")
