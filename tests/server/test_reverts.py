"""Reverts and their plans, through bare stubs."""

from contextlib import closing

import pytest

from neotoma.v1 import revert_service_pb2 as pb
from neotoma.v1.observation_pb2 import Observation, Revert, Unrevert
from neotoma.v1.write_pb2 import WriteHeader
from neotoma_server.core.cursors import AFTER_ALL_EVENTS, CursorCodec
from tests.harness.wire import Signer, text_facts
from tests.server.raw import refused

ACTIONS = ["read", "write", "correct", "link", "merge", "delete", "schema"]


@pytest.fixture
def rogue(shared_server, entity_type):
    """Its name is the type's."""
    with shared_server.agent(entity_type, *(f"{action}:*" for action in ACTIONS)) as agent:
        yield agent


def planned(raw, metadata=None, **fields):
    whole = pb.PlanRevertResponse()
    for response in raw.stream("PlanRevert", metadata=metadata, **fields):
        whole.MergeFrom(response)
    return whole


def written(raw, *observations):
    return raw.call("Write", raw.request(observations)).results[0].observation_id


def unreverted(raw, revert_id, *entity_types):
    unrevert = Unrevert(revert_id=revert_id, entity_types=entity_types)
    return written(raw, Observation(unrevert=unrevert))


def test_a_plan_shows_the_snapshots_that_result(raw, client, rogue, entity_type):
    kept, member = (client.store(entity_type, {"n": key}, key=key).entity_id for key in "ab")
    rogue.update(kept, {"n": "wrong"})
    made = rogue.store(entity_type, {"n": "made up"}, key="c").entity_id
    rogue.merge(member, kept)
    misplaced = client.store(entity_type, {"m": "meant for b"}, entity_id=kept).observation_id
    position = raw.position()

    whole = planned(raw, writer=entity_type)
    assert raw.position() == position
    assert dict(whole.plan.kind_counts) == {"facts": 2, "merge": 1}
    assert [(r.provenance.observation_id, r.reliance) for r in whole.dependents] == [
        (misplaced, pb.RELIANCE_DURING_MERGE)
    ]
    entities = {entity.entity_id: entity for entity in whole.entities}
    assert entities.keys() == {kept, member, made}
    assert entities[member].before.entity_id == kept
    assert entities[made].HasField("before")
    assert not entities[made].HasField("after")

    written(raw, *whole.plan.observations)
    for entity_id in (kept, member):
        result = raw.call("GetEntity", entity_id=entity_id).snapshot
        assert result.fields == entities[entity_id].after.fields
    assert client.get(kept).fields == {"n": "a", "m": "meant for b"}
    with refused("ENTITY_NOT_FOUND"):
        client.get(made)
    assert client.get(made, known_at=position).fields == {"n": "made up"}
    [entry] = raw.call("ListObservations", entity_id=made).entries
    assert entry.reverted_by == raw.call("ListReverts").reverts[0].entry.provenance.observation_id


def test_subscribers_hear_of_each_entity_and_schema(raw, client, rogue, entity_type):
    kept = client.store(entity_type, {"tags": ["a"]}, key="a").entity_id
    client.store(entity_type, {"tags": ["b"]}, key="a")
    rogue.define_schema(entity_type, {"tags": {"strategy": "union"}})
    made = rogue.store(entity_type, {"n": 1}, key="b").entity_id
    assert client.get(kept).fields["tags"] == ["a", "b"]

    with closing(raw.stream("Watch", scope={"entity_types": [entity_type]})) as stream:
        next(stream)
        revert_id = written(raw, *planned(raw, writer=entity_type).plan.observations)
        heard = {event.entity_id: event for event in next(stream).events}
        assert {key: list(event.fields_changed) for key, event in heard.items()} == {
            "": ["tags"],
            kept: ["tags"],
            made: ["n"],
        }
        assert [key for key, event in heard.items() if event.vanished] == [made]
        assert client.get(kept).fields["tags"] == ["b"]
        with refused("SCHEMA_NOT_FOUND"):
            raw.call("GetSchema", entity_type=entity_type)

        unreverted(raw, revert_id)
        assert [event.entity_id for event in next(stream).events if event.created] == [made]
        assert client.get(kept).fields["tags"] == ["a", "b"]


def test_an_ongoing_revert_covers_what_comes_later(raw, client, rogue, entity_type):
    entity_id = client.store(entity_type, {"n": 1}, key="a").entity_id
    revert_id = written(raw, *planned(raw, writer=entity_type, ongoing=True).plan.observations)
    with closing(raw.stream("Watch", scope={"entity_types": [entity_type]})) as stream:
        next(stream)
        [result] = rogue.store(entity_type, {"n": 2}, key="a").results
        assert not result.applied
        assert revert_id in str(result.warnings)
        rogue.delete(entity_id)
        honest = client.store(entity_type, {"m": 3}, key="a").observation_id
        events = next(response.events for response in stream if response.events)
        assert [event.observation_id for event in events] == [honest]
    snapshot = client.get(entity_id)
    assert (snapshot.fields, snapshot.deleted) == ({"n": 1, "m": 3}, False)
    unreverted(raw, revert_id)
    snapshot = client.get(entity_id)
    assert (snapshot.fields, snapshot.deleted) == ({"n": 2, "m": 3}, True)


def test_a_plan_is_out_of_date_only_if_something_bears_on_it(raw, client, rogue, entity_type):
    rogue.store(entity_type, {"n": 1}, key="a")
    stale = planned(raw, writer=entity_type).plan.observations
    client.store(entity_type, {"m": 1}, key="a")
    position = raw.position()
    with refused("VERSION_MISMATCH", "out of date"):
        written(raw, *stale)
    assert raw.position() == position

    fresh = planned(raw, writer=entity_type).plan.observations
    client.store(entity_type, {"m": 1}, key="unrelated")
    written(raw, *fresh)
    with refused("NOTHING_TO_REVERT"):
        written(raw, *fresh)


def test_a_culprits_own_revert_can_be_undone_with_it(shared_server, raw, client, entity_type):
    shared_server.agent(entity_type, "read:*", "write:*", "revert:*")
    culprit = Signer(shared_server, entity_type)
    honest = client.store(entity_type, {"n": 1}, key="a")
    own = Observation(revert=Revert(observation_ids=[honest.observation_id]))
    for observation in (own, text_facts(entity_type, "b", {"n": "2"})):
        raw.call("Write", culprit.request([observation]), culprit.metadata)

    assert len(planned(raw, writer=entity_type).plan.own_reverts) == 1
    whole = planned(raw, writer=entity_type, undo_own_reverts=True)
    assert [e.entity_id for e in whole.entities if e.HasField("after")] == [honest.entity_id]
    written(raw, *whole.plan.observations)
    assert [snapshot.entity_id for snapshot in client.list(entity_type)] == [honest.entity_id]


def test_a_cascade_takes_what_is_based_on_it(raw, client, rogue, entity_type):
    basis = rogue.store(entity_type, {"n": 1}, key="a").observation_id
    for key in "bc":
        dependent = text_facts(entity_type, key, {"n": key})
        dependent.based_on.append(basis)
        basis = written(raw, dependent)
    whole = planned(raw, writer=entity_type)
    assert [(r.reliance, r.is_covered) for r in whole.dependents] == [
        (pb.RELIANCE_BASED_ON, False)
    ] * 2
    whole = planned(raw, writer=entity_type, cascade=True)
    assert whole.plan.observation_count == 3
    written(raw, *whole.plan.observations)
    assert not list(client.list(entity_type))


def test_a_grant_confines_a_revert_to_its_types(shared_server, raw, client, entity_type):
    shared_server.agent(entity_type, f"read:{entity_type}", f"revert:{entity_type}")
    limited = Signer(shared_server, entity_type)
    own = client.store(entity_type, {"n": 1}, key="a").observation_id
    other = client.store(f"{entity_type}x", {"n": 1}, key="a").observation_id
    with refused("NOT_GRANTED", "revert:*"):
        planned(raw, limited.metadata, writer="owner")
    with refused("OBSERVATION_NOT_FOUND"):
        planned(raw, limited.metadata, observation_ids=[other])
    for types, reason in (([], "NOT_GRANTED"), ([entity_type], "OBSERVATION_NOT_FOUND")):
        revert = Observation(revert=Revert(entity_types=types, observation_ids=[other]))
        with refused(reason):
            raw.call("Write", limited.request([revert]), limited.metadata)

    plan = planned(raw, limited.metadata, observation_ids=[own]).plan
    reply = raw.call("Write", limited.request(plan.observations), limited.metadata)
    assert not list(client.list(entity_type))
    with refused("INVALID_REQUEST", "those of the revert"):
        unreverted(raw, reply.results[0].observation_id)


@pytest.mark.one_engine
@pytest.mark.parametrize(
    ("fields", "reason", "words"),
    [
        ({}, "INVALID_REQUEST", "names nothing"),
        ({"ongoing": True}, "INVALID_REQUEST", "names nothing"),
        ({"accepted": {"end": {"seconds": 2**31}}}, "INVALID_REQUEST", "names everything"),
        ({"entity_types": ["*"]}, "INVALID_REQUEST", "A type is"),
        ({"writer": "onwer"}, "AGENT_NOT_FOUND", "Did you mean owner?"),
        ({"writer": "owner@nowhere"}, "PEER_NOT_FOUND", "nowhere"),
        ({"source": "never cited"}, "NOTHING_TO_REVERT", "Nothing"),
        ({"observation_ids": ["0" * 40]}, "OBSERVATION_NOT_FOUND", "0000"),
        ({"write_ids": ["0" * 64]}, "OBSERVATION_NOT_FOUND", "0000"),
        ({"write_ids": ["zz"]}, "INVALID_REQUEST", "64 hex digits"),
        ({"observation_ids": [f"{n:040}" for n in range(50_001)]}, "LIMIT_EXCEEDED", "50,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_selector_is_explained(raw, fields, reason, words):
    with refused(reason, words):
        planned(raw, **fields)


@pytest.mark.one_engine
def test_a_write_is_format_2_only_if_it_needs_to_be(raw, entity_type):
    facts = text_facts(entity_type, "a", {"n": "1"})
    revert = Observation(revert=Revert(observation_ids=[written(raw, facts)]))
    headers = (WriteHeader.FromString(raw.request([o]).signed.header) for o in (facts, revert))
    assert [header.format_version for header in headers] == [1, 2]
    with refused("INVALID_REQUEST", "does nothing else"):
        written(raw, facts, revert)


@pytest.mark.parametrize("index", [0, 0xFFFE, 0xFFFF, 0x10000, AFTER_ALL_EVENTS])
def test_a_cursor_can_lie_between_any_two_events_of_a_large_revert(index):
    codec = CursorCodec("instance", "default")
    assert codec.decode(codec.encode(7, bytes(8), index)) == (7, index, bytes(8))
