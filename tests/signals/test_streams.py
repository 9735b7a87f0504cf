"""Streams that are idle, stalled, numerous or out of time."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.harness.proxy import Proxy
from tests.harness.server import Server
from tests.harness.waiting import wait_until
from tests.server.raw import Refused, refused
from tests.signals.caller import ids_of, logged

# What these check is the same on both engines.
pytestmark = pytest.mark.one_engine("postgres")


def test_the_cursor_advances_though_the_scope_matches_nothing(near, far, entity_type):
    watches = [caller.watch(f"{entity_type}x") for caller in (near, far)]
    for key in "ab":
        near.store(entity_type, key)
        assert [watch.read_until(near.now()) for watch in watches] == [[], []]


def test_heartbeats_carry_an_idle_stream_through_a_proxy(pair, connect, near, entity_type):
    with Proxy(pair[0].address, idle_seconds=1) as proxy:
        watch = connect(pair[0], address=proxy.target).watch(entity_type)
        silent = connect(pair[0], address=proxy.target)
        silent.position()
        wait_until(lambda: proxy.dropped_count, "the proxy to drop the silent connection")
        stored = near.store(entity_type, "late")
        assert ids_of(watch.take(1)) == stored


def test_a_stalled_consumer_holds_up_nobody_and_then_catches_up(pair, connect, near, entity_type):
    dropped_before = len(logged(pair[0], event="stream fell behind"))
    stalled, reading = connect(pair[0]).watch(entity_type), near.watch(entity_type)
    with ThreadPoolExecutor(1) as pool:
        flooding = pool.submit(near.flood, entity_type)
        received = ids_of(reading.take(600))
    assert received == flooding.result()
    assert len(logged(pair[0], event="stream fell behind")) > dropped_before
    assert ids_of(stalled.take(600)) == received
    live = near.store(entity_type, "live")
    assert ids_of(stalled.take(1)) == live


def test_a_failed_delivery_is_logged_and_the_write_stands(pair, connect, near, entity_type):
    def failures():
        return logged(pair[0], event="delivery failed", subscription=entity_type)

    near.call("CreateSubscription", name=entity_type, scope={"entity_types": [entity_type]})
    near.watch(subscription=entity_type).cancel()
    wait_until(lambda: not near.subscriptions()[entity_type].connections, "the stream to end")
    assert not failures()

    with connect(pair[0]) as vanishing:
        watch = vanishing.watch(subscription=entity_type)
        stored = near.flood(entity_type)
    wait_until(failures, "the failure to be logged")
    (failure,) = failures()
    assert (failure["level"], failure["key"]) == ("warning", "owner")
    assert failure["sent_position"] < near.position()
    assert ids_of(near.watch(entity_type, cursor=watch.cursor).take(len(stored))) == stored


def test_a_stream_ends_when_its_token_expires_even_if_stalled(pair, connect, near, entity_type):
    near.call("CreateSubscription", name=entity_type, scope={"entity_types": [entity_type]})
    stalled = connect(pair[0], lifetime_seconds=2).watch(subscription=entity_type)
    idle = connect(pair[0], lifetime_seconds=2).watch(f"{entity_type}x")
    stored = near.flood(entity_type)
    with refused("TOKEN_EXPIRED"):
        idle.expect_no_more_events()
    wait_until(lambda: not near.subscriptions()[entity_type].connections, "the stream to end")
    received = []
    with refused("TOKEN_EXPIRED"):
        while True:
            received += stalled.read()
    assert len(received) < len(stored)
    received += near.watch(entity_type, cursor=stalled.cursor).read_until(near.now())
    assert ids_of(received) == stored


def test_a_stream_ends_when_its_grants_change(pair, connect, entity_type):
    pair[0].agent(entity_type, "read:one", "read:two")
    reader = connect(pair[0], entity_type)
    for taken, reason in (("one", "SETTINGS_CHANGED"), ("two", "NOT_GRANTED")):
        watch = reader.watch()
        grant = {"action": "ACTION_READ", "entity_type": taken}
        connect(pair[1]).call("UpdateGrants", name=entity_type, remove=[grant])
        with refused(reason):
            watch.expect_no_more_events()


@pytest.mark.one_engine("postgres")
@pytest.mark.slow
def test_a_thousand_streams_leave_nothing_behind(database_url, tmp_path, connect):
    with Server(tmp_path, database_url, options=["--max-streams", "2000"]) as server:
        owner = connect(server)
        owner.call("CreateSubscription", name="all")
        for key in "ab":  # The second thousand fit only if every one of the first has gone.
            watches = [owner.watch(subscription="all", timeout=None) for _ in range(1000)]
            with refused("TOO_MANY_STREAMS"):
                owner.watch()
            for watch in watches:
                watch.cancel()
            owner.store("chore", key)
            wait_until(lambda: not owner.subscriptions()["all"].connections, "the streams to end")
        assert server.stop() == 0
        assert not logged(server, level="error")
        assert "Traceback" not in server.log_text()


def test_too_many_streams_are_refused_until_one_closes(database_url, tmp_path, connect):
    with Server(tmp_path, database_url, options=["--max-streams", "4"]) as server:
        for name in "abc":
            server.agent(name, "read:*")
        a, b, c = (connect(server, name) for name in "abc")
        watches = [a.watch(), a.watch()]
        with refused("TOO_MANY_STREAMS", "2 from one key"):
            a.watch()
        watches += [b.watch(), b.watch()]
        with refused("TOO_MANY_STREAMS", "4 streams"):
            c.watch()
        watches.pop().cancel()

        def is_admitted():
            with suppress(Refused):
                watches.append(c.watch())
            return len(watches) == 4

        wait_until(is_admitted, "the closed stream's place")
        stored = connect(server).store("chore", "a")
        assert all(ids_of(watch.take(1)) == stored for watch in watches)


def test_streams_opened_during_writes_share_one_reader(pair, connect, near, entity_type):
    is_over, written = threading.Event(), []

    def keep_writing():
        while not is_over.is_set() and len(written) < 5000:
            written.extend(near.store(entity_type, str(len(written))))

    def round_trips_for_a_write():
        trips, count = proxy.request_count, len(written)
        wait_until(lambda: len(written) >= count + 50, "writes")
        return (proxy.request_count - trips) / (len(written) - count)

    with (
        Proxy(pair[0].database_url) as proxy,
        Server(pair[0].data_dir.parent, proxy.target) as watched,
        ThreadPoolExecutor(50) as pool,
    ):
        consumer = connect(watched)
        pool.submit(keep_writing)
        try:
            watches = list(pool.map(lambda _: consumer.watch("quiet"), range(100)))
            # It would be at least one for each stream, if they read for themselves.
            assert round_trips_for_a_write() < len(watches) / 4
        finally:
            is_over.set()
