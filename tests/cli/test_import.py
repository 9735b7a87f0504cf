"""`neotoma import`, against a server."""

from decimal import Decimal

import pytest

from neotoma import Client, NeotomaError
from neotoma.importers import load


@pytest.fixture
def command(tmp_path, entity_type, monkeypatch):
    """Saves a file, and gives the arguments that import it in batches of two rows."""
    monkeypatch.setattr(load, "BATCH_ROWS", 2)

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


def test_cells_are_converted_exactly_by_the_schema(cli, client, command, entity_type):
    client.define_schema(entity_type, {"n": "integer", "price": "decimal"}, identity=[["n"]])
    cli.text(*command("n,price\n9007199254740993,19.90\n", key_column=None))
    [snapshot] = client.list(entity_type)
    assert repr(snapshot.fields) == repr({"n": 9007199254740993, "price": Decimal("19.90")})


def test_a_file_with_bad_rows_stores_nothing_and_names_each(cli, client, command, entity_type):
    client.define_schema(entity_type, {"age": {"type": "integer", "minimum": 0}})
    error = cli.error(*command("id,Age\na,1\nb,2\nc,-3\nd,old\n,5\ne,6,7\n"))
    assert "4 problems, so nothing was stored" in error
    assert [line.partition(":")[0].strip() for line in error.splitlines()[1:]] == [
        "row 4, column 'Age'",
        "row 5, column 'Age'",
        "row 6, column 'id'",
        "row 7",
    ]
    assert cli.lines("list", entity_type) == []


def test_a_required_field_may_come_from_an_earlier_row(cli, client, command, entity_type):
    client.define_schema(entity_type, {"name": {"required": True}})
    rows = "id,name,city\na,Ivo,\nb,Una,\na,,Ghent\n"
    assert "row 5, column 'name'" in cli.error(*command(rows + "c,,Porto\n"))
    assert cli.json(*command(rows))["observations_added"] == 3


def test_an_interrupted_import_is_completed_by_the_next(cli, command, monkeypatch):
    arguments = command("id\na\nb\nc\n")
    write = Client.write

    def fail_on_the_last_batch(client, drafts, **options):
        if len(drafts) == 1 and not options.get("dry_run"):
            raise NeotomaError("UNAVAILABLE", "UNREACHABLE", "Gone.")
        return write(client, drafts, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Client, "write", fail_on_the_last_batch)
        assert "The rows before row 4 are stored" in cli.error(*arguments)
    report = cli.json(*arguments)
    assert (report["already_imported"], report["observations_added"]) == (2, 1)


def test_batches_are_bounded_by_bytes(cli, command, monkeypatch):
    monkeypatch.setattr(load, "BATCH_ROWS", 500)
    rows = "".join(f"{number},{'x' * 800_000}\n" for number in range(5))
    assert cli.json(*command("id,body\n" + rows))["observations_added"] == 5


def test_a_dry_run_stores_nothing(cli, command, entity_type):
    assert "would add 1 observation" in cli.text(*command("id\na\n"), "--dry-run")
    assert cli.lines("list", entity_type) == []


def test_mistaken_options_say_what_to_do(cli, command, entity_type, tmp_path):
    assert "--key-column" in cli.error(*command("id,n\na,1\n", key_column=None))
    assert "no column 'idd'" in cli.error(*command("id,n\na,1\n", key_column="idd"))
    assert "not a zone" in cli.error(*command("id\na\n"), "--timezone", "Mars/Tharsis")
    assert "No such file" in cli.error("import", tmp_path / "absent.csv", "--type", entity_type)
