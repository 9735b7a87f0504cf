"""The list of types in use, and taking lists one page at a time."""

import json
import subprocess

import pytest

from neotoma import EntityType, facts


def test_a_type_is_listed_while_it_has_live_entities(client, entity_type):
    def listed():
        return [each for each in client.entity_types() if each.name == entity_type]

    client.define_schema(entity_type, {"n": "integer"})
    assert listed() == []
    first, second = (client.store(entity_type, {"n": 1}, key=key).entity_id for key in "ab")
    assert listed() == [EntityType(entity_type, 2, False)]
    client.merge(second, first)
    assert listed() == [EntityType(entity_type, 1, False)]
    client.delete(first)
    assert listed() == []


def test_counting_stops_at_a_thousand(client, entity_type):
    client.write([facts(entity_type, {"n": n}, key=str(n)) for n in range(1000)])
    assert list(client.entity_types(entity_type)) == [EntityType(entity_type, 1000, False)]
    client.store(entity_type, {"n": 0}, key="one more")
    assert list(client.entity_types(entity_type)) == [EntityType(entity_type, 1000, True)]


def test_a_key_pages_through_the_types_that_it_may_read(shared_server, client, entity_type):
    names = [f"{entity_type}_{n:03}" for n in range(103)]
    client.write([facts(name, {"n": 1}, key="k") for name in names])
    reader = shared_server.agent(entity_type, *(f"read:{name}" for name in names[1:]))
    first = reader.entity_types()
    rest = reader.entity_types(page_token=first.next_page_token)
    assert [each.name for each in first.first_page + rest.first_page] == names[1:]
    assert (len(first.first_page), rest.next_page_token) == (100, "")
    assert list(reader.entity_types(names[0])) == []


@pytest.mark.one_engine
def test_the_command(shared_server, client, entity_type):
    client.store(entity_type, {"n": 1}, key="k")
    printed = subprocess.check_output(["neotoma", "types", "--json"], env=shared_server.env)
    lines = [json.loads(line) for line in printed.splitlines()]
    assert {"name": entity_type, "entity_count": 1, "has_more": False} in lines
