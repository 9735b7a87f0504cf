"""What each kind of change signals, and on whom."""

from datetime import UTC, datetime

import pytest

from neotoma import Reference, facts
from neotoma.v1 import observation_pb2 as kinds
from neotoma.v1.event_pb2 import REFERENCE_CHANGE_GAINED, REFERENCE_CHANGE_LOST
from neotoma.v1.write_pb2 import TIER_SIGNED
from tests.signals.caller import ids_of

ON_EVERY_EVENT = {
    *("cursor", "position", "observation_id", "kind", "entity_type", "entity_id"),
    *("writer", "observed_at", "recorded_at"),
}


@pytest.fixture
def owner(pair):
    return pair[0].client()


@pytest.fixture
def three(owner, entity_type):
    written = owner.write([facts(entity_type, {key: 1}, key=key) for key in "abc"])
    return [result.entity_id for result in written.results]


@pytest.fixture
def signals(near, three):
    """Gives the kind, the entity and all the optional fields of each event of a write."""
    watch = near.watch()

    def of(written):
        events = []
        while not events or events[-1].position < written.position:
            events += watch.read()
        assert set(ids_of(events)) == {result.observation_id for result in written.results}
        return [
            (
                kinds.ObservationKind.Name(event.kind).removeprefix("OBSERVATION_KIND_").lower(),
                event.entity_id,
                {f.name: value for f, value in event.ListFields() if f.name not in ON_EVERY_EVENT},
            )
            for event in events
        ]

    return of


def test_an_event_says_who_wrote_what_and_when(pair, owner, near, entity_type):
    agent = pair[0].agent(entity_type, f"write:{entity_type}")
    watch, seen_at = near.watch(entity_type), datetime(2020, 1, 2, tzinfo=UTC)
    stored = agent.store(
        entity_type, {"pin": "private-value"}, key="private-key", observed_at=seen_at
    )
    (event,) = watch.take(1)
    assert (event.entity_type, event.entity_id) == (entity_type, stored.entity_id)
    assert (event.position, event.observation_id) == (stored.position, stored.observation_id)
    assert (event.writer.name, event.writer.tier) == (entity_type, TIER_SIGNED)
    assert event.writer.origin == owner.info().instance_id
    assert event.observed_at.ToDatetime(UTC) == seen_at
    assert event.recorded_at.ToDatetime(UTC) == owner.observation(stored.observation_id).recorded_at
    assert b"private" not in event.SerializeToString()


def test_claims_and_their_undoing(owner, entity_type, signals):
    first = owner.store(entity_type, {"n": 1}, key="new", source="one")
    it, changed = first.entity_id, {"fields_changed": ["n"]}
    opened, closed = {"conflicts_opened": ["n"]}, {"conflicts_closed": ["n"]}
    assert signals(first) == [("facts", it, {"created": True, **changed})]
    assert signals(owner.store(entity_type, {"n": 1}, key="new", source="one")) == [
        ("facts", it, {})
    ]
    rival = owner.store(entity_type, {"n": 2}, key="new", source="two")
    assert signals(rival) == [("facts", it, changed | opened)]
    assert signals(owner.retract(rival.observation_id)) == [("retract", it, changed | closed)]
    assert signals(owner.reinstate(rival.observation_id)) == [("reinstate", it, changed | opened)]
    assert signals(owner.correct(it, {"n": 3})) == [("correction", it, changed | closed)]
    assert signals(owner.delete(it)) == [("delete", it, {})]
    assert signals(owner.restore(it)) == [("restore", it, {})]


def test_a_link_is_signalled_on_both_ends(owner, three, signals):
    a, b, _ = three
    for kind in ("link", "unlink"):
        assert signals(getattr(owner, kind)(a, "knows", b)) == [
            (kind, a, {"other_entity_id": b, "link_kind": "knows"}),
            (kind, b, {"other_entity_id": a, "link_kind": "knows", "is_target": True}),
        ]


def test_a_reference_by_id_is_signalled_on_its_old_and_new_targets(owner, three, signals):
    a, b, c = three
    own = ("facts", a, {"fields_changed": ["boss"]})
    target = {"other_entity_id": a, "link_kind": "boss", "is_target": True}
    gained, lost = (
        target | {"reference_change": change}
        for change in (REFERENCE_CHANGE_GAINED, REFERENCE_CHANGE_LOST)
    )
    assert signals(owner.update(a, {"boss": Reference(b)})) == [own, ("facts", b, gained)]
    first, *targets = signals(owner.update(a, {"boss": Reference(c)}))
    assert (first, len(targets)) == (own, 2)
    assert {entity_id: rest for _, entity_id, rest in targets} == {b: lost, c: gained}


def test_the_limits_of_signalling_references(owner, entity_type, three, signals):
    a, b, _ = three
    signals(owner.define_schema(entity_type, {"boss": {"reference_type": entity_type}}))
    assert signals(owner.update(a, {"boss": "b"})) == [("facts", a, {"fields_changed": ["boss"]})]
    assert [link.to_id for link in owner.links(a)] == [b]
    many = [Reference(f"{entity_type}_{number:032x}") for number in range(1001)]
    assert len(signals(owner.update(a, {"team": many}))) == 1 + 1000


def test_a_merge_is_signalled_on_both_and_later_changes_on_the_survivor(
    owner, entity_type, three, signals
):
    a, b, _ = three
    survivor = {"other_entity_id": b, "is_target": True}
    assert signals(owner.merge(b, a)) == [
        ("merge", b, {"other_entity_id": a}),
        ("merge", a, survivor | {"fields_changed": ["b"]}),
    ]
    later = owner.store(entity_type, {"n": 1}, key="b")
    assert signals(later) == [("facts", a, {"fields_changed": ["n"]})]
    assert signals(owner.unmerge(b)) == [
        ("unmerge", b, {"other_entity_id": a, "fields_changed": ["b", "n"]}),
        ("unmerge", a, survivor | {"fields_changed": ["b", "n"]}),
    ]


def test_a_narrow_scope_hears_of_a_schema_only_if_it_changes_entities_or_is_asked_for(
    owner, near, entity_type, three
):
    by_type, by_entity = near.watch(entity_type), near.watch(scope={"entity_ids": three[:1]})
    by_kind = near.watch(entity_type, scope={"kinds": [kinds.OBSERVATION_KIND_SCHEMA]})
    quiet = owner.define_schema(entity_type, {"z": "text"})
    loud = owner.define_schema(entity_type, {"a": {"strategy": "union"}})
    end = near.now()
    assert ids_of(by_kind.read_until(end)) == [quiet.observation_id, loud.observation_id]
    (event,) = by_type.read_until(end)
    assert (event.position, event.entity_id, event.fields_changed) == (loud.position, "", ["a"])
    assert event.entities_changed == 1
    assert by_entity.read_until(end) == [event]


def test_a_link_to_an_unreadable_type_is_not_signalled(pair, connect, owner, entity_type, three):
    pair[0].agent(entity_type, f"read:{entity_type}")
    reader = connect(pair[0], entity_type)
    start, live = reader.now(), reader.watch()
    secret = owner.store(f"{entity_type}x", {"about": Reference(three[0])}, key="s").entity_id
    owner.link(three[0], "knows", secret)
    last = owner.delete(three[1])
    for watch in (live, reader.watch(cursor=start)):
        assert ids_of(watch.read_until(reader.now())) == [last.observation_id]


def test_list_then_watch_has_no_gap(owner, far, entity_type, three):
    listing = owner.list(entity_type)
    assert {snapshot.entity_id for snapshot in listing} == set(three)
    between = far.store(entity_type, "between")
    assert ids_of(far.watch(entity_type, cursor=listing.cursor).read_until(far.now())) == between
