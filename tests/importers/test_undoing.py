"""The command that an import prints reverts what it wrote, and nothing else."""

import pytest

from neotoma._importers import loader
from tests.importers.shell import commands_in

TABLE = "id,site,n\na,x,1\nb,y,2\nc,x,3\n"
PARTS = ("--type", "part", "--key-column", "id", "--accept-schema")


def undo(cli, line):
    """Returns how many observations each of its commands reverted."""
    return [cli.json(*words, "--yes")["observation_count"] for words in commands_in(line)]


def test_a_reverted_import_can_be_made_again(cli, space, saved):
    arguments = ("import", saved(TABLE), *PARTS)
    for _ in range(3):
        *_, last = cli.text(*arguments).splitlines()
        assert sorted(each.fields["n"] for each in space.list("part")) == [1, 2, 3]
        assert cli.json(*arguments)["revert_command"] is None
        assert undo(cli, last.removeprefix("To undo it: ")) == [4]
        assert (space.count("part"), space.field_settings("part")) == (0, {})


def test_only_what_a_later_import_added_is_reverted(cli, space, saved):
    cli.text("import", saved(TABLE), *PARTS)
    arguments = ("import", saved(TABLE.replace(",1", ",7") + "d,y,4\n"), *PARTS, "--no-keep-file")
    assert cli.json(*arguments, "--dry-run")["revert_command"] is None
    assert undo(cli, cli.json(*arguments)["revert_command"]) == [2]
    assert sorted(each.fields["n"] for each in space.list("part")) == [1, 2, 3]
    assert cli.json(*arguments)["observations_added"] == 2


@pytest.mark.one_engine
@pytest.mark.parametrize(
    ("options", "reverted"),
    [((), [4]), (("--no-keep-file", "--source-column", "site"), [1, 2, 1])],
)
def test_what_the_key_wrote_meanwhile_stays(cli, space, saved, monkeypatch, options, reverted):
    send = loader._Load._send

    def write_around(run, placed):
        space.store("part", new=True, source="x")
        return send(run, placed)

    monkeypatch.setattr(loader, "BATCH_ROWS", 2)
    monkeypatch.setattr(loader._Load, "_send", write_around)
    line = cli.json("import", saved(TABLE), *PARTS, *options)["revert_command"]
    space.store("part", new=True, source="x")
    assert undo(cli, line) == reverted
    assert [each.fields for each in space.list("part")] == [{}] * 3


@pytest.mark.one_engine
def test_an_import_says_when_a_revert_may_leave_it_without_effect(cli, space, saved, entity_type):
    cli.text("key", "create", entity_type, "--allow", "write:part")
    arguments = ("import", saved(TABLE), "--type", "part", "--key-rows", "--as", entity_type)
    assert undo(cli, cli.json(*arguments)["revert_command"]) == [3]
    assert "If that import has been reverted, give another --source" in cli.text(*arguments)
    cli.text(*arguments, "--source", "again")
    assert space.count("part") == 3
    cli.text("revert", "--writer", entity_type, "--ongoing", "--yes")
    assert "covered by an ongoing revert: 3" in cli.text(*arguments, "--source", "third")
