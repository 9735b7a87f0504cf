"""A write that may not be what was meant says so, and the call that it advises does mend it."""

import json
import re
import shlex
import uuid
from itertools import product

import pytest

from tests.web.calling import ok
from tests.web.interfaces import *  # noqa: F403


class Command:
    def __init__(self, request):
        self._cli = request.getfixturevalue("cli")

    def store(self, type, fields, key=None, remove=None):
        arguments = [f"{name}:={json.dumps(value)}" for name, value in fields.items()]
        for name, value in (remove or {}).items():
            arguments += ["--remove", f"{name}:={json.dumps(value)}"]
        return self._cli.text("store", type, *arguments, *(["--key", key] if key else []))

    def retract(self, entity_id, observation_id):
        return self._cli.text("retract", observation_id)

    def follow(self, said):
        self._cli.text(*shlex.split(re.search(r": neotoma (.*)", said)[1]))


class Mcp:
    def __init__(self, request):
        self._host = request.getfixturevalue("host")

    def store(self, type, fields, key=None, remove=None):
        entity = {"type": type, "fields": fields, "key": key}
        if remove:
            [found] = self._host.call("lookup", identifier=key, type=type)["items"]
            return told(self._host.call("update", id=found["id"], remove=remove))
        return told(self._host.call("store", entities=[entity])["entities"][0])

    def retract(self, entity_id, observation_id):
        return told(self._host.call("retract", observation_id=observation_id))

    def follow(self, said):
        tool, arguments = re.search(r": (\w+) (\{.*?\})", said).groups()
        self._host.call(tool, **json.loads(arguments))


class Http:
    def __init__(self, request):
        self._api = request.getfixturevalue("api")

    def store(self, type, fields, key=None, remove=None):
        body = {"type": type, "fields": fields, "key": key, "remove": remove or {}}
        [result] = ok(self._api.post("/v1/entities", json=body))["results"]
        return told(result | {"warnings": [each["message"] for each in result["warnings"]]})

    def follow(self, said):
        path, body = re.search(r"POST (\S+) (.*)", said).groups()
        ok(self._api.post(path, json=json.loads(body)))


def told(result):
    return "\n".join([*result.get("warnings", ()), *result.get("advice", ())])


@pytest.fixture(params=[Command, Mcp, Http])
def user(request):
    return request.param(request)


@pytest.fixture
def name():
    return uuid.uuid4().hex


def test_a_fork_keeps_the_link_and_gives_the_call_that_joins(user, owner, name):
    user.store("company", {"name": name})
    [first] = owner.lookup(name, "company")
    tom = owner.store("contact", {"name": f"Tom{name}", "employer": name}).entity_id
    said = user.store("company", {"name": name, "domain": f"{name}.example"})
    assert [link.to_id for link in owner.links(tom)] == [first.entity_id]
    user.follow(said)
    [joined] = owner.lookup(name, "company")
    assert (joined.entity_id, joined.fields["domain"]) == (first.entity_id, f"{name}.example")


def test_a_fusion_gives_the_call_that_parts(user, owner, name):
    email = f"{name}@example.com"
    assert "Both" not in user.store("contact", {"email": email, "name": name})
    assert "Both" not in user.store("contact", {"email": email, "name": f"{name} Lee"})
    user.follow(user.store("contact", {"email": email, "name": f"Bob{name}"}))
    assert f"{name} Lee" in [each.fields["name"] for each in owner.lookup(email, "contact")]


def test_two_namesakes_in_one_call_can_be_kept_apart(request, host, owner, name):
    alexes = [{"type": "contact", "fields": {"name": name, "title": t}} for t in ("CEO", "Chef")]
    first, second = host.call("store", entities=alexes)["entities"]
    assert (told(first), second["warnings"][0][:6]) == ("", "title:")
    Mcp(request).follow(told(second))
    titles = [each.fields["title"] for each in owner.lookup(name, "contact")]
    assert sorted(titles) == ["CEO", "Chef"]


def test_a_comma_in_a_lone_element(user, owner, name):
    assert "For several" in user.store("task", {"tags": "home, urgent"}, name)
    assert "For several" not in user.store("task", {"tags": ["a, b", "c"]}, name)
    assert owner.lookup(name, "task")[0].fields == {"tags": ["a, b", "c", "home, urgent"]}


def test_a_reference_to_nothing(user, owner, name):
    nobody = "contact_" + name
    assert f"no live entity has the ID {nobody}" in user.store("task", {"assignee": nobody}, name)
    somebody = owner.store("contact", {"name": name}).entity_id
    assert "no live entity" not in user.store("task", {"assignee": somebody}, name)


def test_a_prefix_in_a_reference_is_stored_whole_unless_it_is_a_key(user, owner, name):
    somebody = owner.store("contact", {"name": name}).entity_id
    prefix = somebody[:-20]
    user.store("event", {"attendees": [prefix], "title": prefix}, name)
    [event] = owner.lookup(name, "event")
    assert (list(map(str, event.fields["attendees"])), event.fields["title"]) == (
        [somebody],
        prefix,
    )
    owner.store("contact", {"city": "Oslo"}, key=prefix)
    user.store("task", {"assignee": prefix}, name)
    assert owner.lookup(name, "task")[0].fields == {"assignee": prefix}


def test_the_first_of_a_type_that_is_named_like_a_built_in_one(user):
    other, built_in = {
        Command: ("meeting", "event"),
        Mcp: ("person", "contact"),
        Http: ("tasks", "task"),
    }[type(user)]
    assert f"built-in type {built_in} " in user.store(other, {"n": 1}, "a")
    assert "built-in" not in user.store(other, {"n": 1}, "b")


def test_a_message_that_is_stored_and_not_sent(user, name):
    said = user.store("message", {"body": "hi", "to": "bob"}, name)
    assert "reaches no inbox" in said
    assert "deliver" in said


@pytest.mark.parametrize("user", [Command, Mcp], indirect=True)
def test_retracting_the_only_facts(user, owner, entity_type):
    [first], [second] = (owner.store(entity_type, {"n": n}, key="a").results for n in (1, 2))
    assert "remains" not in user.retract(second.entity_id, second.observation_id)
    said = user.retract(first.entity_id, first.observation_id)
    assert ("remains" in said, owner.count(entity_type)) == (True, 1)
    user.follow(said)
    assert owner.count(entity_type) == 0


def test_a_removal_is_read_by_the_schema_unless_it_is_there_as_spelt(user, owner, entity_type):
    owner.define_schema(entity_type, {"sizes": {"strategy": "union"}})
    entity_id = owner.store(entity_type, {"sizes": ["5", 5, 6]}, key="a").entity_id
    owner.define_schema(entity_type, {"sizes": {"type": "list", "element_type": "integer"}})
    for left, is_missed in (([5, 6], False), ([6], False), ([6], True)):
        said = user.store(entity_type, {}, "a", remove={"sizes": ["5"]})
        assert (owner.get(entity_id).fields["sizes"], "not there" in said) == (left, is_missed)


def test_mcp_takes_empty_text_as_not_given(host, owner, name):
    entity = {"type": "task", "id": "", "key": name, "fields": {"title": ""}}
    [stored] = host.call("store", entities=[entity], observed_at="")["entities"]
    assert host.call("get", id=stored["id"], known_at="", valid_at="")["fields"] == {"title": ""}
    assert host.call("history", id="", since="")["items"][0]["id"] == stored["id"]
    assert "id" in host.call("send", body="Hello", about=stored["id"], reply_to="")


@pytest.mark.parametrize("others", [{}, {"title": "Long"}])
def test_mcp_refuses_to_store_what_it_showed_cut(host, owner, name, others):
    body = "word " * 4000
    note = owner.store("note", {"body": body, **others}, key=name).entity_id
    parts = [each["fields"]["body"] for each in host.pages("get", id=note, fields=["body"])]
    marked = host.call("get", id=note)["fields"]["body"]
    for shown, tool in product((marked, parts[0]), ("update", "correct")):
        assert "To read it whole" in host.error(tool, id=note, fields={"body": shown + "!"})
    entities = [{"id": note, "fields": {"more": {"deep": [marked]}}}]
    assert "entities[0].fields.more" in host.error("store", entities=entities)
    assert "".join(parts) == owner.get(note).fields["body"] == body
    host.call("update", id=note, fields={"body": "".join(parts) + "!"})
