"""What else is on the machine, or in the database, is put up with or named."""

import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from urllib.parse import quote

import psycopg
import pytest

from neotoma import NeotomaError, facts, schema_patch
from neotoma_server.core.errors import Refusal
from neotoma_server.store.scratch import scratch_file
from tests.harness import release
from tests.harness.limits import full_disk, needs_prlimit
from tests.harness.pooler import TransactionPooler
from tests.harness.server import Server
from tests.operations.test_startup import execute, refusal
from tests.server.raw import Raw, refused

NEW_STRATEGY = schema_patch("thing", {"n": {"strategy": "evolving"}}).observation


def store_things(client, count):
    client.write([facts("thing", {"n": n}, key=f"k{n}") for n in range(count)])


@pytest.mark.one_engine
def test_a_schema_change_completes_while_another_server_writes(server):
    client, other, is_over = server.client(), server.sibling().client(), threading.Event()
    store_things(client, 1000)

    def keep_writing():
        while not is_over.wait(0.002):
            other.store("memo", {"text": "busy"}, new=True)

    raw = Raw(server)  # It does not try again, as a client would.
    with ThreadPoolExecutor() as threads, raw.channel:
        writing = threads.submit(keep_writing)
        try:
            raw.call("Write", raw.request([NEW_STRATEGY]))
        finally:
            is_over.set()
        writing.result()
    assert client.verify().sound


@pytest.mark.one_engine
def test_a_clock_that_was_ahead_is_reported(server):
    client = server.client()
    memo = client.store("memo", {"text": "before"}, key="m").entity_id
    earlier = datetime.now(UTC)
    client.store("memo", {"text": "still before"}, key="m")
    # As one write leaves it, when the clock is a day ahead.
    execute(server, f"UPDATE heads SET recorded_at_us = {int(time.time() + 86_400) * 10**6}")
    position = server.sibling().client().store("memo", {"text": "after"}, key="m").position
    client.store("memo", {"text": "last"}, key="m")

    with pytest.raises(NeotomaError, match=r"ahead of the server's clock.*ask by position"):
        client.get(memo, known_at=datetime.now(UTC))
    assert client.get(memo, known_at=position).fields == {"text": "after"}
    assert client.get(memo, known_at=earlier).fields == {"text": "before"}
    assert client.get(memo, known_at=earlier + timedelta(days=2)).fields == {"text": "last"}
    assert [line["space"] for line in server.logged("the log is ahead of the clock")] == ["default"]


@needs_prlimit
@pytest.mark.one_engine("postgres")  # So that only the temporary folder is full.
def test_a_full_temporary_folder_is_named(server):
    client = server.client()
    store_things(client, 10)
    raw = Raw(server)
    with full_disk(server.pid), raw.channel:
        with refused("DATABASE_UNAVAILABLE", "temporary folder"):
            raw.call("UploadSource", source_id=sha256(b"minutes").hexdigest(), content=b"minutes")
        with refused("DATABASE_UNAVAILABLE", "temporary folder"):
            raw.call("Write", raw.request([NEW_STRATEGY]))
    assert client.upload_source(b"minutes").size_bytes == 7


def test_a_missing_temporary_folder_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(Refusal, match="temporary folder: No such file"), scratch_file():
        pass


def test_a_pooler_in_transaction_mode_is_refused(postgres, tmp_path):
    with (
        TransactionPooler(postgres.create_database()) as pooler,
        closing(Server(tmp_path, pooler.url)) as server,
    ):
        assert "pool_mode = session" in refusal(server)


def test_another_applications_revision_is_left_alone(own_postgres, tmp_path):
    """Through a socket, whose folder is in the URL's host."""
    url = own_postgres.create_database()
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE alembic_version AS SELECT text '0001' AS version_num")
    by_socket = url.replace("127.0.0.1", quote(str(own_postgres.socket_folder), safe=""))
    with Server(tmp_path, by_socket) as server:
        server.client().store("memo", {"text": "ours"}, key="m")
        server.stop()
        server.start()
        assert server.client().count("memo") == 1
        assert execute(server, "SELECT * FROM alembic_version") == [("0001",)]


@pytest.mark.one_engine("postgres")
def test_the_release_refuses_a_database_that_this_version_made(server, tmp_path):
    server.stop()
    with closing(Server(tmp_path, server.database_url, programs=release.programs())) as old:
        old.data_dir = server.data_dir
        assert "Cannot use the database" in refusal(old)
