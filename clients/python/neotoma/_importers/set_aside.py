"""Saves a table's bad rows in a file that can be mended and imported.

CSV stays CSV and a workbook a workbook, so that each cell reads as it did. Records become JSON
Lines. A file that is there already may hold somebody's mending, so it is never replaced.
"""

import csv
import io
import os
from collections.abc import Container, Iterable
from decimal import Decimal
from pathlib import Path, PurePath

from neotoma._client.output_files import PRIVATE, Output
from neotoma._importers.files import bad_file
from neotoma._importers.refusals import unused_path
from neotoma._importers.tables import Parsed, Plain, Table, Unreadable


def usual_path(table: Table) -> Path:
    suffix = ".csv" if table.delimiter else ".xlsx" if table.header_row else ".jsonl"
    return unused_path(f"{PurePath(table.name).stem[:100]}-set-aside", suffix)


def set_aside(table: Table, path: Path, places: Container[str], *, dry_run: bool) -> None:
    rows = (cells for number, cells in table.rows() if table.place(number) in places)
    encode = _as_csv if table.delimiter else _as_xlsx if table.header_row else _as_json_lines
    content = encode(table, rows)
    if path.is_file() and path.read_bytes() == content:  # The import is being run again.
        return
    if os.path.lexists(path):
        problem = f"--set-aside: {path} exists, and is not replaced."
        raise bad_file(problem, set_aside=usual_path(table))
    with Output(path, overwrite=False, mode=PRIVATE) as output:
        output.begin()
        output.write(content)
        if not dry_run:
            output.commit()


def _as_csv(table: Table, rows: Iterable[list[str]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=table.delimiter or ",")
    writer.writerows([table.header, *rows])
    return text.getvalue().encode("utf-8-sig")  # Without the mark, Excel takes it for a code page.


def _as_json_lines(table: Table, rows: Iterable[list[str]]) -> bytes:
    from msgspec.json import Encoder

    pairs = (zip(table.header, cells, strict=True) for cells in rows)
    records = ({key: cell.value for key, cell in row if isinstance(cell, Parsed)} for row in pairs)
    return Encoder(decimal_format="number").encode_lines(records)


def _as_xlsx(table: Table, rows: Iterable[list[str]]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    book, content = Workbook(), io.BytesIO()
    sheet = book.worksheets[0]
    for number, cells in enumerate([table.header, *rows], start=1):
        for column, text in enumerate(cells, start=1):
            cell = sheet.cell(number, column)
            if isinstance(text, Unreadable):
                cell.value = "#VALUE!"
            elif isinstance(text, Plain):
                whole, point, fraction = text.removeprefix("-").partition(".")
                cell.value = Decimal(text)
                cell.number_format = f"0.{'0' * len(fraction)}" if point else "0" * len(whole)
            elif text:
                cell.value = ILLEGAL_CHARACTERS_RE.sub(lambda c: f"_x{ord(c[0]):04X}_", text)
                cell.data_type = "s"  # Never a formula.
    book.save(content)
    return content.getvalue()
