"""Calls that models make out of habit, and whose meaning is plain."""

import pytest

pytestmark = pytest.mark.one_engine


def test_other_names_and_shapes_are_understood(host, client, entity_type):
    fields = {"code": "string", "pages": "int", "is_read": "bool"}
    host.call("define_schema", type=entity_type, fields=fields, identity=["code"])
    host.call("store", type=entity_type, fields={"code": "other"})
    reply = host.call("store", type=entity_type.title(), fields={"code": 555, "pages": "3"})
    entity_id = reply["entities"][0]["id"]
    assert host.call("get", entity_id=entity_id)["fields"] == {"code": "555", "pages": 3}
    listed = host.call("list", entity_type=entity_type, where={"pages": 3}, limit=200)
    found = host.call("search", query="555", type=entity_type)
    assert [each["id"] for each in (*listed["items"], *found["items"])] == [entity_id] * 2


def test_an_index_is_not_stored_as_a_reference(host):
    task = {"type": "task", "new": True, "fields": {"project": "#0"}}
    entities = [{"type": "project", "fields": {"name": "Zeus"}}, task]
    assert "entities[1].fields.project: Only a link" in host.error("store", entities=entities)
