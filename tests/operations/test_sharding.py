"""Spaces can be sharded: every key starts with the space, and no query crosses spaces."""

import json
import re
from contextlib import closing, suppress

import psycopg
import pytest

from neotoma import facts
from neotoma_server.core.errors import StartupError
from neotoma_server.store import shards, tables
from neotoma_server.store.opening import migrate
from neotoma_server.store.postgres import Postgres
from tests.access.parties import Admin
from tests.access.test_every_rpc import RPCS, set_scene
from tests.harness.postgres import USER, NamedPostgres
from tests.harness.server import Server
from tests.harness.wire import open_channel
from tests.model.telling import Telling
from tests.operations.commands import place_of, run
from tests.operations.test_startup import execute
from tests.peers.sites import Sites, converge
from tests.server.raw import Raw, Refused

# Small, and read whole by each server. docs/scaling.md names the same.
OF_THE_INSTANCE = {"instance", "settings", "subscriptions"}
OF_A_SPACE = [table for table in tables.metadata.sorted_tables if table.name not in OF_THE_INSTANCE]
CONDITIONS = ("Index Cond", "Recheck Cond", "Filter")
# It only notes what it is asked for, and like Citus, it refuses tables with triggers by default.
STAND_IN_FOR_CITUS = """
    CREATE TABLE pg_dist_partition (logicalrelid regclass PRIMARY KEY, distribution_column text);
    CREATE FUNCTION create_distributed_table(regclass, text) RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        ASSERT current_setting('citus.enable_unsafe_triggers') = 'on';
        INSERT INTO public.pg_dist_partition VALUES ($1, $2);
    END $$
"""
DISTRIBUTED = "SELECT logicalrelid::text, distribution_column FROM pg_dist_partition"


def test_every_key_starts_with_the_space():
    for table in OF_A_SPACE:
        for key in (table.primary_key, *table.indexes):
            assert key.columns[0].name == "space", (table.name, key.name)


@pytest.mark.slow
def test_every_query_names_its_space(own_postgres, tmp_path):
    for setting in (
        "session_preload_libraries = auto_explain",
        "auto_explain.log_min_duration = 0",
        "auto_explain.log_format = json",
        "auto_explain.log_nested_statements = on",
    ):
        own_postgres.query(f"ALTER ROLE CURRENT_USER SET {setting}")
    with Server(tmp_path / "one", own_postgres.create_database()) as server:
        call_every_rpc(server)
        write_every_kind_of_observation(server)
        sync_erase_and_verify(server, tmp_path)

    read, crossing = set(), set()
    for entry in re.findall(r"plan:\n(\t\{.*?\n\t\})", own_postgres.log_text(), re.DOTALL):
        explained = json.loads(entry)
        for scan in scans_of(explained["Plan"]):
            read.add(scan["Relation Name"])
            if not any(re.search(r"\bspace = ", scan.get(kind, "")) for kind in CONDITIONS):
                crossing.add((scan["Relation Name"], explained["Query Text"]))
    names = {table.name for table in OF_A_SPACE}
    assert names - read == set()
    # A server lists its spaces when it loads its settings.
    assert {" ".join(query.split()) for name, query in crossing if name in names} == {
        "SELECT heads.space FROM heads ORDER BY heads.space"
    }


@pytest.mark.slow
def test_distributing_and_the_statements_for_citus(own_postgres, tmp_path):
    """In a cluster that is named, as by `--postgres-url`."""
    own_postgres.query("ALTER ROLE CURRENT_USER SET log_statement = 'all'")
    place = f"host={own_postgres.socket_folder}&port={own_postgres.port}"
    url = f"postgresql:///postgres?{place}&user={USER}&password={own_postgres.password}"
    with NamedPostgres(url) as named, Server(tmp_path, named.create_database()) as server:
        server.stop()
        with pytest.raises(StartupError, match="has no Citus"):
            run("distribute", *place_of(server))
        execute(server, STAND_IN_FOR_CITUS)
        assert f"Distributed {len(OF_A_SPACE)} tables" in run("distribute", *place_of(server))
        assert set(execute(server, DISTRIBUTED)) == {(table.name, "space") for table in OF_A_SPACE}
        assert "already" in run("distribute", *place_of(server))

        server.start()
        write_every_kind_of_observation(server)
        client = server.client()
        for size in range(3):
            client.write([facts("thing", {"size": size}, key=str(key)) for key in range(5)])
        assert client.verify().sound
    assert not own_postgres.query("SELECT 1 FROM pg_database WHERE datname LIKE 'neotoma%'")
    statements = own_postgres.log_text()
    assert re.search(r"INSERT INTO observations \([^)]+\) SELECT \$1::text, ", statements)
    assert "FOR UPDATE SKIP LOCKED), step1" not in statements
    assert "DELETE FROM index_entries WHERE space = $1 AND" in statements
    assert "WHERE ctid = ANY" not in statements


def test_a_migration_distributes_its_new_tables(postgres):
    url = postgres.create_database()
    with psycopg.connect(url) as connection:
        connection.execute(STAND_IN_FOR_CITUS)
    with closing(Postgres(url)) as database, database.migrating() as connection:
        migrate(connection, "0001")
        connection.exec_driver_sql("INSERT INTO pg_dist_partition VALUES ('heads', 'space')")
        migrate(connection)
        assert shards.distributed(connection) == {table.name for table in OF_A_SPACE}


def scans_of(plan):
    # These two take their rows from the scans below them.
    if "Relation Name" in plan and plan["Node Type"] not in ("ModifyTable", "Tid Scan"):
        yield plan
    for child in plan.get("Plans", ()):
        yield from scans_of(child)


def call_every_rpc(server):
    with open_channel(server) as channel:
        scene = set_scene(Admin.owner_of(server, channel), is_open=True)
        for rpc, (audience, request_for) in RPCS.items():
            scene.me = scene.cast[{"peers": "peer", "guests": "named"}.get(audience, "owner")]
            if rpc != "RotateKey":
                with suppress(Refused):
                    scene.me.call(rpc, **request_for(scene))


def write_every_kind_of_observation(server):
    raw = Raw(server)
    with raw.channel:
        telling = Telling(server, raw, seed=1)
        for observations in telling.story.writes(80):
            telling.write(observations)
        telling.check_the_present()
        telling.check_a_valid_time()


def sync_erase_and_verify(server, tmp_path):
    with Server(tmp_path / "other") as other, Sites("default") as sites:
        here, there = sites.open("here", server), sites.open("there", other)
        source_id = there.client.upload_source(b"minutes", name="minutes.txt").source_id
        note = there.note("minutes", source_id=source_id)
        here.link(there)
        converge(here, there)
        list(here.client.search("minutes"))
        here.client.erase(here.client.plan_erasure(note, with_sources=True))
        assert here.client.verify().sound
