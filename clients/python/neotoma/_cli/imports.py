"""`import`."""

from dataclasses import replace
from datetime import UTC, tzinfo
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from neotoma._cli import archive_imports
from neotoma._cli.import_reports import describe
from neotoma._cli.invocation import Invocation
from neotoma._cli.progress import progress_bar
from neotoma._cli.writes import DryRun, SourceId
from neotoma.errors import excerpt, invalid

if TYPE_CHECKING:
    from io import BufferedReader

    from neotoma._importers.options import ImportOptions
    from neotoma._importers.plan import ImportReport, Load


def import_file(
    invocation: Invocation,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file or folder, or - for stdin.")],
    entity_type: Annotated[
        str | None, typer.Option("--type", metavar="TYPE", help="Of every row of a table.")
    ] = None,
    key_column: Annotated[
        str | None, typer.Option(metavar="C", help="The column that names each row's entity.")
    ] = None,
    source_column: Annotated[
        str | None, typer.Option(metavar="C", help="The column that names each row's source.")
    ] = None,
    mappings: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="C=FIELD", help="Store a column under this name."),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="C", help="Store no field for this column.")
    ] = None,
    accept_schema: Annotated[
        bool, typer.Option("--accept-schema", help="Give a new type the schema that is proposed.")
    ] = False,
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the file's name.")
    ] = None,
    source_id: SourceId = None,
    keep_file: Annotated[bool, typer.Option(help="Store the file, for its rows to cite.")] = True,
    include_erased: Annotated[
        bool, typer.Option("--include-erased", help="Store rows about erased entities too.")
    ] = False,
    file_format: Annotated[
        Literal["csv", "tsv", "json", "jsonl", "xlsx"] | None,
        typer.Option("--format", help="Default: by the file's name and content."),
    ] = None,
    sheet: Annotated[
        str | None,
        typer.Option(
            "--sheet", "--records", metavar="NAME", help="A workbook's sheet, or a JSON array."
        ),
    ] = None,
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
    user: Annotated[
        str | None, typer.Option(metavar="ID", help='Of a TypeScript Neotoma\'s users, or "all".')
    ] = None,
    merge: archive_imports.Merge = False,
    public_key: archive_imports.PublicKey = None,
    dry_run: DryRun = False,
) -> None:
    """Bring in a table, an archive, or another system's memory.

    A table is CSV, TSV, JSON, JSON Lines or xlsx, and needs --type. The other systems are a
    TypeScript Neotoma's data folder and the MCP memory server's file. A file with bad rows stores
    nothing, and importing it again adds only what is new.
    """
    from neotoma._importers.load import load
    from neotoma._importers.options import ImportOptions
    from neotoma.proofs.part_files import ARCHIVE

    content = None if file.is_dir() else archive_imports.opened(invocation, file)
    if content and ARCHIVE.starts(content):
        if entity_type:
            raise invalid("--type", "The file is an archive, which is imported whole.")
        archive_imports.import_archive(invocation, content, merge, public_key, dry_run)
        return
    if merge or public_key:
        problem = "The file does not begin as an archive does"
        raise invalid("", f"{problem}, so it takes neither --merge nor --public-key.")
    options = ImportOptions(
        type=entity_type or "",
        key_column=key_column,
        source_column=source_column,
        mapping=dict(map(_mapping, mappings or ())),
        ignored=ignore or (),
        accept_schema=accept_schema,
        source=source,
        source_id=source_id,
        keep_file=keep_file,
        format=file_format,
        encoding=encoding,
        delimiter="\t" if delimiter in ("tab", r"\t") else delimiter,
        header_row=header_row,
        sheet=sheet,
        exact_headers=exact_headers,
        allow_short_rows=allow_short_rows,
        total_rows=total_rows,
        decimal_mark=decimal_mark,
        date_order=date_order,
        timezone=_zone(timezone) if timezone else None,
        list_separator=list_separator,
    )
    with progress_bar(invocation, "Importing") as show:
        loading = partial(
            load,
            invocation.client,
            dry_run=dry_run,
            include_erased=include_erased,
            progress=lambda stage, done, total: show(f"{stage}: {done:,}", done, total),
        )
        report = _import(invocation, file, content, options, user, loading)
    if invocation.as_json:
        invocation.print_json(report)
    else:
        noun = "row" if entity_type else "record"
        describe(report, noun, dry_run=dry_run, accept_schema=accept_schema)


def _import(
    invocation: Invocation,
    file: Path,
    content: "BufferedReader | None",
    options: "ImportOptions",
    user: str | None,
    load: "Load",
) -> "ImportReport":
    from neotoma._importers import mcp_memory, tabular
    from neotoma._importers.files import copied
    from neotoma._importers.options import ImportOptions
    from neotoma._importers.typescript import folder, migration

    is_piped = str(file) == "-"
    bare = ImportOptions(type="", source=options.source)
    if content is None or (not is_piped and content.peek().startswith(folder.SQLITE_MAGIC)):
        if options != bare:
            problem = "A TypeScript Neotoma's folder is imported whole"
            raise invalid("", f"{problem}, and takes none of the options for tables.")
        return migration.import_folder(
            invocation.client, file, load, source=options.source, user=user
        )
    if user:
        raise invalid("--user", "Only a TypeScript Neotoma's folder has users.")
    with copied(content, "stdin" if is_piped else file.name) as copy:
        if options.type:
            return tabular.import_table(invocation.client, copy, options, load)
        if replace(options, keep_file=True) != bare:
            raise invalid("", "The options are those of a table, and a table needs --type TYPE.")
        if not mcp_memory.is_memory_file(copy):
            problem = "The file does not begin as an archive or an MCP memory file does"
            raise invalid("", f"{problem}. A table needs --type TYPE.")
        return mcp_memory.import_memory(
            copy, load, source=options.source, keep_file=options.keep_file
        )


def _mapping(option: str) -> tuple[str, str]:
    column, _, field = option.rpartition("=")
    if not (column.strip() and field.strip()):
        raise invalid("--map", f"{excerpt(option)} is not COLUMN=FIELD.")
    return column.strip(), field.strip()


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        problem = f"{excerpt(name)} is not a zone such as UTC or Europe/Lisbon."
        raise invalid("--timezone", problem) from None
