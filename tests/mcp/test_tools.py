"""Each tool, as a model would use it."""

import json
from datetime import date
from decimal import Decimal
from unittest.mock import ANY

import pytest

from tests.harness.docs import blocks

pytestmark = pytest.mark.one_engine


def test_the_tool_list_takes_under_4000_tokens(host):
    listed = host.ask("list_tools").model_dump_json(by_alias=True, exclude_none=True)
    # GPT-2's tokenizer, which is poor at JSON, takes a token for every 4.1 bytes of this list.
    assert len(listed.encode()) / 3 < 4000
    assert "$ref" not in listed and "anyOf" not in listed  # Some hosts refuse both.
    assert 0 < len(host.sdk.instructions) < 1000


def test_store_with_links_then_follow_them(host, entity_type):
    ada, engine, notes = (
        each["id"]
        for each in host.call(
            "store",
            entities=[
                {"type": entity_type, "key": "ada", "links": [{"kind": "built", "to": "#1"}]},
                {"type": entity_type, "key": "engine", "fields": {"name": "The Engine"}},
                {"type": entity_type, "new": True, "fields": {"title": "Notes"}},
            ],
        )["entities"]
    )
    host.call("store", entities=[{"id": notes, "links": [{"kind": "about", "to": engine}]}])

    assert host.call("related", id=ada) == {
        "items": [{"from": ada, "kind": "built", "to": engine, "cite": ANY}],
        "names": {ada: "ada", engine: "The Engine"},
    }
    assert host.call("related", id=ada, depth=2)["names"][notes] == "Notes"
    link = {"id": ada, "link": {"kind": "built", "to": engine}}
    host.call("retract", **link)
    assert host.call("related", id=ada) == {"items": []}
    host.call("retract", **link, undo=True)
    assert len(host.call("related", id=ada)["items"]) == 1


def test_the_manuals_example(host):
    [example] = blocks("docs/mcp.md", "json")
    contact, task = (each["id"] for each in host.call("store", **json.loads(example))["entities"])
    assert host.call("related", id=task)["items"] == [
        {"from": task, "kind": "for", "to": contact, "cite": ANY}
    ]


def test_a_retry_with_its_idempotency_key_stores_nothing_more(host, client, entity_type):
    arguments = {"entities": [{"type": entity_type, "new": True, "fields": {"n": 1}}]}
    first = host.call("store", **arguments, idempotency_key="k")
    assert host.call("store", **arguments, idempotency_key="k") == first | {"replayed": True}
    assert client.count(entity_type) == 1


def test_a_conflict_is_shown_explained_and_settled(new_host, entity_type):
    one, other = new_host(), new_host()
    ada = one.store(entity_type, {"city": "Ghent"}, key="ada")
    stored = other.call("store", entities=[{"id": ada, "fields": {"city": "Porto"}}], source="mail")
    assert stored["entities"][0]["in_conflict"] == ["city"]

    [conflicted] = one.call("conflicts", type=entity_type)["items"]
    claims = [(claim["value"], claim["by"]) for claim in conflicted["conflicts"]["city"]]
    assert claims == [("Porto", other.name), ("Ghent", one.name)]
    why = one.call("why", id=ada, field="city")
    assert why["winner"] == stored["entities"][0]["observation_id"]
    assert (why["items"][0]["source"], why["in_conflict"]) == ("mail", True)

    one.call("update", id=ada, fields={"city": "Turin"})
    assert one.call("conflicts", type=entity_type) == {"items": []}
    assert other.call("get", id=ada)["fields"] == {"city": "Turin"}


def test_a_correction_holds_until_it_is_retracted(host, entity_type):
    ada = host.store(entity_type, {"phone": "1"}, key="ada")
    correction = host.call("correct", id=ada, fields={"phone": "2"}, reason="a typo")
    later = host.call("store", entities=[{"id": ada, "fields": {"phone": "3"}}])
    assert list(later["entities"][0]["outranked"]) == ["phone"]
    assert "`correct`" in host.error("update", id=ada, fields={"phone": "4"})

    host.call("retract", observation_id=correction["observation_id"])
    assert host.call("get", id=ada)["fields"] == {"phone": "3"}
    history = host.call("history", id=ada)["items"]
    assert [entry["kind"] for entry in history] == ["retract", "facts", "correction", "facts"]
    assert (history[2]["reason"], history[2]["retracted"]) == ("a typo", True)


def test_get_as_of_a_version_and_a_time(host, entity_type):
    entities = [{"type": entity_type, "key": "ada", "fields": {"city": "Ghent"}}]
    ada = host.call("store", entities=entities, observed_at="2020-05-01")["entities"][0]["id"]
    version = host.call("get", id=ada)["version"]
    host.call("update", id=ada, fields={"city": "Porto"}, expected_version=version)

    assert host.call("get", id=ada, known_at=version)["fields"] == {"city": "Ghent"}
    assert host.call("get", id=ada, valid_at="2020-05-10")["fields"] == {"city": "Ghent"}
    assert "`get` it again" in host.error(
        "update", id=ada, fields={"a": 1}, expected_version=version
    )


def test_merge_delete_and_their_undoing(host, entity_type):
    one = host.store(entity_type, {"a": 1}, key=f"{entity_type}-1")
    other = host.store(entity_type, {"b": 2}, key="other")
    host.call("merge", id=one, into=other)
    [found] = host.call("lookup", identifier=f"{entity_type}-1")["items"]
    assert found == {"id": other, "fields": {"a": 1, "b": 2}, "cite": ANY}
    host.call("merge", id=one, undo=True)
    host.call("retract", id=other)
    assert [each["id"] for each in host.call("list", type=entity_type)["items"]] == [one]
    host.call("retract", id=other, undo=True)
    assert len(host.call("list", type=entity_type)["items"]) == 2


def test_plain_json_is_converted_by_the_schema(host, client, entity_type):
    declared = {"total": "decimal", "due": "date", "serial": "integer", "code": "text"}
    fields = declared | {"tags": {"type": "list", "strategy": "union"}}
    host.call("define_schema", type=entity_type, fields=fields, identity=[["code"]])
    given = {"total": "19.90", "due": "2026-05-01", "serial": "9007199254740993", "code": "007"}
    order = host.store(entity_type, given | {"tags": ["new", "vip"], "weight": 1.5})
    host.call("update", id=order, remove={"tags": ["new"]})

    stored = client.get(order).fields
    assert (stored["due"], stored["weight"]) == (date(2026, 5, 1), 1.5)
    assert (stored["total"], stored["tags"]) == (Decimal("19.90"), ["vip"])
    read = host.call("get", id=order, fields=list(given))["fields"]
    assert read == given | {"serial": 9007199254740993}
    assert host.call("schemas", type=entity_type)["identity"] == [["code"]]
    types = [each for page in host.pages("schemas") for each in page["items"]]
    assert {"type": entity_type, "count": 1, "identity": [["code"]]} in types


def test_list_and_search_filter_and_page(host, entity_type):
    entities = [
        {"type": entity_type, "key": n, "fields": {"n": n, "text": "O'Dowd-Reyes a/b"}}
        for n in range(7)
    ]
    ids = [each["id"] for each in host.call("store", entities=entities)["entities"]]

    listed = host.pages("list", type=entity_type, where="n>=2", sort="-n", limit=2)
    assert [each["id"] for page in listed for each in page["items"]] == ids[:1:-1]
    assert (len(listed), listed[0]["total"]) == (3, 5)
    found = host.pages("search", text="O'Dowd-Reyes", type=entity_type, where=["n<5"], limit=2)
    assert sorted(each["id"] for page in found for each in page["items"]) == sorted(ids[:5])
    assert found[0]["mode"] == "keyword"


def test_large_things_come_in_pages_that_fit_and_leave_nothing_out(host, client, entity_type):
    essay = 'é"\n字' * 6000
    wide = {f"field {n}": "x" * 900 for n in range(40)} | {"essay": essay}
    ids = [client.store(entity_type, wide, key=str(n)).entity_id for n in range(12)]

    fields = host.pages("get", id=ids[0])
    parts = host.pages("get", id=ids[0], fields=["essay"])
    listed = host.pages("list", type=entity_type)
    for replies in (fields, parts, listed):
        assert len(replies) > 1
        compact = (json.dumps(each, ensure_ascii=False, separators=(",", ":")) for each in replies)
        assert max(len(text.encode()) for text in compact) < 17_000
    merged = {name: value for page in fields for name, value in page["fields"].items()}
    assert "[cut: " in merged["essay"] and merged | {"essay": essay} == wide
    assert "".join(page["fields"]["essay"] for page in parts) == essay
    assert all("[cut: " in page["cut"] for page in parts)
    assert sorted(each["id"] for page in listed for each in page["items"]) == sorted(ids)

    client.update(ids[0], {"essay": "short"})
    assert "has changed" in host.error("get", id=ids[0], page=fields[0]["next"])


def test_agents_talk_and_wait(new_host):
    planner, builder = new_host(), new_host()
    asked = planner.call("send", body="Ready?", to=builder.name)
    [question] = builder.call("messages")["items"]
    assert (question["body"], question["by"]) == ("Ready?", planner.name)
    builder.call("send", body="Yes.", reply_to=question["id"])

    heard = planner.call("wait", inbox=True, cursor=asked["cursor"])
    assert [each["body"] for each in heard["items"]] == ["Yes."]
    assert planner.call("wait", inbox=True, cursor=heard["cursor"], seconds=0.01)["items"] == []
    thread = planner.call("messages", conversation=asked["conversation"])["items"]
    assert [each["body"] for each in thread] == ["Yes.", "Ready?"]


def test_an_inbox_pages(host, client):
    bodies = [f"{n}" * 3000 for n in range(7)]
    for body in bodies:
        client.send(body, to=[host.name])
    replies = host.pages("messages")
    assert len(replies) > 1
    assert [each["body"] for page in replies for each in page["items"]] == bodies[::-1]


def test_waiting_from_cursor_to_cursor_misses_nothing(host, client, entity_type):
    cursor = host.call("wait", types=[entity_type], seconds=0.01)["cursor"]
    entities = [{"type": entity_type, "key": n, "fields": {"n": n}} for n in range(30)]
    stored = [each["id"] for each in host.call("store", entities=entities)["entities"]]
    heard = []
    while len(heard) < len(stored):
        reply = host.call("wait", types=[entity_type], cursor=cursor)
        heard, cursor = heard + reply["items"], reply["cursor"]
    assert [(each["id"], each["by"]) for each in heard] == [(each, host.name) for each in stored]


def test_a_key_learns_only_what_it_may_read(new_host, client, entity_type):
    limited = new_host(f"read:{entity_type}")
    hidden = client.store(f"{entity_type}_hidden", {"name": f"{entity_type} x"}, key="k").entity_id
    shown = client.store(entity_type, {"name": f"{entity_type} y"}, key="k").entity_id
    client.link(shown, "knows", hidden)

    replies = [
        limited.call("search", text=entity_type),
        limited.call("lookup", identifier="k"),
        limited.call("related", id=shown, depth=2),
        limited.call("history"),
        limited.call("schemas"),
        limited.ask("list_resources"),
    ]
    assert shown in str(replies[0]) and shown in str(replies[-1])
    assert "_hidden" not in str(replies)
    assert "Only the user can change" in limited.error("update", id=shown, fields={"a": 1})


def test_an_error_says_how_to_mend_the_call(host, client, entity_type):
    host.call("define_schema", type=entity_type, fields={"due": "date", "n": "integer"})
    known = {"type": entity_type, "key": "k"}
    absent = client.store(entity_type, {"n": 1}, key="absent", dry_run=True).entity_id

    def storing(*entities):
        return host.error("store", entities=list(entities))

    message = storing(known | {"fields": {"n": 1}}, {"type": entity_type, "fields": {"n": 2}})
    assert "entities[1]" in message and '"new": true' in message and "--" not in message
    message = storing(known | {"fields": {"due": "03/04/2026"}}, known | {"fields": {"n": 1.5}})
    assert "entities[0].fields.due" in message and "2026-05-01" in message
    assert "entities[1].fields.n" in message
    assert "There are: type, fields, key" in storing(known | {"due": "2026-05-01"})
    assert '"#0" to "#0"' in storing(known | {"links": [{"kind": "knows", "to": "Ada"}]})
    assert "entities[0].type" in storing({"fields": {"n": 1}})
    assert client.count(entity_type) == 0

    assert "`schemas`" in host.call("list", type=entity_type)["note"]
    assert "identity[0]" in host.error("define_schema", type=entity_type, identity=["due", "n"])
    [stored] = host.call("store", entities=[known | {"fields": {"deu": "soon"}}])["entities"]
    assert stored["warnings"][0].startswith("deu: ")
    assert "id: It is required" in host.error("get")
    assert "`lookup` or `search`" in host.error("get", id=absent)
    assert "where: 'n' is not a condition" in host.error("list", type=entity_type, where=["n"])
    assert "`next`" in host.error("list", type=entity_type, page="2")
    assert "without a cursor" in host.error("wait", cursor="yesterday")


def test_arguments_are_taken_as_models_spell_them(host, entity_type):
    as_text = f'{{"type": "{entity_type}", "key": 7, "id": null, "fields": {{"gone": null}}}}'
    [stored] = host.call("store", entities=as_text, source=None)["entities"]
    assert host.call("get", id=stored["id"], page=None)["keys"] == ["7"]
