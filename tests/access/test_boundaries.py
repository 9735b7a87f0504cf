"""What a guest, a limited key or a limited peer could work out, or slip past the owner."""

from hashlib import sha256

import pytest

from neotoma import Client
from neotoma.v1.write_service_pb2 import WARNING_KIND_SENT_IN_PART
from tests.access.parties import outcome
from tests.harness.wire import text_facts
from tests.server.raw import Refused


def mark(party, kind, entity_id):
    return party.write(entity_type=entity_id.rsplit("_", 1)[0], entity_id=entity_id, **{kind: {}})


def test_a_guest_that_watches_from_the_start_hears_only_of_what_is_live(owner):
    owner.open("memo", "READ_ONLY")
    deleted, erased, live = (owner.store("memo", key, text=key) for key in "abc")
    mark(owner, "delete", deleted)
    mark(owner, "erase", erased)
    stream = owner.guest().stream("Watch", from_beginning=True)
    events = (event for response in stream for event in response.events)
    assert next(events).entity_id == live
    mark(owner, "delete", live)
    gone = next(events)
    assert (gone.entity_id, gone.position) == (live, owner.get(live).version)
    stream.close()


def test_a_policy_that_hides_what_an_id_derives_from_warns(shared_server, entity_type, caplog):
    with Client(shared_server.address, data_dir=shared_server.data_dir) as client:
        client.define_schema(entity_type, fields={"email": "text"}, identity=[["email"]])
        client.set_policy(entity_type, guests="read_own", readable=["name"])
        client.set_policy(entity_type, guests="read_only", readable=["name", "email"])
        assert "confirm a guess" not in caplog.text
        client.set_policy(entity_type, readable=["name"])
        client.set_policy(entity_type, guests="closed")
    assert caplog.text.count("derive from email, so a guest can confirm a guess") == 1


def test_guests_entities_come_last_in_a_lookup_and_are_marked(owner):
    owner.open("contact", "SUBMIT_ONLY")
    email = "ada@example.com"
    theirs = [owner.guest().submit("contact", email=email).submission_id for _ in range(5)]
    ours = [owner.store("contact", key, email=email) for key in "abc"]
    for page_size in 1, 3, 100:
        found, token = [], ""
        while token or not found:
            page = owner.call(
                "LookUpEntities", identifier=email, page_size=page_size, page_token=token
            )
            found += [(snapshot.by_guest, snapshot.entity_id) for snapshot in page.snapshots]
            token = page.next_page_token
        assert found == sorted([(False, id) for id in ours] + [(True, id) for id in theirs])


def test_a_deleted_submission_takes_no_replies(owner):
    owner.open("feedback", "READ_OWN")
    guest = owner.guest("Ada")
    submitted = guest.submit("feedback", text="Spam")
    mark(owner, "delete", submitted.submission_id)
    assert outcome(guest.reply, submitted, body="More") == "CLOSED_TO_GUESTS"
    mark(owner, "restore", submitted.submission_id)
    guest.reply(submitted, body="Again")
    assert [message.body for message in guest.read_back(submitted).messages] == ["Again"]


def test_a_write_that_a_peer_would_get_part_of_warns(owner):
    def warns(*entity_types):
        observations = [text_facts(name, str(n), {"a": "b"}) for n, name in enumerate(entity_types)]
        results = owner.call("Write", signed=owner.sign(*observations)).results
        return WARNING_KIND_SENT_IN_PART in [w.kind for each in results for w in each.warnings]

    owner.peer()
    assert not warns("feedback", "invoice")
    owner.peer(entity_types=["feedback"])
    assert warns("feedback", "invoice")
    assert not warns("feedback", "feedback")
    assert not warns("invoice", "salary")
    owner.peer(entity_types=["feedback"], own_only=True)
    assert warns("feedback", "feedback")


def test_an_admin_can_hide_any_message(owner):
    owner.open("feedback", "READ_OWN")
    guest = owner.guest("Ada")
    submitted = guest.submit("feedback", text="Spam")
    message_id = guest.reply(submitted, body="Abuse").message_id
    assert (
        outcome(mark, owner.agent("read:*", "delete:*"), "delete", message_id) == "NOT_THE_SENDER"
    )
    mark(owner, "delete", message_id)
    assert not guest.read_back(submitted).messages
    mark(owner, "restore", message_id)
    assert [message.body for message in guest.read_back(submitted).messages] == ["Abuse"]


def test_its_sender_cannot_restore_a_message_that_an_admin_hid(owner):
    sender = owner.agent("read:*", "write:*", "delete:*")
    message_id = sender.store("message", body="Abuse")

    def delete_and_restore():
        mark(sender, "delete", message_id)
        mark(sender, "restore", message_id)
        assert not owner.get(message_id).deleted

    delete_and_restore()
    mark(owner, "delete", message_id)
    assert outcome(mark, sender, "restore", message_id) == "NOT_GRANTED"
    assert outcome(delete_and_restore) == "NOT_GRANTED"
    assert owner.get(message_id).deleted

    mark(owner, "restore", message_id)
    delete_and_restore()
    hiding = mark(owner, "delete", message_id)
    owner.write(revert={"observation_ids": [hiding.observation_id]})
    delete_and_restore()


def test_uploading_the_bytes_of_a_hidden_source_tells_nothing_of_it(owner):
    source_id = sha256(b"terms").hexdigest()

    def upload_and_cite(party, name, entity_type):
        party.call("UploadSource", source_id=source_id, content=b"terms", name=name)
        citing = text_facts(entity_type, "a", {"a": "b"})
        citing.source.source_id = source_id
        party.write(citing)
        return party.call("GetSource", source_id=source_id).source

    hidden = upload_and_cite(owner, "layoffs.pdf", "plan")
    limited = owner.agent("read:memo", "write:memo")
    own = upload_and_cite(limited, "found.pdf", "memo")
    assert own.name == "found.pdf"
    assert own.recorded_at.ToMicroseconds() > hidden.recorded_at.ToMicroseconds()
    assert list(limited.call("ListSources").sources) == [own]
    for reader in owner, owner.agent("read:plan"):
        assert reader.call("GetSource", source_id=source_id).source == hidden


def test_the_refusal_of_erased_bytes_is_the_same_whatever_they_were(owner):
    limited, refusals = owner.agent("read:memo", "write:memo"), set()
    for content, entity_type in (b"terms", "plan"), (b"minutes", "memo"):
        upload = {"source_id": sha256(content).hexdigest(), "content": content}
        owner.call("UploadSource", name=f"{entity_type}.pdf", **upload)
        owner.write(entity_type=entity_type, erase={"source_id": upload["source_id"]})
        with pytest.raises(Refused) as refused:
            limited.call("UploadSource", **upload)
        refusals.add((refused.value.reason, refused.value.message))
    assert [reason for reason, _ in refusals] == ["SOURCE_ERASED"]
    assert not owner.call("ListSources").sources


def test_a_preview_shows_an_admin_nothing_that_it_may_not_read(owner):
    memo, name = owner.store("memo", text="a"), owner.peer(entity_types=["memo"]).name
    assert outcome(owner.agent("admin:*").call, "PreviewPeer", name=name) == "NOT_GRANTED"
    entries = owner.agent("admin:*", "read:memo").call("PreviewPeer", name=name).entries
    assert [entry.entity_id for entry in entries] == [memo]
