"""JSON Lines and CSV."""

import csv
import io
import json
import re
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from neotoma import Client, facts
from neotoma.operations import snapshot_exports
from tests.proofs.owners import *  # noqa: F403

FORMULAS = [
    "=1+1",
    "+1",
    "-1",
    "@SUM(A1)",
    "\tx",
    "\rx",
    '"=1',
    " =1",
    "\ufeff=1",
    "\uff1d1",
    "'=1",
]


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


@pytest.mark.one_engine
def test_values_are_exact(owner, cli, tmp_path):
    expected = {
        "big": (9007199254740993, "9007199254740993"),
        "price": (Decimal("-19.90"), "-19.90"),
        "tiny": (Decimal("0.00000001"), "0.00000001"),
        "ratio": (0.1 + 0.2, "0.30000000000000004"),
        "paid": (False, "false"),
        "due": (date(2026, 3, 4), "2026-03-04"),
        "at": (datetime(2026, 3, 4, 5, 6, 7, 8, UTC), "2026-03-04T05:06:07.000008Z"),
        "memo": ('a, "b"; c\r\n渡辺 - d', 'a, "b"; c\r\n渡辺 - d'),
        "tags": (["=x", {"n": 1}], '["=x", {"n": 1}]'),
        "gone": (None, ""),
    }
    bill = owner.store("bill", {name: pair[0] for name, pair in expected.items()}, key="a")
    owner.delete(owner.store("bill", {"other": 1}, key="b").entity_id)
    owner.store("item", {"n": 1}, key="c")
    assert "1 entity" in cli.text("export", tmp_path / "bills.csv", "--type", "bill")
    cells = {name: pair[1] for name, pair in expected.items()}
    assert rows_of((tmp_path / "bills.csv").read_bytes().decode()) == [
        {"entity_id": bill.entity_id, "entity_type": "bill"} | cells
    ]
    lines = [json.loads(line) for line in cli.text("export", "--format", "jsonl").splitlines()]
    assert lines == [cli.json("get", snapshot.entity_id) for snapshot in owner.list()]
    assert (lines[0]["fields"]["big"], lines[0]["fields"]["price"]) == (9007199254740993, "-19.90")


@pytest.mark.one_engine
def test_no_text_or_heading_is_a_formula(owner, cli):
    fields = {f"f{n}": text for n, text in enumerate(FORMULAS)}
    item = owner.store("item", fields | {"=name": -1, "entity_id": "mine"}, key="a")
    assert rows_of(cli.text("export", "--format", "csv")) == [
        {"entity_id": item.entity_id, "entity_type": "item", "'=name": "-1", "'entity_id": "mine"}
        | {name: f"'{text}" for name, text in fields.items()}
    ]


@pytest.mark.one_engine
def test_no_cell_is_a_formula_in_a_spreadsheet_that_expects_another_separator(owner):
    texts = [f"{lead}{mark}{f}{mark}" for lead in ("", "a") for mark in ";\t\r\n" for f in FORMULAS]
    fields = {f"f{n}": text for n, text in enumerate(texts)}
    owner.store("item", fields | {"list": texts, "a;=1;": "b"}, key="a")
    owner.export_snapshots(file := io.BytesIO(), "csv")
    content = file.getvalue().decode()
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(content, newline=""), delimiter=delimiter)
        assert not [cell for row in rows for cell in row if re.match(r"\s*[-+=@]", cell)]
    [row] = rows_of(content)
    assert [re.sub(r"(^|[;\t\r\n])'", r"\1", row[name]) for name in fields] == texts


def test_all_pages_are_of_one_moment(join, shared_server, space, monkeypatch):
    monkeypatch.setattr(snapshot_exports, "MAX_PAGE_SIZE", 2)
    with Client(shared_server.address, space=space, data_dir=shared_server.data_dir) as writer:
        writer.write([facts("item", {"n": 0}, key=str(key)) for key in range(5)])

        def write_more(*_):
            writer.write([facts("item", {"n": 1, "m": 1}, key=str(key)) for key in range(9)])

        done = join().export_snapshots(file := io.BytesIO(), "csv", on_progress=write_more)
    assert (done.entities, done.position) == (5, 5)
    assert [list(row.values())[1:] for row in rows_of(file.getvalue().decode())] == [
        ["item", "0"]
    ] * 5
