"""After an erasure, what it named is in no table, index, file or log line."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import event

from neotoma import ExternalActor, GuestClient, facts
from neotoma_server.store.sqlite import Sqlite
from tests.erasure.traces import erase, files_holding, tables_holding
from tests.harness.server import Server
from tests.peers.sites import failure_of
from tests.search.finding import searched

MARKER = "zyxquokka"


def put_the_marker_everywhere(server, owner):
    """Returns the entities to erase, and one that has been near them."""
    owner.define_schema("contact", {"name": {"indexed": True}})
    source = owner.upload_source(f"A letter of {MARKER}".encode() * 500, name=f"{MARKER}.txt")
    ada = owner.store(
        "contact",
        {"name": f"Ada {MARKER}", "email": f"{MARKER}@example.com", "tags": [MARKER]},
        source=MARKER,
        locator=MARKER,
        source_id=source.source_id,
        reason=MARKER,
        on_behalf_of=ExternalActor("forum", MARKER, MARKER),
    ).entity_id
    owner.correct(ada, {"phone": MARKER}, reason=MARKER)
    owner.retract(owner.store("contact", {"x": MARKER}, entity_id=ada).observation_id)
    spilled = owner.store("contact", {f"f{n}": MARKER for n in range(120)}, key=MARKER).entity_id
    owner.merge(spilled, ada, reason=f"Both are {MARKER}")

    # Its keyframes come to hold Ada's claims, and keep them after the two have parted.
    partner = owner.store("contact", {"name": "Bo"}, key="bo").entity_id
    owner.merge(ada, partner)
    owner.write([facts("contact", {"visits": n}, entity_id=partner) for n in range(70)])
    owner.unmerge(ada)
    owner.link(ada, "knows", partner, {"from": MARKER})
    owner.link(partner, "knows", ada, {"from": MARKER})

    owner.send(f"About {MARKER}", about=ada, subject=MARKER)
    owner.delete(owner.send(f"Deleted, about {MARKER}", about=ada).message_id)
    owner.set_policy("idea", guests="read_own")
    guest = GuestClient(server.address, data_dir=server.data_dir)
    with guest:
        submitted = guest.submit("idea", {"text": MARKER})
        guest.reply(submitted.read_back_token, MARKER)

    failure_of(owner.store, "contact", {"name": MARKER}, entity_id=ada, expected_version=1)
    failure_of(owner.store, "payment", {"memo": MARKER})
    owner.store("contact", {"name": MARKER}, key="never", dry_run=True)
    return [ada, submitted.submission_id], partner


def test_the_marker_is_in_no_table_file_or_log_line(database_url, tmp_path):
    with Server(tmp_path, database_url, options=["--log-level", "debug"]) as server:
        owner = server.client()
        doomed, partner = put_the_marker_everywhere(server, owner)
        assert searched(owner, MARKER).hits
        assert tables_holding(server, MARKER) >= {
            *("observations", "sources", "source_pieces", "search_pages"),
            *("entities", "cells", "keyframes", "index_entries"),
        }
        assert database_url or files_holding(tmp_path, MARKER)

        erase(owner, *doomed, with_sources=True, with_threads=True)

        assert files_holding(tmp_path, MARKER) == set()
        assert tables_holding(server, MARKER) == set()
        assert not searched(owner, MARKER).hits
        assert "refused" in server.log_text()
        assert owner.get(partner).fields == {"name": "Bo", "visits": 69}


@pytest.mark.one_engine
def test_a_rewrite_that_a_reader_and_a_crash_held_up_is_done_at_the_next_start(server):
    owner = server.client()
    ada = owner.store("contact", {"name": MARKER}, key="ada").entity_id
    with closing(sqlite3.connect(server.data_dir / "neotoma.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM heads").fetchall()
        erase(owner, ada)
        server.kill()
        reader.rollback()
        assert files_holding(server.data_dir, MARKER)
        server.start()
        assert files_holding(server.data_dir, MARKER) == set()


def test_an_erasure_by_another_process_during_a_rewrite_gets_its_own(tmp_path):

    ours, theirs = (Sqlite(tmp_path / "neotoma.db") for _ in range(2))
    rewrites = []

    def note_erasure(database):
        with database.writing() as connection:
            database.note_erasure(connection)
            connection.commit()

    @event.listens_for(ours.engine, "after_cursor_execute")
    def after(_connection, _cursor, statement, *_):
        if statement == "VACUUM":
            rewrites.append(statement)
            if len(rewrites) == 1:
                note_erasure(theirs)

    with closing(ours), closing(theirs):
        note_erasure(ours)
        asyncio.run(ours.finish_erasures())
    assert len(rewrites) == 2
