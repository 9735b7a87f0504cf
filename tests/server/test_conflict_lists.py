"""Listing conflicts by type, field and writer, and counting up to a limit."""

import pytest

from neotoma import Conflict, NeotomaError, facts
from tests.erasure.conftest import agent, cli, connect, here, owner, sites  # noqa: F401

# ruff: noqa: F811


def disagree(client, entity_type, key, *fields):
    drafts = [facts(entity_type, dict.fromkeys(fields, s), key=key, source=s) for s in "ab"]
    return client.write(drafts).entity_id


def test_conflicts_are_listed_by_type_field_and_writer(owner, agent):
    rival = agent("write:*")
    name = rival.whoami().name
    owner.define_schema("wide", {"phones": {"type": "map", "strategy": "map"}})
    small = disagree(owner, "small", "k", "city", "zip")
    rival.store("small", {"city": "c", "calm": 1}, key="k")
    # So many fields are kept in rows of their own.
    many = {f"f{number}": 1 for number in range(120)}
    wide = owner.store("wide", many | {"phones": {"home": 1}}, key="k").entity_id
    rival.store("wide", {"f7": 2, "phones": {"work": 2}}, key="k")
    owner.store("wide", {"phones": {"home": 2}}, key="k", source="crm")
    owner.delete(disagree(owner, "small", "deleted", "city"))

    city, zip_code, f7, phones = everything = [
        Conflict(small, "city", [name, "owner"]),
        Conflict(small, "zip", ["owner"]),
        Conflict(wide, "f7", [name, "owner"]),
        Conflict(wide, "phones", ["owner"]),
    ]
    assert list(owner.conflicts()) == list(owner.conflicts(page_size=1)) == everything
    assert list(owner.conflicts("wide")) == [f7, phones]
    assert list(owner.conflicts(field="zip")) == [zip_code]
    assert list(owner.conflicts(writer=name, page_size=1)) == [city, f7]
    assert list(owner.conflicts("small", field="zip", writer=name)) == []
    owner.resolve(small, "city", "a")
    assert list(owner.conflicts("small")) == [zip_code]


def test_a_key_sees_only_its_types_even_if_one_name_begins_another(owner, agent):
    ids = {name: disagree(owner, name, "k", "x", "y") for name in ("a", "a_1", "a_b", "b")}
    reader = agent("read:a", "read:a_1", "read:b")
    listed = [(each.entity_id, each.field) for each in reader.conflicts(page_size=1)]
    assert listed == [(ids[name], field) for name in ("a", "a_1", "b") for field in "xy"]
    assert list(reader.conflicts("a_b")) == []
    assert {each.entity_id for each in owner.conflicts("a")} == {ids["a"]}


@pytest.mark.one_engine
def test_a_page_looks_at_a_thousand_and_says_where_to_go_on(owner):
    disagree(owner, "first", "k", *(f"f{number}" for number in range(1000)))
    assert owner.conflicts(page_size=1000).next_page_token == ""
    last = disagree(owner, "last", "k", "rare")
    rare = owner.conflicts(field="rare")
    assert rare.first_page == [] and rare.next_page_token
    assert list(rare) == [Conflict(last, "rare", ["owner"])]


def test_counting_and_looking_up_stop_at_a_limit(owner):
    owner.define_schema("pet", identity=[["name"]])
    written = owner.write([facts("pet", {"name": "Rex"}, key=str(n)) for n in range(5)])
    assert [owner.count("pet", limit=limit) for limit in (3, 5, 9, None)] == [3, 5, 5, 5]
    assert owner.count("pet", known_at=written.position, limit=2) == 2
    assert owner.lookup("Rex", limit=2) == owner.lookup("Rex")[:2]
    with pytest.raises(NeotomaError, match="limit"):
        owner.count("pet", limit=0)


@pytest.mark.one_engine
def test_the_command_shows_only_the_conflicts_asked_for(owner, cli):
    disagree(owner, "small", "k", "city", "zip")
    disagree(owner, "small", "other", "city")
    document = cli.json("conflicts", "--field", "zip", "--writer", "owner")
    assert list(document["conflicts"]) == ["zip"]
    assert "0 fields in conflict" in cli.text("conflicts", "--writer", "nobody")
