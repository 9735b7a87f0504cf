"""What the clients add to the API: updates, new keys, whole snapshots and whole lists."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from neotoma import NeotomaError, facts


def test_a_snapshot_says_who_claimed_what(either, entity_type):
    first = either.store(entity_type, {"city": "Ghent"}, key="k", source="crm", locator="row 2")
    second = either.store(entity_type, {"city": "Porto"}, key="k", source="mail")
    snapshot = either.get(first.entity_id)
    assert (snapshot.type, snapshot.version, snapshot.keys) == (entity_type, second.position, ["k"])
    winner = snapshot.provenance["city"]
    assert (winner.observation_id, winner.writer, winner.tier, winner.kind, winner.origin) == (
        (second.observation_id, "owner", "SIGNED", "facts", either.info().instance_id)
    )
    assert [
        (claim.value, claim.provenance.source, claim.provenance.locator)
        for claim in snapshot.conflicts["city"]
    ] == [("Porto", "mail", None), ("Ghent", "crm", "row 2")]


def test_a_refusal_carries_its_reason_and_faults(either, entity_type):
    with pytest.raises(NeotomaError) as refusal:
        either.write([facts(entity_type, {"memo": "rent"})] * 500)
    error = refusal.value
    assert (error.code, error.reason, error.fault_count) == ("INVALID_ARGUMENT", "NO_IDENTITY", 500)
    assert error.faults[0].field.startswith("observations[0]")


@pytest.mark.parametrize(("count", "text"), [(1001, ""), (4, "x" * 1_000_000)], ids=["many", "big"])
def test_an_oversized_write_is_refused_with_a_reason(client, entity_type, count, text):
    with pytest.raises(NeotomaError, match="Split it") as refusal:
        client.write([facts(entity_type, {"text": text}, new=True)] * count)
    assert refusal.value.reason == "LIMIT_EXCEEDED"


def test_update_supersedes_agreeing_claims_too(either, entity_type):
    for source, city in [("a", "Ghent"), ("b", "Porto"), ("c", "Porto")]:
        stored = either.store(entity_type, {"city": city, "zip": source}, key="k", source=source)
    either.update(stored.entity_id, {"city": "Porto"})
    assert list(either.get(stored.entity_id).conflicts) == ["zip"]
    either.store(entity_type, {"city": "Turin"}, key="k")  # Replaces the update's own claim.
    assert list(either.get(stored.entity_id).conflicts) == ["zip"]


def test_update_wins_over_a_claim_from_a_fast_clock(client, entity_type):
    ahead = datetime.now(UTC) + timedelta(minutes=9)
    stored = client.store(entity_type, {"city": "Ghent"}, key="k", source="a", observed_at=ahead)
    client.update(stored.entity_id, {"city": "Porto"})
    snapshot = client.get(stored.entity_id)
    assert (snapshot.fields, snapshot.conflicts) == ({"city": "Porto"}, {})
    assert snapshot.provenance["city"].observed_at == ahead + timedelta(microseconds=1)


def test_update_of_one_map_key_leaves_the_others_in_conflict(client, entity_type):
    client.define_schema(entity_type, {"phones": {"type": "map", "strategy": "map"}})
    for source in "ab":
        phones = {"home": source, "work": source}
        stored = client.store(entity_type, {"phones": phones}, key="k", source=source)
    client.update(stored.entity_id, {"phones": {"home": "c"}})
    snapshot = client.get(stored.entity_id)
    assert snapshot.fields == {"phones": {"home": "c", "work": "b"}}
    assert {claim.map_key for claim in snapshot.conflicts["phones"]} == {"work"}


def test_new_makes_distinct_entities_but_a_retry_replays(either, entity_type):
    drafts = [facts(entity_type, {"memo": "rent"}, new=True)] * 2
    first, retry = (either.write(drafts, idempotency_key=entity_type) for _ in range(2))
    assert (first.replayed, retry.replayed, retry.results) == (False, True, first.results)
    either.write(drafts)
    either.write(drafts)
    assert len(list(either.list(entity_type))) == 6


def test_two_writers_with_one_idempotency_key_get_different_new_entities(
    shared_server, client, entity_type
):
    agent = shared_server.agent(entity_type, "write:*")
    ids = {
        writer.store(entity_type, {"n": 1}, new=True, idempotency_key=entity_type).entity_id
        for writer in (client, agent)
    }
    assert len(ids) == 2


def test_a_list_follows_its_pages_and_a_watch_continues_it(either, entity_type):
    written = either.write([facts(entity_type, {"n": n}, new=True) for n in range(7)])
    listing = either.list(entity_type, page_size=3)
    assert [s.entity_id for s in listing] == sorted(r.entity_id for r in written.results)
    later = either.store(entity_type, {"n": 7}, new=True)
    events = either.watch(types=[entity_type], start=listing.cursor)
    assert next(iter(events)).observation_id == later.observation_id


def test_snapshots_too_large_for_one_message_come_whole(client, entity_type):
    client.define_schema(entity_type, {"parts": {"type": "list", "strategy": "union"}})
    parts = [letter * 900_000 for letter in "abcde"]
    for part in parts:
        large = client.store(entity_type, {"parts": [part]}, key="large").entity_id
    expected = {large: {"parts": parts}}
    for part in parts:
        expected[client.store(entity_type, {"body": part}, new=True).entity_id] = {"body": part}
    missing = f"{entity_type}_{'0' * 32}"
    found = client.get_many([missing, *expected])
    assert list(found) == list(expected)
    matches = [s.fields == expected[s.entity_id] for s in (client.get(large), *found.values())]
    matches += [s.fields == expected[s.entity_id] for s in client.list(entity_type)]
    assert matches == [True] * 13


def test_get_many_takes_more_ids_than_one_request_may(client, entity_type):
    stored = client.store(entity_type, {"n": 1}, key="k").entity_id
    absent = [f"{entity_type}_{n:032x}" for n in range(1000)]
    assert list(client.get_many([*absent, stored])) == [stored]


def test_a_schema_reads_back_as_written_and_none_lifts_a_setting(either, entity_type):
    fields = {
        "amount": {"type": "decimal", "minimum": Decimal("0.00"), "required": True},
        "due": {"type": "date", "maximum": date(2030, 1, 1)},
        "status": {"type": "text", "strategy": "evolving", "allowed": ["open", "paid"]},
    }
    either.define_schema(entity_type, fields, identity=[["amount", "due"]], strict=True)
    schema = either.schema(entity_type)
    assert (schema.fields, schema.identity, schema.strict) == (fields, [["amount", "due"]], True)
    either.define_schema(entity_type, {"amount": {"minimum": None, "required": None}})
    assert either.schema(entity_type).fields["amount"] == {"type": "decimal"}
    assert {entity_type, "contact"} <= {schema.type for schema in either.schemas()}


def test_a_schema_change_outlasts_the_clients_timeout(either, entity_type):
    either.info()
    either.session.timeout_seconds = -1
    with pytest.raises(NeotomaError, match="in time"):
        either.schemas()
    assert either.define_schema(entity_type, {"n": "integer"}).position > 0
