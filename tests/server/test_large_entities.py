"""Whatever was accepted can be read back within gRPC's default message limit."""

import random
from datetime import date
from itertools import count

from neotoma import Reference, facts
from tests.server.raw import refused

MIB = 1024 * 1024


def noise(seed, size):
    return random.Random(seed).randbytes(size // 2).hex()


def test_the_promised_limits_are_accepted(client, entity_type):
    deep = 1
    for _ in range(24):
        deep = {"in": deep}
    client.store(entity_type, {"deep": deep}, key="a")
    fields = {name: noise(name, MIB) for name in "xyz"}
    entity_id = client.store(entity_type, fields, key="a").entity_id
    assert client.get(entity_id).fields == fields | {"deep": deep}
    drafts = [facts(entity_type, {"text": "x" * 3146}, key=str(n)) for n in range(1000)]
    assert len(client.write(drafts).results) == 1000


def test_a_list_of_large_entities_pages_by_bytes(raw, client, entity_type):
    bodies = {str(n): noise(n, 100_000) for n in range(100)}
    for start in range(0, 100, 25):
        keys = list(bodies)[start : start + 25]
        client.write([facts(entity_type, {"body": bodies[key]}, key=key) for key in keys])
    first = raw.call("ListEntities", query={"entity_type": entity_type})
    assert 0 < len(first.snapshots) < 100
    listed = list(client.list(entity_type))
    assert {found.keys[0]: found.fields["body"] for found in listed} == bodies
    assert list(client.get_many(found.entity_id for found in listed).values()) == listed
    with refused("INVALID_PAGE_TOKEN"):
        raw.call("ListEntities", query={"entity_type": "other"}, page_token=first.next_page_token)


def test_a_conflict_larger_than_a_message_pages(client, entity_type):
    values = {f"site {n}": noise(n, MIB) for n in range(6)}
    for source, value in values.items():
        entity_id = client.store(entity_type, {"page": value}, key="a", source=source).entity_id
    claims = client.get(entity_id).conflicts["page"]
    assert [(claim.provenance.source, claim.value) for claim in claims] == [*values.items()][::-1]


def test_sets_and_maps_larger_than_a_message_page_and_still_change(client, entity_type):
    client.define_schema(entity_type, {"set": {"strategy": "union"}, "map": {"strategy": "map"}})
    numbers, elements, entries = count(), [], {}
    for _ in range(5):
        added = [f"{next(numbers):05} {'x' * 600}" for _ in range(1500)]
        entered = {element[:5]: element for element in added}
        entity_id = client.store(entity_type, {"set": added, "map": entered}, key="a").entity_id
        elements += added
        entries |= entered
    client.store(entity_type, {"map": {"00007": None}}, key="a", remove={"set": elements[:2]})
    client.store(entity_type, {"map": {"00008": "other"}}, key="a", source="elsewhere")
    del entries["00007"]
    snapshot = client.get(entity_id)
    assert snapshot.fields == {"set": elements[2:], "map": entries | {"00008": "other"}}
    assert [claim.map_key for claim in snapshot.conflicts["map"]] == ["00008", "00008"]

    client.store(entity_type, {"set": None, "map": None}, key="a")
    client.store(entity_type, {"set": ["new"]}, key="a")
    assert client.get(entity_id).fields == {"set": ["new"], "map": None}
    assert list(client.list(entity_type, only_conflicted=True)) == []


def test_field_names_are_data(client, entity_type):
    fields = {name: name for name in ('a"b', "a.b", "100%", "a'); DROP TABLE cells; --", "é", "$")}
    small = client.store(entity_type, fields, key="%").entity_id
    many = fields | {f"field {n}": n for n in range(200)}
    spilled = client.store(entity_type, many, key="_").entity_id
    client.update(spilled, {"100%": "changed"})
    assert client.get(small).fields == fields
    assert client.get(spilled).fields == many | {"100%": "changed"}


def test_elements_of_a_large_set_that_index_alike_come_and_go_apart(client, entity_type):
    first, second = ("x" * 120 + ending for ending in "ab")
    client.define_schema(entity_type, {"set": {"strategy": "union", "indexed": True}})
    entity_id = client.store(entity_type, {"set": [*range(200), first, [1]]}, key="a").entity_id
    for element in (second, [2]):
        client.store(entity_type, {"set": [element]}, key="a")
    client.store(entity_type, key="a", remove={"set": [first]})
    found = [client.count(entity_type, where=[("set", "contains", e)]) for e in (first, second)]
    assert found == [0, 1]
    assert len(client.get(entity_id).fields["set"]) == 203


def test_keys_of_a_large_map_with_the_same_date_come_and_go_apart(client, entity_type):
    day = date(2026, 5, 1)
    due = {"type": "map", "element_type": "date", "strategy": "map"}
    client.define_schema(entity_type, {"due": due})
    wide = {f"field {number}": number for number in range(200)}
    client.store(entity_type, {"due": {"first": day}, **wide}, key="a")
    client.store(entity_type, {"due": {"second": day}}, key="a")
    client.store(entity_type, {"due": {"first": None}}, key="a")
    assert len(list(client.timeline(types=[entity_type]))) == 1


def test_an_id_and_a_reference_in_a_large_set_come_and_go_apart(client, entity_type):
    friends = {"type": "list", "element_type": "reference", "strategy": "union"}
    client.define_schema(entity_type, {"friends": friends})
    friend = client.store(entity_type, {"name": "Ada"}, key="b").entity_id
    wide = {f"field {number}": number for number in range(200)}
    entity_id = client.store(entity_type, {"friends": [friend], **wide}, key="a").entity_id
    client.store(entity_type, {"friends": [Reference(friend)]}, key="a")
    client.store(entity_type, key="a", remove={"friends": [friend]})
    assert len(list(client.links(entity_id))) == 1
