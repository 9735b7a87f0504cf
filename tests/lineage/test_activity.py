"""GetActivity: what a writer or a source wrote, when, and how much of it was corrected."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from neotoma import Client, GuestClient, Key, facts
from neotoma._client import history
from neotoma._client.activity import activity
from neotoma_server.read.activity import MAX_COUNTED
from tests.peers.sites import failure_of


def of(client, **arguments):
    return client._run(activity(client.session, **arguments))


def corrected(client, **arguments):
    found = of(client, **arguments)
    assert found.total.corrected_count == len(found.latest_corrected)
    return {entry.observation_id for entry in found.latest_corrected}


@pytest.fixture
def scout(agent):
    client = agent("read:*", "write:*", "link:*")
    client.name = client.whoami().name
    return client


def test_what_counts_as_corrected(owner, scout):
    strategies = {"status": "evolving", "tags": "union", "sizes": "map"}
    owner.define_schema("part", {name: {"strategy": it} for name, it in strategies.items()})

    def claim(key, **fields):
        return scout.store("part", fields, key=key)

    def then(act, claimed, **fields):
        act(claimed.entity_id, fields)
        return claimed.observation_id

    claim("twice", n=0)  # It went back on this itself.
    retracted, reinstated, merged = (claim(key, n=1) for key in ("retracted", "back", "merged"))
    owner.retract(retracted.observation_id)
    owner.retract(reinstated.observation_id)
    owner.reinstate(reinstated.observation_id)
    survivor = owner.store("part", {"m": 1}, key="survivor").entity_id
    owner.merge(merged.entity_id, survivor)
    owner.correct(survivor, {"n": 2})
    wrong = {
        retracted.observation_id,
        merged.observation_id,
        then(owner.correct, claim("twice", n=1), n=2),
        then(owner.correct, claim("twice", n=3), n=4),
        then(owner.update, claim("updated", n=1), n=2),
        then(owner.correct, claim("wrong status", status="done"), status="open"),
        then(owner.correct, claim("wrong tag", tags=["a", "b"]), tags=["a"]),
        then(owner.correct, claim("wrong size", sizes={"a": 1}), sizes={"a": 2}),
    }
    then(owner.correct, claim("confirmed", n=10), n=10.0)
    then(owner.correct, claim("other field", n=1), m=2)
    then(owner.update, claim("moved on", status="open"), status="done")
    then(scout.update, claim("own update", n=1), n=2)
    then(owner.correct, claim("more tags", tags=["a"]), tags=["a", "b"])
    then(owner.correct, claim("other size", sizes={"a": 1}), sizes={"b": 2})
    owner.retract(owner.correct(claim("taken back", n=1).entity_id, {"n": 2}).observation_id)
    claim("only disputed", n=1)
    owner.store("part", {"n": 2}, key="only disputed")

    assert corrected(owner, writer=scout.name) == wrong


def test_a_window_selects_what_a_revert_of_it_takes(owner, scout):
    for number in range(6):
        scout.store("part", {"n": number}, key=str(number), source="feed" if number % 2 else None)
        owner.store("part", {"m": number}, key=str(number), source="feed")
    times = sorted(entry.recorded_at for entry in owner.changes(writer=scout.name))
    window = {"since": times[1], "until": times[4]}

    for subject, count in (({"writer": scout.name}, 3), ({"source": "feed"}, 5)):
        found = of(owner, **subject, **window)
        assert found.total.observation_count == count and not found.is_partial
        assert owner.plan_revert(**subject, **window).observation_count == count
        assert sum(period.tally.observation_count for period in found.periods) == count
        assert all(one.until == other.since for one, other in pairwise(found.periods))
        assert found.periods[0].since == times[1]

    owner.revert(owner.plan_revert(writer=scout.name, **window))
    whole = of(owner)
    mine = {each.writer: each.tally for each in whole.writers}[scout.name]
    assert (mine.observation_count, mine.reverted_count, mine.claim_count) == (6, 3, 3)
    assert (mine.first_accepted_at, mine.last_accepted_at) == (times[0], times[-1])
    assert (whole.sources["feed"].observation_count, len(whole.periods)) == (9, 24)
    assert of(owner, since=datetime.now(UTC) + timedelta(days=1)).periods == []


def test_a_writer_is_one_under_all_its_keys_and_a_guest_is_one_by_name(here, owner, scout):
    scout.store("part", {"n": 1}, key="a")
    place = {"space": owner.session.space, "data_dir": here.server.data_dir}
    old_key, new_key = scout.whoami().public_key, Key.generate()
    owner.rotate_key(scout.name, new_key.public_key)
    with Client(here.server.address, key=new_key, **place) as rotated:
        rotated.store("part", {"n": 2}, key="a")
    for name in (scout.name, old_key.hex(), new_key.public_key.hex()):
        assert [each.tally.observation_count for each in of(owner, writer=name).writers] == [2]

    owner.set_policy("feedback", guests="submit_only")
    with GuestClient(here.server.address, **place) as guest:
        for name in ("Mira", "Mira", f"Mira@{here.instance_id}"):
            guest.submit("feedback", {"text": "Hello"}, name=name)
    [mira] = of(owner, writer=f"guest:Mira@{here.instance_id}").writers
    assert (mira.writer, mira.tally.observation_count) == ("guest:Mira", 2)
    assert failure_of(of, owner, writer="nobody").reason == "AGENT_NOT_FOUND"
    assert failure_of(of, owner, source="").reason == "INVALID_REQUEST"


def test_only_what_may_be_read_and_is_not_erased_is_counted(owner, scout, agent):
    part = scout.store("part", {"n": 1}, key="a", source="open").entity_id
    secret = scout.store("secret", {"n": 1}, key="a", source="hidden").entity_id
    scout.link(part, "knows", secret)
    gone = scout.store("part", {"n": 1}, key="b", source="erased").entity_id
    owner.erase(owner.plan_erasure(gone))

    found = of(agent("read:part"), writer=scout.name)
    assert (found.total.observation_count, list(found.sources)) == (1, ["open"])
    assert of(agent("read:part"), source="hidden").writers == []
    assert list(of(owner, writer=scout.name).sources) == ["hidden", "open"]


@pytest.mark.one_engine("postgres")
def test_past_the_bound_it_says_so_and_an_earlier_end_reaches_the_rest(owner, scout):
    first = scout.store("part", {"n": 0}, key="first", source="feed")
    owner.correct(first.entity_id, {"n": 1})
    for _ in range(MAX_COUNTED // 1000):
        scout.write([facts("part", {"n": 1}, key="busy", source="feed")] * 1000)

    for subject in ({"writer": scout.name}, {"source": "feed"}):
        found = of(owner, **subject)
        total = found.total
        assert (total.observation_count, total.corrected_count) == (MAX_COUNTED, 0)
        assert found.is_partial and found.periods[0].tally.observation_count
        assert corrected(owner, **subject, until=total.first_accepted_at) == {first.observation_id}


@pytest.mark.slow
def test_many_small_writes_are_each_counted_once(owner, scout):
    for number in range(205):
        scout.store("part", {"n": number}, key="a", source=str(number % 2))
    found = of(owner, writer=scout.name)
    counts = {name: tally.observation_count for name, tally in found.sources.items()}
    assert (counts, found.is_partial) == ({"0": 103, "1": 102}, False)


@pytest.mark.slow
def test_a_stretch_far_back_in_a_source_is_reached_without_reading_all_since(owner):
    def mark():
        stored = owner.store("part", {"n": 1}, key="mark", source="feed")
        owner.store("part", {"n": 1}, key="mark", source="other")
        return owner.observation(stored.observation_id).recorded_at + timedelta.resolution

    def flood(source):
        for batch in range(11):
            owner.write([facts("part", {"n": 1}, key=f"{source}{batch}", source=source)] * 1000)

    def counted(**window):
        found = of(owner, source="feed", **window)
        return found.total.observation_count, found.is_partial

    mark()
    second = mark()
    flood("other")
    third = mark()
    flood("feed")
    assert counted(until=second) == (2, False)
    assert counted(until=third) == (3, True)
    assert counted(since=second) == (MAX_COUNTED, True)


@pytest.mark.one_engine
def test_an_observation_comes_with_what_has_become_of_its_bases(owner):
    price, size = (owner.store("part", {name: 10}, key="bolt") for name in ("price", "size"))
    cited = [price.observation_id, size.observation_id]
    quote = owner.store("quote", {"total": 50}, key="q", based_on=cited)
    owner.store("part", {"price": 12}, key="bolt")
    _, bases = owner._run(history.with_bases(owner.session, quote.observation_id))
    assert {each.observation_id: each.status for each in bases} == dict(
        zip(cited, ("outdated", "holds"), strict=True)
    )
