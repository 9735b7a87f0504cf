"""A client that keeps its checkpoint notices a log that has done anything but grow."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from neotoma import NeotomaError, facts
from tests.proofs.owners import *  # noqa: F403


def test_each_checkpoint_extends_the_last_and_observations_are_proven(join):
    client, previous = join(), None
    for count in (0, 1, 0, 3, 4, 9):
        drafts = [facts("item", {"n": n}, key=f"{count}-{n}") for n in range(count)]
        results = client.write(drafts).results if drafts else []
        found = client.checkpoint()
        assert (found.previous, found.new_history) == (previous, False)
        assert found.checkpoint.position == client.info().position
        previous = found.checkpoint
    for result in results:
        assert client.prove(result.observation_id).observation == client.observation(
            result.observation_id
        )
    verification = client.verify()
    assert (verification.sound, verification.extends) == (True, previous)
    assert (verification.observations, verification.entities) == (17, 17)


@pytest.mark.one_engine
def test_a_restore_is_noticed_until_it_is_accepted(server, cli, tmp_path, monkeypatch):
    kept = ("--checkpoint-file", tmp_path / "kept.json")
    for name in ("NEOTOMA_ADDRESS", "NEOTOMA_DATA_DIR"):
        monkeypatch.setenv(name, server.env[name])
    cli.store("item", "n=1", "--key", "a")
    server.stop()
    shutil.copytree(server.data_dir, tmp_path / "backup")
    server.start()
    cli.store("item", "n=2", "--key", "a")
    assert "nothing to compare" in cli.text("checkpoint", *kept)
    before = kept[1].read_bytes()
    server.stop()
    shutil.rmtree(server.data_dir)
    shutil.copytree(tmp_path / "backup", server.data_dir)
    server.start()

    # Shorter than the kept one, then as long, then longer.
    for problem in ("rolled back", "rewritten", "rewritten"):
        assert problem in cli.error("checkpoint", *kept)
        outcome = cli.run("verify", *kept)
        assert outcome.status == 1
        assert outcome.out.startswith(f"The client found damage: The log was {problem}")
        assert kept[1].read_bytes() == before
        cli.store("item", "n=3", "--key", "a")

    assert cli.json("checkpoint", "--accept-new-history", *kept)["new_history"]
    assert [path.read_bytes() for path in tmp_path.glob("kept.json.old-*")] == [before]
    assert "The log extends" in cli.text("verify", *kept)


@pytest.mark.one_engine
def test_both_sides_name_an_edited_observation(server, cli, monkeypatch):
    for name in ("NEOTOMA_ADDRESS", "NEOTOMA_DATA_DIR"):
        monkeypatch.setenv(name, server.env[name])
    server.client().write([facts("item", {"n": n}, key=str(n)) for n in range(4)])
    [path] = [
        p
        for p in server.data_dir.iterdir()
        if p.suffix.startswith((".db", ".sqlite")) and "-" not in p.suffix
    ]
    with closing(sqlite3.connect(path)) as database, database:
        triggers = database.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'")
        for [name] in triggers.fetchall():
            database.execute(f"DROP TRIGGER {name}")
        first_body = "SELECT body FROM observations WHERE position = 1"
        database.execute(f"UPDATE observations SET body = ({first_body}) WHERE position = 3")
    outcome = cli.run("verify")
    assert outcome.status == 1
    assert [line.partition(":")[0] for line in outcome.out.splitlines()] == [
        "The server found damage at position 3",
        "The client found damage at position 3",
    ]
    assert "Position 3" in cli.error("export", server.data_dir / "all")
    assert not [*server.data_dir.glob("all"), *server.data_dir.glob(".*partial")]


@pytest.mark.one_engine
def test_a_file_that_is_not_this_logs_checkpoint_is_left_alone(client, owner, elsewhere, tmp_path):
    notes = tmp_path / "notes"
    notes.write_text("Mine.")
    files = {
        "is not a checkpoint": notes,
        "names instance": Path(elsewhere.checkpoint().file),
        "of the space 'default'": Path(client.checkpoint(tmp_path / "default").file),
    }
    for problem, file in files.items():
        before = file.read_bytes()
        with pytest.raises(NeotomaError, match=problem):
            owner.checkpoint(file, accept_new_history=True)
        assert file.read_bytes() == before
