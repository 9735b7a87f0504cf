"""A frozen server, a frozen database or a lock that stays taken stops nobody for long."""

import asyncio
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import grpc
import psycopg
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from neotoma import NeotomaError
from neotoma.v1.write_service_pb2_grpc import WriteServiceStub
from neotoma_server.core.errors import Refusal
from neotoma_server.store import DatabaseFailure, is_outage, log
from neotoma_server.store.postgres import Postgres
from neotoma_server.store.sqlite import Sqlite
from tests.harness.limits import frozen
from tests.harness.server import Server
from tests.harness.waiting import wait_until
from tests.harness.wire import Signer, open_channel, text_facts

STALL_SECONDS = 0.5
IMPATIENT = ("--stall-seconds", str(STALL_SECONDS))


def send(server, key):
    """Once, without the retries of a client. The same key again is a replay."""
    signer = Signer(server)
    request = signer.request([text_facts("memo", key, {"text": key})])

    def attempt():
        with open_channel(server) as channel:
            return WriteServiceStub(channel).Write(request, metadata=signer.metadata, timeout=60)

    return attempt


def refusal_of(attempt):
    with pytest.raises(grpc.RpcError) as failed:
        attempt()
    assert failed.value.code() == grpc.StatusCode.UNAVAILABLE
    return failed.value.details()


def is_serving(server, service):
    with open_channel(server) as channel:
        answer = HealthStub(channel).Check(HealthCheckRequest(service=service), timeout=60)
    return answer.status == HealthCheckResponse.SERVING


@contextmanager
def space_locked(server):
    if server.database_url:
        with psycopg.connect(server.database_url) as connection:
            connection.execute("SELECT FROM heads WHERE space = 'default' FOR UPDATE")
            yield
    else:
        with closing(sqlite3.connect(server.data_dir / "neotoma.db")) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield


def test_a_server_frozen_inside_a_write_stops_no_other(postgres, tmp_path):
    url = postgres.create_database()
    waiting = "SELECT FROM pg_locks WHERE NOT granted AND locktype = 'transactionid'"
    with Server(tmp_path, url, options=IMPATIENT) as first, ThreadPoolExecutor() as threads:
        second, one = first.sibling(), send(first, "one")
        with psycopg.connect(url) as connection:
            connection.execute("SELECT FROM heads FOR UPDATE")
            interrupted = threads.submit(one)
            wait_until(lambda: connection.execute(waiting).rowcount, "the write to reach the lock")
            with frozen(first.pid):
                connection.commit()  # The lock passes to the frozen server.
                assert second.client().store("memo", {"text": "two"}, key="two").position == 1

        interrupted.exception()  # It may have been told to try again.
        wait_until(lambda: is_serving(first, ""), "the thawed server")
        assert one().position == 2
        assert second.client().verify().sound


@pytest.mark.one_engine("postgres")
def test_a_live_server_may_be_idle_in_its_transaction_for_long(shared_server):
    with (
        closing(Postgres(shared_server.database_url, STALL_SECONDS)) as database,
        database.writing() as connection,
    ):
        head = log.lock_head(connection, "default")
        time.sleep(3 * STALL_SECONDS)
        assert log.lock_head(connection, "default") == head


def test_a_session_that_postgres_ended_is_an_outage_and_a_bad_statement_is_not(postgres):
    with closing(Postgres(postgres.create_database())) as database:
        with pytest.raises(DatabaseFailure) as ended, database.writing() as connection:
            pid = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()
            # The lock keeps the watchdog's beats away, as a freeze would.
            with connection.connection.driver_connection.lock:
                session = connection.connection.driver_connection.pgconn
                session.exec_(b"SET idle_in_transaction_session_timeout = 1")
                alive = f"SELECT FROM pg_stat_activity WHERE pid = {pid}"
                wait_until(lambda: not postgres.query(alive), "the session to end")
            connection.exec_driver_sql("SELECT 1")
        with pytest.raises(DatabaseFailure) as bad, database.writing() as connection:
            connection.exec_driver_sql("SELECT nonsense")
    assert (is_outage(ended.value), is_outage(bad.value)) == (True, False)


def test_a_wait_for_a_lock_ends_and_health_shows_it(database_url, tmp_path):
    with Server(tmp_path, database_url, options=IMPATIENT) as server, ThreadPoolExecutor() as pool:
        client, writes = server.client(), [send(server, key) for key in "abc"]
        client.check_health()
        with space_locked(server):
            for said in pool.map(refusal_of, writes):
                assert "Gave up waiting for a lock" in said
            assert is_serving(server, "")
            with pytest.raises(NeotomaError, match="cannot take writes"):
                client.check_health()
        assert server.logged("writes stalled")[0]["space"] == "default"

        assert [write().position for write in writes] == [1, 2, 3]
        wait_until(lambda: is_serving(server, "writes"), "health")


def test_an_upload_waits_for_those_before_it_no_longer_than_for_a_lock(tmp_path):
    async def queue_up(database):
        is_over = threading.Event()
        first = asyncio.create_task(database.write_in_turn("default", lambda: is_over.wait(10)))
        await asyncio.sleep(0)
        with pytest.raises(Refusal, match="Gave up waiting for a lock"):
            await database.write_in_turn("default", lambda: "stored")
        is_over.set()
        await first
        return await database.write_in_turn("default", lambda: "stored")

    with closing(Sqlite(tmp_path / "neotoma.db", stall_seconds=0.02)) as database:
        assert asyncio.run(queue_up(database)) == "stored"


def test_a_change_that_spared_other_spaces_gives_up_on_its_turn_and_frees_nobodys(tmp_path):
    has_spared, is_taken = threading.Event(), threading.Event()

    def change():
        with database.writing() as connection, database.sparing_other_spaces(connection):
            has_spared.set()
            is_taken.wait(10)

    database = Sqlite(tmp_path / "neotoma.db", stall_seconds=0.02)
    with closing(database), ThreadPoolExecutor() as threads:
        with database.migrating():
            pass
        changing = threads.submit(change)
        has_spared.wait(10)
        with database.writing():
            is_taken.set()
            assert isinstance(changing.exception(10), Refusal)
            assert isinstance(threads.submit(change).exception(10), Refusal)
        change()


def test_a_frozen_postgres_fails_calls_and_holds_up_no_stop(own_postgres, tmp_path):
    url = own_postgres.create_database()
    with Server(tmp_path, url, options=IMPATIENT) as server, Server(tmp_path, url) as patient:
        first, second = send(server, "one"), send(server, "two")
        first()
        with own_postgres.frozen():
            assert "did not answer" in refusal_of(second)
            wait_until(lambda: not is_serving(server, ""), "health")
            assert patient.stop() == 0
        wait_until(lambda: is_serving(server, ""), "health")
        assert second().position == 2


def test_a_commit_without_its_standby_is_never_acknowledged(own_postgres, tmp_path):
    def require_standby(names):
        own_postgres.query(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        own_postgres.query("SELECT pg_reload_conf()")

    def commits_wait():
        with psycopg.connect(url, autocommit=True) as connection:
            return connection.execute("SHOW synchronous_standby_names").fetchone() == ("*",)

    url = own_postgres.create_database()
    with Server(tmp_path, url, options=IMPATIENT) as server:
        write = send(server, "one")
        server.client().search("memo", wait_seconds=30)  # Or the indexer would commit first.
        require_standby("*")
        wait_until(commits_wait, "the setting")
        time.sleep(0.2)  # The checkpointer passes it on, and shows no sign of that.

        refusal_of(write)
        assert not is_serving(server, "writes")
        assert server.client().count("memo") == 0

        require_standby("")
        assert write().replayed
