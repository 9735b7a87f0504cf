"""`mcp-setup --install` and `--uninstall`, on files as people keep them."""

import codecs
import json
import os
import random
import shlex
import tomllib

import json5
import pytest

from neotoma import NeotomaError
from neotoma._mcp.host_files import HostFile, Syntax

pytestmark = [pytest.mark.one_engine, pytest.mark.usefixtures("home")]
URL = "http://127.0.0.1:7413/mcp"

CLAUDE = """{
\t"big": 12345678901234567890123, "price": 1.50, "word": "caf\\u00e9 } // 🦉",
\t"projects": {"/a": {"mcpServers": {"neotoma": {"command": "theirs"}}}},
\t"mcpServers": {
\t\t"files": {"command": "npx", "args": []}
\t}
}"""
CURSOR = """// Mine
{
    "mcpServers": {
        /* "old": {"command": "x"}, */
        "files": {"url": "http://a.example/"} // The last one
    }
}
"""
OPENCLAW = """{
  gateway: { port: 0x1F, note: 'it\\'s "so" }', limit: NaN },
  mcp: {
    servers: {
      files: { command: "npx", }, // Why
    },
  },
}
"""
CODEX = """# Mine
model = "o3"  # The best

[mcp_servers.files]
command = 'npx'

# Trusted
[projects."/a"]
trust_level = "trusted"
"""
FILES = {
    "claude-code": (".claude.json", CLAUDE, lambda text: json.loads(text)["mcpServers"]),
    "cursor": (".cursor/mcp.json", CURSOR, lambda text: json5.loads(text)["mcpServers"]),
    "openclaw": (
        ".openclaw/openclaw.json",
        OPENCLAW,
        lambda text: json5.loads(text)["mcp"]["servers"],
    ),
    "codex": (".codex/config.toml", CODEX, lambda text: tomllib.loads(text)["mcp_servers"]),
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def is_within(old, new):
    remaining = iter(new)
    return all(each in remaining for each in old)


@pytest.fixture
def set_up(cli, name):
    return lambda host, *options: cli.json("mcp-setup", name, "--host", host, *options)


@pytest.mark.parametrize("as_on_windows", [False, True])
@pytest.mark.parametrize("host", FILES)
def test_installing_only_adds_and_can_be_undone(set_up, home, host, as_on_windows):
    relative, text, servers_in = FILES[host]
    before = text.encode()
    if as_on_windows:
        before = codecs.BOM_UTF8 + before.replace(b"\n", b"\r\n")
    path = write(home / relative, before)
    path.chmod(0o640)

    reply = set_up(host, "--install")
    after = path.read_bytes()
    assert servers_in(after.decode("utf-8-sig"))["neotoma"] == reply["server"]
    assert is_within(before, after)
    assert host != "codex" or after.startswith(before)
    assert after.count(b"\r\n") == (after.count(b"\n") if as_on_windows else 0)
    assert path.stat().st_mode & 0o777 == 0o640
    backup = path.with_name(f"{path.name}.before-neotoma-1")
    assert reply["changed"] == [{"path": str(path), "backup": str(backup)}]

    assert set_up(host, "--install")["changed"] == []
    set_up(host, "--uninstall")
    if host == "codex":  # A blank line stays.
        assert path.read_bytes().split() == before.split()
    else:
        assert path.read_bytes() == before
    assert set_up(host, "--uninstall")["changed"] == []
    assert backup.read_bytes() == before


@pytest.mark.parametrize("host", [*FILES, "claude-desktop"])
def test_a_missing_file_is_made_private_and_matches_what_is_printed(set_up, home, host):
    reply = set_up(host, "--install")
    [path] = [each for each in home.rglob("*") if each.is_file()]
    assert path.stat().st_mode & 0o777 == 0o600
    if host != "claude-code":  # For that, a command is printed.
        loads = tomllib.loads if host == "codex" else json.loads
        assert loads(path.read_text()) == loads(reply["configuration"])


@pytest.mark.parametrize(
    ("host", "text"),
    [
        ("cursor", ""),
        ("cursor", "// Nothing yet"),
        ("cursor", '{"mcpServers":{}}'),
        ("cursor", '{"mcpServers": { // None\n}}'),
        ("cursor", '{"mcpServers": {"a": {} // One\n}, "mcpServers": {"b": {}}}'),
        ("cursor", '{"mcpServers": {"a": {}, // One\n "neotoma": {"url": "x"}, "b": {}}}'),
        ("codex", 'model = "o3"'),
        ("codex", 'mcp_servers = { a = { command = "a" } }\n'),
        ("codex", "[mcp_servers.a]\nx = 1\n[other]\n[mcp_servers.b]\nx = nan\n"),
        ("codex", '[mcp_servers.neotoma]\nurl = "x"\n\n# One\n[other]\n'),
    ],
)
def test_unusual_layouts(set_up, home, host, text):
    relative, _, servers_in = FILES[host]
    path = write(home / relative, text)
    entry = set_up(host, "--install")["server"]
    assert servers_in(path.read_text())["neotoma"] == entry
    set_up(host, "--uninstall")
    assert "neotoma" not in path.read_text()
    assert ("One" in path.read_text()) == ("One" in text)


@pytest.mark.slow
def test_comments_survive_wherever_they_are(home):
    plain = '{ a : [ 1 , "//" ] , "s" : { x : { } , \'y\' : [ ] , z : "}" } , b : 2 }'
    for seed in range(100):
        chance = random.Random(seed)
        gaps = ["", "", " ", "\n  ", ' /* ¶ "}, */ ', " // ¶ ',]\n"]
        text = "".join(token + chance.choice(gaps) for token in plain.split())
        path = write(home / f"{seed}.json", text)
        file, expected = HostFile(path, Syntax.JSON5), json5.loads(text)
        file.put(("s", "new"), {"k": [1]})
        file.put(("s", "y", 0), 2)
        file.put(("s", "x", "k"), 3)
        file.remove(("s", "new"))
        file.save()
        expected["s"] |= {"x": {"k": 3}, "y": [2]}
        assert json5.loads(path.read_text()) == expected
        assert is_within(text.replace(" ", ""), path.read_text()), text


def test_a_file_that_changes_meanwhile_is_not_overwritten(home):
    path = write(home / "a.json", "{}")
    file = HostFile(path, Syntax.JSON)
    file.put(("ours",), 1)
    path.write_text('{"theirs": 1}')
    with pytest.raises(NeotomaError, match="just changed"):
        file.save()
    assert path.read_text() == '{"theirs": 1}'


def test_the_users_own_settings_in_our_entry_stay(set_up, home, monkeypatch):
    text = '[mcp_servers.neotoma]\ncommand = "old"\ntool_timeout_sec = 90 # Slow\nenv = {A = "b"}\n'
    path = write(home / ".codex/config.toml", text)
    monkeypatch.setenv("NEOTOMA_SEMANTIC", "0")
    entry = set_up("codex", "--install")["server"]
    own = {"tool_timeout_sec": 90, "env": {"A": "b", "NEOTOMA_SEMANTIC": "0"}}
    assert tomllib.loads(path.read_text())["mcp_servers"]["neotoma"] == entry | own

    path.chmod(0o644)
    entry = set_up("codex", "--install", "--url", URL)["server"]
    now = tomllib.loads(path.read_text())["mcp_servers"]["neotoma"]
    assert now == entry | {"tool_timeout_sec": 90} and "# Slow" in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o600  # It now holds a credential.


def test_a_link_stays_a_link_and_the_hosts_variables_are_followed(set_up, home, monkeypatch):
    target = write(home / "dotfiles/codex.toml", CODEX)
    (home / "work").mkdir()
    (home / "work/config.toml").symlink_to("../dotfiles/codex.toml")
    monkeypatch.setenv("CODEX_HOME", str(home / "work"))
    set_up("codex", "--install")
    assert (home / "work/config.toml").is_symlink()
    assert "[mcp_servers.neotoma]" in target.read_text()
    assert list(target.parent.iterdir()) == [target]


@pytest.mark.parametrize(
    ("host", "relative"),
    [
        ("claude-code", ".claude/settings.json"),
        ("codex", ".codex/hooks.json"),
        ("cursor", ".cursor/hooks.json"),
    ],
)
def test_hooks_join_the_users_own(set_up, home, name, host, relative):
    theirs = {"command": "say 'neotoma hook'"}
    start = "sessionStart" if host == "cursor" else "SessionStart"
    item = theirs if host == "cursor" else {"matcher": "startup", "hooks": [theirs]}
    before = json.dumps({"version": 1, "hooks": {start: [item]}}, indent=2)
    path = write(home / relative, before)

    def commands():
        events = json.loads(path.read_text())["hooks"]
        assert events[start].pop(0) == item
        handlers = {event: each.get("hooks", [each]) for event, [each] in events.items()}
        return {event: shlex.split(each["command"]) for event, [each] in handlers.items()}

    set_up(host, "--install", "--hooks")
    recalling = commands()
    assert len(recalling) == 2
    for event, (program, *words) in recalling.items():
        assert os.access(program, os.X_OK) and words[:5] == ["hook", host, event, "--as", name]
    assert set_up(host, "--install", "--hooks")["changed"] == []

    set_up(host, "--install", "--hooks", "--keep-conversation")
    assert ["--keep-conversation" in words for words in commands().values()] == [True] * 3
    assert set_up(host, "--install")["changed"] == []
    set_up(host, "--install", "--hooks")
    assert commands() == recalling
    set_up(host, "--uninstall")
    assert path.read_text() == before


@pytest.mark.parametrize(
    ("host", "relative", "content", "cause"),
    [
        ("claude-code", ".claude.json", '{\n"a": 1,\n"b"', "line 3"),
        ("claude-code", ".claude.json", "[]", "the whole file to be an object"),
        ("claude-code", ".claude.json", '{"mcpServers": []}', "mcpServers to be an object"),
        ("claude-code", ".claude.json", "{}".encode("utf-16"), "not UTF-8"),
        ("claude-code", ".claude/settings.json", "{// Mine\n}", "not valid JSON"),
        ("claude-code", ".claude/settings.json", '{"hooks": {"Stop": {}}}', "Stop to be a list"),
        ("cursor", ".cursor/mcp.json", "{\n/* Open", "line 2"),
        ("codex", ".codex/config.toml", "a = 1\nb = \n", "line 2"),
    ],
)
def test_a_file_that_does_not_parse_stops_everything(
    cli, shared_server, home, name, host, relative, content, cause
):
    path = write(home / relative, content)
    before = path.read_bytes()
    message = cli.error("mcp-setup", name, "--host", host, "--install", "--hooks")
    assert str(path) in message and cause in message
    assert {each: each.read_bytes() for each in home.rglob("*") if each.is_file()} == {path: before}
    assert not list(shared_server.data_dir.glob(f"keys/{name}*"))


def test_what_cannot_be_installed_is_refused(cli, home, name):
    write(home / ".cursor/mcp.json", "{}").chmod(0o444)
    assert "read-only" in cli.error("mcp-setup", name, "--host", "cursor", "--install")
    assert "whose configuration" in cli.error("mcp-setup", name, "--install")
    assert "only for" in cli.error("mcp-setup", name, "--host", "openclaw", "--install", "--hooks")
    assert "goes with --install" in cli.run("mcp-setup", name, "--hooks").err
    assert "goes with --hooks" in cli.run("mcp-setup", name, "--install", "--keep-conversation").err
