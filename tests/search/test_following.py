"""The keyword index follows the log, whatever the change and whichever server made it."""

from collections import Counter
from contextlib import closing
from math import log
from random import Random

import pytest
from sqlalchemy import delete, select

from neotoma import facts
from neotoma_server.store.opening import open_database
from neotoma_server.store.tables import search_progress, search_segments
from tests.erasure.traces import erase
from tests.harness.server import Server
from tests.peers.sites import converge
from tests.search.finding import searched, store_texts

WORDS = [f"w{number}" for number in range(40)]


def database_of(server):
    return closing(open_database(server.database_url, server.data_dir))


def ids_found(client, text):
    return [hit.entity_id for hit in searched(client, text)]


def test_only_winning_values_are_found(owner):
    memo = store_texts(owner, a="heron")["a"]
    assert ids_found(owner, "heron") == [memo]
    correction = owner.correct(memo, {"text": "stork"})
    assert (ids_found(owner, "heron"), ids_found(owner, "stork")) == ([], [memo])
    owner.retract(correction.observation_id)
    assert (ids_found(owner, "heron"), ids_found(owner, "stork")) == ([memo], [])
    owner.update(memo, {"text": None})
    assert ids_found(owner, "heron") == []


def test_a_change_of_strategy_changes_what_is_found(owner):
    memo = owner.store("memo", {"text": "heron"}, key="a", priority=5, source="one").entity_id
    owner.store("memo", {"text": "stork"}, key="a", source="two")
    assert ids_found(owner, "heron") == []
    owner.define_schema("memo", {"text": {"strategy": "highest_priority"}})
    assert (ids_found(owner, "heron"), ids_found(owner, "stork")) == ([memo], [])


def test_merges_deletions_and_erasures(owner):
    member = owner.store("memo", {"bird": "heron"}, key="a").entity_id
    survivor = owner.store("memo", {"fish": "perch"}, key="b").entity_id
    for change, expected in (
        (lambda: None, [member]),
        (lambda: owner.merge(member, survivor), [survivor]),
        (lambda: owner.delete(survivor), []),
        (lambda: owner.restore(survivor), [survivor]),
        (lambda: owner.unmerge(member), [member]),
        (lambda: erase(owner, member), []),
    ):
        change()
        assert ids_found(owner, "heron") == expected
    assert ids_found(owner, "perch") == [survivor]


def bm25(texts, query):
    """Straight from the definition. An entity's key is one more word."""
    counts = {key: Counter([key, *text.split()]) for key, text in texts.items()}
    mean_length = sum(each.total() for each in counts.values()) / len(counts)
    scores = Counter()
    for word in set(query.split()):
        holders = {key: each for key, each in counts.items() if word in each}
        weight = log(1 + (len(counts) - len(holders) + 0.5) / (len(holders) + 0.5))
        for key, each in holders.items():
            damping = 1.2 * (0.25 + 0.75 * each.total() / mean_length)
            scores[key] += weight * each[word] * 2.2 / (each[word] + damping)
    return scores


def test_scores_do_not_depend_on_how_the_index_grew(owner, here, sites):
    random, texts, keys, rounds = Random(1), {}, {}, 20
    for turn in range(rounds):
        fresh = {
            f"k{random.randrange(150)}x{turn // 10}": " ".join(
                random.choices(WORDS, k=random.randint(1, 30))
            )
            for _ in range(random.choice([1, 5, 60]))
        }
        keys |= {entity_id: key for key, entity_id in store_texts(owner, **fresh).items()}
        texts |= fresh
        query = " ".join(random.sample(WORDS, 3))
        found = {keys[hit.entity_id]: hit.score for hit in searched(owner, query, limit=1000)}
        assert found == pytest.approx(dict(bm25(texts, query)))

    with database_of(here.server) as database, database.reading() as connection:
        segments = connection.execute(select(search_segments).filter_by(space=sites.space)).all()
    assert len(segments) < rounds / 2


@pytest.mark.one_engine("postgres")
def test_an_index_that_is_held_up_blocks_no_write_and_says_how_far_it_is(owner, here, sites):
    ids = store_texts(owner, gone="heron", kept="heron")
    before = searched(owner, "heron").position
    with database_of(here.server) as database, database.writing() as connection:
        connection.execute(delete(search_progress).filter_by(space=sites.space))  # Locks the row.
        owner.delete(ids["gone"])
        late = owner.write([facts("memo", {"text": "heron"}, key="late")]).results[0]
        behind = owner.search("heron", wait_seconds=0.1)
        connection.rollback()

    assert not behind.is_current
    assert (behind.indexed_position, behind.position) == (before, before + 2)
    assert [hit.entity_id for hit in behind] == [ids["kept"]]
    assert set(ids_found(owner, "heron")) == {ids["kept"], late.entity_id}


def test_writes_from_before_a_crash_and_through_another_server_are_found(server):
    first = store_texts(server.client(), a="heron")["a"]
    server.kill()
    server.start()
    second = store_texts(server.sibling().client(), b="stork")["b"]
    assert set(ids_found(server.client(), "heron stork")) == {first, second}


@pytest.mark.one_engine
def test_a_peers_writes_are_found(here, sites, tmp_path):
    with Server(tmp_path) as other:
        there = sites.open("there", other)
        memo = store_texts(here.client, a="heron")["a"]
        there.link(here)
        converge(here, there)
        assert ids_found(there.client, "heron") == [memo]
        sites.close()
