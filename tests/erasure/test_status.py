"""An erasure says where it is done, and "Erased." alone means everywhere that is known."""

import os
import resource

import pytest
from sqlalchemy import text

from neotoma_server.store.opening import migrate, open_database
from tests.erasure.test_spreading import other_server, there  # noqa: F401
from tests.erasure.traces import erase, files_holding, statistics_holding
from tests.harness.server import Server
from tests.harness.waiting import wait_until
from tests.peers.sites import failure_of

MARKER = "zyxbilby"


def states(places):
    return {place.name or place.kind: place.state for place in places}


@pytest.mark.one_engine
def test_a_dialled_peer_that_holds_it_back_is_named_at_once(cli, here, there, agent):  # noqa: F811
    there.accept(here)
    here.dial(there)
    ada, bo = (here.client.store("person", {"n": 1}, key=key).entity_id for key in "ab")
    here.wait_for_status(there, lambda status: status.state == "live" and not status.lag_out)

    erased = here.client.erase(here.client.plan_erasure(ada), peer_wait_seconds=30)
    assert (erased.pending_peers, states(erased.places)["there"]) == (["there"], "beyond_reach")
    assert "Erased." not in cli.text("erase", bo, "--yes").splitlines()
    assert "beyond reach  peer there: " in cli.text("erase", "--status")
    assert states(agent("erase:person").erasure_status())["peer"] == "beyond_reach"
    assert failure_of(agent("read:*").erasure_status).reason == "NOT_GRANTED"

    there.client.change_peer("here", allow=["erase"])
    wait_until(lambda: states(here.client.erasure_status())["there"] == "done", "the peer")
    assert there.client.count("person") == 0
    assert cli.json("erase", "--status")["places"][0] == {
        "kind": "tables",
        "name": "",
        "state": "done",
        "detail": "",
    }


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="It limits another process's files.")
def test_with_too_little_disk_sqlites_file_is_pending_until_it_is_rewritten(tmp_path):
    with Server(tmp_path) as server:
        owner = server.client()
        owner.upload_source(os.urandom(3 * 2**20))
        ada, bo = (owner.store("person", {"n": key}, key=key).entity_id for key in (MARKER, "bo"))
        assert set(states(erase(owner, bo).places).values()) == {"done"}  # It empties the WAL.

        _, most = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (2**20, most))
        places = erase(owner, ada).places
        assert states(places) == {"tables": "done", "indexes": "done", "files": "pending"}
        assert "free space" in places[-1].detail
        assert files_holding(tmp_path, MARKER)

        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (most, most))
        server.stop()  # The next try would come in ten seconds.
        server.start()
        assert states(server.client().erasure_status())["files"] == "done"
        assert files_holding(tmp_path, MARKER) == set()


def test_the_upgrade_drops_what_postgres_had_sampled(database_url, tmp_path):
    if not database_url:
        pytest.skip("SQLite samples no values.")
    database = open_database(database_url, tmp_path)
    piece = "INSERT INTO source_pieces SELECT 's', 'i', n, :content FROM generate_series(1, 9) n"
    with database.migrating() as connection:
        migrate(connection, "0001")
        connection.execute(text(piece), {"content": MARKER.encode()})
        connection.exec_driver_sql("ANALYZE source_pieces")
        assert statistics_holding(connection, MARKER) == {"source_pieces.content"}
        migrate(connection)
        assert statistics_holding(connection, MARKER) == set()
    database.close()


def test_postgres_logs_no_values_or_else_the_status_says_so(database_url, tmp_path):
    if not database_url:
        pytest.skip("SQLite keeps no log of statements.")
    database = open_database(database_url, tmp_path)
    with database.writing() as connection:
        connection.exec_driver_sql("SET LOCAL log_min_duration_statement = 60000")
        assert connection.exec_driver_sql("SHOW log_parameter_max_length").scalar() == "0"
        assert len(list(database.erasure_places(connection))) == 1
        # As it stays for a role that may not set it.
        connection.exec_driver_sql("SET LOCAL log_parameter_max_length = -1")
        assert "log_parameter_max_length" in list(database.erasure_places(connection))[1].detail
    database.close()
