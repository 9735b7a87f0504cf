"""A plan shows what will go and what will stay, and no more goes than it shows."""

from dataclasses import replace

import pytest

from neotoma import Reference, facts, link
from tests.erasure.traces import erase
from tests.peers.sites import failure_of


def stored(client, entity_type, key, fields=None, **options):
    return client.store(entity_type, fields or {}, key=key, **options).entity_id


def ids(entities):
    return {entity.entity_id for entity in entities}


def test_a_plan_counts_and_names_everything_near(owner, here, connect):
    own, shared, in_thread = (owner.upload_source(b"%d" % n, name=f"{n}.txt") for n in range(3))
    ada = stored(owner, "contact", "ada", {"email": "ada@example.com"}, source_id=own.source_id)
    twin = stored(owner, "contact", "twin", source_id=shared.source_id)
    owner.merge(twin, ada)
    firm = stored(owner, "firm", "acme", source_id=shared.source_id)
    owner.link(firm, "employs", twin)
    owner.link(ada, "owns", firm)
    by_text = stored(owner, "decision", "d", {"decided_by": "Ada@example.com"})
    deleted = stored(owner, "note", "n", {"about": Reference(twin)})
    owner.delete(deleted)
    about = owner.send("About her", about=twin)
    owner.store("message", {}, entity_id=about.message_id, source_id=in_thread.source_id)
    citing, unrelated = (owner.send(body, to=["owner"]) for body in ("See her", "Lunch?"))
    owner.store("message", {"see": Reference(ada)}, entity_id=citing.message_id)
    place = {"space": owner.session.space, "data_dir": here.server.data_dir}
    client = connect(here.server.address, **place)

    plan = client.plan_erasure(twin, ada)

    [entity] = plan.entities
    assert (entity.entity_id, entity.merged_ids) == (ada, [twin])
    assert (entity.observation_count, entity.link_count) == (2, 2)
    assert {(s.name, *s.citing_types, "/", *s.other_citing_types) for s in plan.kept_sources} == {
        ("0.txt", "contact", "/"),
        ("1.txt", "contact", "firm", "/", "firm"),
    }
    assert {part.entity_id: part.conversation_id for part in plan.kept_threads} == {
        part_id: sent.conversation_id
        for sent in (about, citing)
        for part_id in (sent.message_id, sent.conversation_id)
    }
    assert plan.referrer_ids == sorted([firm, by_text, deleted])
    assert plan.threads == plan.sources == []

    whole = client.plan_erasure(ada, with_sources=True, with_threads=True)
    assert (whole.threads, whole.kept_sources, len(whole.sources)) == (plan.kept_threads, [], 3)
    assert client.erase(whole).pending_peers == []
    assert ids(owner.list("message")) == {unrelated.message_id}
    assert (owner.count("contact"), list(owner.sources())) == (0, [])


def test_a_plan_tells_nothing_of_what_the_caller_may_not_read(owner, agent):
    source_id, secret_id = (owner.upload_source(content).source_id for content in (b"a", b"b"))
    task = stored(owner, "task", "t", source_id=source_id)
    limited = agent("read:task", "erase:*")
    before = limited.plan_erasure(task, with_threads=True)

    secret = stored(owner, "secret", "s", {"about": Reference(task)}, source_id=source_id)
    owner.delete(stored(owner, "secret", "gone", {"about": Reference(task)}, source_id=secret_id))
    owner.link(secret, "blocks", task, reason="One")
    owner.link(task, "needs", secret, reason="Two")
    owner.send("Psst", about=task)

    after = limited.plan_erasure(task, with_threads=True)
    [entity] = after.entities
    assert after == replace(before, entities=[replace(before.entities[0], version=entity.version)])
    assert failure_of(limited.plan_erasure, source_ids=[secret_id]).reason == "SOURCE_NOT_FOUND"


@pytest.mark.one_engine
@pytest.mark.parametrize("change", ["facts", "link", "merge"])
def test_nothing_is_erased_if_there_is_more_than_was_shown(owner, change):
    ada, bo = (stored(owner, "person", key) for key in ("ada", "bo"))
    plan = owner.plan_erasure(ada)
    match change:
        case "facts":
            stored(owner, "person", "ada")
        case "link":
            owner.link(bo, "knows", ada)
        case "merge":
            owner.merge(bo, ada)
    assert failure_of(owner.erase, plan).reason == "VERSION_MISMATCH"
    assert list(owner.changes(kinds=["erase"])) == []
    erase(owner, ada)
    assert list(owner.history(ada, kinds=["facts", "link"])) == []


@pytest.mark.one_engine
def test_a_thread_can_still_be_taken_after_its_subject(owner):
    ada = stored(owner, "person", "ada")
    owner.send("Hello", about=ada)
    erase(owner, ada)
    erase(owner, ada, with_threads=True)
    assert (owner.count("message"), owner.count("conversation")) == (0, 0)


@pytest.mark.one_engine
def test_a_plan_of_several_writes_is_checked_whole_and_keeps_members_together(owner, monkeypatch):
    monkeypatch.setattr("neotoma.operations.erasing.MAX_WRITE_OBSERVATIONS", 8)
    source_id = owner.upload_source(b"list").source_id
    drafts = [facts("person", {}, key=f"p{n}", source_id=source_id) for n in range(30)]
    people = [result.entity_id for result in owner.write(drafts).results]
    for member, survivor in zip(people[:4], people[4:], strict=False):
        owner.merge(member, survivor)
    owner.write([link(people[0], "knows", other) for other in people[10:]])
    plan = owner.plan_erasure(*people, with_sources=True)
    owner.store("person", {}, entity_id=plan.entities[-1].entity_id)
    assert failure_of(owner.erase, plan).reason == "VERSION_MISMATCH"
    assert list(owner.changes(kinds=["erase"])) == []
    erase(owner, *people, with_sources=True)
    assert (owner.count("person"), list(owner.sources())) == (0, [])


@pytest.mark.one_engine
def test_bad_requests_name_their_cause(client):
    absent = "person_" + "0" * 32
    for reason, entity_ids, source_ids in (
        ("INVALID_REQUEST", [], []),
        ("ENTITY_NOT_FOUND", [absent], []),
        ("SOURCE_NOT_FOUND", [], ["0" * 64]),
        ("SOURCE_NOT_FOUND", [], ["letter.txt"]),
        ("LIMIT_EXCEEDED", [absent] * 10_001, []),
    ):
        assert failure_of(client.plan_erasure, *entity_ids, source_ids=source_ids).reason == reason
    assert "plan_erasure" in failure_of(client.erase, absent).message
