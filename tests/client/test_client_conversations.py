"""Agents talk, nobody speaks for another, and a follower gets each message once."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from neotoma import TALK_GRANTS, Key, NeotomaError, Reference, facts
from neotoma._protocol.identity import entity_id_by_key
from tests.harness.programs import ROOT


@pytest.fixture
def hire(shared_server, entity_type):
    """Gives an agent's client, with its `name`."""

    def make(role, *grants):
        name = f"{role}-{entity_type}"
        agent = shared_server.agent(name, *(grants or TALK_GRANTS))
        agent.name = name
        return agent

    return make


def bodies(messages, count=None):
    return [message.body for message in islice(messages, count)]


def reason(call, *arguments, **options):
    with pytest.raises(NeotomaError) as caught:
        call(*arguments, **options)
    return caught.value.reason


def test_key_ids_match_the_vectors():
    cases = json.loads((ROOT / "tests/vectors/identity.json").read_text())["by_key"]
    assert cases
    assert [entity_id_by_key(c["type"], c["key"]) for c in cases] == [c["id"] for c in cases]


def test_many_parties_and_replies(hire):
    ann, bob, cy, di = map(hire, ("ann", "bob", "cy", "di"))
    first = ann.send("Lunch?", to=[bob.name, cy.name], subject="Food")
    second = bob.send("Yes. Di?", reply_to=first.message_id, to=[di.name])
    di.send("Coming.", conversation=first.conversation_id)
    thread = list(cy.messages(conversation=first.conversation_id))
    assert [(m.sender, m.to, m.reply_to) for m in thread] == [
        (ann.name, [bob.name, cy.name], None),
        (bob.name, [ann.name, cy.name, di.name], first.message_id),
        (di.name, [ann.name, bob.name, cy.name], None),
    ]
    assert (thread[1].message_id, thread[1].tier) == (second.message_id, "SIGNED")
    assert thread[1].sender_key == bob.session.key.public_key
    assert bodies(ann.inbox()) == ["Yes. Di?", "Coming."]
    assert bodies(bob.inbox(newest_first=True)) == ["Coming.", "Lunch?"]
    conversation = ann.get(first.conversation_id).fields
    assert (conversation["subject"], len(conversation["participants"])) == ("Food", 4)


def test_a_send_is_one_write_of_only_what_is_missing(connect, server):
    owner = connect(server.address, data_dir=server.data_dir)
    sent = owner.send("one", to=["bob"])
    owner.send("two", conversation=sent.conversation_id)
    log = list(owner.changes(kinds=["facts"]))
    assert [entry.entity_type for entry in log] == (
        ["participant", "participant", "conversation", "message", "message"]
    )
    assert len({entry.provenance.observed_at for entry in log[:4]}) == 1


def test_an_entity_has_one_thread(hire, client, entity_type):
    ann, bob = hire("ann"), hire("bob")
    subject = client.store(entity_type, {"n": 1}, new=True).entity_id
    assert bodies(ann.messages(about=subject)) == []
    with bob.watch_messages(about=subject, timeout=30) as thread:
        first, second = ann.send("Mine.", about=subject), bob.send("Fine.", about=subject)
        assert bodies(thread, 2) == bodies(ann.messages(about=subject)) == ["Mine.", "Fine."]
    assert first.conversation_id == second.conversation_id
    assert client.get(first.conversation_id).fields["about"] == Reference(subject)
    assert bodies(ann.inbox()) == ["Fine."]


def test_only_the_sender_changes_a_message(hire, client):
    ann, rival = hire("ann"), hire("rival", "read:*", "write:*", "correct:*", "delete:*", "merge:*")
    message_id = ann.send("Mine.", to=[rival.name]).message_id
    made_by, [key] = ann.get(message_id).provenance["body"], ann.get(message_id).keys
    assert reason(rival.delete, message_id) == "NOT_THE_SENDER"
    for other in (rival, client):
        assert reason(other.update, message_id, {"body": "x"}) == "NOT_THE_SENDER"
        assert reason(other.correct, message_id, {"body": "x"}) == "NOT_THE_SENDER"
        assert reason(other.retract, made_by.observation_id) == "NOT_THE_SENDER"
        own_id = other.store("message", {"body": "x"}, key=key).entity_id
        assert own_id != message_id
        assert reason(other.merge, own_id, message_id) == "INVALID_MERGE"
        assert reason(other.merge, message_id, own_id) == "INVALID_MERGE"
        assert reason(other.store, "message", {"sender": ann.name}, new=True) == "INVALID_REQUEST"
    assert [(m.body, m.edited) for m in rival.inbox()] == [("Mine.", False)]
    ann.update(message_id, {"body": "Still mine."})
    assert [(m.body, m.sender, m.edited) for m in rival.inbox()] == [
        ("Still mine.", ann.name, True)
    ]


def test_a_retry_sends_nothing_more_though_others_have_joined(hire):
    ann, bob = hire("ann"), hire("bob")
    options = {"to": [bob.name], "idempotency_key": "once"}
    first = ann.send("Hello.", **options)
    bob.send("Hi.", reply_to=first.message_id, to=["newcomer"])
    again = ann.send("Hello.", **options)
    assert (again.message_id, again.conversation_id, again.replayed, first.replayed) == (
        (first.message_id, first.conversation_id, True, False)
    )
    assert reason(ann.send, "Goodbye.", **options) == "IDEMPOTENCY_KEY_REUSED"
    assert bodies(bob.inbox()) == ["Hello."]


def test_bad_input_is_refused(client):
    unknown = "0" * 32
    assert reason(client.send, "x") == "INVALID_REQUEST"
    assert reason(client.send, "x", to=["a b"]) == "INVALID_REQUEST"
    assert reason(client.send, "x", conversation=f"task_{unknown}") == "INVALID_REQUEST"
    assert reason(client.send, "x", about="a", reply_to="b") == "INVALID_REQUEST"
    assert reason(client.send, "x", conversation=f"conversation_{unknown}") == "ENTITY_NOT_FOUND"
    assert reason(client.send, "x", reply_to=f"message_{unknown}") == "ENTITY_NOT_FOUND"
    assert reason(client.messages) == "INVALID_REQUEST"
    assert reason(client.messages, conversation=f"conversation_{unknown}") == "ENTITY_NOT_FOUND"
    assert reason(client.watch_inbox, start="a.b") == "INVALID_CURSOR"


def test_a_key_that_would_never_hear_is_told_so(hire):
    deaf = hire("deaf", "read:message")
    assert reason(deaf.watch_inbox) == "NOT_GRANTED"
    assert reason(deaf.watch_messages, about=f"task_{'0' * 32}") == "NOT_GRANTED"


def test_an_inbox_resumes_at_every_message(connect, shared_server, hire, entity_type):
    ann, key, name = hire("ann"), Key.generate(), f"bob-{entity_type}"
    shared_server.client().register_key(name, key.public_key, TALK_GRANTS)
    bob = connect(shared_server.address, key=key, data_dir=shared_server.data_dir)
    thread = ann.send("0", to=[name]).conversation_id
    to = [Reference(entity_id_by_key("participant", name))]
    ann.write([facts("message", {"body": body, "to": to}, new=True) for body in "123"])
    inbox = bob.watch_inbox(timeout=30)
    cursors = [inbox.cursor]
    for body in "456":
        ann.send(body, conversation=thread)
    for expected in "0123456":
        assert bodies(inbox, 1) == [expected]
        cursors.append(inbox.cursor)
    ann.send("7", conversation=thread)
    for handled, cursor in enumerate(cursors):
        resumed = bob.watch_inbox(start=cursor, timeout=30)
        assert "".join(bodies(resumed, 8 - handled)) == "01234567"[handled:]


def test_a_backlog_of_many_pages_meets_the_live_messages(hire):
    ann, bob = hire("ann"), hire("bob")
    thread = ann.send("first", to=[bob.name]).conversation_id
    backlog = [f"{n} " + "x" * 500_000 for n in range(12)]
    for body in backlog:
        ann.send(body, conversation=thread)
    with bob.watch_messages(conversation=thread, timeout=30) as messages:
        assert bodies(messages, 1) == ["first"]
        for body in ("late", "later"):  # The list's next page will hold these too.
            ann.send(body, conversation=thread)
        assert bodies(messages, 14) == [*backlog, "late", "later"]
        ann.send("last", conversation=thread)
        assert bodies(messages, 1) == ["last"]


def test_a_follower_that_keeps_restarting_among_writers_gets_each_once(hire, tmp_path):
    reader, *writers = map(hire, ("reader", "ann", "bob"))

    def talk(writer):
        for n in range(10):
            writer.send(f"{writer.name} {n}", to=[reader.name])

    seen = []
    with ThreadPoolExecutor() as pool:
        talking = [pool.submit(talk, writer) for writer in writers]
        for _ in range(5):
            with reader.watch_inbox(cursor_file=tmp_path / "cursor", timeout=30) as inbox:
                seen += bodies(inbox, 4)
        for finished in talking:
            finished.result()
    assert seen == bodies(reader.inbox())


def test_edits_replies_and_deleted_messages_do_not_disturb_a_follower(hire):
    ann, bob = hire("ann", *TALK_GRANTS, "delete:message"), hire("bob")
    first = ann.send("old", to=[bob.name])
    with bob.watch_inbox(start="now", timeout=30) as inbox:
        ann.update(first.message_id, {"body": "edited"})
        ann.delete(ann.send("regretted", to=[bob.name]).message_id)
        bob.send("to ann", reply_to=first.message_id)
        ann.send("new", to=[bob.name])
        assert bodies(inbox, 1) == ["new"]


def test_a_follower_goes_on_after_its_thread_is_merged(hire, client):
    ann = hire("ann")
    old, new = (ann.send("hello", to=["nobody"]).conversation_id for _ in range(2))
    with ann.watch_messages(conversation=old, start="now", timeout=30) as thread:
        client.merge(old, new)
        ann.send("one", conversation=new)
        ann.send("two", conversation=old)
        assert bodies(thread, 2) == ["one", "two"]
