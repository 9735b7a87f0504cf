"""`mcp-setup`, and what `mcp` refuses before it serves."""

import json
import shlex
import tomllib

import pytest

from tests.mcp.hosts import DEFAULT_GRANTS

pytestmark = pytest.mark.one_engine
URL = "https://example.com/mcp"


def test_each_host_gets_its_own_format(cli, name, monkeypatch):
    model = 'it\'s "$(odd)" \\ 🦉'
    monkeypatch.setenv("NEOTOMA_MODEL", model)

    def printed(host, *options):
        return cli.text("mcp-setup", name, "--host", host, *options)

    entry = json.loads(cli.text("mcp-setup", name))["mcpServers"]["neotoma"]
    assert (entry["args"][:3], entry["env"]) == (["mcp", "--as", name], {"NEOTOMA_MODEL": model})
    assert json.loads(printed("claude-desktop"))["mcpServers"]["neotoma"] == entry
    assert tomllib.loads(printed("codex"))["mcp_servers"]["neotoma"] == entry
    *command, added = shlex.split(printed("claude-code"))
    assert (command[:3], json.loads(added)) == (["claude", "mcp", "add-json"], entry)

    remote = json.loads(printed("cursor", "--url", URL))["mcpServers"]["neotoma"]
    codex = tomllib.loads(printed("codex", "--url", URL))["mcp_servers"]["neotoma"]
    assert codex == {"url": URL, "http_headers": remote["headers"]}


def test_grants_are_given_once_and_never_widened(cli, name):
    assert set(cli.json("mcp-setup", f"{name}-all")["grants"]) == set(DEFAULT_GRANTS)
    assert cli.json("mcp-setup", name, "--allow", "read:task")["grants"] == ["read:task"]
    assert cli.json("mcp-setup", name)["grants"] == ["read:task"]
    assert "neotoma key grant" in cli.error("mcp-setup", name, "--allow", "write:task")


def test_a_key_file_that_was_never_registered_is_registered(cli, name):
    made = cli.json("key", "create", name, "--local")
    cli.text("mcp-setup", name)
    assert cli.json("whoami", "--as", name)["public_key"] == made["public_key"]


def test_a_refused_setup_leaves_no_key(cli, shared_server, name):
    assert "ACTION:TYPE" in cli.error("mcp-setup", name, "--allow", "everything")
    assert "such as http://" in cli.error("mcp-setup", name, "--url", "localhost:7413")
    assert "only commands" in cli.error("mcp-setup", name, "--host", "claude-desktop", "--url", URL)
    assert "not a key name" in cli.error("mcp-setup", "my host")
    assert not list(shared_server.data_dir.glob(f"keys/{name}*"))


def test_options_that_cannot_work_are_refused(cli, shared_server):
    assert "in clear" in cli.error("mcp", "--listen", "0.0.0.0:0")
    assert "HOST:PORT" in cli.error("mcp", "--listen", "7413")
    assert "Cannot listen" in cli.error("mcp", "--listen", shared_server.address)
    assert "its own key" in cli.run("mcp", "--listen", "127.0.0.1:0", "--as", "owner").err
    for url in ("http://memory.example", "https://memory.example/under", "memory.example"):
        assert "such as https" in cli.error("mcp", "--listen", "127.0.0.1:0", "--public-url", url)
    assert "go with --listen" in cli.run("mcp", "--allow-cleartext").err
