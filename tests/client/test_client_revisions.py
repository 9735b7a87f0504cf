"""Corrections, retractions, merges, deletions and splits, through both clients."""

import io
from datetime import UTC, datetime, timedelta

import pytest

import neotoma
from neotoma import NeotomaError

MAY = datetime(2020, 5, 1, tzinfo=UTC)


def reason_of(call, *args, **options):
    with pytest.raises(NeotomaError) as refusal:
        call(*args, **options)
    return refusal.value.reason


def soon():
    return datetime.now(UTC) + timedelta(minutes=9)


def test_corrections_keep_their_order_behind_a_fast_clock(either, entity_type):
    either.define_schema(entity_type, {"tags": {"type": "list", "strategy": "union"}})
    fields = {"status": "new", "tags": ["vip", "late"]}
    entity_id = either.store(entity_type, fields, key="k", observed_at=soon()).entity_id
    either.correct(entity_id, {"tags": ["vip"]})
    for status in ("draft", "sent", "paid"):
        corrected = either.correct(entity_id, {"status": status}, reason="Seen on paper")
    assert either.get(entity_id).fields == {"status": "paid", "tags": ["vip"]}
    entry = either.observation(corrected.observation_id)
    assert (entry.kind, entry.reason) == ("correction", "Seen on paper")
    assert reason_of(either.update, entity_id, {"status": "void"}) == "OUTRANKED_BY_CORRECTION"


def test_resolve_keeps_the_winners_priority_and_pins_only_when_asked(either, entity_type):
    either.define_schema(entity_type, {"city": {"strategy": "highest_priority"}})
    low = either.store(entity_type, {"city": "Ghent"}, key="k", source="a", priority=1)
    either.store(entity_type, {"city": "Porto"}, key="k", source="b", priority=9)
    either.resolve(low.entity_id, "city", observation_id=low.observation_id)
    snapshot = either.get(low.entity_id)
    assert (snapshot.fields, snapshot.conflicts) == ({"city": "Ghent"}, {})
    assert (snapshot.provenance["city"].kind, snapshot.provenance["city"].priority) == ("facts", 9)
    either.resolve(low.entity_id, "city", value=None, pin=True)
    either.store(entity_type, {"city": "Turin"}, key="k", source="c", priority=99)
    assert either.get(low.entity_id).fields == {"city": None}


def test_siding_with_a_claim_cites_its_source_even_once_the_file_is_erased(client, entity_type):
    file = client.upload_source(entity_type.encode()).source_id
    cited = {"source": "crm", "locator": "row 4", "source_id": file}
    first = client.store(entity_type, {"city": "Ghent", "zip": 1}, key="k", **cited)
    client.store(entity_type, {"city": "Porto", "zip": 2}, key="k")

    def settled(field):
        client.resolve(first.entity_id, field, observation_id=first.observation_id)
        winner = client.get(first.entity_id).provenance[field]
        return {name: getattr(winner, name) for name in cited}

    assert settled("city") == cited
    client.erase(client.plan_erasure(source_ids=[file]))
    assert settled("zip") == cited | {"source_id": None}


def test_siding_with_a_claim_on_a_map_takes_only_the_keys_in_conflict(client, entity_type):
    client.define_schema(entity_type, {"phones": {"type": "map", "strategy": "map"}})
    first = client.store(entity_type, {"phones": {"home": "1", "work": "1"}}, key="k", source="a")
    client.update(first.entity_id, {"phones": {"work": "3"}})
    client.store(entity_type, {"phones": {"home": "2"}}, key="k", source="b")
    client.resolve(first.entity_id, "phones", observation_id=first.observation_id)
    snapshot = client.get(first.entity_id)
    assert (snapshot.fields, snapshot.conflicts) == ({"phones": {"home": "1", "work": "3"}}, {})


def test_a_retractions_reason_is_a_cited_source(either, entity_type):
    either.store(entity_type, {"n": 1}, key="k")
    wrong = either.store(entity_type, {"n": 2}, key="k")
    retracted = either.retract(wrong.observation_id, reason="Misread, café")
    assert either.get(wrong.entity_id).fields == {"n": 1}
    assert either.observation(wrong.observation_id).retracted
    entry, reason = either.observation(retracted.observation_id), io.BytesIO()
    assert entry.target_observation_id == wrong.observation_id
    assert either.download_source(entry.provenance.source_id, reason).media_type == "text/plain"
    assert reason.getvalue().decode() == "Misread, café"
    either.reinstate(wrong.observation_id)
    assert either.get(wrong.entity_id).fields == {"n": 2}


def test_a_merged_entity_is_found_under_the_id_asked_for(either, entity_type):
    a, b = (either.store(entity_type, {key: 1}, key=key).entity_id for key in "ab")
    events = either.watch(entities=[b], kinds=["merge"])
    either.merge(a, b)
    event = next(iter(events))
    assert (event.entity_id, event.other_entity_id, event.is_target) == (b, a, True)
    found = either.get_many([a, f"{entity_type}_{'0' * 32}", b])
    assert {asked: (s.entity_id, s.merged_ids) for asked, s in found.items()} == {
        a: (b, [a]),
        b: (b, [a]),
    }
    either.unmerge(a)
    assert [either.get(each).fields for each in (a, b)] == [{"a": 1}, {"b": 1}]


def test_a_statement_without_a_time_overrides_one_from_a_fast_clock(either, entity_type):
    entity_id = either.store(entity_type, {"n": 1}, key="k").entity_id
    deleted = either.delete(entity_id, observed_at=soon())
    [backdated] = either.restore(entity_id, observed_at=MAY).results
    assert (backdated.outranked_by, either.get(entity_id).deleted) == (deleted.observation_id, True)
    [restored] = either.restore(entity_id).results
    assert (restored.outranked_by, either.get(entity_id).deleted) == (None, False)


def test_a_split_restates_each_claim_as_it_was(either, entity_type):
    kept = either.store(entity_type, {"name": "Ada"}, key="a")
    corrected = either.correct(kept.entity_id, {"zip": "9000"}, reason="Checked")
    evidence = {"observed_at": MAY, "source": "crm", "locator": "row 2", "priority": 3}
    moved = [either.store(entity_type, {"n": n}, key="a", **evidence) for n in range(4)]
    either.reinstate(moved[0].observation_id, observed_at=soon())
    ids = [result.observation_id for result in (corrected, *reversed(moved))]
    result = either.split(ids, new=True, reason="Two people")
    assert either.get(kept.entity_id).fields == {"name": "Ada"}
    other = either.get(result.entity_id)
    assert (other.fields, other.provenance["zip"].kind) == ({"n": 3, "zip": "9000"}, "correction")
    assert {name: getattr(other.provenance["n"], name) for name in evidence} == evidence
    assert {entry.target_observation_id for entry in either.history(other.entity_id)} == set(ids)
    assert reason_of(either.split, ids, new=True) == "INVALID_REQUEST"


def test_one_write_takes_every_kind_of_draft(client, entity_type):
    a, b = (client.store(entity_type, {key: 1}, key=key) for key in "ab")
    drafts = [
        neotoma.correction(a.entity_id, {"a": 2}),
        neotoma.retraction(a.entity_id, a.observation_id),
        neotoma.reinstatement(a.entity_id, a.observation_id),
        neotoma.link(a.entity_id, "knows", b.entity_id),
        neotoma.unlink(a.entity_id, "knows", b.entity_id),
        neotoma.merge(a.entity_id, b.entity_id, reason="Same person"),
        neotoma.unmerge(a.entity_id),
        neotoma.deletion(a.entity_id),
        neotoma.restoration(a.entity_id),
    ]
    replies = [client.write(drafts, idempotency_key=entity_type) for _ in range(2)]
    assert [reply.replayed for reply in replies] == [False, True]
    assert " ".join(entry.kind for entry in client.history(a.entity_id)) == (
        "facts correction retract reinstate link unlink merge unmerge delete restore"
    )


@pytest.mark.parametrize("action", ["correct", "link", "merge", "delete"])
def test_each_action_needs_its_own_grant(shared_server, client, entity_type, action):
    a, b = (client.store(entity_type, {"n": 1}, key=key).entity_id for key in "ab")
    agent = shared_server.agent(entity_type, f"read:{entity_type}", f"{action}:{entity_type}")
    arguments = {"correct": (a, {"n": 2}), "link": (a, "knows", b), "merge": (a, b), "delete": (a,)}
    granted = arguments.pop(action)
    refusals = {reason_of(getattr(agent, other), *given) for other, given in arguments.items()}
    assert refusals == {"NOT_GRANTED"}
    done = getattr(agent, action)(*granted, reason="Asked to")
    assert client.observation(done.observation_id).provenance.writer == entity_type


def test_bad_input_changes_nothing(either, entity_type):
    stored = either.store(entity_type, {"n": 1}, key="k")
    stranger = either.store(f"{entity_type}_x", {"n": 1}, key="k")
    known, unknown = stored.entity_id, f"{entity_type}_{'0' * 32}"
    before = either.info().position, list(either.sources())
    for expected, call, args, options in [
        ("ENTITY_NOT_FOUND", either.correct, (unknown, {"n": 2}), {}),
        ("ENTITY_NOT_FOUND", either.delete, (unknown,), {"reason": entity_type}),
        ("ENTITY_NOT_FOUND", either.link, (known, "knows", unknown), {}),
        ("INVALID_REQUEST", either.delete, ("nonsense",), {}),
        ("OBSERVATION_NOT_FOUND", either.retract, ("0" * 40,), {}),
        ("INVALID_MERGE", either.merge, (known, known), {"reason": entity_type}),
        ("INVALID_MERGE", either.merge, (known, stranger.entity_id), {}),
        ("ENTITY_NOT_MERGED", either.unmerge, (known,), {}),
        ("INVALID_VALUE", either.delete, (known,), {"observed_at": MAY.replace(tzinfo=None)}),
        ("FIELD_NOT_FOUND", either.resolve, (known, "m", 1), {}),
        ("INVALID_REQUEST", either.resolve, (known, "n"), {}),
        (
            "INVALID_REQUEST",
            either.resolve,
            (known, "n"),
            {"observation_id": stranger.observation_id},
        ),
        ("INVALID_REQUEST", either.split, ([stored.observation_id],), {}),
        ("INVALID_REQUEST", either.split, ([stored.observation_id],), {"entity_id": known}),
    ]:
        assert reason_of(call, *args, **options) == expected, (args, options)
    assert (either.info().position, list(either.sources())) == before
