"""Reads of a few observations must not walk the log. SQLite's plans depend on no data."""

from sqlalchemy import create_engine, event

from neotoma_server.store import log, recall, statements, tables


def test_an_entity_s_history_and_the_latest_messages_are_read_in_index_order():
    plans = []

    def explain(_connection, cursor, statement, parameters, *_):
        steps = cursor.execute(f"EXPLAIN QUERY PLAN {statement}", parameters)
        plans.append(" ".join(step[-1] for step in steps))

    filters = [log.Filter(concerning=["a_1", "a_2"]), log.Filter(entity_types=["message"])]
    with create_engine("sqlite://").connect() as connection:
        tables.metadata.create_all(connection)
        event.listen(connection, "before_cursor_execute", explain)
        for wanted in filters:
            list(log.records(connection, "default", wanted, newest_first=True))
    # For each entity: its own observations, and the links, unlinks and merges towards it.
    assert len(plans) == 2 * 4 + 1
    for plan in plans:
        assert "USING INDEX observations_" in plan and "TEMP B-TREE" not in plan


def test_a_briefing_finds_a_type_s_latest_observations_by_their_index():
    plans = []
    with create_engine("sqlite://").connect() as connection:

        def explain(statement, parameters):
            steps = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", tuple(parameters))
            plans.extend(step[-1] for step in steps)
            return []

        tables.metadata.create_all(connection)
        connection.info[statements.RUNNER] = explain
        recall.lately_written(connection, "default", "task", 400)
    [plan] = plans
    assert "observations_for_briefings (space=? AND entity_type=?)" in plan
