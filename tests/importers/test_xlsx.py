"""Workbooks, read without a server."""

import io
import re
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pytest

from neotoma import NeotomaError
from neotoma._importers import workbooks
from tests.importers.reading import read


def workbook(*rows, formats=(), merged=(), other_sheet=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell, number_format in dict(formats).items():
        book.active[cell].number_format = number_format
    for cells in merged:
        book.active.merge_cells(cells)
    book.create_sheet("Blank")
    if other_sheet:
        book.create_sheet("May").append(["n"])
        book["May"].append([5])
        book["May"].sheet_state = other_sheet
    saved = io.BytesIO()
    book.save(saved)
    return saved.getvalue()


def with_sheet_xml(content, pattern, replacement):
    edited = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(edited, "w") as new:
        for name in old.namelist():
            part = old.read(name)
            if name.endswith("sheet1.xml"):
                part, count = re.subn(pattern, replacement, part)
                assert count
            new.writestr(name, part)
    return edited.getvalue()


def test_a_sheet_reads_like_its_csv_export():
    content = workbook(
        ["Open invoices"],
        [],
        ["ID", " Price", "Due Date", "Paid"],
        [7, 19.9, date(2026, 4, 3), True],
        ["008", 0.1 + 0.2, "25.04.2026"],
        formats={"A4": "000", "B4": '#,##0.00 "€"'},
    )
    text = "id,price,due_date,paid\n007,19.90,2026-04-03,true\n008,0.3,2026-04-25,\n"
    assert repr(read(content)) == repr(read(text))
    assert read(content, {})[0] == read(text, {})[0]


def test_a_number_is_never_ambiguous_nor_rounded_by_its_format():
    content = workbook(["price"], [1.234], ["1.234"], formats={"A2": "0.0"})
    number, text = read(content)
    assert number == {"price": Decimal("1.234")}
    assert text.startswith("row 3, column 'price': '1.234' may be")


def test_a_time_needs_its_zone():
    content = workbook(["at"], [datetime.fromisoformat("2026-05-01 09:30")])
    fields = {"at": {"type": "timestamp"}}
    assert "--timezone" in read(content, fields)[0]
    assert read(content, fields, timezone=UTC) == [{"at": datetime(2026, 5, 1, 9, 30, tzinfo=UTC)}]


def test_errors_and_formulas_without_a_result_are_not_taken_for_empty_cells():
    content = workbook(["id", "x"], ["a", "#N/A"], ["b", "=1+1"])
    error, formula = read(content)
    assert error == "row 2, column 'x': It holds the error #N/A."
    assert formula.startswith("row 3, column 'x': Its formula has no stored result.")
    assert read(content, ignored=["x"]) == [{"id": "a"}, {"id": "b"}]
    calculated = with_sheet_xml(content, rb"<v ?/>|<v></v>", b"<v>2</v>")
    assert read(calculated)[1] == {"id": "b", "x": "2"}


def test_a_cell_that_is_merged_downwards_belongs_to_each_of_its_rows():
    content = workbook(["id", "team"], ["a", "red"], ["b"], ["c"], merged=["B2:B3"])
    assert [row.get("team") for row in read(content)] == ["red", "red", None]


def test_understated_dimensions_drop_nothing():
    content = workbook(["id", "x"], ["a", "1"], ["b", "2"])
    assert read(with_sheet_xml(content, rb'ref="A1:B3"', b'ref="A1:A2"')) == read(content)


def test_one_of_several_sheets_must_be_named():
    assert read(workbook(["n"], [1], other_sheet="hidden")) == [{"n": "1"}]
    content = workbook(["n"], [1], other_sheet="visible")
    assert read(content, sheet="may") == [{"n": "5"}]
    with pytest.raises(NeotomaError, match=r"'Sheet, May'. Name one with --sheet"):
        read(content)
    with pytest.raises(NeotomaError, match="sheets are 'Sheet, Blank, May'"):
        read(content, sheet="June")


def test_a_damaged_or_oversized_workbook_is_explained(monkeypatch):
    content = workbook(["n"], [1])
    for damaged in (content[:-200], with_sheet_xml(content, rb"</sheetData>", b"")):
        with pytest.raises(NeotomaError, match="is damaged"):
            read(damaged)
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(NeotomaError, match="unpacks to over"):
        read(content)
