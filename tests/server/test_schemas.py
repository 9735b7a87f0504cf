"""Schemas, as a server applies them."""

from neotoma import facts, schema_patch
from tests.server.raw import refused

BUILT_IN = """company contact conversation decision event invoice issue message note participant
preference project task transaction"""


def test_built_in_schemas_are_listed_and_recorded_on_first_use(server):
    client = server.client()
    assert [schema.type for schema in client.schemas()] == BUILT_IN.split()
    with refused("NO_IDENTITY"):
        client.store("task", {"title": "x"})
    assert client.info().position == 0
    assert client.store("task", {"title": "x"}, new=True).position == 2
    assert client.store("task", {"title": "y"}, new=True).position == 3
    assert client.schema("task").version == 1


def test_adding_a_field_changes_nothing_else_even_after_a_restart(server):
    client = server.client()
    before = client.schema("contact")
    client.define_schema("contact", {"nickname": "text", "tags": {"max_length": 20}})
    server.stop()
    server.start()
    after = server.client().schema("contact")
    assert after.identity == before.identity
    assert after.fields == before.fields | {
        "nickname": {"type": "text"},
        "tags": before.fields["tags"] | {"max_length": 20},
    }


def test_required_is_checked_on_the_snapshot_that_the_write_would_leave(client, entity_type):
    client.define_schema(entity_type, {"name": {"required": True}})
    with refused("SCHEMA_VIOLATION", "'name' is required"):
        client.store(entity_type, {"age": 3}, key="a")
    client.write(
        [facts(entity_type, {"age": 3}, key="a"), facts(entity_type, {"name": "x"}, key="a")]
    )
    entity_id = client.store(entity_type, {"age": 4}, key="a").entity_id
    with refused("SCHEMA_VIOLATION"):
        client.store(entity_type, {"name": None}, key="a")
    assert client.get(entity_id).fields == {"name": "x", "age": 4}


def test_an_undeclared_field_is_kept_with_a_warning_unless_strict(client, entity_type):
    client.define_schema(entity_type, {"name": "text"})
    stored = client.store(entity_type, {"name": "x", "mood": "calm"}, key="a")
    assert [warning.fields for warning in stored.results[0].warnings] == [["mood"]]
    before = client.get(stored.entity_id)
    assert before.undeclared == ["mood"]

    client.define_schema(entity_type, {"mood": "text"}, strict=True)
    after = client.get(stored.entity_id)
    assert (after.fields, after.provenance) == (before.fields, before.provenance)
    assert after.undeclared == []
    with refused("SCHEMA_VIOLATION", "strict"):
        client.store(entity_type, {"other": 1}, key="a")


def test_a_value_that_breaks_todays_schema_is_shown_as_a_violation(client, entity_type):
    entity_id = client.store(entity_type, {"age": "three"}, key="a").entity_id
    client.define_schema(entity_type, {"age": "integer"})
    snapshot = client.get(entity_id)
    assert snapshot.fields == {"age": "three"}
    assert "integer" in snapshot.violations["age"]


def test_a_new_strategy_reduces_existing_entities_again(client, entity_type):
    untouched = client.store(entity_type, {"other": 1}, key="b")
    for tags in (["a"], "b", ["c"]):
        entity_id = client.store(entity_type, {"tags": tags}, key="a").entity_id
    patch = client.define_schema(entity_type, {"tags": {"strategy": "union"}})
    snapshot = client.get(entity_id)
    assert (snapshot.fields, snapshot.version) == ({"tags": ["a", "b", "c"]}, patch.position)
    assert client.get(untouched.entity_id).version == untouched.position
    client.store(entity_type, key="a", remove={"tags": ["b"]})
    assert client.get(entity_id).fields == {"tags": ["a", "c"]}
    client.define_schema(entity_type, {"tags": {"strategy": "last_write"}})
    assert client.get(entity_id).fields == {"tags": ["c"]}


def test_a_patch_applies_to_the_rest_of_its_write(client, entity_type):
    patch = schema_patch(entity_type, {"tags": {"strategy": "union"}}, identity=[["name"]])
    drafts = [
        facts(entity_type, {"tags": ["a"]}, key="k"),
        patch,
        facts(entity_type, {"tags": ["b"]}, key="k"),
        facts(entity_type, {"name": "x"}),
    ]
    assert client.get(client.write(drafts).entity_id).fields == {"tags": ["a", "b"]}


def test_changing_the_rules_rekeys_nothing(client, entity_type):
    client.define_schema(entity_type, identity=[["name"]])
    by_name = client.store(entity_type, {"name": "x", "code": 1}).entity_id
    client.define_schema(entity_type, identity=[["code"]], retire_identity=[["name"]])
    by_code = client.store(entity_type, {"name": "x", "code": 1}).results[0]
    assert by_code.possible_duplicates == [by_name]
    assert {found.entity_id for found in client.list(entity_type)} == {by_name, by_code.entity_id}
