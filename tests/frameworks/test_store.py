"""LangGraph's store, beside its InMemoryStore."""

import asyncio
import random
from datetime import datetime
from decimal import Decimal

import pytest

from neotoma import NeotomaError

LABELS = ["a", "ab", "a-", "a/b", "é", "e\u0301", "x" * 120]
KEYS = ["k", "K", "", "b/k", "k" * 600]
SCALARS = [None, True, False, 0, 1, 1.0, 2.5, "1", "x", "X", "", "é", "e\u0301"]
# No field could hold these.
UNPLAIN = [b"\0\xff", "a\0b", Decimal("1.10"), {1: 2}, {"": 1}, float("inf"), 2**63, "y" * 70_000]


def a_namespace(rng, shortest=1):
    return tuple(rng.choices(LABELS, [9, 3, 1, 1, 1, 1, 1], k=rng.randint(shortest, 2)))


def a_value(rng, depth=0):
    if depth == 0 or (depth < 3 and rng.random() < 0.35):
        return {name: a_value(rng, depth + 1) for name in ("p", "q.r") if rng.random() < 0.7}
    return rng.choices(SCALARS, k=2) if rng.random() < 0.15 else rng.choice(SCALARS)


def a_filter(rng, value):
    """Mostly a part of the value, so that it often matches."""
    if isinstance(value, dict) and rng.random() < 0.9:
        names = [name for name in ("p", "q.r") if rng.random() < 0.6]
        return {name: a_filter(rng, value.get(name)) for name in names}
    return rng.choice([value, value, value, rng.choice(SCALARS), {"$eq": value}, {"$ne": value}])


def contents(items):
    return {(each.namespace, each.key): each.value for each in items if each}


@pytest.mark.one_engine("postgres")
def test_no_difference_from_the_store_in_memory(store):
    from langgraph.store.base import PutOp
    from langgraph.store.memory import InMemoryStore

    rng, model, matched = random.Random(20), InMemoryStore(), 0
    for _ in range(40):
        ops = []
        for _ in range(rng.randint(1, 3)):
            value = {**a_value(rng), "n": rng.choice([0, 1, 2.5, "3"])}
            if rng.random() < 0.15:
                value["odd"] = rng.choice(UNPLAIN)
            place = a_namespace(rng), rng.choice(KEYS)
            ops.append(PutOp(*place, value if rng.random() < 0.7 else None))
        assert store.batch(ops) == model.batch(ops)
        assert contents([store.get(*place)]) == contents([model.get(*place)])

        everything = model.search((), limit=1000)
        sample = rng.choice(everything).value if everything else {}
        filter = {name: a_filter(rng, sample.get(name)) for name in rng.sample(["p", "q.r"], 1)}
        if rng.random() < 0.3:
            filter["n"] = {rng.choice(["$gt", "$gte", "$lt", "$lte"]): rng.choice([1, "2.5"])}
        prefix = a_namespace(rng, 0)[:1]
        expected = contents(model.search(prefix, filter=filter, limit=1000))
        assert contents(store.search(prefix, filter=filter, limit=1000)) == expected
        matched += 0 < len(expected) < len(everything)

        # The model also lists namespaces that are empty, so it is given only the items.
        tidy = InMemoryStore()
        tidy.batch([PutOp(each.namespace, each.key, each.value) for each in everything])
        ends = [[rng.choice([each, "*"]) for each in a_namespace(rng, 0)] for _ in range(2)]
        options = {"prefix": tuple(ends[0]), "suffix": tuple(ends[1][:1])}
        options |= {"max_depth": rng.choice([None, 1]), "offset": rng.randint(0, 1), "limit": 5}
        assert store.list_namespaces(**options) == tidy.list_namespaces(**options)

    assert matched > 12
    pages = [each for n in range(0, 100, 7) for each in store.search((), limit=7, offset=n)]
    assert len(pages) == len(everything) and contents(pages) == contents(everything)


@pytest.mark.one_engine
def test_a_query_ranks_what_is_indexed_and_the_rest_follow(owner, store):
    store.put(("u", "1"), "tea", {"text": "likes green tea", "kind": "pref"})
    store.put(("u", "1"), "bike", {"text": "rides a bicycle", "kind": "pref"})
    store.put(("u", "1"), "fact", {"text": "grows tea", "kind": "fact"})
    store.put(("u", "1"), "off", {"text": "green tea", "kind": "pref"}, index=False)
    store.put(("u", "1"), "part", {"text": "tea", "note": "heron", "kind": "pref"}, index=["text"])
    store.put(("u", "1"), "large", {"text": "heron " * 300_000, "kind": "pref"})
    store.put(("u", "2"), "tea", {"text": "green tea", "kind": "pref"})
    assert list(owner.search("heron", wait_seconds=30)) == []
    found = asyncio.run(store.asearch(("u", "1"), query="green tea", filter={"kind": "pref"}))
    assert [each.key for each in found] == ["tea", "part", "bike", "large", "off"]
    assert [each.score is not None for each in found] == [True, True, False, False, False]
    assert [each.key for each in store.search(("u", "1"), query="bicycles", limit=1)] == ["bike"]
    assert "rides a bicycle" in owner.recall("bicycle").text


@pytest.mark.one_engine
def test_the_last_call_counts_whatever_the_clocks_say(store, fast_clock):
    fast_clock(store.put, ("n",), "k", {"by": "fast"})
    store.put(("n",), "k", {"by": "slow"})
    assert store.get(("n",), "k").value == {"by": "slow"}
    fast_clock(store.delete, ("n",), "k")
    store.put(("n",), "k", {"by": "slow again"})
    assert store.get(("n",), "k").value == {"by": "slow again"}
    store.delete(("n",), "k")
    assert store.get(("n",), "k") is None


@pytest.mark.one_engine
def test_values_that_no_field_holds_read_back(store):
    deep = 1
    for depth in range(1, 27):
        deep = {"in": deep}
        if depth > 21:  # Either side of the limit.
            store.put(("n",), "k", deep)
            assert store.get(("n",), "k").value == deep
    for odd in [*UNPLAIN, datetime.fromisoformat("2026-05-01T12:00+09:00")]:
        store.put(("n",), "k", {"odd": odd})
        assert repr(store.get(("n",), "k").value) == repr({"odd": odd})


@pytest.mark.one_engine
def test_bad_input_names_its_cause(owner, store):
    with pytest.raises(ValueError, match=r"Unsupported operator: \$in"):
        store.search((), filter={"a": {"b": {"$in": [1]}}})
    with pytest.raises(TypeError, match=r"Expected a neotoma\.Client"):
        type(store)("127.0.0.1:7411")
    owner.store("langgraph_item", {"mine": 1}, key="k")
    for call in (lambda: store.put(("n",), "k", {}), lambda: store.search(())):
        with pytest.raises(NeotomaError, match="type_prefix") as refused:
            call()
        assert refused.value.reason == "TYPE_IN_USE"
    type(store)(owner, type_prefix="my_").put(("n",), "k", {})
    assert (owner.count("langgraph_item"), owner.count("my_langgraph_item")) == (1, 1)
