"""What a write does, and what its reply says."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from neotoma import NeotomaError, facts, schema_patch
from neotoma.keys import is_signed_by
from neotoma.signing import RECEIPT_TAG
from neotoma.v1.write_pb2 import TIER_SIGNED, PlainWrite, Receipt
from tests.harness.wire import text_facts
from tests.server.raw import refused

LAST_YEAR = datetime.now(UTC) - timedelta(days=365)


def test_returning_to_an_earlier_value_is_a_new_observation(client):
    replies = [
        client.store("task", {"status": status}, key="there-and-back")
        for status in ("open", "closed", "open")
    ]
    assert len({reply.observation_id for reply in replies}) == 3
    snapshot = client.get(replies[0].entity_id)
    assert snapshot.fields == {"status": "open"}
    assert snapshot.provenance["status"].observation_id == replies[2].observation_id
    assert snapshot.version == replies[2].position


def test_an_idempotency_key_replays_the_first_reply_and_refuses_other_content(client, entity_type):
    def store(city):
        return client.store(entity_type, {"city": city}, key="a", idempotency_key=entity_type)

    first = store("Ghent")
    with refused("IDEMPOTENCY_KEY_REUSED"):
        store("Porto")
    client.store(entity_type, {"city": "Bern"}, key="a")
    again = store("Ghent")
    assert (first.replayed, again.replayed) == (False, True)
    assert (again.position, again.results) == (first.position, first.results)
    assert again.results[0].created
    assert client.get(first.entity_id).fields == {"city": "Bern"}


def test_idempotency_keys_belong_to_their_writer(shared_server, client, entity_type):
    other = shared_server.agent(entity_type, "write:*")
    client.store(entity_type, {"n": 1}, key="a", idempotency_key=entity_type)
    assert not other.store(entity_type, {"n": 2}, key="a", idempotency_key=entity_type).replayed


def test_the_same_bytes_sent_at_once_are_stored_once(raw, entity_type):
    request = raw.request([text_facts(entity_type, "a", {"n": "1"})])
    before = raw.position()
    with ThreadPoolExecutor(10) as threads:
        replies = list(threads.map(lambda _: raw.call("Write", request), range(10)))
    assert sorted(reply.replayed for reply in replies) == [False] + [True] * 9
    assert all(reply.receipt == replies[0].receipt for reply in replies)
    assert raw.position() == before + 1


def test_the_receipt_is_signed_by_the_instance(raw, entity_type):
    reply = raw.call("Write", raw.request([text_facts(entity_type, "a", {})]))
    origin_key = raw.call("GetInfo").public_key
    assert is_signed_by(origin_key, RECEIPT_TAG + reply.receipt.receipt, reply.receipt.signature)
    receipt = Receipt.FromString(reply.receipt.receipt)
    assert (receipt.origin_key, receipt.tier) == (origin_key, TIER_SIGNED)
    assert receipt.writer_name == "owner"
    assert [entry.entity_id for entry in receipt.resolutions] == [reply.results[0].entity_id]


def test_a_plain_write_is_recorded_as_authenticated(raw, client, entity_type):
    def write(city, key=""):
        observations = [text_facts(entity_type, "a", {"city": city})]
        return raw.call("Write", plain=PlainWrite(observations=observations, idempotency_key=key))

    replies = [write("Ghent", entity_type), write("Porto"), write("Ghent", entity_type)]
    assert [reply.replayed for reply in replies] == [False, False, True]
    snapshot = client.get(replies[0].results[0].entity_id)
    assert snapshot.fields == {"city": "Porto"}
    assert snapshot.provenance["city"].tier == "AUTHENTICATED"


def test_one_invalid_observation_stores_nothing_and_leaves_the_key_free(client, entity_type):
    client.define_schema(entity_type, {"n": "integer", "m": "integer"})

    def write(second):
        drafts = [
            facts(entity_type, fields, key=str(at))
            for at, fields in enumerate([{"n": 1}, second, {"n": 3}])
        ]
        return client.write(drafts, idempotency_key=entity_type)

    with refused("SCHEMA_VIOLATION") as caught:
        write({"n": "two", "m": "two"})
    paths = {fault.field for fault in caught.value.faults}
    assert paths == {"observations[1].fields.n", "observations[1].fields.m"}
    assert list(client.list(entity_type)) == []
    assert not write({"n": 2}).replayed
    assert sorted(found.fields["n"] for found in client.list(entity_type)) == [1, 2, 3]


def test_exactly_one_of_twenty_writers_has_the_expected_version(client, entity_type):
    first = client.store(entity_type, {"n": -1}, key="a", expected_version=0)

    def race(number):
        try:
            client.store(entity_type, {"n": number}, key="a", expected_version=first.position)
        except NeotomaError as error:
            return error.reason
        return "won"

    with ThreadPoolExecutor(20) as threads:
        outcomes = list(threads.map(race, range(20)))
    assert sorted(outcomes) == ["VERSION_MISMATCH"] * 19 + ["won"]
    assert client.get(first.entity_id).fields == {"n": outcomes.index("won")}
    with refused("VERSION_MISMATCH"):
        client.store(entity_type, {"n": 0}, key="a", expected_version=0)


def test_a_write_refused_after_reducing_does_not_fail_its_neighbours(client, entity_type):
    client.define_schema(entity_type, {"name": {"required": True}})

    def store(number):
        try:
            client.store(entity_type, {"name": "x"} if number % 3 else {"n": 1}, key=str(number))
        except NeotomaError as error:
            return error.reason
        return "stored"

    before = client.info().position
    with ThreadPoolExecutor(30) as threads:
        outcomes = list(threads.map(store, range(60)))
    assert outcomes == ["SCHEMA_VIOLATION", "stored", "stored"] * 20
    assert client.info().position == before + 40
    assert len(list(client.list(entity_type))) == 40


def test_an_omitted_field_is_kept_and_null_clears_it(client, entity_type):
    entity_id = client.store(entity_type, {"due": "soon"}, key="a").entity_id
    client.store(entity_type, {"title": "x"}, key="a")
    assert client.get(entity_id).fields["due"] == "soon"
    cleared = client.store(entity_type, {"due": None}, key="a")
    assert cleared.results[0].cleared == ["due"]
    snapshot = client.get(entity_id)
    assert snapshot.fields["due"] is None
    assert snapshot.provenance["due"].observation_id == cleared.observation_id


def test_the_reply_says_what_outranked_a_claim(client, entity_type):
    client.define_schema(entity_type, {"rating": {"strategy": "highest_priority"}})
    winner = client.store(entity_type, {"rating": 5, "city": "Ghent"}, key="a", priority=9)
    fields = {"rating": 1, "city": "Porto", "new": True}
    result = client.store(entity_type, fields, key="a", observed_at=LAST_YEAR).results[0]
    assert result.applied == ["new"]
    assert [(lost.field, lost.observation_id, lost.rule) for lost in result.outranked] == [
        ("city", winner.observation_id, "latest"),
        ("rating", winner.observation_id, "priority"),
    ]


def test_sources_that_disagree_conflict_and_numbers_agree_by_value(client, entity_type):
    client.store(entity_type, {"gate": "A", "fare": 20}, key="a", source="airline")
    reply = client.store(
        entity_type, {"gate": "B", "fare": Decimal("20.00")}, key="a", source="web"
    )
    assert reply.results[0].conflicts == ["gate"]
    conflicts = client.get(reply.entity_id).conflicts
    assert list(conflicts) == ["gate"]
    assert [(claim.value, claim.provenance.source) for claim in conflicts["gate"]] == [
        ("B", "web"),
        ("A", "airline"),
    ]
    assert len(list(client.list(entity_type, only_conflicted=True))) == 1
    client.update(reply.entity_id, {"gate": "C"})
    assert list(client.list(entity_type, only_conflicted=True)) == []


def test_editors_who_update_in_turn_do_not_conflict(shared_server, client, entity_type):
    other = shared_server.agent(entity_type, "read:*", "write:*")
    entity_id = client.store(entity_type, {"title": "0"}, key="a").entity_id
    for turn, editor in enumerate([other, client, other]):
        editor.update(entity_id, {"title": f"turn {turn}"})
        assert client.get(entity_id).conflicts == {}
    assert client.get(entity_id).provenance["title"].writer == entity_type


def test_an_update_overtakes_a_claim_from_a_fast_clock(client, entity_type):
    ahead = datetime.now(UTC) + timedelta(minutes=9)
    entity_id = client.store(entity_type, {"n": 1}, key="a", observed_at=ahead).entity_id
    client.update(entity_id, {"n": 2})
    assert client.get(entity_id).fields == {"n": 2}


def test_changes_to_different_keys_of_a_map_both_survive(shared_server, client, entity_type):
    client.define_schema(entity_type, {"settings": {"type": "map", "strategy": "map"}})
    other = shared_server.agent(entity_type, "write:*")
    client.store(entity_type, {"settings": {"theme": "dark"}}, key="a")
    entity_id = other.store(entity_type, {"settings": {"font": "serif"}}, key="a").entity_id
    snapshot = client.get(entity_id)
    assert snapshot.fields == {"settings": {"theme": "dark", "font": "serif"}}
    assert snapshot.conflicts == {}


def test_a_dry_run_answers_as_the_write_would_and_leaves_no_trace(server):
    client = server.client()
    drafts = [facts("contact", {"name": "Ada"}), schema_patch("pet", {"name": "text"})]
    dry = client.write(drafts, idempotency_key="k", dry_run=True)
    assert client.info().position == 0
    assert [schema.type for schema in client.schemas() if schema.version] == []
    real = client.write(drafts, idempotency_key="k")
    assert not real.replayed
    assert (dry.position, dry.entity_id) == (real.position, real.entity_id)
    assert dry.results[0].applied == real.results[0].applied == ["name"]
