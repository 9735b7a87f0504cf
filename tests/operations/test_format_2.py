"""What format 2 stores still opens. See tests/fixtures/format_2.py."""

import gzip
import json

import pytest

from neotoma import NeotomaError, check_archive
from neotoma_server.data_folder import DATABASE
from tests.fixtures import format_2, stored, story
from tests.harness.server import Server
from tests.operations.commands import place_of, run
from tests.operations.test_format_1 import load_into_postgres

ANSWERS = json.loads(format_2.ANSWERS.read_text())
CAST = story.Cast(**ANSWERS["cast"])


def assert_holds_the_story(client):
    assert client.digest().digest == ANSWERS["digest"]
    firm = client.get(CAST.firm).fields
    assert (firm["name"], firm["tags"]) == ("Næstved Looms 织机", ["wool"])
    assert client.get(CAST.merged).entity_id == CAST.ada
    assert client.get(CAST.meter).fields == {"kwh": 65}
    assert client.get_many([ANSWERS["spam"]]) == {}
    assert [each.in_force for each in client.reverts()] == [True, True, False, True]
    dependents = [
        (each.entry.kind, each.entry.entity_id) for each in client.impact(ANSWERS["wrong"])
    ]
    assert dependents == [("facts", ANSWERS["misled"]), ("link", ANSWERS["misled"])]
    assert client.get(ANSWERS["misled"]).fields == {"text": "Misled"}
    with pytest.raises(NeotomaError, match="There is no observation"):
        client.observation(ANSWERS["pasted"])
    assert format_2.SEQUENCE.items() <= client.schema("remark").sequence.items()
    assert client.schema("ledger").bookkeeping
    assert {hit.type for hit in client.search("indigo", wait_seconds=30).hits} == {"remark"}
    assert client.verify().damage == []


def test_the_database(tmp_path, database_url):
    server = Server(tmp_path, database_url)
    stored.save_keys(server.data_dir)
    (server.data_dir / DATABASE).write_bytes(gzip.decompress(format_2.PACKED_DATABASE.read_bytes()))
    if database_url:
        load_into_postgres(server.data_dir / DATABASE, database_url, format_2.REVISION)
    with server:
        client = server.client()
        late = client.store("memo", {"text": "Later"}, key="spam", source=format_2.BAD_SOURCE)
        assert late.position == ANSWERS["size"] + 1
        assert_holds_the_story(client)
        run("rebuild", *place_of(server))
        assert_holds_the_story(client)


def test_the_archive(server):
    public_key = stored.INSTANCE.public_key
    assert check_archive(format_2.ARCHIVE, public_key).checkpoint.position == ANSWERS["size"]
    client = server.client()
    client.import_archive(format_2.ARCHIVE, public_key=public_key)
    assert_holds_the_story(client)
