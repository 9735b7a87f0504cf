"""Which format a table is in, and the readers of CSV and JSON.

CSV and TSV are read as people save them: with any common delimiter, and under any titles. In JSON
and JSON Lines each object is a row, and each key that any of them has is a column.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import PurePath
from typing import Any

from neotoma._documents.values import parse_json
from neotoma._importers.address_books import read_vcards
from neotoma._importers.calendars import read_calendar
from neotoma._importers.files import Copy, Text, bad_file
from neotoma._importers.parquet import read_parquet
from neotoma._importers.refusals import Remedy, refusal
from neotoma._importers.tables import (
    ImportOptions,
    Records,
    Row,
    Table,
    has_all,
    table_of_records,
    under_header,
)
from neotoma._protocol.errors import excerpt
from neotoma._protocol.limits import MAX_WRITE_BYTES

_FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    ".json": "json",
    ".csv": "csv",
}
_FORMATS_BY_START = {"BEGIN:VCARD": "vcard", "BEGIN:VCALENDAR": "ical"}
# Text that would pass for a table of one column.
_NOT_TABLES = {
    r"OFXHEADER|(<\?xml[^>]*>\s*)?<\??OFX": "an OFX statement. Download it as CSV.",
    r"!Type:": "a QIF statement. Download it as CSV.",
    r"<(!doctype html|html|head|meta|body|table)\b": "a web page. Save its table as CSV.",
    r"<\?xml": "XML. Convert it to CSV or JSON.",
    r"\{\\rtf": "an RTF document, not a table.",
    r"From \S+ +\w{3} \w{3} ": "a mailbox, not a table.",
}
# The options that only some formats have a use for.
_FORMATS_BY_OPTION = {
    "sheet": ("xlsx", "json", "ical"),
    "delimiter": ("csv", "tsv"),
    "header_row": ("csv", "tsv", "xlsx"),
}


_DELIMITERS = (",", ";", "\t", "|")
_SAMPLE_CHARACTERS = 64 * 1024
_LONG_RUN = re.compile(r'([^,;\t|"\n]{32})[^,;\t|"\n]+')
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


# A document is parsed whole, and takes about ten times its size. JSON Lines is read line by line.
MAX_DOCUMENT_BYTES = 64 * 1024 * 1024


@contextmanager
def open_table(file: Copy, options: ImportOptions) -> Iterator[Table]:
    if options.format == "xlsx" or (not options.format and file.open().read(4) == b"PK\x03\x04"):
        from neotoma._importers.workbooks import open_xlsx  # openpyxl is slow to load.

        _check_options("xlsx", options)
        with open_xlsx(file, options) as table:
            yield table
        return
    if options.format == "parquet" or (not options.format and _is_parquet(file)):
        _check_options("parquet", options)
        yield read_parquet(file)
        return
    text = Text(file, options.encoding)
    name = options.format or _likely_format(text)
    _check_options(name, options)
    match name:
        case "vcard":
            yield read_vcards(text)
        case "ical":
            yield read_calendar(text, options)
        case "json" | "jsonl":
            yield _read_json(text, options, is_lines=name == "jsonl")
        case _:
            yield _read_csv(text, options, "\t" if name == "tsv" else None)


def _is_parquet(file: Copy) -> bool:
    """A heading too may begin with PAR1."""
    return bool(re.match(rb"PAR1[\0-\x08\x0e-\x1f]", file.open().read(5)))


def _likely_format(text: Text) -> str:
    start = text.start(4096)
    if announced := _FORMATS_BY_START.get(start.strip().partition("\n")[0].strip().upper()):
        return announced
    for pattern, what in _NOT_TABLES.items():
        if re.match(pattern, start.lstrip(), re.IGNORECASE):
            raise bad_file(f"The file is {what}")
    suffix = PurePath(text.file.name).suffix.lower()
    if suffix in (".md", ".markdown"):
        advice = "To store its text, import it without options."
        raise bad_file(f"The file is Markdown, not a table. {advice}")
    named = _FORMATS_BY_SUFFIX.get(suffix)
    if named == "tsv" and "\t" not in start:
        return "csv"
    first = start.lstrip("\ufeff \t\n")[:1]
    if named == "jsonl" and first == "[":
        return "json"
    return named or ("json" if first in ("{", "[") else "csv")


def _check_options(name: str, options: ImportOptions) -> None:
    for option, formats in _FORMATS_BY_OPTION.items():
        if getattr(options, option) is not None and name not in formats:
            problem = f"The file is read as {name}, which has no use for it."
            advice = f"{problem} --format chooses another."
            raise refusal(Remedy(options.flag(option), advice, "INVALID_REQUEST", {option: None}))


def _read_csv(text: Text, options: ImportOptions, usual_delimiter: str | None) -> Table:
    given = options.delimiter
    if given is not None and (len(given) != 1 or given in '"\r\n '):
        raise bad_file("The delimiter must be one character, and not a quote or a space.")
    delimiter = given or _hinted_delimiter(text) or usual_delimiter or _likely_delimiter(text)
    table = under_header(text.file.name, lambda: _csv_rows(text, delimiter), options)
    table.notes.extend(text.notes)
    return replace(table, delimiter=delimiter)


def _hinted_delimiter(text: Text) -> str | None:
    hint = _EXCEL_HINT.fullmatch(text.start(20).partition("\n")[0])
    return hint[1] if hint and hint[1] in _DELIMITERS else None


def _likely_delimiter(text: Text) -> str:
    """By CleverCSV, since `csv.Sniffer` is misled by titles and footers."""
    from clevercsv import Detector  # Slow to load.

    # It refuses NUL, and takes minutes over a long word.
    sample = _LONG_RUN.sub(r"\1", text.start(_SAMPLE_CHARACTERS).replace("\0", ""))
    dialect = Detector().detect(sample, _DELIMITERS)
    return (dialect and dialect.delimiter) or ","  # A single column shows none.


def _csv_rows(text: Text, delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_WRITE_BYTES))
    number = 0
    lines = text.lines(keep_ends=True)
    first = next(lines, "").lstrip("\ufeff")
    reader = csv.reader(
        chain([] if _EXCEL_HINT.fullmatch(first) else [first], lines),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for number, padded in enumerate(reader, start=1):
            cells = list(map(str.strip, padded))
            if any(cells) and cells != ["\x1a"]:  # DOS programs end a file with Ctrl-Z.
                yield number, cells
    except csv.Error as error:
        advice = 'Look for a stray quote; inside a quoted cell, a quote is written "".'
        raise bad_file(f"Row {number + 1} is not valid CSV ({error}). {advice}") from None


def _read_json(text: Text, options: ImportOptions, *, is_lines: bool) -> Table:
    file, notes = text.file, list(text.notes)
    if is_lines or _has_an_object_per_line(text):
        return table_of_records(file.name, lambda: json_lines(text), "line", notes)
    if file.size_bytes > MAX_DOCUMENT_BYTES:
        advice = "Turn it into JSON Lines, which may be of any size: jq -c '.[]'"
        raise bad_file(f"A JSON document may take {MAX_DOCUMENT_BYTES // 2**20} MiB. {advice}")
    if not (whole := "".join(text.lines()).lstrip("\ufeff")).strip():
        raise bad_file("The file is empty.")
    try:
        document = parse_json(whole)
    except ValueError as error:
        raise bad_file(str(error)) from None
    records = _records_in(document, options, notes)
    return table_of_records(file.name, lambda: enumerate(records, start=1), "record", notes)


def json_lines(text: Text) -> Records:
    for number, line in _lines(text):
        try:
            yield number, parse_json(line)
        except ValueError as error:
            problem = str(error).replace(" at line 1, column ", " at column ")
            raise bad_file(f"Line {number}: {problem}") from None


def _lines(text: Text) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.lines(), start=1):
        # Each of several files that were joined may have brought a byte-order mark.
        if filled := line.strip("\ufeff\x1a \t\n"):
            yield number, filled


def _has_an_object_per_line(text: Text) -> bool:
    first_two = [line for _, line in islice(_lines(text), 2)]
    with suppress(ValueError):
        return len(first_two) == 2 and isinstance(parse_json(first_two[0]), dict)
    return False


def _records_in(document: Any, options: ImportOptions, notes: list[str]) -> list[Any]:
    """An array, an object that wraps one as APIs do, or a single object."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    arrays: dict[str, list[Any]] = {
        name: member
        for name, member in document.items()
        if isinstance(member, list) and all(isinstance(record, dict) for record in member)
    }
    listed = excerpt(", ".join(arrays), 400)
    if options.sheet is not None:
        if options.sheet not in arrays:
            raise bad_file(
                f"--records: the arrays of objects in the file are {listed}.", sheet=None
            )
        return arrays[options.sheet]
    named = options.named_columns
    filled = [name for name in arrays if arrays[name]]
    is_wrapper = filled or (arrays and len(arrays) == len(document))
    if not is_wrapper or (named and has_all((0, list(document)), named)):
        return [document]
    if len(filled) > 1:
        longest = max(filled, key=lambda name: len(arrays[name]))
        raise bad_file(
            f"The file has several arrays of objects: {listed}. Name one with --records.",
            f"you want {excerpt(longest)}",
            sheet=longest,
        )
    name = next(iter(filled or arrays))
    notes.append(f"Took the records in {excerpt(name)}, and nothing around them.")
    return arrays[name]
