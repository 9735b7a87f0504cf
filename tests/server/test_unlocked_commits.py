"""An ordinary write is first tried without its space's lock, and must be right regardless."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.harness.wire import text_facts

pytestmark = pytest.mark.one_engine("postgres")


def settle(client):
    """After these, the server takes itself for the only writer, and remembers the head."""
    for number in range(3):
        client.store("note", {"body": "Settling"}, key=str(number))


def test_what_another_server_wrote_meanwhile_counts(server):
    one, other = server.client(), server.sibling().client()
    settle(one)
    entity_id = other.store("thing", {"tags": ["a"]}, key="x").entity_id
    other.define_schema("thing", {"tags": {"strategy": "union"}})
    assert not one.store("thing", {"tags": ["b"]}, key="x").results[0].created
    assert one.get(entity_id).fields == {"tags": ["a", "b"]}

    settle(one)
    version = other.store("thing", {"n": 1}, key="x").position
    one.store("thing", {"n": 2}, key="x", expected_version=version)

    def count(client, name):
        for number in range(40):
            client.store("thing", {"tags": [f"{name} {number}"]}, key="x")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, [one, other, one, other], "abcd"))
    assert len(one.get(entity_id).fields["tags"]) == 2 + 4 * 40
    assert one.verify().damage == []


def test_a_repeat_is_a_replay_and_not_a_refusal(raw, client, entity_type):
    observation = text_facts(entity_type, "x", {"n": "1"})
    only_new = text_facts(entity_type, "y", {"n": "1"})
    only_new.expected_version = 0
    for request in (raw.request([observation]), raw.request([only_new])):
        settle(client)
        first = raw.call("Write", request)
        again = raw.call("Write", request)
        assert (again.replayed, again.position) == (True, first.position)
        assert raw.position() == first.position


def test_writes_keep_their_session_and_outlast_its_end(server):
    """A failure of the attempt is silent, so only this shows that it ever succeeds."""
    client = server.client()
    has_committed = (
        "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle' "
        "AND query LIKE 'WITH step0 AS (SELECT FROM heads %'"
    )
    with psycopg.connect(server.database_url, autocommit=True) as database:
        client.store("contact", {"email": "first@example.com"})
        client.store("contact", {"email": "second@example.com"})  # It looks for duplicates too.
        (session,) = database.execute(has_committed).fetchall()
        for _ in range(2):
            client.store("note", {"body": "Once"}, key="0", idempotency_key="once")
        settle(client)
        assert database.execute(has_committed).fetchall() == [session]

        database.execute("SELECT pg_terminate_backend(%s, 10000)", session)
        settle(client)
        assert len(database.execute(has_committed).fetchall()) == 1
