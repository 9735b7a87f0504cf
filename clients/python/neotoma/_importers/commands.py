"""`import`: its options, which importer takes a file, and what it tells a person."""

import shlex
from dataclasses import replace
from datetime import UTC, tzinfo
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Literal

import typer

from neotoma import NeotomaError
from neotoma._documents.results import counted, shown
from neotoma._protocol.errors import excerpt, invalid
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import DryRun, SourceId
from neotoma._terminal.output import archive_in_words, print_table, say
from neotoma._terminal.progress import progress_bar, staged_bar
from neotoma._terminal.sections import Commands, Section

if TYPE_CHECKING:
    from io import BufferedReader

    from neotoma._importers.files import Copy
    from neotoma._importers.plans import ImportReport, Load, Plan
    from neotoma._importers.tables import CommandLine, ImportOptions

_Merge = Annotated[
    bool, typer.Option("--merge", help="Add an archive to a space that is not empty.")
]
_PublicKey = Annotated[
    str | None, typer.Option(metavar="KEY", help="Take an archive only if this instance made it.")
]

_WHICH_SPACE = ("address", "space", "data_dir")
# A trial of other options looks no further, so that a large file is refused quickly.
_ROWS_TRIED = 5000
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
        list[str] | None,
        typer.Option(metavar="C", help="The column that names each row's entity. May repeat."),
    ] = None,
    key_rows: Annotated[
        bool, typer.Option("--key-rows", help="Make each row its own entity, where none has an ID.")
    ] = False,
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
        bool, typer.Option("--accept-schema", help="Declare new columns as proposed.")
    ] = False,
    set_aside: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save bad rows here, and store the rest.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the file's name.")
    ] = None,
    source_id: SourceId = None,
    keep_file: Annotated[bool, typer.Option(help="Store the file, for its rows to cite.")] = True,
    include_erased: Annotated[
        bool, typer.Option("--include-erased", help="Store rows about erased entities too.")
    ] = False,
    file_format: Annotated[
        Literal[
            "csv",
            "tsv",
            "json",
            "jsonl",
            "xlsx",
            "parquet",
            "vcard",
            "ical",
            "transcript",
            "markdown",
            "text",
            "html",
            "pdf",
        ]
        | None,
        typer.Option("--format", help="Default: by the file's name and content."),
    ] = None,
    sheet: Annotated[
        str | None,
        typer.Option(
            "--sheet",
            "--records",
            metavar="NAME",
            help="A sheet, a JSON array, or a calendar's task.",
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
    type_prefix: Annotated[
        str, typer.Option(metavar="TEXT", help="Before the types document, passage and turn.")
    ] = "",
    merge: _Merge = False,
    public_key: _PublicKey = None,
    dry_run: DryRun = False,
) -> None:
    """Bring in documents, conversations, a table, an archive, or another system's memory.

    Documents are Markdown, text, HTML or PDF. Conversations are ChatGPT's or Claude's export,
    Claude Code's or Codex's log, or a transcript. A folder of either is imported whole.

    A table is CSV, TSV, JSON, JSON Lines, xlsx or Parquet, and needs --type. vCard and iCalendar
    need none. The other systems are a TypeScript Neotoma's data folder and the MCP memory server's
    file. A file with bad rows stores nothing, and importing it again adds only what is new.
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
    if key_rows and key_column:
        raise invalid("--key-rows", "Give either this or --key-column.")
    options = ImportOptions(
        type=entity_type or "",
        key_columns=tuple(key_column or ()),
        key_rows=key_rows,
        set_aside=set_aside,
        source_column=source_column,
        mapping=dict(map(_mapping, mappings or ())),
        ignored=tuple(ignore or ()),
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
    if not user and _import_texts(invocation, context, file, content, options):
        return
    if type_prefix:
        raise invalid("--type-prefix", "It is only for documents and conversations.")
    with progress_bar(invocation, "Importing") as show:
        loading = partial(
            load,
            invocation.client,
            dry_run=dry_run,
            include_erased=include_erased,
            progress=lambda stage, done, total: show(f"{stage}: {done:,}", done, total),
            shared_options=_typed(context, *_WHICH_SPACE),
        )
        report = _import(
            invocation, file, content, options, user, loading, partial(_command_line, context)
        )
    if invocation.as_json:
        invocation.print_json(report)
    else:
        noun = "row" if entity_type else "record"
        _describe(report, noun, dry_run=dry_run, accept_schema=accept_schema)


def _import_texts(
    invocation: Invocation,
    context: typer.Context,
    file: Path,
    content: "BufferedReader | None",
    options: "ImportOptions",
) -> bool:
    """False unless the file is a document or holds conversations, or the folder holds such."""
    from neotoma._importers import texts
    from neotoma._importers.tables import ImportOptions

    is_named = options.format in texts.FORMATS
    taken = replace(options, format=None, encoding=None, timezone=None, source=None)
    if taken != ImportOptions(type=""):
        if is_named:
            advice = "--type-prefix chooses other names for its types."
            raise invalid("--format", f"It takes none of the options for tables. {advice}")
        return False
    if not is_named and (options.format or (not content and any(file.glob("neotoma*.db")))):
        return False
    format = options.format or texts.recognised_format(file)
    if content and not format:
        return False
    dry_run = context.params["dry_run"]
    chosen = texts.TextOptions(
        format=options.format,
        encoding=options.encoding,
        timezone=options.timezone,
        source=options.source,
        type_prefix=context.params["type_prefix"],
        include_erased=context.params["include_erased"],
        dry_run=dry_run,
    )
    importing = texts.TextImport(invocation.client, chosen, _typed(context, *_WHICH_SPACE))
    with progress_bar(invocation, "Importing") as show:
        if content and format:
            is_file = str(file) != "-" and file.is_file()
            report = (
                importing.of_file(file, format) if is_file else importing.of_stream(content, format)
            )
        else:
            report = importing.of_folder(file, show)
    if invocation.as_json:
        invocation.print_json(report)
    else:
        for line in report.lines(dry_run):
            say(line)
    report.raise_failures()
    return True


def _import(
    invocation: Invocation,
    file: Path,
    content: "BufferedReader | None",
    options: "ImportOptions",
    user: str | None,
    load: "Load",
    command_line: "CommandLine",
) -> "ImportReport":
    from neotoma._importers import mcp_memory, typescript_folder, typescript_history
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
        may_be_memory = replace(options, keep_file=True, encoding=None) == bare
        if may_be_memory and (text := mcp_memory.memory_text(copy, options.encoding)):
            return mcp_memory.import_memory(
                text, load, source=options.source, keep_file=options.keep_file
            )
        return _import_table(invocation, file, copy, options, load, command_line)


def _import_table(
    invocation: Invocation,
    file: Path,
    copy: "Copy",
    options: "ImportOptions",
    load: "Load",
    command_line: "CommandLine",
) -> "ImportReport":
    """A refusal ends in a command that would work."""
    from neotoma._importers import loader, refusals, rows

    client = invocation.client

    def load_start(plan: "Plan") -> "ImportReport":
        start = replace(plan, items=islice(plan.items, _ROWS_TRIED))
        return loader.load(client, start, dry_run=True)

    def rehearse(other: "ImportOptions") -> "ImportOptions":
        report = rows.import_table(client, copy, other, load_start, command_line)
        if report.rows < _ROWS_TRIED or other.set_aside:
            return other
        return replace(other, set_aside=rows.path_for_bad_rows(copy, other))

    try:
        return rows.import_table(client, copy, options, load, command_line)
    except NeotomaError as error:
        raise refusals.advised(error, options, rehearse, partial(command_line, file)) from None


def _command_line(context: typer.Context, file: Path, options: "ImportOptions") -> str:
    path = f"./{file}" if str(file).startswith("-") and str(file) != "-" else str(file)
    others = _typed(context, "include_erased", "dry_run", "as_json", "as_key", *_WHICH_SPACE)
    return shlex.join(["neotoma", "import", path, *options.as_arguments(), *others])


def _typed(context: typer.Context, *names: str) -> list[str]:
    """Those of these options that were given, as words for another command."""
    words = []
    for option in context.command.params:
        if option.name in names and (value := context.params[option.name]):
            words += [option.opts[0]] if value is True else [option.opts[0], str(value)]
    return words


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
    if report.rows_set_aside:
        say(f"{'Would set' if dry_run else 'Set'} aside {counted(report.rows_set_aside, noun)}:")
        for problem in report.problems:
            say(f"  {problem}")
        say(f"Once mended: {report.set_aside_command}")
    if report.left_out_as_erased:
        count = counted(report.left_out_as_erased, noun)
        say(f"Left out {count} about erased entities. --include-erased stores those again.")
    if report.sources_left_out:
        count = counted(len(report.sources_left_out), "source file")
        say(f"Did not keep {count}, which would bring back what was erased.")
    if report.observations_added and report.fields:
        say(f"Fields: {', '.join(report.fields)}")
    if report.observations_added and report.proposed_schema:
        fields = report.proposed_schema["fields"]
        types = ", ".join(f"{name}:{fields[name].get('type', 'any')}" for name in fields)
        say(f"{'Schema' if accept_schema else 'Proposed schema'}: {types}")
        if not accept_schema:
            say("These are not declared. --accept-schema declares them, and converts by that.")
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
