"""A model cites what it has read, and later finds what rested on it."""

import pytest

pytestmark = pytest.mark.one_engine


def test_reads_give_what_to_cite_and_the_tools_follow_it(host, entity_type):
    part = host.store(entity_type, {"price": 10}, key="bolt")
    [listed] = host.call("list", type=entity_type)["items"]
    cite = listed["cite"]
    assert host.call("get", id=part)["provenance"][0]["observation_id"].startswith(cite)

    quote = {"type": entity_type, "key": "q", "fields": {"total": 50}}
    quote["links"] = [{"kind": "for", "to": part}]
    [stored] = host.call("store", entities=[quote], based_on=cite)["entities"]
    [link] = host.call("related", id=part)["items"]
    updated = host.call("update", id=stored["id"], fields={"tax": 5}, based_on=[link["cite"]])
    host.call("correct", id=stored["id"], fields={"fee": 1}, based_on=[updated["observation_id"]])
    [found] = host.call("lookup", identifier="q", type=entity_type)["items"]
    assert found["cite"][stored["observation_id"][:12]] == ["total"]
    assert host.call("stale", type=entity_type) == {"items": []}

    host.call("update", id=part, fields={"price": 12})
    outdated = {cite: {"status": "outdated", "cause": "changed", "id": part, "fields": ["price"]}}
    assert host.call("why", id=stored["id"], field="total")["items"][0]["based_on"] == outdated
    stale = host.call("stale", id=stored["id"])["items"]
    assert [(each.get("field") or each["link"], each["based_on"]) for each in stale] == [
        ("total", outdated),
        ("for", outdated),
    ]
    assert [each["depth"] for each in host.call("impact", observation_id=cite)["items"]] == [
        1,
        1,
        2,
        3,
    ]
