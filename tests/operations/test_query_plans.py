"""Postgres must not read through a space because it takes the space to be small."""

from contextlib import closing

import pytest

from neotoma import facts
from neotoma_server.store import entities, log
from neotoma_server.store.opening import open_database
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.one_engine("postgres")


def store_things(client, numbers):
    written = client.write([facts("thing", {"n": n}, key=f"k{n}") for n in numbers])
    return [result.entity_id for result in written.results]


def test_lookups_read_only_their_rows_and_statistics_follow_growth(server):
    client = server.client()
    with (
        closing(open_database(server.database_url, server.data_dir)) as database,
        database.engine.connect() as connection,
    ):

        def of_entities(figure):
            query = f"SELECT {figure} FROM pg_class WHERE relname = 'entities'"
            return connection.exec_driver_sql(query).scalar()

        def rows_read():
            fetched = "pg_stat_get_xact_tuples_returned(indexrelid)"
            query = f"SELECT sum({fetched}) FROM pg_index WHERE indrelid = 'entities'::regclass"
            return connection.exec_driver_sql(query).scalar()

        connection.exec_driver_sql("ALTER TABLE entities SET (autovacuum_enabled = off)")
        wanted = store_things(client, range(100))
        for _ in range(10):  # Enough for Postgres to settle on a plan.
            entities.by_ids(connection, "default", wanted)
        store_things(client, range(100, 1100))

        connection.exec_driver_sql("BEGIN")
        before = rows_read()
        assert set(entities.by_ids(connection, "default", wanted)) == set(wanted)
        assert rows_read() - before == len(wanted)
        connection.exec_driver_sql("COMMIT")

        assert of_entities("reltuples") <= 0
        store_things(client, range(1100, 2100))
        wait_until(lambda: of_entities("reltuples") == 2100, "new statistics")


def test_a_query_that_is_repeated_is_still_planned_for_its_values(server):
    """A plan for any values takes a range of positions to be short, and so walks the whole log."""
    client = server.client()
    client.create_space("other")
    wanted = store_things(client, range(500))
    for start in range(500, 3500, 1000):
        store_things(client, range(start, start + 1000))
    client.session.space = "other"
    store_things(client, range(500))
    with (
        closing(open_database(server.database_url, server.data_dir)) as database,
        database.engine.connect() as connection,
    ):
        connection.exec_driver_sql("ANALYZE")
        for _ in range(20):
            records = log.entity_records(connection, "default", wanted, log.END_OF_ANY_LOG)
            assert len(list(records)) == len(wanted)
        reused = "SELECT count(*) FROM pg_prepared_statements WHERE generic_plans > 0"
        assert connection.exec_driver_sql(reused).scalar() == 0
