"""Lineage through the command. The engine cannot matter to it."""

import subprocess

import pytest

from tests.harness.docs import blocks
from tests.harness.programs import find_program

pytestmark = pytest.mark.one_engine


def test_the_command_cites_and_follows_bases(cli, owner):
    price = owner.store("part", {"price": 10}, key="bolt")
    basis_id, cite = price.observation_id, ("--based-on", price.observation_id[:8])
    [quote] = cli.json("store", "quote", "total:=50", "--key", "q", *cite)["results"]
    quote_id = quote["entity_id"]
    cli.text("update", quote_id, "tax:=5", *cite, "--based-on", quote["observation_id"])
    cli.text("correct", quote_id, "fee:=1", "--based-on", quote["observation_id"])
    cli.text("link", quote_id, "for", price.entity_id, *cite)
    assert f"based on {basis_id} on {price.entity_id}: holds" in cli.text("why", quote_id, "total")
    assert f"based on {basis_id}" in cli.text("history", quote_id)
    assert cli.text("stale") == "0 stale values\n"
    assert "OBSERVATION_NOT_FOUND" in cli.error("store", "quote", "--new", "--based-on", "0" * 40)

    cli.text("update", price.entity_id, "price:=12")
    assert "outdated (price changed)" in cli.text("why", quote_id, "total")
    [claim] = cli.json("why", quote_id, "total")["claims"]
    assert claim["bases"] == [
        {
            "observation_id": basis_id,
            "status": "outdated",
            "cause": "changed",
            "entity_id": price.entity_id,
            "changed_fields": ["price"],
        }
    ]
    stale = cli.lines("stale", "--type", "quote", "--entity", quote_id)
    assert [(line["field"], line["value"], line["link_kind"]) for line in stale] == [
        ("total", 50, None),
        ("tax", 5, None),
        (None, None, "for"),
    ]
    assert cli.text("stale", "--limit", "1").splitlines() == [
        f"{quote_id}  total=50",
        f"    observation {quote['observation_id']} by owner",
        f"    based on {basis_id} on {price.entity_id}: outdated (price changed)",
        "1 stale value",
    ]
    assert [(line["depth"], line["kind"]) for line in cli.lines("impact", basis_id[:8])] == [
        (1, "facts"),
        (1, "facts"),
        (1, "link"),
        (2, "correction"),
    ]
    assert cli.text("impact", basis_id, "--direct").endswith("3 dependents, 3 live\n")


@pytest.mark.slow
def test_the_manuals_example(here, owner):
    find_program("jq")
    [script] = blocks("docs/lineage.md", "sh")
    environment = here.server.env | {"NEOTOMA_SPACE": owner.session.space}
    printed = subprocess.check_output(["sh", "-ec", script], env=environment, text=True)
    assert printed.count("outdated (price changed)") == 2
    assert printed.endswith("1 dependent, 1 live\n")
