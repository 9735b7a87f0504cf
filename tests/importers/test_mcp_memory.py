"""`neotoma import` of the MCP reference memory server's file."""

import json

import pytest

from neotoma._importers.plans import link_kind, type_name


def entity(name, kind, *observations):
    return {"type": "entity", "name": name, "entityType": kind, "observations": observations}


def relation(start, kind, end):
    return {"type": "relation", "from": start, "to": end, "relationType": kind}


GRAPH = [
    relation("Ivo", "works at", "Fenwick"),
    entity("Ivo", "person", "Speaks Dutch"),
    entity("Fenwick", "Tool Maker"),
    relation("Ivo", "knows", "Una"),
]


@pytest.fixture
def save(tmp_path):
    def save(*records):
        (tmp_path / "memory.json").write_text("\n".join(map(json.dumps, records)))
        return tmp_path / "memory.json"

    return save


def test_entities_and_relations_come_over_and_only_changes_follow(cli, space, save):
    assert "Only relations name 'Una'" in cli.text("import", save(*GRAPH))
    [ivo], [fenwick], [una] = map(space.lookup, ("Ivo", "Fenwick", "Una"))
    assert (ivo.type, ivo.fields) == ("person", {"name": "Ivo", "observations": ["Speaks Dutch"]})
    assert ivo.provenance["name"].locator == "line 2"
    assert space.source(ivo.provenance["name"].source_id).name == "memory.json"
    assert (fenwick.type, fenwick.fields["entity_type"]) == ("tool_maker", "Tool Maker")
    links = {(line["kind"], line["to"]) for line in cli.lines("links", ivo.entity_id)}
    assert links == {("works_at", fenwick.entity_id), ("knows", una.entity_id)}

    assert cli.json("import", save(*reversed(GRAPH)))["observations_added"] == 0
    later = [
        GRAPH[0],
        entity("Ivo", "person", "Sails"),
        *GRAPH[2:],
        relation("Una", "knows", "Ivo"),
    ]
    assert cli.json("import", save(*later))["observations_added"] == 2
    assert space.get(ivo.entity_id).fields["observations"] == ["Sails"]


@pytest.mark.one_engine
def test_a_bad_line_stores_nothing(cli, space, save):
    bad = [{"type": "entity", "name": 5}, [], entity("", "person"), relation("Ivo", "x", "\0")]
    error = cli.error("import", save(*GRAPH, *bad))
    assert [line.split()[1][0] for line in error.splitlines()[1:]] == list("5678")
    assert space.info().position == 0


@pytest.mark.one_engine
def test_an_entity_on_two_lines_keeps_what_both_observe(cli, space, save):
    path = save(entity("Ivo", "person", "Sails", "Rows"), entity("Ivo", "person", "Rows", "Cooks"))
    assert "Joined the observations of 'Ivo'" in cli.text("import", path)
    assert space.lookup("Ivo")[0].fields["observations"] == ["Sails", "Rows", "Cooks"]
    assert cli.json("import", path)["observations_added"] == 0


def test_foreign_names_stay_apart():
    assert [type_name(name) for name in ("Café Owner", "message")] == [
        "cafe_owner",
        "imported_message",
    ]
    assert link_kind("REFERS_TO") == "REFERS_TO"
    names = ("知道", "喜欢", "C++", "C#", "3d", "x" * 70, "x" * 71)
    for fit in (type_name, link_kind):
        fitted = set(map(fit, names))
        assert len(fitted) == len(names)
        assert all(fit(name) == name for name in fitted)
