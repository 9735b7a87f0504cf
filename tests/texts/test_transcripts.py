"""Conversations, from each kind of file to ordered turns."""

import json
from datetime import UTC, datetime

import pytest

from neotoma import Turn
from tests.erasure.traces import erase
from tests.texts.samples import CHATGPT, CLAUDE, CLAUDE_CODE, CODEX, lines, zipped

pytestmark = pytest.mark.one_engine

SAID = [
    ("user", datetime(2026, 5, 1, 9, 31, tzinfo=UTC), "Which tiles?"),
    ("assistant", datetime(2026, 5, 1, 9, 32, 0, 500_000, tzinfo=UTC), "Try zellige."),
]


def turns_of(client, conversation, *names):
    found = client.list("turn", where=[("conversation", "=", conversation)], sort="number")
    names = names or ("speaker", "time", "text")
    return [tuple(map(turn.fields.get, names)) for turn in found]


def line(ref, text, time="2026-05-01T09:30:00Z", **more):
    return {"conversation": "c", "id": ref, "time": time, "speaker": "Ada", "text": text} | more


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def test_each_vendors_file_is_recognised(owner, cli, saved, tmp_path):
    inner = zipped({"conversations.json": json.dumps([CHATGPT | {"conversation_id": "gpt-2"}])})
    files = {
        "gpt-1": saved("a1b2.zip", zipped({"conversations-000.json": json.dumps([CHATGPT])})),
        "gpt-2": saved("portal.zip", zipped({"User/Conversations__x-0001.zip": inner})),
        "claude-1": saved("conversations.json", json.dumps([CLAUDE], indent=1).encode("utf-8-sig")),
        "code-1": saved("code-1.jsonl", CLAUDE_CODE),
        "codex-1": saved("rollout.jsonl", CODEX),
    }
    for conversation, file in files.items():
        assert cli.json("import", file)["turns_added"] == 2
        assert turns_of(owner, conversation) == SAID
    assert turns_of(owner, "gpt-1", "ref", "topic") == [("d", "Tiles"), ("g", "Tiles")]

    saved("users.json", '[{"uuid": "u"}]')
    again = cli.json("import", tmp_path)
    assert (again["turns_unchanged"], again["passed_over"]) == (10, ["users.json"])
    assert again["revert_command"] is None


def test_a_longer_file_adds_only_what_is_new(owner, cli, saved):
    first = saved("a.txt", lines(line(1, "one"), line(3, "three")))
    cli.text("import", first, "--format", "transcript")
    longer = lines(line(1, "One!"), line(2, "two"), line(3, "three"), line(4, "four"))
    report = cli.json("import", saved("b.jsonl", longer))
    assert [report[f"turns_{what}"] for what in ("added", "changed", "unchanged")] == [2, 1, 1]
    cli.text("import", saved("c.jsonl", lines(line(5, "five\0\ud83d"))))
    assert turns_of(owner, "c", "ref", "number", "text") == [
        ("1", 1, "One!"),
        ("2", 2, "two"),
        ("3", 3, "three"),
        ("4", 4, "four"),
        ("5", 5, "five\ufffd\ufffd"),
    ]

    [hit, *_] = cli.lines("search", "three")
    assert owner.get(hit["entity_id"]).fields["ref"] == "3"
    assert (hit["title"], hit["snippet"]) == ("Ada, 2026-05-01 09:30", "three")
    erase(owner, hit["entity_id"])
    assert "Left out 1 erased turn" in cli.text("import", saved("b.jsonl", longer))
    assert owner.count("turn") == 4


def test_another_conversation_with_the_same_ids_overwrites_nothing(owner, cli, saved):
    cli.text("import", saved("a.jsonl", lines(line(1, "one"))))
    other = saved("b.jsonl", lines(line(1, "uno", "2020-01-01")))
    assert "'c (2)'" in cli.text("import", other)
    assert cli.json("import", other)["turns_added"] == 0
    assert (turns_of(owner, "c", "text"), turns_of(owner, "c (2)", "text")) == (
        [("one",)],
        [("uno",)],
    )


def test_a_live_log_joins_what_hooks_have_stored(owner, cli, saved):
    owner.add_turns([Turn("code-1", "hook-1", "assistant", "Try zellige.\n")])
    log = saved("log.jsonl", CLAUDE_CODE + '{"type": "user", "mess')
    assert "line 9" in cli.text("import", log)
    assert turns_of(owner, "code-1", "ref") == [("u2",), ("hook-1",)]
    assert cli.json("import", log)["turns_unchanged"] == 2


def test_a_turn_too_long_for_one_value_is_whole(owner):
    assert owner.add_turns([Turn("c", "1", "Ada", "😀" * 300_000)]).added == 2
    assert "".join(text for (text,) in turns_of(owner, "c", "text")) == "😀" * 300_000


def test_an_export_is_read_across_its_pieces(owner, cli, saved, monkeypatch):
    file = saved("export.json", json.dumps([CHATGPT, CLAUDE], indent=1) + "\n")
    for size in (3, 7, 100):
        monkeypatch.setattr("neotoma._importers.files.CHUNK_BYTES", size)
        report = cli.json("import", file)
        assert report["turns_added"] + report["turns_unchanged"] == 4
    assert turns_of(owner, "gpt-1") == turns_of(owner, "claude-1") == SAID
    assert cli.json("import", saved("one.json", json.dumps(CLAUDE)))["turns_unchanged"] == 2


def test_a_bad_file_says_why_and_stores_nothing(owner, cli, saved):
    export, good = json.dumps([CLAUDE, CLAUDE]), lines(line(1, "one"))
    for name, content, cause in [
        ("conversations.json", export[:-40], "cut off, after 1 whole item"),
        ("conversations.json", export[:-1], "cut off, after 2 whole items"),
        ("conversations.json", export[:20], "cut off"),
        ("conversations.json", export.replace('"sender"', '"from"'), "no 'sender'"),
        ("conversations.json", "", "empty"),
        ("export.zip", zipped({"conversations.json": export})[:-30], "cut off or damaged"),
        ("t.jsonl", good + good[:-9], "cut off in line 2"),
        ("t.jsonl", good + lines({"id": 2, "text": "x"}), "Line 2 cannot be read: it has no"),
        ("t.jsonl", good + lines(line(2, "x", "2026-05-01T09:30")), "--timezone"),
        ("t.jsonl", good + lines(line(2, "x", "Tuesday")), "'Tuesday' is not a time"),
        ("t.jsonl", good + lines(line(1, "other")), "two turns with the ID '1'"),
    ]:
        assert cause in cli.error("import", saved(name, content))
    assert owner.info().position == 0

    naive = saved("t.jsonl", lines(line(1, "x", "2026-05-01T09:30")))
    cli.text("import", naive, "--timezone", "Asia/Tokyo")
    assert turns_of(owner, "c", "time") == [(datetime(2026, 5, 1, 0, 30, tzinfo=UTC),)]
