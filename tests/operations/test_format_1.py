"""What format 1 left on users' disks still opens. See tests/fixtures/stored.py."""

import json
from contextlib import closing
from datetime import date
from decimal import Decimal

import pytest
from sqlalchemy import MetaData, create_engine, inspect

from neotoma import NeotomaError
from neotoma_server.data_folder import DATABASE
from neotoma_server.store.opening import migrate
from neotoma_server.store.postgres import Postgres
from neotoma_server.store.transfer import copy_table
from tests.fixtures import stored, story
from tests.harness.server import Server
from tests.operations.commands import events_of, place_of, run
from tests.proofs.vandal import assert_sound

ANSWERS = json.loads(stored.ANSWERS.read_text())
CAST = story.Cast(**ANSWERS["cast"])


def load_into_postgres(path, url, revision=stored.REVISION):
    """At the old revision, so that the server has to migrate Postgres itself."""
    sqlite, old = create_engine(f"sqlite:///{path}"), MetaData()
    with closing(Postgres(url)) as postgres, postgres.migrating() as target:
        migrate(target, revision)
        target.exec_driver_sql("ALTER TABLE neotoma_version RENAME TO alembic_version")
        with sqlite.connect() as source:
            old.reflect(target)
            for table in old.sorted_tables:
                if table.name != "alembic_version" and inspect(source).has_table(table.name):
                    copy_table(source, target, table, lambda _done: None)
        target.commit()
    sqlite.dispose()


def assert_holds_the_story(client, size=ANSWERS["size"]):
    assert client.digest().digest == ANSWERS["digest"]
    assert client.get(CAST.firm).fields == {
        "name": "Næstved Looms 织机",
        "tags": ["wool"],
        "limits": {"eur": Decimal("21.00"), "units": 9007199254740993},
        "founded": date(1987, 3, 2),
        "audited_at": story.MAY,
        "margin": 0.125,
        "is_listed": False,
        "fax": None,
    }
    ada = client.get(CAST.merged)
    assert (ada.entity_id, ada.fields["name"]) == (CAST.ada, "Ada King")
    assert "city" in ada.conflicts and "phone" not in ada.fields
    assert [hit.entity_id for hit in client.search("wool", wait_seconds=10).hits] == [CAST.firm]
    found = client.verify()
    assert (found.damage, found.observations, found.sources) == ([], size, 2)


def test_the_database(tmp_path, database_url):
    server = Server(tmp_path, database_url)
    stored.save_keys(server.data_dir)
    stored.unpack_database(server.data_dir / DATABASE)
    if database_url:
        load_into_postgres(server.data_dir / DATABASE, database_url)
    with server:
        client = server.client()
        assert_holds_the_story(client)
        cursors = ANSWERS["cursors"]
        assert [event.cursor for event in events_of(client, cursors[0])] == cursors[1:]
        assert stored.repeatable_write(client).replayed
        reader = server.client(stored.READERS)
        assert reader.count("contact") == 1
        with pytest.raises(NeotomaError, match="firm"):
            reader.get(CAST.firm)

        run("rebuild", *place_of(server))
        assert_holds_the_story(client)
        assert client.store("meter", {"kwh": 66}, key="hall").position == ANSWERS["size"] + 1
        assert_sound(server)


def test_the_archive(server):
    client = server.client()
    client.import_archive(stored.ARCHIVE, public_key=stored.INSTANCE.public_key)
    # The erased contact's facts and two links have no content to import.
    assert_holds_the_story(client, ANSWERS["size"] - 3)
