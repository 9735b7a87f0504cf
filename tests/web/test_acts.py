"""What holds of every form that acts, seen over plain HTTP."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from pprint import pformat

import pytest

from neotoma import Key, Reference
from neotoma._protocol.keys import key_path
from neotoma._web.inspector.app import ACTS
from tests.harness.web import Web
from tests.web.calling import SPACE, form_of, http_client


@pytest.fixture
def send(web, signed_in):
    """Loads a page, and gives a function that posts its form with some fields filled in."""

    def load(path):
        action, hidden = form_of(signed_in.get(path))

        def post(headers=(), **fields):
            headers = {"Origin": web.url, **dict(headers)}
            return signed_in.post(action, data=hidden | fields, headers=headers)

        return post

    return load


@pytest.fixture
def thing(owner, entity_type):
    return owner.store(entity_type, {"name": "One", "city": "Porto"}, key="a").entity_id


def kinds(owner, entity_id):
    return [entry.kind for entry in owner.history(entity_id)]


def test_a_form_that_is_sent_again_acts_once(send, owner, thing):
    post = send(f"/entities/{thing}/delete")
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: post(), range(3)))
    owner.restore(thing)
    answers.append(post())
    assert len({(each.status_code, each.headers["location"]) for each in answers}) == 1
    assert kinds(owner, thing) == ["facts", "delete", "restore"]

    send(f"/entities/{thing}/delete")()
    assert owner.get(thing).deleted


def test_a_refused_form_can_be_sent_again(send, owner, thing):
    post = send(f"/entities/{thing}/edit?field=city")
    rival = owner.store(owner.get(thing).type, {"city": "Faro"}, key="a")
    assert post(value="Lisbon").status_code == 409
    owner.retract(rival.observation_id)
    assert post(value="Lisbon").status_code == 303
    assert owner.get(thing).fields["city"] == "Lisbon"


def test_a_plan_is_guarded_by_the_fields_that_it_changes(send, owner, thing, entity_type):
    claim = owner.store(entity_type, {"city": "Faro"}, key="a").observation_id
    post = send(f"/observations/{claim}/retract")
    later = owner.store(entity_type, {"city": "Braga"}, key="a").observation_id
    assert post().status_code == 409
    owner.retract(later)
    owner.store(entity_type, {"name": "Uno"}, key="a")
    assert post().status_code == 303
    assert owner.get(thing).fields == {"name": "Uno", "city": "Porto"}


def test_what_was_meant_for_one_entity_does_not_fall_on_its_survivor(
    send, owner, thing, entity_type
):
    post = send(f"/entities/{thing}/delete")
    owner.merge(thing, owner.store(entity_type, {"name": "Two"}, key="b").entity_id)
    assert post().status_code == 409
    assert "delete" not in kinds(owner, thing)


def test_no_act_is_open_to_strangers_or_other_sites(web, signed_in, stranger):
    for path in (*ACTS, "/entities/x/edit/preview"):
        assert stranger.post(path, headers={"Origin": web.url}).status_code == 401, path
        for headers in ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
            assert signed_in.post(path, headers=headers).status_code == 403, path


def test_the_way_back_stays_on_this_site(web, signed_in, owner, entity_type):
    stored = owner.store(entity_type, {"n": 1}, key="a")
    headers = {"Origin": web.url, "Referer": f"{web.url}//other.example/?a=1"}
    form = {"once": "1", "observation": stored.observation_id}
    answer = signed_in.post("/undo", data=form, headers=headers)
    assert answer.headers["location"].startswith("/other.example/?a=1&done=")


@pytest.mark.parametrize("body", [b"", b"once=1", b"once=1&observation=%ff", b"\xff"])
def test_a_broken_form_is_refused(web, signed_in, body):
    answer = signed_in.post("/undo", content=body, headers={"Origin": web.url})
    assert answer.status_code in (400, 404)


def at(day):
    return datetime(2026, 5, day, 9, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("settings", "old", "typed", "new"),
    [
        (None, 5, "6.5", 6.5),
        (None, "5", "6", "6"),
        (None, True, "false", False),
        (None, Decimal("1.50"), "2.50", Decimal("2.50")),
        (None, at(1), "2026-05-02T09:30:00Z", at(2)),
        (None, "a\r\nb", "a\r\nc", "a\nc"),
        (None, "Porto", " ", None),
        (None, [1, "2"], "1\r\n2\r\n3", [1, "2", "3"]),
        (None, [at(1)], "2026-05-02T09:30:00Z", [at(2)]),
        (
            None,
            {"on": at(1), "x": 1.5, "n": 1},
            '{"on": "2026-05-01T09:30:00Z", "x": 1.5, "n": 2}',
            {"on": at(1), "x": 1.5, "n": 2},
        ),
        ("date", date(2026, 5, 1), "2026-05-02", date(2026, 5, 2)),
        ({"strategy": "union"}, ["a", "b"], "b\nc", ["b", "c"]),
        ({"strategy": "union"}, ["a"], "", []),
        ({"strategy": "map"}, {"a": 1, "b": 2}, '{"b": 2, "c": 3}', {"b": 2, "c": 3}),
        ({"strategy": "highest_priority"}, "a", "b", "b"),
        ({"strategy": "evolving"}, "a", "b", "b"),
    ],
)
def test_an_edit_keeps_the_kind_of_each_value(send, owner, entity_type, settings, old, typed, new):
    if settings:
        owner.define_schema(entity_type, {"a\nfield": settings})
    thing = owner.store(entity_type, {"a\nfield": old}, key="a", priority=7, source="s").entity_id
    assert send(f"/entities/{thing}/edit?field=a%0Afield")(value=typed).status_code == 303
    edited = owner.get(thing)
    assert (pformat(edited.fields["a\nfield"]), edited.conflicts) == (pformat(new), {})


@pytest.mark.parametrize(
    ("settings", "kind", "typed", "new"),
    [
        (None, "", "12", "12"),
        (None, "date", "2026-05-02", date(2026, 5, 2)),
        (None, "boolean", "true", True),
        (None, "list", "a\r\nb", ["a", "b"]),
        ("integer", "text", "12", 12),
        ({"strategy": "union"}, "", "a\nb", ["a", "b"]),
        ({"strategy": "map"}, "", '{"a": 1}', {"a": 1}),
    ],
)
def test_a_new_field_is_of_the_declared_kind_or_else_the_chosen_one(
    send, owner, thing, entity_type, settings, kind, typed, new
):
    if settings:
        owner.define_schema(entity_type, {"extra": settings})
    post = send(f"/entities/{thing}/edit?field=extra&kind={kind}")
    assert "Give it a value" in post(value=" ").text
    assert post(value=typed).status_code == 303
    assert pformat(owner.get(thing).fields["extra"]) == pformat(new)


def test_a_new_field_joins_an_entity_to_another(send, signed_in, owner, thing, entity_type):
    other = owner.store(entity_type, {"name": "Two"}, key=entity_type).entity_id
    send(f"/entities/{thing}/edit?field=boss&kind=reference")(value=entity_type)
    assert f"/entities/{other}/graph" in signed_in.get(f"/entities/{thing}/graph").text


def test_a_new_field_does_not_replace_one_that_came_meanwhile(send, owner, thing, entity_type):
    post = send(f"/entities/{thing}/edit?field=extra")
    owner.store(entity_type, {"extra": "theirs"}, key="a")
    assert post(value="mine").status_code == 409


def test_a_reference_is_given_by_what_identifies_its_entity(send, owner, thing, entity_type):
    other = owner.store(entity_type, {"boss": Reference(thing)}, key=entity_type).entity_id
    post = send(f"/entities/{other}/edit?field=boss")
    assert "Nothing goes by" in post(value="nobody at all").text
    post(value=entity_type)
    assert owner.get(other).fields["boss"] == Reference(other)


def test_a_key_is_offered_only_what_it_may_do(backend, owner, entity_type):
    first, _, third = (owner.store(entity_type, {"n": 1}, key=key).entity_id for key in "abc")
    owner.store(entity_type, {"n": 2, "pinned": 1}, key="a")
    owner.correct(first, {"pinned": 2})
    owner.merge(third, first)
    key = Key.generate()
    key.save(key_path(backend.data_dir, entity_type))
    owner.register_key(entity_type, key.public_key, allow=["read:*", "delete:other"])
    views = ("", "?version=" + str(owner.get(first).version - 2), "/history", "/why?field=n")
    views += ("/why?field=pinned", "/duplicates", "/duplicates?find=b")

    with Web(backend, "--space", SPACE, "--as", entity_type) as web, http_client(web) as browser:
        browser.get(web.link)

        def offers():
            html = "".join(browser.get(f"/entities/{first}{view}").text for view in views)
            deeds = r"edit\?field=\w+|delete|retract|undo|merge|unmerge"
            return set(re.findall(rf'href="/[\w/]*/({deeds})\b', html))

        assert offers() == set()
        assert browser.get(f"/entities/{first}/edit?field=n").status_code == 403
        assert browser.get(f"/entities/{first}/delete").status_code == 403
        owner.update_grants(entity_type, add=[f"write:{entity_type}"])
        assert offers() == {"edit?field=n"}
        owner.update_grants(entity_type, add=["correct:*", "merge:*", "delete:*"])
        edits = {"edit?field=n", "edit?field=pinned"}
        assert offers() == edits | {"delete", "retract", "undo", "merge", "unmerge"}
