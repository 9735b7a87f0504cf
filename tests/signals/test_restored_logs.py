"""A cursor that this log did not give, or no longer holds, is refused and never skips events."""

import sqlite3
from contextlib import closing

import pytest

from tests.harness.server import Server
from tests.server.raw import refused
from tests.signals.caller import ids_of


@pytest.fixture
def back_up(pair, request, tmp_path):
    """Copies the running servers' database, and returns a function that puts the copy back."""
    url, live, saved = pair[0].database_url, pair[0].data_dir / "neotoma.db", tmp_path / "saved.db"

    def on_postgres():
        postgres = request.getfixturevalue("postgres")
        copy = postgres.copy_database(url)
        return lambda: postgres.replace_database(url, by=copy)

    def on_sqlite():
        _copy_sqlite(live, saved)
        return lambda: _copy_sqlite(saved, live)

    return on_postgres if url else on_sqlite


def _copy_sqlite(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def test_a_restore_ends_running_streams_and_refuses_lost_cursors(near, far, back_up, entity_type):
    start = near.now()
    kept = near.store(entity_type, "kept")
    kept_cursor, restore = near.now(), back_up()
    running = [caller.watch(entity_type) for caller in (near, far)]
    near.store(entity_type, "lost", "too")
    for watch in running:
        watch.take(2)
    lost_cursor = running[0].cursor
    restore()

    with refused("CURSOR_NOT_IN_LOG", "ahead of the log"):
        near.watch(cursor=lost_cursor)
    # Level with the lost cursor, and then past it: a bare position would skip these.
    regrown = []
    for keys in (("a", "b"), ("c",)):
        regrown += near.store(entity_type, *keys)
        with refused("CURSOR_NOT_IN_LOG", "another history"):
            near.watch(cursor=lost_cursor)
    for watch in running:
        with refused("CURSOR_NOT_IN_LOG", "restored from a backup"):
            watch.expect_no_more_events()
    assert ids_of(far.watch(cursor=kept_cursor).take(3)) == regrown
    assert ids_of(near.watch(cursor=start).take(4)) == kept + regrown


def test_a_good_cursor_works_while_other_streams_still_follow_the_lost_log(
    near, back_up, entity_type
):
    restore = back_up()
    doomed = near.watch(entity_type)
    near.store(entity_type, "lost", "too")
    doomed.take(2)
    restore()
    fresh = near.watch(entity_type)
    stored = near.store(entity_type, "new")
    assert ids_of(fresh.take(1)) == stored
    with refused("CURSOR_NOT_IN_LOG"):
        doomed.expect_no_more_events()


@pytest.mark.one_engine("postgres")
def test_a_cursor_of_another_instance_is_refused(near, connect, tmp_path):
    with Server(tmp_path) as stranger, refused("INVALID_CURSOR", "another instance"):
        near.watch(cursor=connect(stranger).now())
