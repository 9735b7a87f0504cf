"""The name and the encoding of an imported file."""

import pytest

pytestmark = pytest.mark.one_engine

NAMES = {"composed": "é.csv", "decomposed": "e\u0301.csv", "ascii locale": "\udcc3\udca9.csv"}


@pytest.fixture
def command(tmp_path, entity_type):
    def save(content, name="export.csv"):
        (tmp_path / name).write_bytes(content)
        return "import", tmp_path / name, "--type", entity_type, "--key-column", "id"

    return save


@pytest.mark.parametrize("spelling", NAMES)
def test_a_file_has_one_source_name_on_every_system(cli, client, command, entity_type, spelling):
    cli.text(*command(b"id\n1\n", NAMES[spelling]))
    [entity] = client.list(entity_type)
    assert entity.provenance["id"].source == "é.csv"


@pytest.mark.parametrize(
    ("encoding", "notes"),
    [
        ("ascii", []),
        ("utf-8-sig", []),
        ("utf-16", ["Read as UTF-16. --encoding chooses another."]),
    ],
)
def test_any_encoding_but_utf_8_is_reported(cli, command, encoding, notes):
    assert cli.json(*command("id\n1\n".encode(encoding)))["notes"] == notes


@pytest.mark.parametrize(
    ("name", "encoding"), [("Привет", "cp1251"), ("Wałęsa", "cp1250"), ("Müller", "mac_roman")]
)
def test_a_wrong_guess_is_not_silent_and_can_be_overruled(
    cli, client, command, entity_type, name, encoding
):
    arguments = command(f"id,name\n1,{name}\n".encode(encoding))
    assert "Read as Windows-1252. --encoding chooses" in cli.text(*arguments, "--dry-run")
    assert "Read as" not in cli.text(*arguments, "--encoding", encoding)
    assert [entity.fields["name"] for entity in client.list(entity_type)] == [name]


def test_a_memory_file_may_be_given_its_encoding(cli, space, tmp_path):
    path = tmp_path / "memory.jsonl"
    path.write_text('{"type": "entity", "name": "Wałęsa", "entityType": "person"}', "cp1250")
    cli.text("import", path, "--encoding", "cp1250")
    assert [entity.fields["name"] for entity in space.list("person")] == ["Wałęsa"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_schema_file_is_read_in_the_same_encodings(cli, client, entity_type, tmp_path, encoding):
    (tmp_path / "schema.json").write_text('{"description": "Café"}', encoding)
    cli.text("schema", "define", entity_type, "--file", tmp_path / "schema.json")
    assert client.schema(entity_type).description == "Café"
