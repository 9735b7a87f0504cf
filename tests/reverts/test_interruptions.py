"""A revert and the migration to format 2 each happen whole or not at all, even under kill -9."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psutil
import psycopg
import pytest

from neotoma import NeotomaError
from neotoma_server.data_folder import DATABASE
from tests.fixtures import stored
from tests.harness.server import Server
from tests.harness.waiting import wait_until
from tests.operations.test_format_1 import assert_holds_the_story, load_into_postgres
from tests.reverts import bad_day

# It would end by itself, after a few minutes.
_LONG_COUNT = """
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1e9)
    SELECT count(*) FROM n
"""


@contextmanager
def killed_as_it_writes(server, table):
    """The block starts some work, and the server is killed when that comes to the table."""
    stall = _stalled_on_postgres if server.database_url else _stalled_on_sqlite
    with stall(server, table) as wait_until_stalled:
        yield
        wait_until_stalled()
        server.kill()


@contextmanager
def _stalled_on_postgres(server, table):
    waiting = f"SELECT 1 FROM pg_locks WHERE relation = '{table}'::regclass AND NOT granted"
    with psycopg.connect(server.database_url) as connection:
        connection.execute(f"LOCK TABLE {table} IN SHARE MODE")
        yield lambda: wait_until(lambda: connection.execute(waiting).fetchone(), "the stall")


@contextmanager
def _stalled_on_sqlite(server, table):
    def is_writing():
        try:
            file.executescript("BEGIN IMMEDIATE; ROLLBACK")
        except sqlite3.OperationalError:
            return True
        return False

    def wait_until_stalled():
        wait_until(is_writing, "the transaction")
        # In processor time, several times what comes before the trigger.
        process = psutil.Process(server.pid)
        deadline = process.cpu_times().user + 0.8
        wait_until(lambda: process.cpu_times().user > deadline, "the stall")
        assert is_writing()

    with closing(sqlite3.connect(server.data_dir / DATABASE)) as file:
        file.execute("PRAGMA journal_mode = WAL")
        for event in ("INSERT", "UPDATE"):
            file.execute(
                f"CREATE TRIGGER stall_{event} AFTER {event} ON {table} "
                f"BEGIN SELECT * FROM ({_LONG_COUNT}); END"
            )
        file.execute("PRAGMA busy_timeout = 0")
        yield wait_until_stalled
        file.executescript("DROP TRIGGER stall_INSERT; DROP TRIGGER stall_UPDATE")


def test_kill_9_during_a_revert(server):
    owner = server.client()
    made = bad_day.set_up(owner)
    right = owner.digest().digest
    bad_day.go_wrong(server.agent("rogue", *bad_day.GRANTS), made, lambda _turn: None)
    owner.search("spam", wait_seconds=30)  # The indexer must not be the one that is writing.
    plan, damage = owner.plan_revert(writer="rogue"), owner.digest().digest

    with ThreadPoolExecutor() as threads:
        with killed_as_it_writes(server, "heads"):  # A write's last step.
            attempt = threads.submit(owner.revert, plan)
        with pytest.raises(NeotomaError, match="may or may not"):
            attempt.result()
    server.start()

    owner = server.client()
    assert (owner.digest().digest, list(owner.reverts())) == (damage, [])
    owner.revert(plan)
    server.kill()
    server.start()
    owner = server.client()
    assert owner.digest().digest == right
    assert owner.verify().sound


def test_kill_9_during_the_migration(tmp_path, database_url):
    server = Server(tmp_path, database_url)
    stored.save_keys(server.data_dir)
    stored.unpack_database(server.data_dir / DATABASE)
    if database_url:
        load_into_postgres(server.data_dir / DATABASE, database_url)

    with closing(server), killed_as_it_writes(server, "alembic_version"):  # Its last step.
        server.launch()

    # Had any step been kept, it would fail now, on a column or a table that is already changed.
    with server:
        assert_holds_the_story(server.client())
