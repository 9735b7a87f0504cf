"""Streams while Postgres is slow, rolls back or stops announcing."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.harness.waiting import wait_until
from tests.server.raw import refused
from tests.signals.caller import ids_of, logged

pytestmark = pytest.mark.one_engine("postgres")


@pytest.fixture
def database(pair):
    with psycopg.connect(pair[0].database_url, autocommit=True) as connection:
        yield connection


def backends(database, condition):
    database.execute("SELECT pg_stat_clear_snapshot()")
    query = f"SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND {condition}"
    return [pid for (pid,) in database.execute(query)]


@pytest.mark.parametrize("rolls_back", [False, True])
def test_a_slow_transaction_loses_no_event_and_stalls_no_stream(
    pair, database, near, far, entity_type, rolls_back
):
    def blocked():
        """In a transaction. A first attempt, which is one statement, gives up by itself."""
        return backends(database, "wait_event_type = 'Lock' AND xact_start < query_start")

    # Beginning the search index takes the head too, and would be one more that waits.
    near.store(entity_type, "first")
    assert pair[0].client().search("first", wait_seconds=30).is_current
    watches = [caller.watch(entity_type) for caller in (near, far)]
    with ThreadPoolExecutor(2) as pool, database.transaction():
        # The first write has taken its position by the time that it waits for this.
        database.execute("LOCK TABLE events IN SHARE MODE")
        slow = pool.submit(near.store, entity_type, "slow")
        wait_until(blocked, "the first write to wait")
        (slow_backend,) = blocked()
        later = pool.submit(far.store, entity_type, "later")
        wait_until(lambda: len(blocked()) == 2, "the second write to wait")
        for watch in watches:
            assert watch.read() == watch.read() == []
        if rolls_back:
            database.execute("SELECT pg_cancel_backend(%s)", [slow_backend])
            with refused("DATABASE_UNAVAILABLE"):
                slow.result()
    expected = ([] if rolls_back else slow.result()) + later.result()
    for watch in watches:
        assert ids_of(watch.read_until(near.now())) == expected


def test_an_event_arrives_though_its_announcement_was_lost(database, near, far, entity_type):
    def listening():
        return backends(database, "query LIKE 'LISTEN%'")

    watch, _ = far.watch(entity_type), near.watch(entity_type)
    wait_until(lambda: len(listening()) == 2, "both servers to listen")
    database.execute("SELECT pg_terminate_backend(p) FROM unnest(%s::int[]) p", [listening()])
    stored = near.store(entity_type, "only")
    assert ids_of(watch.take(1)) == stored
    wait_until(lambda: len(listening()) == 2, "both servers to listen again")


def test_a_stream_outlasts_a_log_that_cannot_be_read(pair, database, near, far, entity_type):
    watch = far.watch(entity_type)
    database.execute("ALTER TABLE heads RENAME TO away")
    try:
        wait_until(lambda: logged(pair[1], event="cannot read the log"), "a failed read", 10)
    finally:
        database.execute("ALTER TABLE away RENAME TO heads")
    stored = near.store(entity_type, "after")
    assert ids_of(watch.take(1)) == stored


def test_a_server_listens_only_while_it_has_a_stream(server, connect):
    with psycopg.connect(server.database_url, autocommit=True) as database:
        wait_until(lambda: backends(database, "query LIKE 'UNLISTEN%'"), "it to connect")
        watch = connect(server).watch()
        wait_until(lambda: backends(database, "query LIKE 'LISTEN%'"), "it to listen")
        watch.cancel()
        wait_until(lambda: backends(database, "query LIKE 'UNLISTEN%'"), "it to stop")
