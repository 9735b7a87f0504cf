"""A watch is established on return, resumes exactly, and ends cleanly."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from neotoma import AsyncClient, NeotomaError, facts


def test_a_watch_sees_the_very_next_write_and_none_before(either, entity_type):
    either.store(entity_type, {"n": 0}, key="before")
    events = either.watch(types=[entity_type])
    stored = either.store(entity_type, {"n": 1}, key="after")
    event = next(iter(events))
    assert (event.entity_id, event.position, event.kind, event.created, event.fields_changed) == (
        (stored.entity_id, stored.position, "facts", True, ["n"])
    )


def test_the_cursor_is_never_ahead_of_the_events_taken(either, entity_type):
    written = either.write([facts(entity_type, {"n": n}, new=True) for n in range(5)])
    first = either.watch(types=[entity_type], start="start")
    seen = list(islice(first, 2))
    seen += islice(either.watch(types=[entity_type], start=first.cursor), 3)
    assert [event.position for event in seen] == [result.position for result in written.results]


def test_a_bad_cursor_is_refused_at_once(either):
    with pytest.raises(NeotomaError) as refusal:
        either.watch(start="nonsense")
    assert refusal.value.reason == "INVALID_CURSOR"


def test_a_watch_outlives_a_crash_and_a_restart(connect, server):
    client = connect(server.address, data_dir=server.data_dir)
    events = client.watch(types=["tick"])
    for number, end in enumerate([server.kill, server.stop]):
        before = client.store("tick", {"n": number}, new=True)
        end()
        server.start()
        after = client.store("tick", {"n": number}, new=True)
        assert [event.position for event in islice(events, 2)] == [before.position, after.position]


@pytest.mark.parametrize("closing", ["stream", "client"])
def test_closing_ends_a_wait_in_another_thread(client, entity_type, closing):
    events = client.watch(types=[entity_type])
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(list, events)
        client.info()  # Time for the thread to block.
        (events if closing == "stream" else client).close()
        assert waiting.result() == []


def test_an_async_wait_may_time_out_or_be_closed(shared_server, entity_type):
    async def scenario():
        async with (
            AsyncClient(shared_server.address, data_dir=shared_server.data_dir) as client,
            await client.watch(types=[entity_type]) as events,
        ):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(events), 0.05)
            stored = await client.store(entity_type, {"n": 1}, key="k")
            assert (await anext(events)).observation_id == stored.observation_id
            waiting = asyncio.ensure_future(anext(events, "ended"))
            await client.info()
            events.close()
            assert await waiting == "ended"

    asyncio.run(scenario())
