"""`doctor` finds each fault, and its advice mends it."""

import json
import os
import shlex
import shutil
import socket
import threading

import pytest

from neotoma import Client, SearchResults
from neotoma._mcp import doctor
from tests.harness.ports import LOOPBACK

pytestmark = [pytest.mark.one_engine, pytest.mark.usefixtures("home")]


@pytest.fixture
def folder(cli, shared_server, tmp_path, monkeypatch):
    """A data folder with only the owner's key, whatever other tests have left in the shared one."""
    keys = tmp_path / "data/keys"
    keys.mkdir(mode=0o700, parents=True)
    keys.parent.chmod(0o700)
    shutil.copy(shared_server.data_dir / "keys/owner.pem", keys)
    monkeypatch.setenv("NEOTOMA_DATA_DIR", str(keys.parent))
    monkeypatch.setattr(doctor, "CALL_SECONDS", 30)  # The machine may be busy.
    monkeypatch.setattr(doctor, "_INDEX_SECONDS", 30)
    return keys.parent


@pytest.fixture
def problems(cli, folder):
    def examine(*options):
        outcome = cli.run("doctor", "--json", *options)
        checks = json.loads(outcome.out)["checks"]
        found = {each["subject"]: each for each in checks if each["status"] == "problem"}
        assert outcome.status == bool(found) and all(each["mend"] for each in found.values())
        return found

    return examine


@pytest.fixture
def mend(cli, problems):
    def follow_advice(subject, symptom):
        problem = problems()[subject]
        assert symptom in problem["message"]
        cli.text(*shlex.split(problem["mend"])[1:])
        assert subject not in problems()

    return follow_advice


@pytest.fixture
def silent_address():
    with socket.create_server((LOOPBACK, 0)) as listener:
        yield f"{LOOPBACK}:{listener.getsockname()[1]}"


def test_a_sound_setup(cli, folder, name):
    cli.text("mcp-setup", name, "--host", "codex", "--install", "--hooks")
    report = cli.text("doctor")
    assert f"config.toml connects as {name}." in report and f"recalls as {name}" in report
    assert "It is up to date" in report and "cursor: Not set up" in report


def test_a_server_that_never_answers(problems, silent_address, monkeypatch):
    monkeypatch.setattr(doctor, "CALL_SECONDS", 0.2)
    [problem] = problems("--address", silent_address).values()
    assert problem["subject"] == "server" and "neotoma-server serve" in problem["mend"]


def test_a_check_that_never_ends_is_given_up(problems, monkeypatch):
    ended = threading.Event()
    monkeypatch.setattr(doctor, "_TOTAL_SECONDS", 0.1)
    monkeypatch.setattr(doctor, "_key_file", lambda _: ended.wait(60) and 1 / 0)
    assert list(problems()) == ["doctor"]
    ended.set()


def test_an_index_that_is_behind(problems, monkeypatch):
    monkeypatch.setattr(Client, "search", lambda *_, **__: SearchResults([], "keyword", 3, 1200))
    assert "3 of 1,200" in problems()["index"]["message"]


def test_keys(problems, folder):
    assert "nobody.pem" in problems("--as", "nobody")["key"]["message"]
    key = folder / "keys/owner.pem"
    key.chmod(0o644)
    assert f"chmod 600 {key}" in problems()["key files"]["mend"]
    key.chmod(0o600)
    key.parent.chmod(0o777)
    assert "chmod 700" in problems()["key files"]["mend"]
    key.parent.chmod(0o700)
    key.with_name("empty.pem").touch(0o600)
    assert "empty.pem is not" in problems()["key files"]["message"]


def test_a_hosts_program_key_and_hooks(cli, problems, mend, home, name):
    cli.text("mcp-setup", name, "--host", "claude-code", "--install", "--hooks")
    servers, settings = home / ".claude.json", home / ".claude/settings.json"
    for subject, path in (("claude-code", servers), ("claude-code hooks", settings)):
        path.write_text(path.read_text().replace("/neotoma", "/moved/neotoma"))
        mend(subject, "no program")
    hooks = json.loads(settings.read_text())
    del hooks["hooks"]["SessionStart"]
    settings.write_text(json.dumps(hooks))
    mend("claude-code hooks", "needs SessionStart")
    cli.text("key", "suspend", name)
    mend("claude-code", "suspended")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"disableAllHooks": True}))
    assert "disableAllHooks" in problems()["claude-code hooks"]["message"]
    cli.text("key", "revoke", name)
    assert "revoked" in problems()["claude-code"]["message"]


def test_a_key_that_may_not_keep_the_conversation(cli, mend, name):
    keeping = ["--install", "--hooks", "--keep-conversation"]
    cli.text("mcp-setup", name, "--host", "cursor", "--allow", "read:*", *keeping)
    mend("cursor hooks", "not kept")


def test_a_host_over_http(cli, problems, mend, home, name):
    with socket.create_server((LOOPBACK, 0)) as listener:
        url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/mcp"
        cli.text("mcp-setup", name, "--host", "openclaw", "--install", "--url", url)
        cli.text("key", "rotate", name)
        mend("openclaw", "present key")
        listener.shutdown(socket.SHUT_RD)  # It refuses from now on, and the port stays ours.
        assert "Nothing answers" in problems()["openclaw"]["message"]
    (home / ".openclaw/openclaw.json").chmod(0o644)
    assert "others may read" in problems()["openclaw"]["message"]


def test_files_that_cannot_be_read(problems, home):
    (home / ".claude.json").write_text("{")
    (home / ".codex").mkdir()
    os.mkfifo(home / ".codex/config.toml")
    found = problems()
    assert "line 1" in found["claude-code"]["message"]
    assert "regular file" in found["codex"]["message"]
