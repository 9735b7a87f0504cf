"""Groups use the indexes that there are. SQLite's plans depend on no data."""

from datetime import date

import pytest
from sqlalchemy import create_engine, event

from neotoma._client.filters import filters_of
from neotoma.v1.schema_pb2 import FieldDefinition, SchemaPatch
from neotoma_server.core.filters import conditions_of
from neotoma_server.core.queries import SortKey
from neotoma_server.core.schemas import TypeSchema
from neotoma_server.store import queries, tables
from neotoma_server.store.spelled import teach_sqlite

PATCH = SchemaPatch(fields={name: FieldDefinition(indexed=True) for name in "abm"})
SCHEMA = TypeSchema("row").patched(PATCH, b"1", 1)
BY_ID = [SortKey("", False)]


@pytest.mark.parametrize(
    ("where", "keys"),
    [
        ({"any": [("a", "=", 1), ("a", "=", 2)]}, BY_ID),
        ({"any": [("a", "=", 1), {"all": [("b", ">", 2), ("other", "exists")]}]}, BY_ID),
        ({"lenient": [("a", ">", 5)]}, BY_ID),
        ({"lenient": [("a", "=", date(2026, 5, 1))], "time_zone": "Asia/Tokyo"}, BY_ID),
        ((("m", "kind"), "=", "pref"), BY_ID),
        ({"all": []}, [SortKey("a", False), SortKey("other", True)]),
    ],
)
def test_entities_are_reached_by_their_entries(where, keys):
    plans = []

    def explain(_connection, cursor, statement, parameters, *_):
        steps = cursor.execute(f"EXPLAIN QUERY PLAN {statement}", parameters)
        plans.append([step[-1] for step in steps])

    conditions = conditions_of(filters_of([where]), SCHEMA)
    selection = queries.Selection("default", ["row"], SCHEMA, conditions, False, False)
    with create_engine("sqlite://").connect() as connection:
        teach_sqlite(connection.connection.driver_connection)
        tables.metadata.create_all(connection)
        event.listen(connection, "before_cursor_execute", explain)
        queries.page(connection, selection, keys, None, 10)
    assert plans
    for plan in plans:
        [of_entities] = [step for step in plan if step.split()[1:2] == ["entities"]]
        assert "entity_id=?" in of_entities, plan
        assert any("index_entries" in step and "index_name=?" in step for step in plan), plan
