"""A host can try a merge or a delete, and sees and hears what is reverted."""

import pytest

from tests.harness.waiting import wait_until
from tests.mcp.hosts import uri

pytestmark = pytest.mark.one_engine


def test_a_dry_run_shows_the_result(host, client, entity_type):
    ada, twin = (client.store(entity_type, {key: 1}, key=key).entity_id for key in "ab")
    [merged] = host.call("merge", id=twin, into=ada, dry_run=True)["would_be"]
    [deleted] = host.call("retract", id=ada, dry_run=True)["would_be"]
    assert (merged["fields"], deleted["deleted"]) == ({"a": 1, "b": 1}, True)
    assert [len(each.fields) for each in client.list(entity_type)] == [1, 1]


def test_history_is_marked_and_a_subscription_follows_an_unrevert(host, client, entity_type):
    twin, survivor = (client.store(entity_type, {"n": 0}, key=key).entity_id for key in "ab")
    merged = client.merge(twin, survivor).observation_id
    revert_id = client.revert(client.plan_revert(observation_ids=[merged])).observation_id
    marked = [each["kind"] for each in host.call("history", id=twin)["items"] if "reverted" in each]
    assert marked == ["merge"]

    host.subscribe(twin)
    client.unrevert(revert_id)
    assert host.next_update() == uri(twin)
    client.update(survivor, {"n": 2})
    wait_until(lambda: host.next_update() == uri(twin) and host.read(twin)["fields"]["n"] == 2, "2")
