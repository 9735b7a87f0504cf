"""A file as people save it reads the same as a clean one, or gets a message. No server needed."""

from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from neotoma import NeotomaError
from tests.importers.reading import FIELDS, proposed, read

CLEAN = "id,name,price,due_date\n007,Zoë,1234.50,2026-04-03\n008,André,19.90,2026-04-25\n"
EXPECTED = [
    {"id": "007", "name": "Zoë", "price": Decimal("1234.50"), "due_date": date(2026, 4, 3)},
    {"id": "008", "name": "André", "price": Decimal("19.90"), "due_date": date(2026, 4, 25)},
]


def respelled(*pairs):
    text = CLEAN.replace(",", ";")
    for old, new in pairs:
        text = text.replace(old, new)
    return text


SAVED_AS = {
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    **{name: CLEAN.encode(name) for name in ("utf-16-le", "utf-32")},
    "utf-16-be with a mark": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " , "),
    "excel hint": "sep=;\n" + respelled(),
    "titles": "Open invoices\nExported, 1 May\n\n" + CLEAN,
    "padded title": "Open invoices,,,\n,,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("008", "id,name,price,due_date\n008"),
    "headings": respelled(("id;name;price;due_date", " ID;Name ;PRICE;Due Date")),
    "decimal commas": respelled(("1234.50", "1.234,50"), ("19.90", "19,90")),
    "grouped": respelled(("1234.50", "1,234.50")),
    "day first": respelled(("2026-04-03", "03/04/2026"), ("2026-04-25", "25.4.2026")),
    "month first": respelled(("2026-04-03", "4/3/2026"), ("2026-04-25", "4/25/2026 0:00")),
    "month names": respelled(("2026-04-03", "April 3rd, 2026"), ("2026-04-25", "25-Apr-2026")),
}


@pytest.mark.parametrize("variant", SAVED_AS)
def test_a_saved_file_reads_like_the_clean_one(variant):
    assert read(SAVED_AS[variant]) == EXPECTED


LISBON = ZoneInfo("Europe/Lisbon")
ELEVEN_UTC = datetime(2026, 5, 1, 11, tzinfo=UTC)


@pytest.mark.parametrize(
    ("field_type", "cell", "option", "setting", "value"),
    [
        ("decimal", "1.234", "decimal_mark", ",", 1234),
        ("decimal", "1,234", "decimal_mark", ",", Decimal("1.234")),
        ("integer", "1.000", "decimal_mark", ",", 1000),
        ("date", "03/04/2026", "date_order", "mdy", date(2026, 3, 4)),
        ("date", "25/04/26", "date_order", "dmy", date(2026, 4, 25)),
        ("timestamp", "2026-05-01 12:00 PM", "timezone", LISBON, ELEVEN_UTC),
    ],
)
def test_an_ambiguous_cell_names_the_option_that_settles_it(
    field_type, cell, option, setting, value
):
    text, fields = f"id;x\na;{cell}\n", {"x": {"type": field_type}}
    [problem] = read(text, fields)
    assert problem.startswith("row 2, column 'x': ")
    assert f"--{option.replace('_', '-')}" in problem
    assert read(text, fields, **{option: setting}) == [{"id": "a", "x": value}]


def test_a_column_with_both_conventions_settles_nothing():
    rows = read("due_date\n25/04/2026\n04/25/2026\n03/04/2026\n")
    assert rows[:2] == [{"due_date": date(2026, 4, 25)}] * 2
    assert "--date-order" in rows[2]


def test_another_column_may_show_the_convention():
    fields = FIELDS | {"count": {"type": "integer"}}
    assert read("price;count\n19,90;1.200\n", fields) == [
        {"price": Decimal("19.90"), "count": 1200}
    ]


def test_a_row_of_totals_is_not_taken_for_data_unasked():
    text = CLEAN + "Total,,1254.40,\n"
    assert read(text)[2].startswith("row 4: It looks like a total. Give --total-rows")
    assert read(text, total_rows="skip") == EXPECTED
    assert read(text, total_rows="keep")[2] == {"id": "Total", "price": Decimal("1254.40")}


def test_a_time_that_the_clocks_repeat_is_refused():
    [problem] = read("x\n2026-10-25 01:30\n", {"x": {"type": "timestamp"}}, timezone=LISBON)
    assert "The clocks changed" in problem


def test_quoted_cells_keep_their_text_and_rows_their_numbers():
    rows = read('id,note\r\na,"one, ""two""\r\nthree"\r\nb\r\n')
    assert rows[0] == {"id": "a", "note": 'one, "two"\r\nthree'}
    assert rows[1].startswith("row 3: It has 1 of")
    assert read("id,note\nb\n", allow_short_rows=True) == [{"id": "b"}]


def test_lists_are_split_only_when_asked():
    text, fields = 'id,tags\na,x; y\nb,"[""z""]"\n', {"tags": {"type": "list"}}
    assert [row["tags"] for row in read(text, fields)] == [["x; y"], ["z"]]
    assert [row["tags"] for row in read(text, fields, list_separator=";")] == [["x", "y"], ["z"]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"\xd0\xcf\x11\xe0", "Save it as CSV"),
        (b"PK\x03\x04", "not an xlsx workbook"),
        (b'id,note\na,"never closed\nb,x\n', "Row 2 is not valid CSV"),
        (b"Name,name\na,b\n", "columns 1 and 2 are both 'name'"),
    ],
)
def test_an_unreadable_file_is_explained(content, words):
    with pytest.raises(NeotomaError, match=words):
        read(content)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("name", ["Zoë", "dit«oui»", "US£net", "€5", "©®™"])
def test_a_short_file_is_not_taken_for_another_encoding(name, encoding):
    for end in ("", "\n"):  # One of the two has an even length, as UTF-16 does.
        assert read(f"name\n{name}{end}".encode(encoding)) == [{"name": name}]


@pytest.mark.parametrize("heading", ["#é", "№", "ชื่อ"])
def test_utf_8_is_utf_8_however_it_begins(heading):
    assert read(f"{heading}\na→b≤c\n", exact_headers=True) == [{heading: "a→b≤c"}]


def test_the_encoding_is_that_of_the_whole_file():
    data = ("name\n" + "Ann\n" * 5000 + "Zoë\n").encode("cp1252")
    assert read(data)[-1] == {"name": "Zoë"}
    with pytest.raises(NeotomaError, match="Line 5002 is not utf-8"):
        read(data, encoding="utf-8")
    with pytest.raises(NeotomaError, match="'hex' is not a text encoding"):
        read(data, encoding="hex")


def test_a_nul_is_the_fault_of_its_row_alone():
    good, bad = read('id;note\na;"x"\nb;\0\n')
    assert good == {"id": "a", "note": "x"}
    assert bad.startswith("row 3, column 'note'")


def test_a_very_long_cell_does_not_hide_the_delimiter():
    note = "a." * 100_000
    assert read(f"id;note\na;{note}\n") == [{"id": "a", "note": note}]


def test_a_tsv_file_is_split_at_its_tabs_whatever_else_it_holds():
    rows = read("a,b,c\td\n1,2,3\t4\n", name="export.tsv")
    assert rows == [{"a,b,c": "1,2,3", "d": "4"}]


def test_columns_are_mapped_and_ignored_whatever_their_case():
    text = 'Ref,Betrag,Intern\n007,"19,90",x\n'
    rows = read(text, mapping={"betrag": "price"}, ignored=["INTERN"])
    assert rows == [{"ref": "007", "price": Decimal("19.90")}]
    with pytest.raises(NeotomaError, match="--map: there is no column 'Preis'"):
        read(text, mapping={"Preis": "price"})
    with pytest.raises(NeotomaError, match="columns 1 and 2 are both 'ref'"):
        read(text, mapping={"Betrag": "ref"})


@pytest.mark.parametrize(
    ("cells", "field_type"),
    [
        (["1", "", "-20"], "integer"),
        (["1", "1.234,50"], "decimal"),
        *((["1", cell], "decimal") for cell in ("$12", "12-", "1.2E3", "+12.50", "(€ 3,50)")),
        (["1", "n/a", "-"], "integer"),
        (["n/a"], "text"),
        (["$1", "€2"], "text"),
        (["Yes", "false"], "boolean"),
        (["25.04.2026", "2026-04-03 00:00"], "date"),
        (["2026-04-03T10:00:00Z"], "timestamp"),
        (["2026-04-03T10:00:00Z", "2026-04-03"], "date_or_timestamp"),
        ([""], None),
        *(
            (["1", code], "text")
            for code in ("007", "1E5", "+4930123", "555 123 456", "4111111111111111", "2019-")
        ),
        (["192.168.100.200"], "text"),
        (["1.2.10"], "text"),
        (["1"] * 500 + ["many"], "text"),
    ],
)
def test_the_proposed_type_fits_every_cell_and_spoils_no_code(cells, field_type):
    text = "id;x\n" + "".join(f"1;{cell}\n" for cell in cells)
    assert proposed(text, key_columns=("id",)) == {"id": "text", "x": field_type}
