"""A refused import names a command that works, and bad rows can be set aside and mended."""

import io
import zipfile
from decimal import Decimal
from pathlib import Path

import openpyxl
import pytest

from neotoma import NeotomaError
from neotoma._importers import commands
from tests.importers.reading import read
from tests.importers.shell import commands_in, suggested

pytestmark = pytest.mark.one_engine

# The file, the options given, and those of the command that is suggested, after --type.
REFUSED = {
    "no ID": ("memo\nBus\nBus\n", "", "--key-rows"),
    "an ID": ("ID,memo\n1,Bus\n2,Bus\n", "", "--key-column ID"),
    "an ID that repeats": ("ID,memo\n1,Bus\n1,Tea\n", "", "--key-rows"),
    "a misspelt column": ("Ref No,x\n1,a\n", "--key-column refn", "--key-column Ref No"),
    "several things at once": (
        "date,amount,x\n3/4/26 10:00,1.200,a\n25/4/26 11:00,2\nTotal,3,\n",
        "",
        "--key-rows --allow-short-rows --total-rows skip --decimal-mark . --date-order dmy"
        " --timezone UTC",
    ),
    "an option of no use": ("id\n1\n", "--sheet May --key-rows", "--key-rows"),
    "two arrays": (
        '{"a": [{"n": 1}], "b": [{"n": 2}, {"n": 3}]}',
        "--format json",
        "--key-rows --format json --sheet b",
    ),
    "two names for a field": ("Memo,memo\na,b\n", "--key-rows", "--key-rows --map memo=memo_2"),
    "a list for one value": ("memo,memo\na,b\n", "--key-rows", "--key-rows --map memo=memo_list"),
    "a placeholder for a key": (
        "id,x\n1,a\nN/A,b\n",
        "--key-column id",
        "--key-column id --set-aside Ann's $export-set-aside.csv",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_ends_in_a_command_that_works(cli, space, saved, case):
    text, given, expected = REFUSED[case]
    arguments = suggested(cli.error("import", saved(text), "--type", "transaction", *given.split()))
    assert " ".join(arguments[4:]) == expected
    assert (space.info().position, len(list(Path().iterdir()))) == (0, 1)
    assert cli.json(*arguments)["observations_added"]


def test_the_command_keeps_the_other_options_and_says_what_it_assumes(cli, space, saved):
    name = saved("when\n03/04/2026\n", "-Day Trips.csv")
    refusal = cli.error("import", f"./{name}", "--accept-schema", "--space", space.session.space)
    assert "if the type is to be day_trips" in refusal
    assert "months come before days" in refusal
    arguments = suggested(refusal)
    assert arguments[-2:] == ["--space", space.session.space]
    assert cli.json(*arguments)["observations_added"] == 1


def test_no_command_is_offered_that_would_not_work(cli, space, saved):
    arguments = ("import", saved("amount\nmuch\n"), "--type", "transaction", "--key-rows")
    assert "would work" not in cli.error(*arguments)


def test_rows_beyond_the_trial_cannot_spoil_the_command(cli, space, saved, monkeypatch):
    monkeypatch.setattr(commands, "_ROWS_TRIED", 2)
    name = saved("x,amount\na,1\nb,2\nc,much\n")
    report = cli.json(*suggested(cli.error("import", name, "--type", "transaction")))
    assert (report["observations_added"], report["rows_set_aside"]) == (2, 1)


def test_of_several_sheets_the_fullest_is_suggested(cli, space, saved):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    parts = book.create_sheet("Parts 2026")
    for row in (["id", "n"], ["a", 1]):
        parts.append(row)
    book.save("stock.xlsx")
    arguments = suggested(cli.error("import", "stock.xlsx", "--type", "part", "--key-rows"))
    assert arguments[-2:] == ["--sheet", "Parts 2026"]


def test_a_strict_schema_may_accept_new_columns(cli, space, saved):
    space.define_schema("part", {"id": "text"}, strict=True)
    refusal = cli.error("import", saved("id,n\na,1\n"), "--type", "part", "--key-column", "id")
    assert suggested(refusal)[-1] == "--accept-schema"


def test_bad_rows_are_set_aside_mended_and_imported(cli, space, saved):
    space.define_schema(
        "part", {"n": {"type": "integer", "minimum": 0}, "name": {"required": True}}
    )
    bad = ["b;Zoë;x", "c;;2", *(f"low{number};L;-1" for number in range(150))]
    name = saved("\n".join(["Parts", "id;name;n", "a;A;1", *bad, "z;Z;3"]).encode("cp1252"))
    arguments = ("import", name, "--type", "part", "--key-column", "id", "--set-aside", "bad.csv")
    assert "Would set aside 152 rows" in cli.text(*arguments, "--dry-run")
    assert not Path("bad.csv").exists()
    report = cli.json(*arguments)
    assert (report["rows"], report["observations_added"], report["rows_set_aside"]) == (154, 2, 152)
    assert report["problems"][0] == "row 4, column 'n': 'x' is not a number."
    kept = Path("bad.csv").read_text("utf-8-sig")
    assert kept.splitlines() == ["id;name;n", *bad]
    assert cli.json(*arguments)["already_imported"] == 2

    saved(kept.replace(";x", ";7").replace(";;", ";C;").replace("-1", "1"), "bad.csv")
    assert "bad.csv exists, and is not replaced" in cli.error(*arguments)
    [mending] = commands_in(report["set_aside_command"])
    assert cli.json(*mending)["observations_added"] == 152
    assert space.lookup("b")[0].provenance["n"].source == name


def test_mended_rows_are_read_by_the_conventions_of_their_file(cli, space, saved):
    name = saved("date,amount\n25/04/2026,1\n03/04/2026,much\n")
    options = ("--type", "transaction", "--key-rows", "--set-aside", "bad.csv")
    [mending] = commands_in(cli.json("import", name, *options)["set_aside_command"])
    saved("date,amount\n03/04/2026,2\n", "bad.csv")
    cli.text(*mending)
    assert [each.fields["date"].month for each in space.list("transaction")] == [4, 4]


def test_markdown_is_not_taken_for_a_table():
    with pytest.raises(NeotomaError, match="The file is Markdown"):
        read("# Plans\n\nSail, row\n", name="plans.md")


def test_what_is_set_aside_from_other_formats_reads_as_it_did(cli, space, saved):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in (["id", "price", "note"], ["a", 1, "x"], [None, 1.234, "=1+1"]):
        book.active.append(row)
    book.active["C3"].data_type = "s"
    book.save(content)
    records = '[{"id": "a"}, {"price": 1.234, "note": "=1+1"}]'
    for name in (saved(content.getvalue(), "a.xlsx"), saved(records, "b.json")):
        arguments = suggested(cli.error("import", name, "--type", "part", "--key-column", "id"))
        cli.text(*arguments)
        rows = read(Path(arguments[-1]).read_bytes(), name=arguments[-1])
        assert rows == [{"price": Decimal("1.234"), "note": "=1+1"}]


def zipped(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in names:
            archive.writestr(name, "")
    return content.getvalue()


OTHER_KINDS = {
    "a PDF": b"%PDF-1.7\n",
    "gzip": b"\x1f\x8b\x08\x00",
    "a picture": b"\x89PNG\r\n\x1a\n",
    "a SQLite database": b"SQLite format 3\0",
    "a ZIP archive": zipped("Connections.csv"),
    "a Word document": zipped("[Content_Types].xml", "word/document.xml"),
    "an OpenDocument file": zipped("META-INF/manifest.xml"),
    "a web page": b"\n<!DOCTYPE html>\n<table>",
    "XML": b'<?xml version="1.0"?>\n<a/>',
    "an OFX statement": b"OFXHEADER:100\n",
}


@pytest.mark.parametrize("kind", OTHER_KINDS)
def test_a_file_of_another_kind_is_refused_by_its_name(kind):
    with pytest.raises(NeotomaError, match=f"The file is .*{kind}"):
        read(OTHER_KINDS[kind], name="export.csv")
