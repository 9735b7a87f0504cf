"""All links at once, listings in Arrow, and exports of links, of the past and as Parquet."""

import csv
import io
import random
import sys
from contextlib import suppress
from datetime import date
from decimal import Decimal

import pyarrow.parquet
import pytest

from neotoma import NeotomaError, Reference, facts, to_arrow


def test_all_links_are_each_entitys_links_at_every_moment(owner):
    chance = random.Random(3)
    owner.define_schema("node", {"boss": {"type": "reference", "reference_type": "node"}})
    ids = [
        each.entity_id
        for each in owner.write(facts("node", {"n": 1}, key=k) for k in "abcdef").results
    ]
    changes = [
        *[lambda a, b: owner.link(a, chance.choice("xy"), b, {"weight": chance.random()})] * 4,
        lambda a, b: owner.unlink(a, "x", b),
        lambda a, b: owner.update(a, {"boss": chance.choice("abcdef"), "peers": [Reference(b)]}),
        lambda a, b: owner.merge(a, b),
        lambda a, _: owner.unmerge(a),
        lambda a, _: owner.delete(a),
        lambda a, _: owner.restore(a),
    ]
    for _ in range(50):
        with suppress(NeotomaError):
            chance.choice(changes)(*chance.choices(ids, k=2))
    kinds = set()
    for position in range(owner.info().position, 7, -4):
        expected = [
            (link.from_id, link.kind, link.to_id, link.is_reference, link.properties.get("weight"))
            for node in owner.list("node", known_at=position)
            for link in owner.links(node.entity_id, direction="outgoing", known_at=position)
        ]
        found = [(*row.values(), None)[:5] for row in owner.sql("FROM links", known_at=position)]
        assert sorted(found) == sorted(expected)
        kinds |= {link[1] for link in found}
    assert kinds == {"x", "y", "boss", "peers"}


@pytest.mark.one_engine
def test_listings_convert_to_arrow(owner):
    fields = {"amount": Decimal("1.50"), "due": date(2026, 3, 4)}
    bill = owner.store("bill", fields, key="a").entity_id
    owner.delete(owner.store("bill", {"amount": 2}, key="b").entity_id)
    owner.link(bill, "copies", bill, {"kind": 1})
    own = {"entity_id": bill, "entity_type": "bill", "entity_keys": ["a"]}
    assert to_arrow(owner.list("bill")).to_pylist() == [own | fields]
    with_deleted = to_arrow(owner.list("bill", include_deleted=True, sort="amount"))
    assert with_deleted["entity_deleted"].to_pylist() == [False, True]
    assert to_arrow(owner.list("nothing")).column_names == list(own)
    assert to_arrow(owner.links(bill)).to_pylist() == [
        {"from_id": bill, "kind": "copies", "to_id": bill, "is_reference": False, "kind#1": 1}
    ]
    assert to_arrow(owner.history(bill))["kind"].to_pylist() == ["facts", "link"]


@pytest.mark.one_engine
def test_exports(owner, cli, tmp_path, monkeypatch):
    bill = owner.store("bill", {"amount": Decimal("0.10"), "meta": {"a": 1}}, key="a").entity_id
    buyer = owner.store("buyer", {"name": "Ada"}, key="a").entity_id
    owner.link(bill, "to", buyer, {"why": "=1"})
    owner.store("bill", {"amount": "unknown"}, key="b")
    owner.unlink(bill, "to", buyer)

    file = tmp_path / "bills.parquet"
    assert cli.json("export", file, "--type", "bill", "--known-at", 3)["entities"] == 1
    [row] = pyarrow.parquet.read_table(file).to_pylist()
    assert (row["entity_id"], row["amount"], row["meta"]) == (bill, Decimal("0.10"), '{"a": 1}')
    assert "'amount' is text" in cli.run("export", file, "--overwrite").err
    assert set(pyarrow.parquet.read_table(file)["amount"].to_pylist()) == {"0.10", "unknown", None}

    then = ("--links", "--known-at", 3)
    assert "1 link, as of position 3" in cli.text("export", file, "--overwrite", *then)
    link = {"from_id": bill, "kind": "to", "to_id": buyer, "is_reference": False, "why": "=1"}
    assert pyarrow.parquet.read_table(file).to_pylist() == [link]
    assert list(csv.DictReader(io.StringIO(cli.text("export", "--format", "csv", *then)))) == [
        link | {"is_reference": "false", "why": "'=1"}
    ]
    lines = ("export", "--format", "jsonl")
    assert cli.lines(*lines, *then) == cli.lines("links", bill, "--known-at", 3)
    assert cli.lines(*lines, *then, "--type", "buyer") == cli.lines(*lines, "--links") == []

    assert "whole space" in cli.error("export", tmp_path / "all", "--known-at", 0)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "pip install 'neotoma[parquet]'" in cli.error("export", tmp_path / "other.parquet")
    assert list(tmp_path.iterdir()) == [file]
