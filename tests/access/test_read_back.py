"""A read-back token shows one submission and its thread, for as long as it is meant to."""

import pytest
from sqlalchemy import select

from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.value_pb2 import Value
from neotoma_server.store import tables
from tests.access.parties import drain, fresh, on_one_engine, outcome, texts
from tests.server.raw import refused

INVALID = "READ_BACK_TOKEN_INVALID"


@pytest.fixture
def guest(owner):
    owner.open("feedback", "READ_OWN")
    return owner.guest("Ada")


def message(conversation_id, body, **parts):
    fields = {"body": Value(text=body), "conversation": Value(reference=conversation_id)}
    return Observation(entity_type="message", facts={"fields": fields}, **parts)


def thread_of(guest, submitted):
    return guest.read_back(submitted).submission.conversation_id


def bodies(response):
    return [each.body for each in response.messages]


def next_news(stream):
    return next(response for response in stream if response.ByteSize())


def uses(guest, submitted):
    token = submitted.read_back_token
    return {
        outcome(guest.read_back, submitted),
        outcome(guest.reply, submitted, body="Hello"),
        outcome(guest.call, "WatchSubmission", read_back_token=token),
    }


def test_a_guest_follows_its_own_thread_live_and_no_other(owner, guest):
    mine, other = (guest.submit("feedback", text=text) for text in ("Mine", "Other"))
    stream = guest.follow(mine)
    assert texts(next(stream).submission.fields) == {"text": "Mine"}

    owner.write(message(thread_of(guest, other), "Not for Ada", key="1"))
    owner.write(message(thread_of(guest, mine), "Which page?", key="2"))
    (answer,) = next_news(stream).messages
    assert (answer.body, answer.sender.name, answer.sender.public_key) == (
        "Which page?",
        "owner",
        b"",
    )
    guest.reply(mine, body="The first")
    assert bodies(next_news(stream)) == ["The first"]
    owner.change(mine.submission_id, status="fixed")
    assert texts(next_news(stream).submission.fields) == {"text": "Mine", "status": "fixed"}

    assert bodies(next(guest.follow(mine))) == ["Which page?", "The first"]
    thread = owner.call("ListMessages", conversation_id=thread_of(guest, mine))
    assert [each.sender.name for each in thread.messages] == ["owner", "guest:Ada"]

    owner.write(entity_type="feedback", entity_id=mine.submission_id, delete={})
    gone = next_news(stream).submission
    assert (gone.deleted, texts(gone.fields)) == (True, {})


def test_a_retried_reply_is_one_message_and_a_thread_pages(guest):
    submitted = guest.submit("feedback")
    first, again = (guest.reply(submitted, body="One", idempotency_key="k") for _ in range(2))
    assert (again.message_id, again.replayed) == (first.message_id, True)
    guest.reply(submitted, body="Two")
    request = {"read_back_token": submitted.read_back_token, "page_size": 1}
    page = guest.call("GetSubmission", **request)
    last = guest.call("GetSubmission", **request, page_token=page.next_page_token)
    assert (bodies(page), bodies(last), last.next_page_token) == (["One"], ["Two"], "")


@on_one_engine
def test_a_guest_can_write_only_in_its_own_thread(owner, guest):
    signer = owner.guest(signs=True)
    mine, other = signer.submit("feedback"), guest.submit("feedback")
    signer.reply(mine, signed=signer.sign(message(thread_of(signer, mine), "Mine")))

    intrusion = message(thread_of(guest, other), "Intrusion")
    addressed = message(thread_of(signer, mine), "Spam")
    addressed.facts.fields["to"].list.values.add(reference=owner.store("participant", "owner"))
    for observation in (intrusion, addressed, Observation(entity_type="feedback", facts={})):
        assert outcome(signer.reply, mine, signed=signer.sign(observation)) == "CLOSED_TO_GUESTS"
    owner.open("message", "SUBMIT_ONLY")
    assert outcome(signer.call, "Submit", signed=signer.sign(intrusion)) == "CLOSED_TO_GUESTS"
    assert (bodies(signer.read_back(mine)), bodies(guest.read_back(other))) == (["Mine"], [])


@pytest.mark.parametrize(
    ("readable", "shown"),
    [([], {"text": "Mine"}), (["text", "status"], {"text": "Ours", "status": "open"})],
)
def test_a_merged_submission_keeps_its_thread_and_shows_no_more(owner, guest, readable, shown):
    owner.open("feedback", "READ_OWN", guest_readable_fields=readable)
    mine, other = guest.submit("feedback", text="Mine"), guest.submit("feedback", email="other")
    guest.reply(mine, body="Before")
    guest.reply(other, body="Private")
    survivor = owner.store("feedback", text="Ours", status="open", cost="high")
    for submitted in (mine, other):
        owner.merge(submitted.submission_id, survivor)
    stream = guest.follow(mine)
    first = next(stream)
    assert (texts(first.submission.fields), bodies(first)) == (shown, ["Before"])

    owner.merge(thread_of(guest, other), thread_of(guest, mine))
    owner.change(survivor, cost="higher")
    guest.reply(mine, body="After")
    assert bodies(next_news(stream)) == ["After"]
    for submitted, thread in [(mine, ["Before", "After"]), (other, ["Private"])]:
        response = guest.read_back(submitted)
        assert bodies(response) == thread
        assert survivor not in str(response)


def test_a_revoked_token_ends_its_stream_and_a_retry_does_not_revive_it(owner, guest):
    key = fresh()
    submitted, other = guest.submit("feedback", key), guest.submit("feedback")
    stream = guest.follow(submitted)
    next(stream)
    owner.call("RevokeReadBack", submission_id=submitted.submission_id)
    with refused(INVALID):
        drain(stream)
    assert uses(guest, guest.submit("feedback", key)) == {INVALID}
    assert uses(guest, other) == {"ok"}
    with refused("ENTITY_NOT_FOUND"):
        owner.call("RevokeReadBack", submission_id=owner.store("feedback"))


@on_one_engine
def test_an_expired_token_ends_its_stream_and_a_retry_does_not_renew_it(owner, guest):
    owner.open("feedback", "READ_OWN", read_back_lifetime_seconds=1)
    key = fresh()
    submitted = guest.submit("feedback", key)
    with refused(INVALID):
        drain(guest.follow(submitted))
    again = guest.submit("feedback", key)
    assert again.read_back_expires_at == submitted.read_back_expires_at
    assert uses(guest, again) == {INVALID}


@on_one_engine
def test_a_token_depends_on_its_space_and_on_the_policy_of_today(operator, owner, guest):
    submitted = guest.submit("feedback")
    elsewhere = operator.new_space()
    elsewhere.open("feedback", "READ_OWN")
    assert uses(elsewhere.guest(), submitted) == {INVALID}

    stream = guest.follow(submitted)
    next(stream)
    owner.open("feedback", "SUBMIT_ONLY")
    with refused("SETTINGS_CHANGED"):
        drain(stream)
    assert uses(guest, submitted) == {"CLOSED_TO_GUESTS"}


@on_one_engine
def test_neither_a_token_nor_what_would_fetch_it_is_stored(shared_server, database, guest):
    key = fresh()
    submitted = guest.submit("feedback", key)
    guest.reply(submitted, body="Hello", idempotency_key="k")
    with database.reading() as connection:
        rows = connection.execute(select(tables.read_back_tokens).filter_by(space=guest.space))
        assert [row.submission_id for row in rows] == [submitted.submission_id]
    files = [path.read_bytes() for path in shared_server.data_dir.glob("neotoma.db*")]
    kept = b"".join([*files, shared_server.log_text().encode()])
    assert submitted.submission_id.encode() in kept
    token = submitted.read_back_token.removeprefix("rb_")
    assert not any(
        secret in kept for secret in (key.encode(), token.encode(), bytes.fromhex(token))
    )
