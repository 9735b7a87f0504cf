"""Reads one sheet of an Excel workbook, as the cells that its CSV export would have.

Numbers and dates come in the plain spelling, whatever the workbook's locale.
"""

import pickle
import re
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice, repeat
from typing import IO, Any

import openpyxl
from openpyxl.styles.numbers import is_datetime
from openpyxl.utils.cell import column_index_from_string

from neotoma._importers.files import CHUNK_BYTES, Copy, bad_file
from neotoma._importers.tables import (
    SAMPLE_ROWS,
    ImportOptions,
    Plain,
    Row,
    Table,
    Unreadable,
    under_header,
)
from neotoma._protocol.errors import excerpt

MAX_UNPACKED_BYTES = 1024**3

# What openpyxl raises for a file that is not the workbook that it expects.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(LookupError, SyntaxError, TypeError, ValueError),
)
# By a part that each holds.
_OTHER_ARCHIVES = {
    "word/document.xml": "a Word document, not a table.",
    "ppt/presentation.xml": "a PowerPoint presentation, not a table.",
    "xl/workbook.bin": "a binary workbook (.xlsb). Save it as xlsx.",
    "META-INF/manifest.xml": "an OpenDocument file, such as .ods. Save it as xlsx.",
    "Index/Document.iwa": "from Numbers or Pages. Export it as xlsx.",
    "": "a ZIP archive. Unpack it, and import what it holds.",
}
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_MERGED = re.compile(rb"""mergeCell ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})["']""")
_ZEROS = re.compile(r"0+(-0+)*")
_DECIMAL_PLACES = re.compile(r"[^.%]*0\.(0+)[^%E]*")
_ESCAPE = re.compile(r"_x(00[01][0-9A-F])_")
_UNCALCULATED = "Its formula has no stored result. Open the workbook in a spreadsheet, and save it."


@contextmanager
def open_xlsx(file: Copy, options: ImportOptions) -> Iterator[Table]:
    # Parsing a sheet is slow, so it is done once.
    with tempfile.TemporaryFile() as spool:
        try:
            with warnings.catch_warnings(action="ignore"):  # Of styles and other parts not read.
                title, width = _spool_sheet(file, options.sheet, spool)
        except _DAMAGE as error:
            raise bad_file(f"This is not an xlsx workbook, or is damaged ({error}).") from None
        end = spool.tell()

        def grid() -> Iterator[Row]:
            position = 0
            while position < end:
                spool.seek(position)
                number, cells = pickle.load(spool)
                position = spool.tell()
                yield number, cells + [""] * (width - len(cells))

        # Two sheets of one workbook are two sources, lest each seem to have changed the other.
        yield under_header(f"{file.name}#{title}" if options.sheet else file.name, grid, options)


def _spool_sheet(file: Copy, wanted: str | None, spool: IO[bytes]) -> tuple[str, int]:
    """Returns the sheet's title and its width."""
    archive = zipfile.ZipFile(file.open())
    if "xl/workbook.xml" not in (parts := archive.namelist()):
        for part, what in _OTHER_ARCHIVES.items():
            if part in parts or not (part or "[Content_Types].xml" in parts):
                raise bad_file(f"The file is {what}")
    if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise bad_file("The workbook unpacks to over 1 GiB. Save the sheet as CSV.")
    sheet = _chosen_sheet(_sheets(file, data_only=True), wanted)
    has_formulas, merged_down = _scan(archive.open(sheet._worksheet_path))
    # openpyxl shows either results or formulas, and a missing result looks like an empty cell.
    formulas = _sheets(file, data_only=False)[sheet.title].rows if has_formulas else repeat(())
    width = 0
    carried: dict[int, tuple[int, str]] = {}
    for number, (row, formula_row) in enumerate(zip(sheet.rows, formulas, strict=False), start=1):
        cells = list(map(_text, row))
        for index, cell in enumerate(formula_row):
            if cell.data_type == "f" and row[index].value is None and row[index].data_type == "n":
                cells[index] = Unreadable(_UNCALCULATED)
        if not any(cells):
            continue
        for index, (last_row, text) in carried.items():
            if number <= last_row:
                cells += [""] * (index + 1 - len(cells))
                cells[index] = text
        for index, last_row in merged_down.get(number, ()):
            carried[index] = last_row, cells[index] if index < len(cells) else ""
        while cells and not cells[-1]:
            cells.pop()
        width = max(width, len(cells))
        pickle.dump((number, cells), spool)
    return sheet.title, width


def _sheets(file: Copy, *, data_only: bool) -> dict[str, Any]:
    book: Any = openpyxl.load_workbook(file.open(), read_only=True, data_only=data_only)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs understate them, which would cut the sheet short.
    return {sheet.title: sheet for sheet in book.worksheets}


def _chosen_sheet(sheets: dict[str, Any], wanted: str | None) -> Any:
    if wanted is not None:
        for title, sheet in sheets.items():
            if title.strip().casefold() == wanted.strip().casefold():
                return sheet
        problem = f"--sheet: the workbook's sheets are {excerpt(', '.join(sheets), 400)}."
        raise bad_file(problem, sheet=None)
    filled = [
        title
        for title, sheet in sheets.items()
        if any(value is not None for row in sheet.values for value in row)
    ]
    titles = [title for title in filled if sheets[title].sheet_state == "visible"] or filled
    if not titles:
        raise bad_file("The file is empty.")
    if len(titles) > 1:
        listed = excerpt(", ".join(titles), 400)
        problem = f"The workbook has several sheets: {listed}. Name one with --sheet."
        fullest = max(titles, key=lambda title: _cells_at_top(sheets[title]))
        raise bad_file(problem, f"you want {excerpt(fullest)}", sheet=fullest)
    return sheets[titles[0]]


def _cells_at_top(sheet: Any) -> int:
    return sum(value is not None for row in islice(sheet.values, SAMPLE_ROWS) for value in row)


def _scan(xml: IO[bytes]) -> tuple[bool, dict[int, set[tuple[int, int]]]]:
    """What openpyxl does not tell of a sheet that it streams: whether it has formulas, and, by
    first row, the column's index and the last row of each cell that is merged downwards."""
    has_formulas, window = False, b""
    merged: dict[int, set[tuple[int, int]]] = {}
    while chunk := xml.read(CHUNK_BYTES):
        window = window[-64:] + chunk
        has_formulas = has_formulas or bool(_FORMULA.search(window))
        for column, first_row, last_row in _MERGED.findall(window):
            index = column_index_from_string(column.decode()) - 1
            merged.setdefault(int(first_row), set()).add((index, int(last_row)))
    return has_formulas, merged


def _text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case str() if cell.data_type == "e":
            return Unreadable(f"It holds the error {value}.")
        case str():
            return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), value).strip()
        case bool():
            return str(value).lower()
        case datetime() if value.time() == time() and is_datetime(cell.number_format) == "date":
            return value.date().isoformat()
        case date() | time():
            return value.isoformat()
        case timedelta():
            minutes, seconds = divmod(round(abs(value).total_seconds()), 60)
            sign = "-" if value < timedelta() else ""
            return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return _number(value, cell.number_format)


def _number(value: float, number_format: str) -> str:
    """With the zeros that its format shows. A format never rounds it."""
    # Excel keeps 15 digits. Those beyond are the noise of binary arithmetic.
    digits = f"{Decimal(value if isinstance(value, int) else f'{value:.15g}'):f}"
    pattern = number_format.partition(";")[0].replace("\\", "")
    if digits.isdigit() and _ZEROS.fullmatch(pattern):  # Such as a postcode.
        digits = digits.zfill(pattern.count("0"))
        if "-" in pattern and len(digits) == pattern.count("0"):
            return pattern.replace("0", "{}").format(*digits)
    elif places := _DECIMAL_PLACES.fullmatch(pattern):
        whole, _, fraction = digits.partition(".")
        digits = f"{whole}.{fraction.ljust(len(places[1]), '0')}"
    return Plain(digits)
