"""What each guest mode lets a stranger do, and what it keeps from one."""

import pytest

from neotoma.v1.observation_pb2 import ExternalActor, Observation
from neotoma.v1.value_pb2 import Value
from neotoma.v1.write_pb2 import Tier
from tests.access.parties import fresh, on_one_engine, outcome, texts
from tests.harness.wire import text_facts
from tests.server.raw import refused

CLOSED = "CLOSED_TO_GUESTS"


@on_one_engine
@pytest.mark.parametrize(
    ("mode", "reads", "submits", "follows"),
    [
        ("UNSPECIFIED", False, False, False),
        ("CLOSED", False, False, False),
        ("READ_ONLY", True, False, False),
        ("SUBMIT_ONLY", False, True, False),
        ("READ_OWN", False, True, True),
        ("OPEN", True, True, True),
    ],
)
def test_modes(owner, mode, reads, submits, follows):
    owner.open("notice", "OPEN")  # So that it is the type's own policy that refuses.
    owner.open("feedback", mode)
    existing = owner.store("feedback", text="Ours")
    for guest in (owner.guest(), owner.guest("Ada"), owner.guest(signs=True)):
        assert outcome(guest.get, existing) == ("ok" if reads else "ENTITY_NOT_FOUND")
        assert (existing in str(guest.call("ListEntities"))) == reads
        assert bool(guest.call("CountEntities").count) == reads
        listed = [each.policy.entity_type for each in guest.call("ListGuestTypes").types]
        assert listed == ["feedback"] * (reads or submits) + ["notice"]
        if not submits:
            assert outcome(guest.submit, "feedback", text="Mine") == CLOSED
            continue
        submitted = guest.submit("feedback", text="Mine")
        assert texts(owner.get(submitted.submission_id).fields) == {"text": "Mine"}
        assert bool(submitted.read_back_token) == follows
        if follows:
            assert texts(guest.read_back(submitted).submission.fields) == {"text": "Mine"}


def test_a_guest_is_recorded_at_the_tier_that_it_earns(owner):
    owner.open("feedback", "SUBMIT_ONLY")
    signer = owner.guest("owner", signs=True)
    plain = owner.guest("Ada").submission("feedback", text="Hello")
    for guest, request, name, tier in [
        (owner.guest(), None, "guest:anonymous", "ANONYMOUS"),
        (owner.guest("Ada"), None, "guest:Ada", "CLAIMED"),
        (signer, plain, "guest:Ada", "AUTHENTICATED"),
        (signer, None, "guest:owner", "SIGNED"),
    ]:
        submitted = guest.call("Submit", **request or guest.submission("feedback", text="Hello"))
        writer = owner.get(submitted.submission_id).fields["text"].provenance.writer
        assert (writer.name, Tier.Name(writer.tier)) == (name, f"TIER_{tier}")
        assert writer.public_key == (guest.key.public_key if guest.key else b"")


@on_one_engine
def test_a_minimum_tier_holds_for_submissions_and_replies(owner):
    owner.open("feedback", "READ_OWN", minimum_tier="TIER_CLAIMED")
    assert outcome(owner.guest().submit, "feedback") == "TIER_TOO_LOW"
    named, signer = owner.guest("Ada"), owner.guest(signs=True)
    submitted = named.submit("feedback")
    owner.open("feedback", "READ_OWN", minimum_tier="TIER_SIGNED")
    assert outcome(named.submit, "feedback") == "TIER_TOO_LOW"
    assert outcome(named.reply, submitted, body="Hello") == "TIER_TOO_LOW"
    assert outcome(signer.call, "Submit", **named.submission("feedback")) == "TIER_TOO_LOW"
    signer.submit("feedback")


def test_a_guest_neither_changes_nor_learns_of_a_contact_with_the_same_email(owner):
    def by_rule(entity_type, **fields):
        observation = text_facts(entity_type, "", fields)
        observation.ClearField("key")
        return owner.write(observation).entity_id

    existing = by_rule("contact", email="ivo@example.com", city="Ghent")
    invoice = by_rule("invoice", issuer="Acme", number="7", contact="ivo@example.com")
    before = owner.get(existing)
    owner.open("contact", "READ_OWN")
    for guest in (owner.guest(), owner.guest(signs=True)):
        submitted = guest.submit("contact", email="ivo@example.com", city="Porto")
        shown = guest.read_back(submitted)
        assert texts(shown.submission.fields) == {"email": "ivo@example.com", "city": "Porto"}
        assert existing not in f"{submitted}{shown}"
    assert owner.get(existing) == before
    assert existing in str(owner.call("ListLinks", entity_id=invoice))
    assert owner.call("ListDuplicates").groups[0].entity_count == 3


def test_a_guests_reference_tells_it_nothing_about_the_target(owner):
    owner.open("feedback", "READ_OWN")
    guest, existing = owner.guest(), owner.store("contact")
    for target in (existing, f"contact_{'0' * 32}"):
        plain = {"entity_type": "feedback", "fields": {"about": Value(reference=target)}}
        shown = guest.read_back(guest.call("Submit", plain=plain)).submission
        assert shown.fields["about"].reference == target


def test_a_policy_limits_the_fields_that_guests_set_and_see(owner):
    owner.open(
        "issue",
        "OPEN",
        guest_writable_fields=["title", "email"],
        guest_readable_fields=["title", "status"],
    )
    guest = owner.guest("Ada")
    with refused(CLOSED, "status"):
        guest.submit("issue", title="Slow", status="closed")
    events = guest.stream("Watch")
    next(events)
    submitted = guest.submit("issue", title="Slow", email="ada@example.com")
    entity_id = submitted.submission_id
    owner.change(entity_id, description="Hidden")
    owner.change(entity_id, status="open", description="Hidden too")

    visible = {"title": "Slow", "status": "open"}
    assert texts(guest.read_back(submitted).submission.fields) == visible
    for snapshot in [
        guest.get(entity_id),
        guest.call("GetEntity", entity_id=entity_id, fields=[*visible, "email"]).snapshot,
        *guest.call("BatchGetEntities", entity_ids=[entity_id]).snapshots,
        *guest.call("ListEntities").snapshots,
    ]:
        assert texts(snapshot.fields) == visible
        assert "owner" not in str(snapshot)
        assert "Ada" not in str(snapshot)
    seen = []
    while len(seen) < 2:
        seen += next(events).events
    assert [list(event.fields_changed) for event in seen] == [["title"], ["status"]]
    assert not any(event.HasField("writer") for event in seen)
    assert set(guest.call("ListGuestTypes").types[0].fields) == set(visible)


@on_one_engine
def test_a_guest_cannot_ask_its_way_to_what_is_hidden(owner):
    owner.open("issue", "READ_ONLY", guest_readable_fields=["title"])
    guest, entity_id = owner.guest(), owner.store("issue", "secret-key", title="A", email="b")
    assert "secret-key" not in str(guest.get(entity_id))
    has_email = {"filters": [{"field": "email", "operator": "OPERATOR_EXISTS"}]}
    past = {"known_at_position": owner.position()}
    for query in (has_email, {"only_conflicted": True}, {"include_deleted": True}, {"as_of": past}):
        for rpc in ("ListEntities", "CountEntities"):
            for entity_type in ("", "issue"):
                assert (
                    outcome(guest.call, rpc, query=query | {"entity_type": entity_type}) == CLOSED
                )
    assert outcome(guest.call, "ListEntities", sort_field="email") == CLOSED
    assert outcome(guest.call, "GetEntity", entity_id=entity_id, as_of=past) == CLOSED
    owner.write(entity_type="issue", entity_id=entity_id, delete={})
    assert outcome(guest.get, entity_id) == "ENTITY_NOT_FOUND"


@on_one_engine
def test_a_signed_submission_is_only_a_type_and_fields(owner):
    owner.open("feedback", "OPEN")
    guest, existing = owner.guest(signs=True), owner.store("feedback", text="Ours")
    before = owner.trace()

    def submitting(*parts):
        signed = guest.sign(*(Observation(entity_type="feedback", **each) for each in parts))
        return outcome(guest.call, "Submit", signed=signed)

    facts = {"facts": {"fields": {"text": Value(text="Mine")}}}
    for parts in [
        facts | {"entity_id": existing},
        facts | {"key": "a"},
        facts | {"observed_at": {"seconds": 1}},
        facts | {"expected_version": 0},
        facts | {"source": {"name": "billing"}},
        {"facts": facts["facts"] | {"priority": 9}},
        {"correction": facts["facts"], "entity_id": existing},
        {"delete": {}, "entity_id": existing},
        {"schema": {"strict": True}},
    ]:
        assert submitting(parts) == CLOSED, parts
    assert submitting(facts, facts) == CLOSED
    request = guest.submission("feedback", text="Mine")
    assert outcome(owner.guest().call, "Submit", **request) == "TOKEN_MISSING"
    assert outcome(owner.guest(signs=True).call, "Submit", **request) == "SIGNER_IS_NOT_BEARER"
    request["signed"].observations[0] = request["signed"].observations[0].replace(b"Mine", b"Mind")
    assert outcome(guest.call, "Submit", **request) == "BAD_SIGNATURE"
    for name in ("x" * 65, "two\nlines", "nul\0"):
        assert outcome(owner.guest(name).submit, "feedback") == "INVALID_REQUEST"
    assert owner.trace() == before


@pytest.mark.parametrize("signs", [False, True])
def test_a_retry_is_one_submission_with_one_token(owner, signs):
    owner.open("feedback", "READ_OWN")
    guest, key = owner.guest(signs=signs), fresh()
    first, again = (guest.submit("feedback", key, text="Hello") for _ in range(2))
    assert (first.replayed, again.replayed) == (False, True)
    again.replayed = False
    assert again == first
    assert owner.call("CountEntities").count == 1

    other = owner.guest("Somebody else", signs=signs).submit("feedback", key, text="Hello")
    assert other.read_back_token != first.read_back_token
    if signs:
        assert outcome(guest.submit, "feedback", key, text="Other") == "IDEMPOTENCY_KEY_REUSED"
    else:
        assert guest.submit("feedback", key, text="Other").submission_id != first.submission_id
        assert outcome(guest.submit, "feedback", "guessable") == "INVALID_REQUEST"


def test_an_external_actor_is_shown_beside_the_writer_who_vouches(owner):
    actor = ExternalActor(provider="github", id="17", name="Ada", verified_by="oauth")
    owner.open("feedback", "SUBMIT_ONLY")
    bridge, facts = owner.agent("write:feedback"), text_facts("feedback", "a", {"text": "Hello"})
    facts.on_behalf_of.CopyFrom(actor)
    plain = {"entity_type": "feedback", "fields": facts.facts.fields, "on_behalf_of": actor}
    for name, entity_id in [
        (bridge.name, bridge.write(facts).entity_id),
        ("guest:anonymous", owner.guest().call("Submit", plain=plain).submission_id),
    ]:
        provenance = owner.get(entity_id).fields["text"].provenance
        assert (provenance.writer.name, provenance.on_behalf_of) == (name, actor)
