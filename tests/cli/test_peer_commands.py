"""`peer` and `digest`, and how a foreign origin is shown."""

import sys

import pytest

from neotoma import Draft, Key
from neotoma.v1.observation_pb2 import Erasure, Observation
from tests.peers.sites import Sites

pytestmark = pytest.mark.one_engine


@pytest.fixture
def team(cli, shared_server, _shared_server_on, entity_type, monkeypatch):
    """A peer of the command's server, which dials it on demand and takes only memos from it."""
    with Sites(entity_type) as sites:
        sites.open("laptop", shared_server)
        monkeypatch.setenv("NEOTOMA_SPACE", entity_type)
        team = sites.open("team", _shared_server_on("postgres"))
        team.client.add_peer("laptop", bytes.fromhex(cli.json("info")["public_key"]))
        route = ("--address", team.server.address, "--on-demand")
        cli.text(
            "peer", "add", "team", "--public-key", team.public_key.hex(), *route, "--type=memo"
        )
        yield team


def test_peers_are_added_changed_paused_and_removed(cli, team, shared_server):
    key = Key.generate().public_key.hex()
    added = cli.text("peer", "add", "acme", "--public-key", key, "--server", shared_server.address)
    assert f"--public-key {cli.json('info')['public_key']} --address" in added
    options = ("--type", "task", "--allow", "erase", "--allow", "sources", "--send-origin", "team")
    changed = cli.json("peer", "change", "acme", *options)
    assert (changed["public_key"], changed["address"], changed["types"]) == (key, None, ["task"])
    assert (changed["allow"], changed["send_origins"]) == (["erase", "sources"], [team.instance_id])
    narrowed = cli.text("peer", "change", "acme", "--deny", "erase", "--send-origin", "none")
    assert narrowed == "Changed acme: both ways; types task; allows sources.\n"
    assert cli.json("peer", "pause", "acme")["paused"]
    assert [line["state"] for line in cli.lines("peer", "status")] == ["paused", "waiting"]
    assert not cli.json("peer", "resume", "acme")["paused"]
    cli.text("peer", "remove", "acme")
    assert cli.json("peer", "list")["address"] == team.server.address
    assert f"{team.server.address}, on demand" in cli.text("peer", "list")
    assert "PEER_NOT_FOUND" in cli.error("peer", "status", "acme")
    assert "`neotoma info`" in cli.error("peer", "add", "x", "--public-key", "not hex")


def test_sync_status_compare_and_digest(cli, team):
    memo = team.note("m")
    team.note("outside the grant", "jotting")
    compared = cli.text("peer", "compare", "team")
    assert f"{memo}  only on team" in compared and "1 difference." in compared
    synced = cli.text("peer", "sync", "team")
    assert synced.startswith("Received 1 observation from team, and sent 0.")
    for text in synced, cli.text("peer", "status", "team"):
        assert "grant lacks the type jotting. (NOT_GRANTED)" in text
    status = cli.json("peer", "sync", "team")["status"]
    assert (status["name"], status["lag_in"], status["held_back_count"]) == ("team", 0, 1)
    assert cli.json("peer", "compare", "team") == {"compared": 1, "differences": []}
    digest = team.client.digest(types=["memo"]).digest
    assert cli.json("digest")["digest"] == cli.text("digest").strip() == digest


def test_a_writer_is_found_by_the_name_that_is_shown(cli, team):
    theirs = team.note("m")
    cli.text("peer", "sync", "team")
    ours = cli.store("memo", "--key=ours", "text=n")
    assert "owner@team" in cli.text("changes")
    for writer, expected in {
        "owner@team": [theirs],
        f"owner@{team.instance_id[:12]}": [theirs],
        "owner": [theirs, ours],
        "rogue@team": [],
    }.items():
        found = cli.lines("changes", "--kind=facts", "--writer", writer)
        assert [line["entity_id"] for line in found] == expected
    assert cli.lines("history", ours, "--writer=owner@team") == []
    assert "no peer named 'taem'" in cli.error("changes", "--writer=owner@taem")


def test_an_erasure_from_a_peer_waits_for_allow_erase(cli, team):
    memo = team.note("m")
    cli.text("peer", "sync", "team")
    team.client.write([Draft(Observation(entity_type="memo", entity_id=memo, erase=Erasure()))])
    assert "here: 1 erasure held back" in cli.text("peer", "sync", "team")
    assert cli.json("get", memo)["fields"] == {"text": "m"}
    assert team.client.peer("laptop").unapplied_erasure_count == 1
    cli.text("peer", "change", "team", "--allow", "erase")
    assert "Not erased" not in cli.text("peer", "sync", "team")
    assert [line for line in cli.lines("list", "memo") if line["fields"]] == []
    assert team.client.peer("laptop").unapplied_erasure_count == 0


def test_a_terminal_gets_progress_bars(cli, team, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    team.note("m")
    assert "1 received" in cli.run("peer", "sync", "team").err
    assert "Comparing with team" in cli.run("peer", "compare", "team").err
    assert cli.run("digest", "--json").err == ""


def test_a_foreign_writer_is_shown_with_its_origin(cli, team, entity_type):
    memo = cli.store("memo", "text=here", "--key", "m")
    team.note("m")
    team.client.send("Hello", about=memo)
    cli.text("peer", "change", "team", "--type", "*")
    cli.text("peer", "sync", "team")
    for command in (
        ("get", memo),
        ("conflicts",),
        ("history", memo),
        ("why", memo, "text"),
        ("watch", "--from", "start", "--count", 2, "--type", "memo"),
    ):
        words = cli.text(*command).split()
        assert "owner@team" in words and "owner" in words, command
    assert "owner@team" in cli.text("diff", memo, 1)
    assert "owner@team" in cli.text("thread", memo)
    cli.text("key", "create", entity_type, "--allow", "read:*")
    assert f"owner@{team.instance_id[:12]}" in cli.text("get", memo, "--as", entity_type)


def test_a_preview_follows_the_grant(cli, team):
    shared = cli.json("store", "memo", "text=roadmap", "--key", "a")["results"][0]["entity_id"]
    cli.text("store", "memo", "cost=5", "--key", "a")
    cli.text("store", "memo", "text=private", "--key", "b")
    cli.text("peer", "change", "team", "--own-only", "--internal", "cost")
    assert cli.lines("peer", "preview", "team") == []
    changed = cli.text("peer", "change", "team", "--share", shared)
    assert changed.endswith(f"only its own; internal cost; shares {shared}.\n")
    assert [line["entity_id"] for line in cli.lines("peer", "preview", "team")] == [shared]
    assert "roadmap" in cli.text("peer", "preview", "team")
    assert cli.json("peer", "change", "team", "--share", "none")["share"] == []
