"""`whoami`, `key`, `policy`, `space`, `audit`, `guest`, and `--on-behalf-of`."""

import stat
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

pytestmark = pytest.mark.one_engine


@pytest.fixture(autouse=True)
def space(cli, entity_type, monkeypatch):
    cli.text("space", "create", entity_type)
    monkeypatch.setenv("NEOTOMA_SPACE", entity_type)
    return entity_type


@pytest.fixture
def bot(entity_type):
    """A name of the test's own, since every space's key files share one folder."""
    return f"bot-{entity_type}"


def test_a_key_s_whole_life(cli, bot, space):
    made = cli.json("key", "create", bot, "--allow", "write:task", "--max-priority", 5)
    assert "write:task (priority up to 5)" in cli.text("whoami", "--as", bot)
    assert cli.lines("space", "list", "--as", bot) == [{"name": space}]
    changed = cli.json(
        "key", "grant", bot, "--allow", "read:*", "--remove", "write:task", "--token-lifetime", 90
    )
    assert changed["grants"] == ["read:*"]
    expires_at = datetime.fromisoformat(cli.json("token", "--as", bot)["expires_at"])
    assert expires_at <= datetime.now(UTC) + timedelta(seconds=90)
    cli.text("key", "suspend", bot)
    assert "KEY_SUSPENDED" in cli.error("whoami", "--as", bot)
    cli.text("key", "resume", bot)
    by_itself, by_owner = cli.json("key", "rotate", "--as", bot), cli.json("key", "rotate", bot)
    assert by_owner["former_keys"] == [made["public_key"], by_itself["public_key"]]
    assert cli.json("whoami", "--as", bot)["public_key"] == by_owner["public_key"]
    assert stat.S_IMODE(Path(made["path"]).stat().st_mode) == 0o600
    cli.text("key", "revoke", bot)
    assert "KEY_REVOKED" in cli.error("whoami", "--as", bot)
    assert [bot, "revoked", "this", "read:*"] in map(str.split, cli.text("key", "list").split("\n"))
    assert [entry["change"] for entry in cli.lines("audit") if entry["subject"] == bot] == [
        "key registered",
        "grants changed",
        *(f"key {change}" for change in ("suspended", "resumed", "rotated", "rotated", "revoked")),
    ]
    assert "status=revoked" in cli.text("audit", "--newest-first", "--limit", 1)
    assert "grants=write:task (priority up to 5)" in cli.text("audit")


def test_a_key_made_elsewhere_is_registered_and_replaced(cli, bot, tmp_path):
    elsewhere = ("--data-dir", tmp_path)
    public_key = cli.text("key", "create", bot, "--local", *elsewhere)
    assert [path.name for path in tmp_path.iterdir()] == ["keys"]  # No pin, so no call was made.
    assert cli.text("key", "public", bot, *elsewhere) == public_key
    assert "KEY_UNKNOWN" in cli.error("whoami", "--as", bot, *elsewhere)
    cli.text("key", "register", bot, public_key, "--talk")
    assert "read:message" in cli.json("whoami", "--as", bot, *elsewhere)["grants"]
    successor = cli.text("key", "create", "successor", "--local", *elsewhere)
    cli.text("key", "rotate", bot, "--public-key", successor)
    assert cli.json("whoami", "--as", "successor", *elsewhere)["name"] == bot


def test_a_key_file_is_registered_by_its_name(cli, bot):
    public_key = cli.json("key", "create", bot, "--local")["public_key"]
    assert cli.json("key", "register", bot)["public_key"] == public_key


def test_mistakes_are_named(cli, bot):
    for arguments, words in [
        (["key", "register", bot, "xyz"], "64 hex digits"),
        (["key", "register", bot, "abcd"], "32 bytes"),
        (["key", "register", bot], "Cannot read the key file"),
        (["key", "revoke", bot], "AGENT_NOT_FOUND"),
        (["policy", "set", "idea", "--guests", "ajar"], "not one of closed, read_only"),
        (["policy", "set", "idea", "--minimum-tier", "gold"], "SIGNED"),
        (["policy", "limits", "--max-streams", 0], "max_streams"),
        (["space", "create", "Not So"], "lower-case"),
        (["guest", "follow", "--token", "rb_0"], "CLOSED_TO_GUESTS"),
        (["store", "note", "a=1", "--new", "--on-behalf-of", "ada"], "PROVIDER:ID"),
        (["store", "note", "a=1", "--new", "--actor-name", "Ada"], "need --on-behalf-of"),
    ]:
        assert words in cli.error(*arguments)
    assert cli.run("key", "create", bot, "--local", "--talk").status == 2
    assert cli.run("key", "grant", bot).status == 2


def test_a_guest_follows_its_submission_until_the_token_is_revoked(cli, monkeypatch, tmp_path):
    cli.text("schema", "define", "idea", "--field", "stars:integer")
    policy = cli.json("policy", "set", "idea", "--guests", "read_own", "--readable", "stars")
    assert cli.lines("policy", "list") == [policy]
    assert cli.json("guest", "types")["fields"]["stars"]["type"] == "integer"
    submitted = cli.json("guest", "submit", "idea", "stars=4", "mail=m", "--name", "Mira")
    monkeypatch.setenv("NEOTOMA_READ_BACK_TOKEN", submitted["read_back_token"])
    cli.text("send", "Why four?", "--about", submitted["submission_id"])
    cli.text("guest", "reply", "No \x1b[2J reason.")
    followed = cli.json("guest", "follow")
    assert followed["fields"] == {"stars": 4}
    assert [message["sender"] for message in followed["messages"]] == ["owner", "guest:Mira"]
    assert "No \\x1b[2J reason." in cli.text("guest", "follow")
    for message in followed["messages"]:
        shown, said = cli.lines("guest", "watch", "--count", 1, "--cursor-file", tmp_path / "c")
        assert (shown["kind"], said["kind"]) == ("submission", "message")
        assert said["body"] == message["body"]
    cli.text("policy", "revoke-read-back", submitted["submission_id"])
    assert "READ_BACK_TOKEN_INVALID" in cli.error("guest", "follow")


def test_guests_read_an_open_type_within_its_tier_and_limits(cli, bot):
    cli.text("policy", "set", "idea", "--guests", "open", "--minimum-tier", "signed")
    assert "TIER" in cli.error("guest", "submit", "idea", "text=x", "--name", "Mira")
    cli.text("key", "create", bot, "--local")
    assert "  rb_" in cli.text("guest", "submit", "idea", "text=hello", "--as", bot)
    assert cli.lines("guest", "list", "idea", "--where", "text=other") == []
    assert "hello" in cli.text("guest", "get", cli.json("guest", "list", "idea")["entity_id"])
    assert cli.json("policy", "limits", "--max-write-bytes", 10) == cli.json("policy", "limits")
    assert "LIMIT_EXCEEDED" in cli.error("guest", "submit", "idea", "text=x", "--as", bot)


def test_the_outside_person_is_shown_beside_the_writer(cli):
    ada = ("--on-behalf-of", "github:17", "--actor-name", "Ada", "--actor-verified-by", "oauth")
    note_id = cli.store("note", "a=1", "--new", *ada)
    cli.text("update", note_id, "b=1", *ada)
    cli.text("correct", note_id, "c=1", *ada)
    origins = cli.json("get", note_id)["provenance"].values()
    assert [origin["on_behalf_of"] for origin in origins] == 3 * [
        {"provider": "github", "id": "17", "name": "Ada", "verified_by": "oauth"}
    ]
    for command in ("get", "history"):
        assert cli.text(command, note_id).count("owner for Ada <github:17>") == 3
    assert "for Ada <github:17>, verified by oauth" in cli.text("why", note_id, "a")
    assert '"name": "Ada"' in cli.text("observation", next(iter(origins))["observation_id"])
