"""`neotoma hook`, given what each host documents that it sends."""

import io
import json
import socket
import subprocess

import pytest

from neotoma._mcp.credentials import LEFT_OUT, without_credentials
from neotoma._mcp.hook_events import EVENTS, TIMEOUT_SECONDS, hook_arguments
from neotoma._mcp.hosts import Host
from tests.harness.ports import LOOPBACK, free_port
from tests.harness.programs import find_program

CLAUDE_CODE = {
    "session_id": "abc123",
    "transcript_path": "/home/ada/.claude/projects/app/abc123.jsonl",
    "cwd": "/home/ada/app",
    "permission_mode": "default",
}
CODEX = CLAUDE_CODE | {"transcript_path": None, "model": "gpt-5", "turn_id": "turn-1"}
CURSOR = {
    "conversation_id": "abc123",
    "generation_id": "generation-1",
    "model": "auto",
    "cursor_version": "3.20.17",
    "workspace_roots": ["/home/ada/app"],
}
COMMON = {"claude-code": CLAUDE_CODE, "codex": CODEX, "cursor": CURSOR}
HOSTS = pytest.mark.parametrize("host", COMMON)


@pytest.fixture
def hook(cli, monkeypatch):
    """Gives the reply, and keeps standard error in its `said`."""

    # At its deadline a hook ends its process, which here is the tests' own.
    monkeypatch.setattr("neotoma._mcp.hooks.DEADLINE_SECONDS", None)

    def run(host, event, *options, raw=None, **own):
        given = COMMON.get(host, {}) | {"hook_event_name": event} | own
        spelling = json.dumps(given).encode() if raw is None else raw
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(spelling)))
        outcome = cli.run("hook", host, event, *options)
        assert outcome.status == 0
        run.said = outcome.err
        return json.loads(outcome.out) if outcome.out else {}

    return run


def events_of(host):
    return [event.name for event in EVENTS[host]]


def context_in(reply, host, event):
    """Codex refuses a reply with any key that it does not know."""
    if host == "cursor":
        assert reply.keys() <= {"continue", "additional_context"}
        assert reply.get("continue", event == "sessionStart")
        return reply.get("additional_context")
    if not reply:
        return None
    context = reply["hookSpecificOutput"]["additionalContext"]
    specific = {"hookEventName": event, "additionalContext": context}
    assert reply == {"hookSpecificOutput": specific, "systemMessage": reply["systemMessage"]}
    return context


@HOSTS
def test_a_session_starts_with_a_briefing_and_a_prompt_recalls_what_it_names(hook, week, host):
    start, prompt, _ = events_of(host)
    options = [*week.space.options, "--as", week.claude.session.key_file]
    position = week.claude.info().position
    for source in ("startup", "resume", "clear", "compact"):
        reply = hook(host, start, *options, source=source)
        assert context_in(reply, host, start) == week.claude.recall().text
    assert host == "cursor" or "open work (8)" in reply["systemMessage"]

    pasted = "Traceback \0 \ud83d line\n" * 5000
    for text in ("Write to Priya about the delay", f"{pasted} Write to Priya"):
        reply = hook(host, prompt, *options, prompt=text)
        assert '"priya@halden.example"' in context_in(reply, host, prompt)
        assert host == "cursor" or reply["systemMessage"].startswith(
            'Neotoma recalled "Priya Nair"'
        )
    for text in ("Fix the failing test in parser.py", ""):
        assert context_in(hook(host, prompt, *options, prompt=text), host, prompt) is None
        assert hook.said == ""
    assert week.claude.info().position == position


@HOSTS
def test_a_conversation_is_kept_only_if_chosen_and_without_credentials(hook, space, host):
    _, prompt, answer = events_of(host)
    answered = {"text" if host == "cursor" else "last_assistant_message": "Deployed."}

    def converse(*options):
        hook(host, prompt, *space.options, *options, prompt="Deploy it. The password is hunter2")
        assert hook(host, answer, *space.options, *options, **answered) == {}
        assert hook.said == ""

    assert answer not in hook_arguments(Host(host), keeps_conversation=False)
    converse()
    assert space.owner.count() == 0
    converse("--keep-conversation")
    turns = list(space.owner.list("turn", sort="number"))
    assert [(each.fields["speaker"], each.fields["text"]) for each in turns] == [
        ("user", f"Deploy it. The password is {LEFT_OUT}"),
        ("assistant", "Deployed."),
    ]
    assert {(t.fields["conversation"], t.provenance["text"].source) for t in turns} == {
        ("abc123", host)
    }


@pytest.mark.one_engine
def test_nothing_that_goes_wrong_breaks_the_host(hook, space):
    space.owner.store("company", {"name": "Halden"})
    event = ("claude-code", "UserPromptSubmit")
    for raw in (b"{", b"[]", b"\xff\xfe", b"[" * 100_000):
        assert hook(*event, raw=raw) == {}
        assert "not a JSON object" in hook.said
    for raw in (b"", b'{"prompt": 5}', b'{"prompt": null}'):
        assert hook(*event, raw=raw) == {}
    down = ["--address", f"{LOOPBACK}:{free_port()}"]
    for arguments in (
        ["vim", "Start"],
        ["codex", "Nonsense"],
        [*event, "--no-such-option"],
        [*event, "--as", "nobody"],
        [*event, "--address", "nonsense"],
        [*event, *down],
    ):
        assert hook(*arguments, prompt="Halden") == {}
        assert hook.said
    assert hook("cursor", "beforeSubmitPrompt", *down, prompt="Halden") == {"continue": True}
    assert "gave no briefing" in hook("codex", "SessionStart", *down)["systemMessage"]

    reader = space.agent("reader", "read:*").session.key_file
    reply = hook(*event, *space.options, "--as", reader, "--keep-conversation", prompt="Halden")
    assert '"Halden"' in context_in(reply, *event)
    assert "grant" in hook.said


@pytest.mark.one_engine
def test_a_hook_ends_by_itself_if_the_server_is_frozen_or_its_input_never_ends(shared_server):
    command = [find_program("neotoma"), "hook", "cursor", "beforeSubmitPrompt"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with socket.create_server((LOOPBACK, 0)) as frozen:
        address = ["--address", f"{LOOPBACK}:{frozen.getsockname()[1]}"]
        with (
            subprocess.Popen([*command, *address], env=shared_server.env, **pipes) as unanswered,
            subprocess.Popen(command, env=shared_server.env, **pipes) as unfed,
        ):
            unanswered.stdin.write(b'{"prompt": "Halden"}')
            unanswered.stdin.close()
            for process in (unanswered, unfed):
                try:
                    assert process.wait(6 * TIMEOUT_SECONDS) == 0
                finally:
                    process.kill()
                assert json.loads(process.stdout.read()) == {"continue": True}
                assert b"no answer within 3 seconds" in process.stderr.read()


def test_what_looks_like_a_credential_is_left_out_and_the_rest_stays():
    # In parts, so that no scanner takes this file for a leak.
    random = "q8Zr2LmX0vB7nTc4YkW9sD1fG6hJ3pAe5UoI"
    block = f"-----BEGIN RSA {'PRIVATE'} KEY-----\nabc\ndef\n-----END RSA {'PRIVATE'} KEY-----"
    for form, secret in (
        ("use {} for S3", "AKIA" + "IOSFODNN7EXAMPLE"),
        ("use {} now", "ghp_" + random),
        ("use {} now", "sk-ant-api03-" + random),
        ("use {} now", "xoxb-" + "123456789012-1234567890123-abcdefghijklmnopqrstuvwx"),
        ("use {} now", "sk_live_" + "abcdefghijklmnopqrstuvwx"),
        ("use {} now", "eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxMjM0NTY3ODkwIn0.abcdefg"),
        ("use {} now", "0123456789abcdef" * 4),
        ("it is\n{}\nas you see", block),
        ("export DB_PASSWORD={}\nls", "swordfish"),
        ('{{"api_key": {}, "n": 1}}', '"two words"'),
        ("my password for the wiki is {} by the way", "Tr0ub4dor&3"),
        ("psql postgres://ada:{}@db.example/app", "s3cr3t"),
        ("Authorization: Bearer {} please", "abc123def456"),
        ("login --token {} --verbose", "abcdef"),
    ):
        assert without_credentials(form.format(secret)) == form.format(LEFT_OUT)
    for plain in (
        "Reset the password page, and count each token once.",
        "See clients/python/neotoma/v1/RecallService2Response.py at https://example.com:8080/a",
        "Halden's server is 8.8.8.8, and task_1a2b3c4d is due on 2026-05-01.",
    ):
        assert without_credentials(plain) == plain
