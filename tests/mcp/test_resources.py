"""Entities as resources, under the protocol's new version and its old ones."""

import pytest
from mcp import MCPError

from tests.harness.waiting import wait_until
from tests.mcp.hosts import NEW, OLD, uri

pytestmark = [pytest.mark.one_engine, pytest.mark.filterwarnings("ignore:resources/")]
either_version = pytest.mark.parametrize("mode", [NEW, OLD])


def test_recent_entities_are_listed_and_any_can_be_read(host, entity_type):
    ada = host.store(entity_type, {"name": "Ada"}, key="ada")
    latest = host.ask("list_resources").resources[0]
    assert (latest.uri, latest.title) == (uri(ada), "Ada")
    [template] = host.ask("list_resource_templates").resource_templates
    assert template.uri_template == uri("{id}")
    assert host.read(ada) == host.call("get", id=ada)
    with pytest.raises(MCPError, match="is not of the form neotoma://entity/"):
        host.read("Ada")


@either_version
def test_a_subscription_follows_its_entity_through_a_merge(new_host, client, entity_type, mode):
    host = new_host(mode=mode)
    assert host.sdk.server_capabilities.resources.subscribe
    twin, survivor, last = (client.store(entity_type, {"n": 0}, key=k).entity_id for k in "abc")
    host.subscribe(twin, last)

    client.update(survivor, {"n": 1})
    client.update(last, {"n": 1})
    assert host.next_update() == uri(last)
    client.merge(twin, survivor)
    assert host.next_update() == uri(twin)
    client.update(survivor, {"n": 2})
    wait_until(lambda: host.next_update() == uri(twin) and host.read(twin)["fields"]["n"] == 2, "2")


@either_version
def test_a_host_hears_nothing_of_what_it_may_not_read(new_host, client, entity_type, mode):
    host = new_host(f"read:{entity_type}", mode=mode)
    hidden = client.store(f"a{entity_type}", {"n": 0}, key="k").entity_id
    shown = client.store(entity_type, {"n": 0}, key="k").entity_id
    host.subscribe(hidden, shown)
    client.update(hidden, {"n": 1})
    client.update(shown, {"n": 1})
    assert host.next_update() == uri(shown)


def test_unsubscribing_ends_the_notifications(new_host, client, entity_type):
    host = new_host(mode=OLD)
    dropped, kept = (client.store(entity_type, {"n": 0}, key=k).entity_id for k in "ab")
    host.subscribe(dropped, kept)
    host.ask("unsubscribe_resource", uri(dropped))
    client.update(dropped, {"n": 1})
    for n in (1, 2):
        client.update(kept, {"n": n})
        assert host.next_update() == uri(kept)
