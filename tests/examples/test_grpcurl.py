"""The grpcurl section of docs/wire.md, from top to bottom, with the real grpcurl."""

import json
import subprocess

import pytest

from neotoma import Key
from tests.harness.docs import blocks, running
from tests.harness.programs import find_program
from tests.harness.server import Server

pytestmark = pytest.mark.one_engine

PAGE = "docs/wire.md"


class Terminal:
    """Runs each section in a new shell, so that none leans on another's variables."""

    def __init__(self, server, folder):
        for program in ("grpcurl", "jq", "openssl"):
            find_program(program)
        self.environment = server.env
        self.unused = set(blocks(PAGE, "sh", under="Administration with grpcurl"))
        self._folder = folder
        [setup] = self.commands("Setting up")
        # Later shells inherit the token, and are spared making another.
        self.environment["TOKEN"] = self._run(setup + "printenv TOKEN").stdout.strip()
        self._setup = setup.replace('export TOKEN="$(neotoma token)"', "")

    def commands(self, heading):
        found = blocks(PAGE, "sh", under=heading)
        self.unused -= set(found)
        return found

    def run(self, heading, status=0):
        ended = self._run(self._setup + "".join(self.commands(heading)), status)
        return ended.stdout + ended.stderr

    def start(self, command):
        return running(["sh", "-ec", self._setup + command], self.environment)

    def _run(self, script, status=0):
        ended = subprocess.run(
            ["sh", "-ec", script],
            env=self.environment,
            cwd=self._folder,
            capture_output=True,
            text=True,
        )
        assert ended.returncode == status, ended.stderr
        return ended


def replies(lines):
    """grpcurl indents its JSON, so a reply ends with the line that is only a brace."""
    text = ""
    for line in lines:
        text += line
        if line.rstrip() in ("}", "{}"):
            yield json.loads(text)
            text = ""


def last_reply(printed):
    return list(replies(printed.splitlines()))[-1]


def events(watch):
    return (event for reply in replies(watch.stdout) for event in reply.get("events", ()))


def test_the_page(server, tmp_path):
    terminal, owner = Terminal(server, tmp_path), server.client()

    printed = terminal.run("Health and discovery")
    assert next(replies(printed.splitlines())) == {"status": "SERVING"}
    shown = (owner.info().instance_id, "neotoma.v1.PeerService\n", "bytes public_key = 3;")
    assert all(text in printed for text in shown)

    agents = last_reply(terminal.run("Keys and grants"))["agents"]
    [scout] = [agent for agent in agents if agent["name"] == "scout"]
    assert scout["grants"] == [{"action": "ACTION_WRITE", "entity_type": "ticket"}]
    assert scout["status"] == "KEY_STATUS_SUSPENDED"
    owner.resume_key("scout")
    assert server.client(Key.load(tmp_path / "scout.pem")).whoami().name == "scout"

    schema = last_reply(terminal.run("Schemas"))["schema"]
    assert schema["identity_rules"] == [{"fields": ["number"]}]
    assert schema["fields"]["status"]["strategy"] == "STRATEGY_EVOLVING"

    listed = last_reply(terminal.run("Guest policies"))
    assert [policy["guest_mode"] for policy in listed["policies"]] == ["GUEST_MODE_READ_OWN"]
    assert listed["guest_limits"]["writes_per_minute"] == 30

    [subscription] = last_reply(terminal.run("Subscriptions"))["subscriptions"]
    assert (subscription["name"], subscription["scope"]) == ("triage", {"entity_types": ["ticket"]})

    for _ in range(2):
        assert "TIER_AUTHENTICATED" in terminal.run("A write")
    [ticket] = owner.list("ticket")
    assert ticket.fields == {"number": 7, "title": "Export hangs"}
    assert len(list(owner.history(ticket.entity_id))) == 1

    with Server(tmp_path / "peer") as peer:
        terminal.environment |= {"PEER_ADDRESS": peer.address, "PEER_TOKEN": peer.client().token()}
        [link] = last_reply(terminal.run("Peers"))["peers"]
        assert link["state"] == "PEER_STATE_PAUSED"
        assert peer.client().get(ticket.entity_id).fields == ticket.fields

    assert "owner: key suspended, scout\n" in terminal.run("The audit trail")

    by_name, by_cursor = terminal.commands("A watch")
    with terminal.start(by_name) as watch:
        heard = events(watch)
        opened = next(heard)
        assert opened["entity_id"] == ticket.entity_id
        closed = owner.store("ticket", {"number": 7, "status": "closed"})
        assert next(heard)["observation_id"] == closed.observation_id
    terminal.environment["CURSOR"] = opened["cursor"]
    with terminal.start(by_cursor) as watch:
        assert next(events(watch))["observation_id"] == closed.observation_id

    printed = terminal.run("Errors", status=69)
    assert '"reason": "SCHEMA_NOT_FOUND"' in printed

    assert not terminal.unused
