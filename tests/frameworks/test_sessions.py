"""The sessions of the OpenAI Agents SDK, and the session store of the Claude Agent SDK."""

import asyncio
import itertools
import random

import pytest

KEY = {"project_key": "project", "session_id": "session"}
TEXTS = ["hello", "", "é\0\ud800", "source:00", "long " * 5000]


@pytest.fixture
def session(owner):
    from neotoma.openai_agents import NeotomaSession

    return lambda name="chat", **options: NeotomaSession(name, owner, **options)


@pytest.fixture
def claude(owner):
    from neotoma.claude_agent_sdk import NeotomaSessionStore

    return lambda **options: NeotomaSessionStore(owner, **options)


@pytest.mark.one_engine
def test_no_difference_from_the_session_in_sqlite(session):
    from agents import Session, SQLiteSession

    rng, numbers = random.Random(20), itertools.count()
    pairs = [
        (session(name, session_settings=settings), SQLiteSession(name, session_settings=settings))
        for name, settings in (("é", None), ("e\u0301", {"limit": 2}))
    ]
    assert isinstance(pairs[0][0], Session)

    def a_call():
        items = [
            {"role": "user", "content": rng.choice(TEXTS), "n": [next(numbers), 2**70, 0.1, None]}
            for _ in range(rng.randint(0, 3))
        ]
        limit = rng.choice([None, None, -1, 0, 1, 3, 5000])
        calls = [("add_items", items), ("get_items", limit), ("pop_item",), ("clear_session",)]
        return rng.choices(calls, [6, 6, 4, 1])[0]

    async def compare():
        for _ in range(80):
            (method, *arguments), pair = a_call(), rng.choice(pairs)
            ours, theirs = [await getattr(each, method)(*arguments) for each in pair]
            assert repr(ours) == repr(theirs), method

    asyncio.run(compare())
    for _, theirs in pairs:
        theirs.close()


@pytest.mark.one_engine("postgres")
def test_writers_that_race_lose_nothing_and_pop_no_item_twice(session):
    async def race():
        turns = [[{"content": f"{n} asks"}, {"content": f"{n} hears"}] for n in range(5)]
        await asyncio.gather(*(session().add_items(turn) for turn in turns))
        items = await session().get_items()
        assert sorted((items[n : n + 2] for n in range(0, len(items), 2)), key=str) == turns
        popped = await asyncio.gather(*(session().pop_item() for _ in range(4)))
        assert sorted(popped, key=items.index) == items[6:]
        assert await session().get_items() == items[:6]

    asyncio.run(race())


@pytest.mark.one_engine
def test_order_does_not_depend_on_clocks_or_on_the_size_of_a_write(session, fast_clock):
    items = [{"n": n} for n in range(1003)]
    fast_clock(asyncio.run, session().add_items(items[:1]))
    asyncio.run(session().add_items(items[1:-1]))
    asyncio.run(session().add_items(items[-1:]))
    assert asyncio.run(session().get_items()) == items


def test_the_session_store_contracts(claude):
    from claude_agent_sdk.testing import run_session_store_conformance

    numbers = itertools.count()
    asyncio.run(run_session_store_conformance(lambda: claude(type_prefix=f"s{next(numbers)}_")))


@pytest.mark.one_engine
def test_appends_keep_their_order_and_a_retry_adds_nothing(claude):
    store, entries = claude(), [{"type": "user", "uuid": str(n)} for n in range(8)]
    title = {"type": "custom-title", "customTitle": "long " * 5000}

    async def story():
        await asyncio.gather(*(store.append(KEY, [entry]) for entry in entries))
        await store.append(KEY, [*entries[6:], title, title])
        assert await store.load(KEY) == [*entries, title, title]
        [summary] = await store.list_session_summaries("project")
        assert summary["data"]["custom_title"] == title["customTitle"]
        await store.delete(KEY)
        await store.append(KEY, entries[:1] * 2)
        assert await store.load(KEY) == entries[:1]
        [summary] = await store.list_session_summaries("project")
        assert "custom_title" not in summary["data"]

    asyncio.run(story())


@pytest.mark.one_engine
def test_erasing_a_session_takes_its_entries_subagents_and_sources(owner, claude):
    store, entries = claude(), [{"type": "user", "text": text} for text in ("heron", TEXTS[-1])]
    start = owner.recall().cursor
    for key in (KEY, KEY | {"subpath": "subagents/a"}):
        asyncio.run(store.append(key, entries))
    assert len(list(owner.sources())) == 1
    assert list(owner.search("heron session", wait_seconds=30)) == []
    assert owner.recall(since=start).entity_ids == []
    asyncio.run(store.delete(KEY))
    assert owner.count("claude_entry") == 0
    assert "heron" in str([entry.fields for entry in owner.changes()])

    [found] = owner.lookup("project/session", type="claude_session")
    owner.erase(owner.plan_erasure(found.entity_id, with_sources=True))
    assert [entry.fields for entry in owner.changes(kinds=["facts"]) if entry.fields] == []
    assert not list(owner.sources())
    asyncio.run(store.append(KEY, entries))
    assert asyncio.run(store.load(KEY)) == entries
