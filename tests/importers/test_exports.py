"""Tables as products export them: without IDs, with gaps, and with their own headings."""

from datetime import date
from decimal import Decimal

import pytest

from tests.importers.reading import read

STATEMENT = "Date,Memo,Amount\n2026-05-04,Bus,-3.10\n2026-05-04,Bus,-3.10\n2026-05-05,Tea,-2.00\n"


def values(space, entity_type, *fields):
    rows = (tuple(map(each.fields.get, fields)) for each in space.list(entity_type))
    return sorted(rows, key=str)


def test_equal_rows_stay_apart_and_an_overlap_adds_only_what_is_new(cli, space, saved):
    def added(text, name, *options):
        arguments = ("import", saved(text, name), "--type", "transaction", "--key-rows", *options)
        return cli.json(*arguments)["observations_added"]

    assert [added(STATEMENT, "may.csv") for _ in range(2)] == [3, 0]
    later = "AMOUNT;memo;Date;Balance\n" + "-2.00;Tea;2026-05-05;9\n" * 2 + "-3.10;Bus;2026-05-04;1"
    assert added(later, "june.csv", "--ignore", "Balance") == 1
    assert values(space, "transaction", "memo") == [("Bus",)] * 2 + [("Tea",)] * 2


@pytest.mark.one_engine
def test_the_keys_that_an_import_makes_never_change(cli, space, saved):
    arguments = ("import", saved('Site,N\na|b,c\na,b|c\n"a",\n'), "--type")
    cli.text(*arguments, "joined", "--key-column", "site", "--key-column", "n")
    assert sorted(each.keys[0] for each in space.list("joined")) == [r"b\|c|a", r"c|a\|b", "|a"]
    swapped = cli.json(*arguments, "joined", "--key-column", "n", "--key-column", "site")
    assert swapped["observations_added"] == 0
    cli.text("import", saved("Site,N\na,1\n"), "--type", "hashed", "--key-rows")
    assert [each.keys for each in space.list("hashed")] == [
        ["row-831608ee23dcf6c6216f952e69001f57-1"]
    ]


def test_rows_that_share_an_entity_and_disagree_are_counted_and_named(cli, space, saved):
    text = "id,gate,tags\na,1,x\nb,2,\na,3,y\nb,2,\nc,4,x\nc,4,y\n"
    report = cli.json("import", saved(text), "--type", "task", "--key-column", "id")
    assert report["rows_disagreeing"] == 2
    assert "as with row 2, row 4 on 'gate'. " in report["notes"][-1]


def test_address_books_fill_the_usual_fields_and_a_placeholder_is_nobody(cli, space, saved):
    text = (
        "First Name,Last Name,E-mail 1 - Value,Mobile Phone,Company,Birthday\n"
        "Kim,Roe,kim@a.example ::: k@b.example,555-1,Kiln,--11-30\n"
        "Kim,Roe,roe@c.example,,N/A,1988-01-31\n"
        "Nan,,N/A,,,0/0/00\n"
    )
    printed = cli.text("import", saved(text), "--type", "contact")
    assert "'--11-30' in row 2 had no year, and went to birthday_original" in printed
    fields = ("email", "name", "phone", "employer", "birthday", "birthday_original")
    assert values(space, "contact", *fields) == [
        ("kim@a.example", "Kim Roe", "555-1", "Kiln", None, "--11-30"),
        ("roe@c.example", "Kim Roe", None, None, date(1988, 1, 31), None),
        (None, "Nan", None, None, None, None),
    ]
    report = cli.json("import", saved("name,email\nAl,n/a\nBo,n/a\n"), "--type", "contact")
    assert report["entities_created"] == 2
    assert report["notes"] == [
        "Column 'email': 'n/a' in row 2, and 1 more cell, stood for no value."
    ]


def test_a_repeated_heading_is_a_list(cli, space, saved):
    text = "Key,Label,Label,Label\nA-1,red,,big\nA-2,,old,\n"
    printed = cli.text("import", saved(text), "--type", "issue", "--key-column", "Key")
    assert "The 3 columns 'Label' make one list" in printed
    assert values(space, "issue", "label") == [(["old"],), (["red", "big"],)]


def test_amounts_as_people_write_them_can_be_compared(cli, space, saved):
    text = "id,total\na,900.50\nb,n/a\nc,$12\nd,12-\ne,1.2E3\n"
    printed = cli.text("import", saved(text), "--type", "sale", "--key-rows", "--accept-schema")
    assert "read '$12' as 12, '12-' as -12, '1.2E3' as 1200." in printed
    assert "'n/a' in row 3 stood for no value" in printed
    large = cli.lines("list", "sale", "--where", "total>100")
    assert sorted(line["fields"]["id"] for line in large) == ["a", "e"]


@pytest.mark.parametrize(
    "cell", ["-$1,234.50", "$-1,234.50", "($1,234.50)", "-1.234,50 €", "EUR 1234.5-", "1234,50- kr"]
)
def test_a_currency_may_stand_on_either_side_of_a_sign(cell):
    assert read(f"id;price\na;{cell}\n") == [{"id": "a", "price": Decimal("-1234.5")}]


def test_two_currencies_need_a_column_that_tells_them_apart():
    assert "is in €, but an earlier row is in $" in read("price\n$1\n€2\n")[1]
    assert read("price,Currency\n$1,USD\n€2,EUR\n")[1] == {"price": 2, "currency": "EUR"}


def test_new_columns_of_a_known_type_are_proposed_too(cli, space, saved):
    text = "id,amount,fee,seats\na,25.00,1.50,1\nb,9.00,0.30,2\nc,1.00,0.10,some\n"
    options = ("--type", "transaction", "--key-column", "id", "--accept-schema")
    report = cli.json("import", saved(text), *options)
    assert list(report["proposed_schema"]["fields"]) == ["id", "fee", "seats"]
    assert report["notes"] == ["Column 'seats' is proposed as text, because row 4 holds 'some'."]
    [line] = cli.lines("list", "transaction", "--where", "fee>1")
    assert line["fields"]["id"] == "a"
    assert cli.json("import", saved(text), *options)["revert_command"] is None
