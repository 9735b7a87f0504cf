"""The server starts safely, or says in one line why it will not."""

import socket
import sqlite3
from contextlib import ExitStack, closing

import psycopg
import pytest

from neotoma.keys import Key
from tests.harness.ports import LOOPBACK
from tests.harness.server import Server


def refusal(server):
    """Start a server that must refuse to, and return all that it said."""
    earlier_log = server.log_text()
    server.launch()
    assert server.wait() == 1
    said = server.log_text().removeprefix(earlier_log)
    assert server.output_text() == ""
    assert len(said.splitlines()) == 1, said
    assert said.endswith(".\n") and not said.startswith("{"), said
    return said


def execute(server, statement):
    if server.database_url:
        database = psycopg.connect(server.database_url)
    else:
        database = sqlite3.connect(server.data_dir / "neotoma.db")
    with closing(database):
        cursor = database.execute(statement)
        rows = cursor.fetchall() if cursor.description else None
        database.commit()
    return rows


def test_servers_that_start_at_once_become_one_instance(database_url, tmp_path):
    with ExitStack() as running:
        servers = [running.enter_context(closing(Server(tmp_path, database_url))) for _ in range(2)]
        for server in servers:
            server.launch()
        for server in servers:
            server.wait_until_ready()
        first, second = (server.client() for server in servers)

        assert first.info().instance_id == second.info().instance_id
        written = first.store("thing", {"colour": "red"}, key="one")
        assert second.get(written.entity_id).fields == {"colour": "red"}
        assert second.store("thing", {"size": 2}, key="one").position == written.position + 1


def test_a_newer_database_is_refused_and_left_alone(server):
    server.stop()
    table = "neotoma_version" if server.database_url else "alembic_version"
    execute(server, f"UPDATE {table} SET version_num = '9999'")
    assert "newer" in refusal(server)
    assert execute(server, f"SELECT version_num FROM {table}") == [("9999",)]


def test_a_port_taken_by_another_server(server, tmp_path):
    # gRPC would let two of its servers share the port, unless told not to.
    port = int(server.address.rpartition(":")[2])
    with closing(Server(tmp_path, server.database_url, port=port)) as second:
        second.data_dir = server.data_dir
        assert server.address in refusal(second)


def test_an_unreachable_database(tmp_path):
    # Bound but not listening: it refuses connections, and nobody else can take it meanwhile.
    with socket.socket() as closed:
        closed.bind((LOOPBACK, 0))
        port = closed.getsockname()[1]
        url = f"postgresql://neotoma:swordfish@{LOOPBACK}:{port}/neotoma"
        with closing(Server(tmp_path, url)) as server:
            said = refusal(server)
    assert "database" in said and str(port) in said
    assert "swordfish" not in said


def test_a_wrong_database_password(postgres, tmp_path):
    url = postgres.create_database().replace(postgres.password, "swordfish")
    with closing(Server(tmp_path, url)) as server:
        said = refusal(server)
    assert "password" in said
    assert "swordfish" not in said


def test_a_file_that_is_not_a_database_is_left_alone(tmp_path):
    with closing(Server(tmp_path)) as server:
        server.data_dir.mkdir()
        file = server.data_dir / "neotoma.db"
        file.write_text("Somebody's notes.\n" * 100)
        assert "database" in refusal(server)
    assert file.read_text() == "Somebody's notes.\n" * 100


@pytest.mark.parametrize("replacement", ["another key", "not a key", "nothing"])
def test_only_the_databases_own_instance_key_will_do(server, replacement):
    written = server.client().store("thing", {"colour": "red"}, key="one")
    server.stop()
    key_file = server.data_dir / "instance.pem"
    original = key_file.rename(key_file.with_suffix(".kept"))
    if replacement == "another key":
        Key.generate().save(key_file)
    elif replacement == "not a key":
        key_file.write_text("hello")

    assert "instance.pem" in refusal(server)

    original.replace(key_file)
    server.start()
    assert server.client().get(written.entity_id).fields == {"colour": "red"}
