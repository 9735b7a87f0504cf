"""`import`: its options, which importer takes a file, and what it tells a person."""

from dataclasses import replace
from datetime import UTC, tzinfo
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Literal

import typer

from neotoma._documents.results import counted, shown
from neotoma._protocol.errors import excerpt, invalid
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import DryRun, SourceId
from neotoma._terminal.output import archive_in_words, print_table, say
from neotoma._terminal.progress import progress_bar, staged_bar
from neotoma._terminal.sections import Commands, Section

if TYPE_CHECKING:
    from io import BufferedReader

    from neotoma._importers.plans import ImportReport, Load
    from neotoma._importers.tables import ImportOptions

_Merge = Annotated[
    bool, typer.Option("--merge", help="Add an archive to a space that is not empty.")
]
_PublicKey = Annotated[
    str | None, typer.Option(metavar="KEY", help="Take an archive only if this instance made it.")
]

_MAX_DIFFERENCES_SHOWN = 50
_MAX_VALUE_CHARACTERS = 60


def import_file(
    invocation: Invocation,
    context: typer.Context,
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
    merge: _Merge = False,
    public_key: _PublicKey = None,
    dry_run: DryRun = False,
) -> None:
    """Bring in a table, an archive, or another system's memory.

    A table is CSV, TSV, JSON, JSON Lines or xlsx, and needs --type. The other systems are a
    TypeScript Neotoma's data folder and the MCP memory server's file. A file with bad rows stores
    nothing, and importing it again adds only what is new.
    """
    from neotoma._client.offline.part_files import ARCHIVE
    from neotoma._importers.loader import load
    from neotoma._importers.tables import ImportOptions

    content = None if file.is_dir() else invocation.open_input(file)
    if content and ARCHIVE.starts(content):
        if entity_type:
            raise invalid("--type", "The file is an archive, which is imported whole.")
        _import_archive(invocation, content, merge, public_key, dry_run)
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
            shared_options=_shared_options(context),
        )
        report = _import(invocation, file, content, options, user, loading)
    if invocation.as_json:
        invocation.print_json(report)
    else:
        noun = "row" if entity_type else "record"
        _describe(report, noun, dry_run=dry_run, accept_schema=accept_schema)


def _import(
    invocation: Invocation,
    file: Path,
    content: "BufferedReader | None",
    options: "ImportOptions",
    user: str | None,
    load: "Load",
) -> "ImportReport":
    from neotoma._importers import mcp_memory, rows, typescript_folder, typescript_history
    from neotoma._importers.files import copied
    from neotoma._importers.tables import ImportOptions

    is_piped = str(file) == "-"
    bare = ImportOptions(type="", source=options.source)
    if content is None or (
        not is_piped and content.peek().startswith(typescript_folder.SQLITE_MAGIC)
    ):
        if options != bare:
            problem = "A TypeScript Neotoma's folder is imported whole"
            raise invalid("", f"{problem}, and takes none of the options for tables.")
        return typescript_history.import_folder(
            invocation.client, file, load, source=options.source, user=user
        )
    if user:
        raise invalid("--user", "Only a TypeScript Neotoma's folder has users.")
    with copied(content, "stdin" if is_piped else file.name) as copy:
        if options.type:
            return rows.import_table(invocation.client, copy, options, load)
        if replace(options, keep_file=True, encoding=None) != bare:
            raise invalid("", "The options are those of a table, and a table needs --type TYPE.")
        text = mcp_memory.memory_text(copy, options.encoding)
        if text is None:
            problem = "The file does not begin as an archive or an MCP memory file does"
            raise invalid("", f"{problem}. A table needs --type TYPE.")
        return mcp_memory.import_memory(
            text, load, source=options.source, keep_file=options.keep_file
        )


def _shared_options(context: typer.Context) -> list[str]:
    """Those that another command needs in order to reach the same space."""
    given = {name: context.params[name] for name in ("address", "space", "data_dir")}
    return [
        word
        for name, value in given.items()
        if value is not None
        for word in (f"--{name.replace('_', '-')}", str(value))
    ]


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


def _import_archive(
    invocation: Invocation, content: IO[bytes], merge: bool, public_key: str | None, dry_run: bool
) -> None:
    with staged_bar(invocation, "Importing") as on_progress:
        imported = invocation.client.import_archive(
            content, merge=merge, public_key=public_key, dry_run=dry_run, on_progress=on_progress
        )
    if invocation.as_json:
        invocation.print_json(imported)
        return
    say(f"The archive is sound: {archive_in_words(imported.archive)}.")
    if dry_run:
        say("Nothing was stored.")
        return
    added = counted(imported.observations_added, "observation")
    say(f"Added {added}, and stored {counted(imported.sources_stored, 'source')}.")
    if imported.sources_skipped:
        say(f"Skipped {counted(imported.sources_skipped, 'source')}, erased here.")


def _describe(report: "ImportReport", noun: str, *, dry_run: bool, accept_schema: bool) -> None:
    for note in report.notes:
        say(note)
    _describe_counts(report, noun, dry_run)
    if report.left_out_as_erased:
        count = counted(report.left_out_as_erased, noun)
        say(f"Left out {count} about erased entities. --include-erased stores those again.")
    if report.sources_left_out:
        count = counted(len(report.sources_left_out), "source file")
        say(f"Did not keep {count}, which would bring back what was erased.")
    if report.observations_added and report.proposed_schema:
        fields = report.proposed_schema["fields"]
        types = ", ".join(f"{name}:{fields[name].get('type', 'any')}" for name in fields)
        say(f"{'Schema' if accept_schema else 'Proposed schema'}: {types}")
        if not accept_schema:
            say("The type has none yet. --accept-schema defines this one, and converts by it.")
    elif report.observations_added and report.fields:
        say(f"Fields: {', '.join(report.fields)}")
    if report.differences:
        _describe_differences(report)
    if report.revert_command:
        say(f"To undo it: {report.revert_command}")


def _describe_counts(report: "ImportReport", noun: str, dry_run: bool) -> None:
    before = counted(report.already_imported, noun)
    if not report.rows:
        say(f"There are no {noun}s.")
        return
    if not report.observations_added:
        say(
            f"Nothing new: {before} imported before." if report.already_imported else "Nothing new."
        )
        return
    read, added = counted(report.rows, noun), counted(report.observations_added, "observation")
    if dry_run:
        say(f"Checked {read}: would add {added}.")
    else:
        created = counted(report.entities_created or 0, "entity", "entities")
        say(f"Read {read}: added {added}, and created {created}.")
    if report.already_imported:
        say(f"{before} had been imported before.")


def _describe_differences(report: "ImportReport") -> None:
    count = counted(len(report.differences), "value differs", "values differ")
    say(f"{count} from the old snapshots. `neotoma why` explains one, `correct` sets it.")
    # Values that changed matter more than those that the old system kept but did not show.
    ranked = sorted(report.differences, key=lambda difference: difference.before is None)
    print_table(
        ("ID", "Field", "There", "Here"),
        (
            (each.entity_id, each.field, _brief(each.before), _brief(each.after))
            for each in ranked[:_MAX_DIFFERENCES_SHOWN]
        ),
    )
    if len(ranked) > _MAX_DIFFERENCES_SHOWN:
        say("Run it again with --json for all of them.")


def _brief(value: object) -> str:
    text = "" if value is None else shown(value)
    return text if len(text) <= _MAX_VALUE_CHARACTERS else f"{text[:_MAX_VALUE_CHARACTERS]}…"


COMMANDS: Commands = {
    Section.WRITE: {"import": import_file},
}
