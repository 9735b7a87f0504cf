"""Subscriptions, a command for each event, and messages."""

import io
import json
import shlex
import signal
import subprocess

import pytest

from neotoma import facts
from tests.harness.programs import INSTALLED

pytestmark = pytest.mark.one_engine


@pytest.fixture
def written(cli, client, entity_type):
    """The IDs of three entities, written after a subscription named as their type."""
    cli.text("subscription", "create", entity_type, "--type", entity_type, "--kind", "facts")
    result = client.write([facts(entity_type, {"$(n) `n`": n}, new=True) for n in range(3)])
    return [each.entity_id for each in result.results]


def ids_in(file):
    return [json.loads(line)["entity_id"] for line in file.read_text().splitlines()]


def test_a_subscription_is_listed_resumed_and_deleted(cli, client, entity_type, written):
    watch = ("watch", "--subscription", entity_type)
    seen = cli.lines(*watch, "--count", 2) + cli.lines(*watch, "--count", 1)
    assert [event["entity_id"] for event in seen] == written
    assert "NOTHING_ARRIVED" in cli.error(*watch, "--timeout", 0.05)
    with client.watch(subscription=entity_type):
        assert "CURSOR_FILE_IN_USE" in cli.error(*watch)
        [row] = [row for row in cli.text("subscription", "list").splitlines() if entity_type in row]
        assert "owner at " in row and "behind)" in row
    [listed] = [each for each in cli.lines("subscription", "list") if each["name"] == entity_type]
    assert (listed["types"], listed["kinds"]) == ([entity_type], ["facts"])
    cli.text("subscription", "delete", entity_type)
    assert "SUBSCRIPTION_NOT_FOUND" in cli.error(*watch)


def test_the_cursor_advances_only_when_the_command_succeeds(cli, entity_type, written, tmp_path):
    watch, log = ("watch", "--subscription", entity_type), tmp_path / "a log"
    fail_the_second = ["sh", "-c", 'cat >> "$0"; test $# = 0 && test $(wc -l < "$0") != 2', log]
    assert "exited with status 1" in cli.error(*watch, "--", *fail_the_second)
    assert "could not be run" in cli.error(*watch, "--exec", tmp_path / "missing")
    cli.text(*watch, "--count", 2, "--exec", shlex.join(map(str, fail_the_second)))
    assert ids_in(log) == [written[0], written[1], written[1], written[2]]


def test_a_failure_with_no_cursor_file_names_the_cursor(cli, entity_type, written):
    watch = ("watch", "--type", entity_type, "--from")
    cursor = cli.error(*watch, "start", "--exec", "false").split("--from ")[1].split()[0]
    assert cli.json(*watch, cursor, "--count", 1)["entity_id"] == written[0]


@pytest.mark.parametrize("arguments", [["--exec", ""], ["--exec", "'"], ["--exec", "a", "--", "b"]])
def test_a_malformed_command_is_a_usage_error(cli, arguments):
    assert cli.run("watch", *arguments).status == 2


def test_a_killed_daemon_misses_nothing(cli, shared_server, entity_type, written, tmp_path):
    watch, log = ("watch", "--subscription", entity_type), tmp_path / "log"
    kill_at_the_second = 'cat >> "$0"; test $(wc -l < "$0") != 2 || kill -9 $PPID'
    command = [INSTALLED / "neotoma", *watch, "--", "sh", "-c", kill_at_the_second, log]
    assert subprocess.run(command, env=shared_server.env, timeout=60).returncode == -signal.SIGKILL
    assert ids_in(log) == written[:2]
    assert [event["entity_id"] for event in cli.lines(*watch, "--count", 2)] == written[1:]


def test_agents_talk(cli, entity_type, tmp_path, monkeypatch):
    ann, bob = f"ann-{entity_type}", f"bob-{entity_type}"
    for name in (ann, bob):
        cli.text("key", "create", name, "--talk")
    subject = cli.store(entity_type, "n=1", "--new")
    asked = cli.json("send", "Ready?", "--to", bob, "--about", subject, "--as", ann)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"Yes\n\x1b[2J[bold]")))
    cli.text("send", "-", "--reply-to", asked["message_id"], "--as", bob)

    answer = cli.json("inbox", "--wait", "--from", asked["cursor"], "--as", ann)
    assert (answer["sender"], answer["body"]) == (bob, "Yes\n\x1b[2J[bold]")
    assert "NOTHING_ARRIVED" in cli.error("inbox", "--wait", "--timeout", 0.05, "--as", ann)
    shown = cli.text("thread", subject)
    assert shown == cli.text("thread", asked["conversation_id"])
    assert f"{ann} to {bob}" in shown and "    Yes\n    \\x1b[2J[bold]\n2 messages" in shown
    followed = cli.lines("thread", subject, "--follow", "--count", 2)
    unread = ("thread", subject, "--wait", "--cursor-file", tmp_path / "cursor")
    for messages in (followed, [cli.json(*unread), cli.json(*unread)]):
        assert [message["sender"] for message in messages] == [ann, bob]
    assert "need --wait or --follow" in cli.error("inbox", "--timeout", 1)
