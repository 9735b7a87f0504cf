"""The guest clients: submitting, following, watching and replying."""

import pytest

from neotoma import Client, ExternalActor, Key, NeotomaError, Submission
from tests.harness.proxy import Proxy

pytestmark = pytest.mark.one_engine

SECRET = "a-secret-of-some-length"


def reason_of(call, *arguments, **options):
    with pytest.raises(NeotomaError) as failure:
        call(*arguments, **options)
    return failure.value.reason


@pytest.fixture
def owner(shared_server, space):
    with Client(shared_server.address, data_dir=shared_server.data_dir, space=space) as client:
        client.set_policy("idea", guests="read_own", writable=["text"], readable=["text", "status"])
        yield client


@pytest.mark.parametrize(
    ("signs", "name", "tier"),
    [(False, None, "ANONYMOUS"), (False, "Mira", "CLAIMED"), (True, "Mira", "SIGNED")],
)
def test_a_guest_submits_and_replies_once_at_its_tier(owner, join, signs, name, tier):
    # The owner's key is in this guest's data folder, and must go unused.
    guest = join(guest=True, key=Key.generate() if signs else None)
    actor = ExternalActor("forum", "9")
    first, again = (
        guest.submit("idea", {"text": "x"}, name=name, on_behalf_of=actor, idempotency_key=SECRET)
        for _ in range(2)
    )
    token = first.read_back_token
    assert (first.replayed, again.replayed, again.read_back_token) == (False, True, token)
    [idea] = owner.list("idea")
    origin = idea.provenance["text"]
    assert (idea.entity_id, origin.tier, origin.on_behalf_of) == (first.submission_id, tier, actor)

    replied = guest.reply(token, "Hello?", idempotency_key="r")
    owner.send("Hello.", about=idea.entity_id)  # The thread gains a participant before the retry.
    retried = guest.reply(token, "Hello?", idempotency_key="r")
    assert (retried.message_id, retried.replayed) == (replied.message_id, True)
    guest.reply(token, "Thanks.")
    assert [message.body for message in owner.inbox()] == ["Thanks."]
    assert [(message.body, message.tier) for message in guest.submission(token).messages] == [
        ("Hello?", tier),
        ("Hello.", "SIGNED"),
        ("Thanks.", tier),
    ]


def test_a_watch_outlasts_a_cut_and_ends_with_its_token(
    owner, connect, shared_server, space, tmp_path
):
    with Proxy(shared_server.address) as proxy:
        guest = connect(proxy.target, guest=True, space=space, data_dir=tmp_path)
        submitted = guest.submit("idea", {"text": "x"})
        idea_id = submitted.submission_id
        news = iter(guest.watch_submission(submitted.read_back_token, timeout=20))
        assert next(news) == Submission(idea_id, "idea", {"text": "x"}, False)
        owner.send("One", about=idea_id)
        assert next(news).body == "One"
        assert proxy.cut()
        owner.send("Two", about=idea_id)
        assert next(news).body == "Two"
        owner.update(idea_id, {"status": "done", "private": "no"})
        assert next(news).fields == {"status": "done", "text": "x"}
        owner.revoke_read_back(idea_id)
        assert reason_of(next, news) == "READ_BACK_TOKEN_INVALID"


def test_a_watch_starts_where_it_is_told(owner, join):
    guest = join(guest=True)
    submitted = guest.submit("idea", {"text": "x"})
    first, _ = (owner.send(body, about=submitted.submission_id) for body in ("One", "Two"))
    watches = [
        iter(guest.watch_submission(submitted.read_back_token, start=start, timeout=20))
        for start in ("start", first.message_id, "now")
    ]
    owner.send("Three", about=submitted.submission_id)
    assert all(isinstance(next(news), Submission) for news in watches)
    assert [next(news).body for news in watches] == ["One", "Two", "Three"]


def test_a_guest_does_what_the_mode_allows(owner, join):
    guest = join(guest=True)
    assert reason_of(guest.submit, "task", {"title": "x"}) == "CLOSED_TO_GUESTS"
    assert reason_of(guest.submit, "idea", {"status": "done"}) == "CLOSED_TO_GUESTS"
    owner.set_policy("idea", guests="submit_only")
    submitted = guest.submit("idea", {"text": "x"})
    assert (submitted.read_back_token, submitted.read_back_expires_at) == (None, None)

    policy = owner.set_policy("idea", guests="read_only")
    assert [each.policy for each in guest.types()] == [policy]
    events = iter(guest.watch(types=["idea"], timeout=20))
    owner.update(submitted.submission_id, {"status": "done", "private": "no"})
    assert next(events).fields_changed == ["status"]
    idea = guest.get(submitted.submission_id)
    assert (idea.fields, idea.provenance) == ({"status": "done", "text": "x"}, {})
    assert (list(guest.list("idea")), guest.count("idea")) == ([idea], 1)
