"""`neotoma import`, against a server."""

import json
import subprocess
from datetime import date
from decimal import Decimal
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from neotoma import NeotomaError, facts
from neotoma._importers import files, loader
from neotoma._importers.backlog import news
from tests.harness.programs import INSTALLED


@pytest.fixture
def command(tmp_path, entity_type, monkeypatch):
    """Saves a file, and gives the arguments that import it in batches of two rows."""
    monkeypatch.setattr(loader, "BATCH_ROWS", 2)

    def save(text, key_column="id"):
        path = tmp_path / "export.csv"
        path.write_text(text)
        key = ("--key-column", key_column) if key_column else ()
        return ("import", path, "--type", entity_type, *key)

    return save


def test_each_claim_is_traceable_and_a_second_import_adds_nothing(cli, command, entity_type):
    arguments = command("site,id,gate,zip\naa,F1,A1,007\nbb,F1,B2,\n\n,F2,C3,\n")
    first = cli.json(*arguments, "--source-column", "site")
    assert (first["rows"], first["observations_added"], first["entities_created"]) == (3, 3, 2)
    flights = {line["keys"][0]: line for line in cli.lines("list", entity_type)}
    assert flights["F1"]["fields"] == {"id": "F1", "gate": "B2", "zip": "007"}
    claims = [*flights["F1"]["conflicts"]["gate"], flights["F2"]["provenance"]["gate"]]
    assert [(claim["source"], claim["locator"]) for claim in claims] == [
        ("bb", "row 3"),
        ("aa", "row 2"),
        ("export.csv", "row 5"),
    ]
    again = cli.text(*arguments, "--source-column", "site")
    assert again == "Nothing new: 3 rows imported before.\n"
    assert cli.json("info")["position"] == first["position"]


@pytest.mark.one_engine
def test_cells_are_converted_exactly_by_the_schema(cli, client, command, entity_type):
    client.define_schema(entity_type, {"n": "integer", "price": "decimal"}, identity=[["n"]])
    cli.text(*command("n,price\n9007199254740993,19.90\n", key_column=None))
    [snapshot] = client.list(entity_type)
    assert repr(snapshot.fields) == repr({"n": 9007199254740993, "price": Decimal("19.90")})


def test_a_file_with_bad_rows_stores_nothing_and_names_each(cli, client, command, entity_type):
    client.define_schema(entity_type, {"age": {"type": "integer", "minimum": 0}})
    arguments = command("id,Age\na,1\nb,2\nc,-3\nd,old\n,5\ne,6,7\n")
    error = cli.error(*arguments)
    assert "4 problems, so nothing was stored" in error
    assert [line.partition(":")[0].strip() for line in error.splitlines()[1:-2]] == [
        "row 4, column 'Age'",
        "row 5, column 'Age'",
        "row 6, column 'id'",
        "row 7",
    ]
    assert cli.lines("list", entity_type) == []
    assert "SOURCE_NOT_FOUND" in cli.error(
        "source", "show", sha256(arguments[1].read_bytes()).hexdigest()
    )


def test_a_required_field_may_come_from_an_earlier_row(cli, client, command, entity_type):
    client.define_schema(entity_type, {"name": {"required": True}})
    rows = "id,name,city\na,Ivo,\nb,Una,\na,,Ghent\n"
    assert "row 5, column 'name'" in cli.error(*command(rows + "c,,Porto\n"))
    assert cli.json(*command(rows))["observations_added"] == 3
    assert cli.json(*command("id,city\nb,Porto\n"))["observations_added"] == 1


def test_an_interrupted_import_is_completed_by_the_next(
    cli, client, command, entity_type, monkeypatch
):
    arguments = command("id,status\na,open\na,closed\na,open\nb,open\nc,open\n")
    send = loader._Load._send

    def lose_the_second_reply(run, placed):
        reply = send(run, placed)
        if placed[0] == "row 4":
            raise NeotomaError("UNAVAILABLE", "UNREACHABLE", "Gone.")
        return reply

    with monkeypatch.context() as patch:
        patch.setattr(loader._Load, "_send", lose_the_second_reply)
        assert "stopped at row 4. Run it again" in cli.error(*arguments)
    report = cli.json(*arguments)
    assert (report["already_imported"], report["observations_added"]) == (4, 1)
    assert locators(client, entity_type) == [f"row {number}" for number in range(2, 7)]


def locators(client, entity_type):
    entries = client.changes(types=[entity_type], kinds=["facts"])
    return [entry.provenance.locator for entry in entries]


def test_a_grown_export_adds_only_its_new_and_changed_rows(cli, client, command, entity_type):
    first = "id,n\na,1\nb,2\nc,3\n"
    cli.text(*command(first))
    cli.text(*command("N;ID\n4;d\n3;c\n20;b\n1;a\n"))
    assert locators(client, entity_type)[3:] == ["row 2", "row 4"]
    assert cli.json(*command(first))["observations_added"] == 1
    values = {each.keys[0]: each.fields["n"] for each in client.list(entity_type)}
    assert values == {"a": "1", "b": "2", "c": "3", "d": "4"}
    assert cli.json(*command(first), "--source", "another")["observations_added"] == 3


ROWS = st.lists(st.dictionaries(st.sampled_from("xy"), st.integers(0, 2), min_size=1), max_size=6)


@given(ROWS, ROWS, st.integers(0, 6))
def test_any_import_ends_at_the_files_values_and_is_then_complete(earlier, rows, stored_count):
    def to_add(logged):
        both = ([facts("thing", row).observation for row in each] for each in (logged, rows))
        return [rows[at] for at in sorted(news(*both))]

    def values(history):
        return {name: value for row in history for name, value in row.items()}

    interrupted = earlier + to_add(earlier)[:stored_count]
    finished = interrupted + to_add(interrupted)
    assert values(finished) == values(earlier) | values(rows)
    assert all(finished.count(row) >= rows.count(row) for row in rows)
    assert to_add(finished) == []


@pytest.mark.one_engine
def test_more_sources_than_are_queried_one_by_one(cli, command, monkeypatch):
    monkeypatch.setattr(loader, "_MAX_SOURCES_QUERIED", 1)
    cli.text(*command("site,id\naa,1\nbb,1\n"), "--source-column", "site")
    report = cli.json(*command("site,id\ncc,1\naa,1\nbb,1\n"), "--source-column", "site")
    assert report["observations_added"] == 1


def test_what_was_retracted_or_erased_does_not_come_back(cli, client, command, entity_type):
    arguments = command("id,n\na,1\nb,2\n")
    cli.text(*arguments)
    retracted, erased = client.changes(types=[entity_type])
    client.retract(retracted.observation_id)
    cli.text("erase", erased.entity_id, "--yes")
    assert "Left out 1 row about erased entities" in cli.text(*arguments)
    assert [each.fields for each in client.list(entity_type) if each.fields] == []
    assert cli.json(*arguments, "--include-erased")["observations_added"] == 1
    assert client.get(erased.entity_id).fields["n"] == "2"


def test_an_erasure_keeps_the_file_out_but_not_its_other_rows(cli, client, command, entity_type):
    first, grown = f"id\n{entity_type}\nb\n", f"id\n{entity_type}\nb\nc\n"
    cli.text(*command(first))
    erased, _ = client.changes(types=[entity_type])
    cli.text("erase", erased.entity_id, "--with-sources", "--yes")
    for text, options, left_out in ((grown, (), 1), (first, ("--include-erased",), 0)):
        report, source_id = cli.json(*command(text), *options), sha256(text.encode()).hexdigest()
        assert (report["observations_added"], report["left_out_as_erased"]) == (1, left_out)
        assert (report["source_id"], report["sources_left_out"]) == (None, [source_id])
        assert "SOURCE_" in cli.error("source", "show", source_id)
    assert client.count(entity_type) == 3


def test_a_row_about_a_merged_entity_is_added_once(cli, client, command, entity_type):
    cli.text(*command("id,n\na,1\nb,1\n"))
    member, survivor = client.changes(types=[entity_type])
    client.merge(member.entity_id, survivor.entity_id)
    arguments = command("id,n\na,2\nb,1\n")
    assert [cli.json(*arguments)["observations_added"] for _ in range(2)] == [1, 0]
    assert client.get(survivor.entity_id).fields["n"] == "2"


@pytest.mark.one_engine
def test_a_key_that_may_only_write_repeats_nothing(cli, command, entity_type):
    cli.text("key", "create", entity_type, "--allow", f"write:{entity_type}")
    arguments = (*command("id\na\nb\nc\n"), "--as", entity_type)
    assert [cli.json(*arguments)["observations_added"] for _ in range(2)] == [3, 0]
    assert "NOT_GRANTED" in cli.error(*arguments, "--type", "task", "--dry-run")


@pytest.mark.one_engine
def test_the_file_is_kept_unless_that_is_declined(
    cli, client, command, entity_type, tmp_path, monkeypatch
):
    text = "id\r\nkept\r\n"
    source_id = cli.json(*command(text))["source_id"]
    client.download_source(source_id, tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == text.encode()
    assert [entry["locator"] for entry in cli.lines("source", "learned", source_id)] == ["row 2"]
    monkeypatch.setattr(files, "MAX_SOURCE_BYTES", 5)
    arguments = command("id\nnot kept\n")
    assert "--no-keep-file" in cli.error(*arguments)
    report = cli.json(*arguments, "--no-keep-file")
    assert list(client.changes(types=[entity_type]))[-1].provenance.source_id is None
    assert (report["observations_added"], report["source_id"]) == (1, None)


@pytest.mark.one_engine
def test_a_schema_is_proposed_and_defined_only_when_accepted(cli, client, command, entity_type):
    arguments = command("id,Zip,Seats,Due\n1,007,3,25/04/2026\n")
    assert "id:text, zip:text, seats:integer, due:date" in cli.text(*arguments, "--dry-run")
    cli.text(*arguments, "--accept-schema", "--dry-run")
    assert "--date-order" in cli.error(*command("id,due\n1,03/04/2026\n"), "--accept-schema")
    assert client.field_settings(entity_type) == {}
    cli.text(*command("id,Zip,Seats,Due\n1,007,3,25/04/2026\n"), "--accept-schema")
    [snapshot] = client.list(entity_type)
    assert snapshot.fields == {"id": "1", "zip": "007", "seats": 3, "due": date(2026, 4, 25)}
    assert client.field_settings(entity_type)["seats"] == {"type": "integer"}


@pytest.mark.one_engine
def test_standard_input_is_recognised_by_its_content(shared_server, client, entity_type):
    command = [INSTALLED / "neotoma", "import", "-", "--type", entity_type, "--key-column", "id"]
    lines = b'{"id": 1, "n": 9007199254740993}\n\n{"id": 2, "n": 19.90}\n'
    printed = subprocess.check_output([*command, "--json"], input=lines, env=shared_server.env)
    assert json.loads(printed)["source_id"] == sha256(lines).hexdigest()
    assert locators(client, entity_type) == ["line 1", "line 3"]
    numbers = sorted(str(each.fields["n"]) for each in client.list(entity_type))
    assert numbers == ["19.90", "9007199254740993"]


@pytest.mark.one_engine
def test_batches_are_bounded_by_bytes(cli, command, monkeypatch):
    monkeypatch.setattr(loader, "BATCH_ROWS", 500)
    rows = "".join(f"{number},{'x' * 800_000}\n" for number in range(5))
    assert cli.json(*command("id,body\n" + rows))["observations_added"] == 5


@pytest.mark.one_engine
def test_a_dry_run_stores_nothing(cli, command, entity_type):
    assert "would add 1 observation" in cli.text(*command("id\na\n"), "--dry-run")
    assert cli.lines("list", entity_type) == []


@pytest.mark.one_engine
def test_mistaken_options_say_what_to_do(cli, command, entity_type, tmp_path):
    assert "--key-column" in cli.error(*command("id,n\na,1\n", key_column=None))
    assert "no column 'idd'" in cli.error(*command("id,n\na,1\n", key_column="idd"))
    assert "not a zone" in cli.error(*command("id\na\n"), "--timezone", "Mars/Tharsis")
    assert "No such file" in cli.error("import", tmp_path / "absent.csv", "--type", entity_type)
    assert "needs --type" in cli.error(*command("id\na\n")[:2])
    assert "--sheet: The file is read as csv" in cli.error(*command("id\na\n"), "--sheet", "May")
    assert "COLUMN=FIELD" in cli.error(*command("id\na\n"), "--map", "id")
    assert "not an entity type" in cli.error(*command("id\na\n"), "--type", "No Type", "--dry-run")
