"""Corrections, the two clocks, and the way back from a value to who said it."""

from datetime import UTC, date, datetime

import neotoma.clock
from neotoma import facts
from tests.server.raw import refused


def test_a_correction_holds_against_a_later_import_of_the_old_value(client, entity_type):
    entity_id = client.store(entity_type, {"phone": "111"}, key="a", source="may.csv").entity_id
    correction = client.correct(entity_id, {"phone": "222"}).observation_id
    assert client.get(entity_id).conflicts == {}

    [again] = client.store(entity_type, {"phone": "111"}, key="a", source="june.csv").results
    assert (again.applied, again.conflicts) == ([], ["phone"])
    assert [(o.observation_id, o.rule) for o in again.outranked] == [(correction, "correction")]
    [listed] = client.list(entity_type, only_conflicted=True)
    assert listed.fields == {"phone": "222"}
    assert [claim.value for claim in listed.conflicts["phone"]] == ["222", "111"]

    why = client.why(entity_id, "phone")
    assert (why.winner.observation_id, why.rule, why.in_conflict) == (
        correction,
        "correction",
        True,
    )
    assert [(claim.provenance.source, claim.status) for claim in why.claims] == [
        ("june.csv", "standing"),
        (None, "winning"),
        ("may.csv", "replaced"),
    ]
    with refused("OUTRANKED_BY_CORRECTION", correction):
        client.update(entity_id, {"phone": "333"})
    client.retract(correction)
    assert client.get(entity_id).fields == {"phone": "111"}


def test_the_last_correction_wins_with_the_clock_frozen(client, entity_type, monkeypatch):
    entity_id = client.store(entity_type, {"status": "new"}, key="a").entity_id
    frozen_ns = neotoma.clock.time.time_ns()
    monkeypatch.setattr(neotoma.clock.time, "time_ns", lambda: frozen_ns)
    for status in ("draft", "sent", "paid"):
        client.correct(entity_id, {"status": status})
    snapshot = client.get(entity_id)
    assert (snapshot.fields, snapshot.conflicts) == ({"status": "paid"}, {})


def test_a_correction_replaces_a_set_and_later_additions_count(client, entity_type):
    client.define_schema(entity_type, {"tags": {"strategy": "union"}})
    first = client.store(entity_type, {"tags": ["vip", "late"]}, key="a")
    client.correct(first.entity_id, {"tags": ["vip"]})
    client.store(entity_type, {"tags": ["local"]}, key="a")
    assert client.get(first.entity_id).fields == {"tags": ["local", "vip"]}
    changes = client.diff(first.entity_id, first.position).differences
    assert {(d.before and d.before.value, d.after and d.after.value) for d in changes} == {
        ("late", None),
        (None, "local"),
    }


def test_a_backdated_fact_was_valid_before_it_was_known(client, entity_type):
    observed_at, between = datetime(2020, 5, 1, tzinfo=UTC), date(2020, 5, 10)
    stored = client.store(entity_type, {"city": "Ghent"}, key="a", observed_at=observed_at)
    client.store(entity_type, {"city": "Porto"}, key="a")
    assert client.get(stored.entity_id, valid_at=between).fields == {"city": "Ghent"}
    assert client.count(entity_type, valid_at=between) == 1
    assert list(client.list(entity_type, known_at=between)) == []
    for moment in ({"known_at": between}, {"valid_at": date(2020, 4, 30)}):
        with refused("ENTITY_NOT_FOUND"):
            client.get(stored.entity_id, **moment)
    recorded_at = client.observation(stored.observation_id).recorded_at
    assert client.get(stored.entity_id, known_at=recorded_at).fields == {"city": "Ghent"}


def test_an_undeclared_field_keeps_its_provenance_once_declared(client, entity_type):
    client.define_schema(entity_type, {"name": "text"})
    stored = client.store(entity_type, {"nickname": "Ivo"}, key="a")
    before = client.get(stored.entity_id)
    client.define_schema(entity_type, {"nickname": "text"})
    after = client.get(stored.entity_id)
    assert (before.undeclared, after.undeclared) == (["nickname"], [])
    assert (after.fields, after.provenance) == ({"nickname": "Ivo"}, before.provenance)
    assert client.get(stored.entity_id, known_at=stored.position) == before


def test_a_split_moves_claims_and_rewrites_nothing(client, entity_type):
    kept, moved = client.write(
        [facts(entity_type, {"city": "Ghent"}, key="a"), facts(entity_type, {"age": 7}, key="a")]
    ).results
    other_id = client.split([moved.observation_id], key="b").entity_id
    assert client.get(kept.entity_id).fields == {"city": "Ghent"}
    assert client.get(other_id).fields == {"age": 7}
    assert [(entry.kind, entry.retracted) for entry in client.history(kept.entity_id)] == [
        ("facts", False),
        ("facts", True),
        ("retract", False),
    ]
    assert [e.target_observation_id for e in client.history(other_id)] == [moved.observation_id]


def test_a_list_of_observations_can_begin_at_a_position(client, raw, entity_type):
    written = client.write([facts(entity_type, {"n": n}, key="a") for n in range(5)])
    positions = [result.position for result in written.results]

    def listed(**options):
        options |= {"entity_id": written.entity_id, "start_position": positions[2], "page_size": 2}
        first = raw.call("ListObservations", **options)
        rest = raw.call("ListObservations", page_token=first.next_page_token, **options)
        return [entry.provenance.position for entry in (*first.entries, *rest.entries)]

    assert listed() == positions[2:]
    assert listed(newest_first=True) == positions[2::-1]
    with refused("INVALID_REQUEST", "start_position"):
        raw.call("ListObservations", start_position=-1)
