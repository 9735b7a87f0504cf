"""The commands that revise, look back, link, query and keep sources."""

from hashlib import sha256

import pytest

from tests.promises.commands import surface

pytestmark = pytest.mark.one_engine

ESCAPE = "\x1b[2J[bold]"


def stored(cli, *arguments):
    [result] = cli.json("store", *arguments)["results"]
    return result


@pytest.fixture
def moved(cli, entity_type):
    return [
        stored(cli, entity_type, f"city={city}", "--key=k", "--source", city, "--observed-at", time)
        for city, time in [("Ghent", "2020-05-01"), ("Porto", "2020-05-20T12:00:00Z")]
    ]


def test_the_help_lists_every_command_under_a_heading(cli):
    lines = cli.text("--help").splitlines()
    names = {command.split()[1] for command in surface() if command.startswith("neotoma ")}
    assert "store" in names
    assert names <= {line.split()[0] for line in lines if line.startswith("  ")}
    assert {"Write:", "Read:", "Look back:", "Put right:"} <= set(lines)


def test_get_and_list_read_the_past_and_a_day_means_its_end(cli, entity_type, moved):
    entity_id = moved[0]["entity_id"]
    for option, moment, city in [
        ("--known-at", moved[0]["position"], "Ghent"),
        ("--valid-at", "2020-05-20T11:00:00Z", "Ghent"),
        ("--valid-at", "2020-05-20", "Porto"),
    ]:
        assert cli.json("get", entity_id, option, moment)["fields"] == {"city": city}
        assert cli.json("list", entity_type, option, moment)["fields"] == {"city": city}
    assert cli.json("get", entity_id, "--field", "other")["fields"] == {}


def test_resolve_correct_retract_and_reinstate(cli, moved):
    entity_id = moved[0]["entity_id"]

    def city():
        snapshot = cli.json("get", entity_id)
        assert snapshot["conflicts"] == {}
        return snapshot["fields"]["city"], snapshot["provenance"]["city"]["kind"]

    cli.text("resolve", entity_id, "city", "--observation", moved[0]["observation_id"])
    assert city() == ("Ghent", "facts")
    [result] = cli.json("correct", entity_id, "city=Turin", "--reason", "Moved")["results"]
    assert result["observation_id"] in cli.error("update", entity_id, "city=Oslo")
    assert cli.text("retract", result["observation_id"]).startswith("Retracted")
    assert city() == ("Ghent", "facts")
    cli.text("reinstate", result["observation_id"])
    assert city() == ("Turin", "correction")
    assert cli.text("resolve", entity_id, "city=Oslo", "--pin").startswith("Resolved")
    assert city() == ("Oslo", "correction")


def test_history_changes_diff_and_why(cli, entity_type, moved):
    entity_id, first, second = moved[0]["entity_id"], *(each["position"] for each in moved)
    history = cli.lines("history", entity_id)
    assert [(e["position"], e["fields"], e["source"]) for e in history] == [
        (first, {"city": "Ghent"}, "Ghent"),
        (second, {"city": "Porto"}, "Porto"),
    ]
    assert cli.json("observation", moved[0]["observation_id"]) == history[0]
    changes = ("changes", "--type", entity_type)
    assert cli.lines(*changes, "--observed-until", "2020-05-01") == history[:1]
    assert (
        cli.lines(*changes, "--since", "2020-06-01", "--newest-first", "--limit=1") == history[1:]
    )
    for ends in [(first, second), ("2020-05-10", "--valid")]:
        [changed] = cli.json("diff", entity_id, *ends)["differences"]
        assert (changed["before"]["value"], changed["after"]["value"]) == ("Ghent", "Porto")
    assert "city   Ghent   Porto  owner" in cli.text("diff", entity_id, first, second)
    why = cli.json("why", entity_id, "city")
    assert [(c["value"], c["status"], c["tier"]) for c in why["claims"]] == [
        ("Porto", "winning", "SIGNED"),
        ("Ghent", "standing", "SIGNED"),
    ]
    assert "lost to a later claim" in cli.text("why", entity_id, "city")


def test_merge_delete_split_and_their_undoing(cli, client, entity_type):
    client.define_schema(entity_type, {"email": "text"}, identity=[["email"]])
    a, b = (cli.store(entity_type, "email=ivo@example.com", "--key", key) for key in "ab")
    assert cli.json("duplicates", entity_type)["entity_ids"] == sorted([a, b])
    assert "1 group" in cli.text("duplicates", "--entity", a)
    assert cli.text("merge", a, b, "--reason", "Same").startswith(f"Merged {a} into {b}")
    for by in (["Ivo@example.com"], ["--by", "email=ivo@example.com"]):
        assert cli.json("lookup", *by, "--type", entity_type)["merged_ids"] == [a]
    assert "reason: Same" in cli.text("history", b)
    cli.text("unmerge", a)
    cli.text("delete", a)
    assert cli.json("get", a)["deleted"] is True
    assert cli.json("count", entity_type) == {"count": 1}
    assert "(deleted)" in cli.text("list", entity_type, "--include-deleted")
    assert "changes nothing" in cli.text("restore", a, "--observed-at", "2020-05-01")
    cli.text("restore", a)
    stray = stored(cli, entity_type, "phone=1", "--id", a)["observation_id"]
    assert cli.text("split", stray, "--id", b) == f"Moved 1 observation to {b}\n"
    assert ["phone" in cli.json("get", each)["fields"] for each in (a, b)] == [False, True]


def test_links_traversal_and_the_timeline(cli, entity_type):
    cli.text("schema", "define", entity_type, "--field", "due:date", "--indexed", "due")
    assert cli.json("schema", "show", entity_type)["fields"]["due"]["indexed"] is True
    a, b, c = (cli.store(entity_type, f"due=2020-05-0{day}", "--new") for day in (1, 2, 3))
    cli.text("link", a, "blocks", b, "weight:=2")
    cli.text("link", b, "blocks", c)
    edge = cli.json("links", b, "--direction", "incoming")
    assert [edge[key] for key in ("from", "kind", "to", "properties")] == (
        [a, "blocks", b, {"weight": 2}]
    )
    assert cli.json("traverse", a)["entities"][-1] == {"entity_id": c, "depth": 2}
    assert cli.text("traverse", a, "--depth", 1).endswith("2 entities, 1 link\n")
    cli.text("unlink", a, "blocks", b)
    assert cli.text("links", a) == "0 links\n"
    watched = cli.text("watch", "--entity", b, "--kind", "unlink", "--from=start", "--count=1")
    assert f"unlink blocks from {a}" in watched
    day = ("timeline", "--type", entity_type, "--since", "2020-05-02", "--until", "2020-05-02")
    assert cli.lines(*day) == [
        {"time": "2020-05-02", "entity_id": b, "entity_type": entity_type, "field": "due"}
    ]
    assert f"2020-05-02  due    {b}" in cli.text(*day)


def test_where_converts_by_the_schema_and_reads_untyped_text_both_ways(cli, client, entity_type):
    tags = {"type": "list", "element_type": "integer"}
    client.define_schema(entity_type, {"n": "integer", "signed in at": "timestamp", "tags": tags})
    cli.store(entity_type, "n=9", "x=5", "tags=7", "signed in at=2020-05-01T18:00Z", "--key=a")
    cli.store(entity_type, "n=10", "x:=5", "ok:=true", "r:=0.1", "--key=b")
    cli.store(entity_type, "n=100", "x=a in b, c", "ok=true", "--key=c")
    for condition, expected in [
        ("n>=10", "cb"),
        ("n < 9.5", "a"),
        ("n in 9, 100", "ca"),
        ("signed in at<=2020-05-01", "a"),
        ("tags contains 7", "a"),
        ("tags exists", "a"),
        ("tags missing", "cb"),
        ("x=5", "ba"),
        ("x in 5,6", "ba"),
        ("x!=5", "c"),
        ("x>4", "ba"),
        ("x:>4", "b"),
        ("x:=5", "b"),
        ('x:="5"', "a"),
        ("x=a in b, c", "c"),
        ('x in ["a in b, c"]', "c"),
        ("x contains in b", "c"),
        ("ok=true", "cb"),
        ("r=0.1", "b"),
    ]:
        found = cli.lines("list", entity_type, "--where", condition, "--sort", "-n")
        assert "".join(line["keys"][0] for line in found) == expected, condition
    assert cli.text("count", entity_type, "--where", "n>9", "--where", "n<100") == "1\n"


def test_a_source_is_stored_cited_and_fetched(cli, entity_type, tmp_path):
    file, copy = tmp_path / "note.txt", tmp_path / "copy.txt"
    file.write_text(entity_type)
    source_id = sha256(entity_type.encode()).hexdigest()
    store = ("store", entity_type, "n=1", "--source-file", file)
    assert "NO_IDENTITY" in cli.error(*store)
    cli.text(*store, "--new", "--dry-run")
    assert "SOURCE_NOT_FOUND" in cli.error("source", "learned", source_id)
    cli.text(*store, "--new", "--locator", "line 1")
    assert cli.json("source", "add", file)["source_id"] == source_id
    learned = cli.json("source", "learned", source_id)
    assert (learned["source"], learned["locator"]) == ("note.txt", "line 1")
    assert cli.json("source", "show", source_id) in cli.lines("source", "list")
    assert "note.txt, text/plain" in cli.text("source", "show", source_id)
    assert cli.text("source", "get", source_id) == entity_type
    cli.text("source", "get", source_id, "-o", copy)
    assert "FILE_EXISTS" in cli.error("source", "get", source_id, "-o", copy)
    cli.text("source", "get", source_id, "-o", copy, "--overwrite")
    assert copy.read_text() == entity_type


def test_imported_rows_cite_a_stored_file(cli, entity_type, tmp_path):
    file = tmp_path / "rows.csv"
    file.write_text(f"id,note\n1,{entity_type}\n2,other\n")
    source_id = cli.json("source", "add", file)["source_id"]
    options = ("import", file, "--type", entity_type, "--key-column", "id", "--source-id")
    assert "SOURCE_NOT_FOUND" in cli.error(*options, "0" * 64)
    cli.text(*options, source_id)
    assert [e["locator"] for e in cli.lines("source", "learned", source_id)] == ["row 2", "row 3"]


def test_users_text_never_reaches_the_terminal_as_escapes(cli, client, entity_type):
    source_id = client.upload_source(entity_type.encode(), name=ESCAPE).source_id
    a, b = (cli.store(entity_type, "x=1", "--key", key) for key in "ab")
    said = client.correct(a, {"x": ESCAPE}, reason=ESCAPE, source=ESCAPE).observation_id
    client.link(a, "knows", b, {ESCAPE: ESCAPE})
    for command in [
        ("history", a),
        ("observation", said),
        ("why", a, "x"),
        ("diff", a, 0),
        ("links", a),
        ("source", "show", source_id),
        ("source", "list"),
    ]:
        text = cli.text(*command)
        assert ("\x1b" in text, "\\x1b[2J[bold]" in text) == (False, True), command


def test_a_key_that_may_only_write_still_converts_by_the_schema(cli, client, entity_type):
    client.define_schema(entity_type, {"n": "integer"})
    cli.text("key", "create", entity_type, "--allow", f"write:{entity_type}")
    entity_id = cli.store(entity_type, "n=5", "--new", "--as", entity_type)
    assert client.get(entity_id).fields == {"n": 5}


def test_bad_input_is_named_and_changes_nothing(cli, client, entity_type, moved):
    known, unknown = moved[0]["entity_id"], f"{entity_type}_{'0' * 32}"
    stranger, naive = cli.store(f"{entity_type}_x", "n=1", "--new"), "2020-05-01T09:00"
    position = client.info().position
    for arguments, words in [
        (["correct", unknown, "n=1"], "ENTITY_NOT_FOUND"),
        (["correct", "nonsense", "n=1"], "not an entity's ID"),
        (["correct", known], "at least one field"),
        (["resolve", known, "city"], "--observation"),
        (["history", unknown], "ENTITY_NOT_FOUND"),
        (["retract", "0" * 40], "OBSERVATION_NOT_FOUND"),
        (["merge", known, known], "INVALID_MERGE"),
        (["merge", known, stranger], "INVALID_MERGE"),
        (["unlink", known, "knows", stranger], "LINK_NOT_FOUND"),
        (["traverse", known, "--depth", 9], "LIMIT_EXCEEDED"),
        (["get", known, "--known-at", naive], "no time zone"),
        (["get", known, "--known-at", "9" * 19], "whole number"),
        (["diff", known, naive], "no time zone"),
        (["changes", "--since", naive], "no time zone"),
        (["timeline", "--until", naive], "no time zone"),
        (["delete", known, "--observed-at", naive], "no time zone"),
        (["list", entity_type, "--where", f"at>{naive}"], "no time zone"),
        (["list", entity_type, "--where", "city"], "not a condition"),
        (["lookup"], "either an identifier"),
        (["source", "add", "absent.pdf"], "absent.pdf: No such file"),
    ]:
        assert words in cli.error(*arguments), arguments
    assert client.info().position == position
