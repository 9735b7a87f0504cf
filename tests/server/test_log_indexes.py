"""Reads of a few observations must not walk the log. SQLite's plans depend on no data."""

from sqlalchemy import create_engine, event

from neotoma_server.store import log, tables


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
