"""What the database itself guarantees."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy.exc import DBAPIError

from neotoma_server.instance import open_instance
from neotoma_server.store.opening import open_database
from neotoma_server.store.tables import metadata


@pytest.fixture
def database(database_url, tmp_path):
    opened = open_instance(tmp_path, database_url).database
    yield opened
    opened.close()


def test_the_migrations_build_the_declared_tables(database, engine):
    with database.reading() as connection:
        table = "neotoma_version" if engine == "postgres" else "alembic_version"
        context = MigrationContext.configure(connection, opts={"version_table": table})
        assert compare_metadata(context, metadata) == []


def test_commits_are_durable(database, engine):
    question, answer = {
        "sqlite": ("PRAGMA synchronous", 2),
        "postgres": ("SHOW synchronous_commit", "on"),
    }[engine]
    with database.writing() as connection:
        assert connection.exec_driver_sql(question).scalar() == answer


@pytest.mark.parametrize("table", ["observations", "writes"])
@pytest.mark.parametrize(
    "change", ["UPDATE {} SET position = position + 1000000", "DELETE FROM {}"]
)
def test_the_log_cannot_be_changed(shared_server, client, entity_type, table, change):
    client.store(entity_type, {}, key="a")
    database = open_database(shared_server.database_url, shared_server.data_dir)
    with pytest.raises(DBAPIError, match="append-only"), database.writing() as connection:
        connection.exec_driver_sql(change.format(table))
    database.close()
