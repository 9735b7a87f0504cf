import pytest

from tests.cli.conftest import cli  # noqa: F401


@pytest.fixture
def space(client, entity_type, shared_server, monkeypatch):
    """The client of an empty space, which `cli` then uses too."""
    client.create_space(entity_type)
    monkeypatch.setenv("NEOTOMA_SPACE", entity_type)
    with type(client)(
        client.session.address, data_dir=shared_server.env["NEOTOMA_DATA_DIR"], space=entity_type
    ) as own:
        yield own


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Saves a file in the current folder, under a name that a shell needs quoted."""
    monkeypatch.chdir(tmp_path)

    def save(content, name="Ann's $export.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return save
