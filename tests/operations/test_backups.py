"""Backup, restore and copy."""

import shutil
import sqlite3
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psycopg
import pytest

from neotoma import Client, facts
from neotoma.keys import Key, postgres_mark
from neotoma_server.core.errors import StartupError
from neotoma_server.maintenance import backups
from neotoma_server.store import transfer
from tests.fixtures import story
from tests.harness.server import Server, ServerExitedError
from tests.operations.commands import events_of, paused, run, shown_by
from tests.proofs.vandal import assert_sound, vandal_of
from tests.server.spaces import new_space


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("original")) as server:
        story.tell(server.client())
        server.agent("reader", "read:contact")
        with new_space(server, "busy"):
            yield server


@pytest.fixture(scope="module")
def made(original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("backups") / "monday"
    run("backup", folder, "--data-dir", original.data_dir)
    return folder


@pytest.fixture
def backup(made, tmp_path):
    return shutil.copytree(made, tmp_path / "it's a backup")


@pytest.fixture
def stopped(made, tmp_path):
    """A data folder that no server is using."""
    return shutil.copytree(made, tmp_path / "data")


@pytest.fixture
def empty_url(postgres):
    url = postgres.create_database()
    yield url
    postgres.drop_database(url)


def files_in(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def assert_private(folder):
    for path in (folder, *folder.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path


def change(folder, statement):
    with closing(sqlite3.connect(folder / "neotoma.db", isolation_level=None)) as database:
        database.execute(statement)


def tables_at(url):
    with psycopg.connect(url) as connection:
        return connection.execute("SELECT * FROM pg_tables WHERE schemaname = 'public'").fetchall()


@contextmanager
def writes_going_on(server):
    """Gives the position that had been acknowledged before the block."""
    is_over = threading.Event()

    def write():
        return client.write([facts("memo", {"n": n}, new=True) for n in range(3)]).position

    def keep_writing():
        for _ in range(300):
            if not is_over.wait(0.005):
                write()

    with (
        Client(server.address, space="busy", data_dir=server.data_dir) as client,
        ThreadPoolExecutor() as pool,
    ):
        position, writing = write(), pool.submit(keep_writing)
        try:
            yield position
        finally:
            is_over.set()
        writing.result()


def test_a_backup_of_a_busy_server_restores_to_one_moment_of_it(original, tmp_path):
    with writes_going_on(original) as acknowledged:
        run("backup", tmp_path / "new" / "backup", "--data-dir", original.data_dir)
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["backup"]
    assert_private(tmp_path / "new" / "backup")

    output = run("restore", tmp_path / "new" / "backup", "--data-dir", tmp_path / "data")

    assert "verified the space busy" in output
    assert_private(tmp_path / "data")
    with Server(tmp_path) as restored:
        assert shown_by(restored) == shown_by(original)
        assert assert_sound(restored, "busy").size >= acknowledged
        assert restored.client("reader").count("contact") == 1


def test_backup_refuses_what_would_be_of_no_use(stopped, backup, tmp_path, monkeypatch):
    before = files_in(backup)
    with pytest.raises(StartupError, match="exists already"):
        run("backup", backup, "--data-dir", stopped)
    assert files_in(backup) == before
    with pytest.raises(StartupError, match="Cannot use"):
        run("backup", backup / "neotoma.db" / "inside", "--data-dir", stopped)
    (stopped / "instance.pem").unlink()
    Key.generate().save(stopped / "instance.pem")
    with pytest.raises(StartupError, match="not the database's key"):
        run("backup", tmp_path / "out" / "backup", "--data-dir", stopped)
    assert not list((tmp_path / "out").iterdir())
    monkeypatch.setenv("NEOTOMA_DATABASE_URL", "postgresql:///never-dialled")
    with pytest.raises(StartupError, match="pg_dump"):
        run("backup", tmp_path / "other", "--data-dir", stopped)


def test_restore_replaces_an_instance_only_if_asked_and_stopped_and_keeps_it(
    original, backup, tmp_path
):
    with Server(tmp_path) as other:
        memo = other.client().store("memo", {"text": "mine"}, key="mine").entity_id
        with pytest.raises(StartupError, match="Stop it"):
            run("restore", backup, "--data-dir", other.data_dir, "--replace")
        other.kill()  # Its last write is in the WAL alone.
        before = files_in(other.data_dir)
        with pytest.raises(StartupError, match="--replace"):
            run("restore", backup, "--data-dir", other.data_dir)
        assert files_in(other.data_dir) == before

        output = run("restore", backup, "--data-dir", other.data_dir, "--replace")

    (aside,) = other.data_dir.glob("replaced-*")
    assert str(aside) in output
    shutil.copytree(aside, tmp_path / "undone" / "data")
    with Server(tmp_path) as restored, Server(tmp_path / "undone") as undone:
        assert shown_by(restored) == shown_by(original)
        assert undone.client().get(memo).fields == {"text": "mine"}


def reseal(backup):
    """As if the backup had been made so."""
    names = ("neotoma.db", "instance.pem")
    lines = [f"{backups.checksum(backup / name)}  {name}\n" for name in names]
    (backup / "SHA256SUMS").write_text("".join(lines))


FAULTS = {
    "neotoma.db has changed": lambda b: (b / "neotoma.db").write_bytes(b"SQLite format 3"),
    "owner.pem has changed": lambda b: (b / "keys/owner.pem").write_text(""),
    "instance.pem: No such file": lambda b: (b / "instance.pem").unlink(),
    "it has no SHA256SUMS": lambda b: (b / "SHA256SUMS").unlink(),
    "SHA256SUMS is damaged": lambda b: (b / "SHA256SUMS").write_text(f"{'0' * 64}  ../other\n"),
    "newer than this server": lambda b: (
        change(b, "UPDATE alembic_version SET version_num = '9999'"),
        reseal(b),
    ),
    "was damaged when it was backed up, at firm_": lambda b: (
        change(b, "UPDATE entities SET state = x'00' WHERE entity_type = 'firm'"),
        reseal(b),
    ),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_backup_replaces_nothing(backup, stopped, cause):
    FAULTS[cause](backup)
    before = files_in(stopped)
    with pytest.raises(StartupError, match=cause):
        run("restore", backup, "--data-dir", stopped, "--replace")
    assert files_in(stopped) == before


def test_no_server_starts_on_half_of_a_restore(original, backup, stopped, tmp_path, monkeypatch):
    def interrupt(_folder):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(StartupError, match="No space"):
        patch.setattr(backups, "sync_tree", lambda f: "replaced-" in f.name and interrupt(f))
        run("restore", backup, "--data-dir", stopped, "--replace")
    assert not (stopped / "neotoma.db").exists()
    with pytest.raises(ServerExitedError, match="was cut off"), Server(tmp_path):
        pass
    run("restore", backup, "--data-dir", stopped, "--replace")
    with Server(tmp_path) as server:
        assert shown_by(server) == shown_by(original)


def test_copy_and_then_pg_dump_keep_every_row(
    original, stopped, postgres, empty_url, tmp_path, monkeypatch
):
    monkeypatch.setattr(transfer, "BYTES_PER_COPY", 20_000)
    assert "Do not serve it again" in run("copy", "--to", empty_url, "--data-dir", stopped)
    assert postgres_mark(stopped).exists()
    with pytest.raises(StartupError, match="has an instance in it"):
        run("copy", "--to", empty_url, "--data-dir", stopped)

    dumped = Server(tmp_path, postgres.copy_database(empty_url))
    with vandal_of(Server(tmp_path)) as sqlite, vandal_of(dumped) as moved:
        assert moved.everything() == sqlite.everything()
    with dumped:
        assert shown_by(dumped) == shown_by(original)
        events, client = events_of(original.client()), dumped.client()
        assert events_of(client, events[20].cursor) == events[21:]
        assert client.store("memo", {"text": "on"}, key="on").position == events[-1].position + 1
        assert_sound(dumped)
    with (
        psycopg.connect(dumped.database_url) as connection,
        pytest.raises(psycopg.Error, match="append-only"),
    ):
        connection.execute("DELETE FROM writes")


def test_copy_beside_a_server_is_only_a_rehearsal(original, empty_url, tmp_path):
    with pytest.raises(StartupError, match="Stop it first"):
        run("copy", "--to", empty_url, "--data-dir", original.data_dir)
    with writes_going_on(original) as acknowledged:
        output = run("copy", "--to", empty_url, "--data-dir", original.data_dir, "--rehearse")
    assert "lacks whatever has been written since" in output
    assert not postgres_mark(original.data_dir).exists()
    shutil.copytree(
        original.data_dir, tmp_path / "data", ignore=shutil.ignore_patterns("neotoma.*")
    )
    with Server(tmp_path, empty_url) as rehearsal:
        assert assert_sound(rehearsal, "busy").size >= acknowledged


def test_a_copy_that_is_cut_off_or_refused_leaves_postgres_empty(stopped, empty_url):
    with paused("Copying writes", "copy", "--to", empty_url, "--data-dir", stopped) as process:
        assert process.stdout.readline().startswith("Copying writes")
        with pytest.raises(StartupError, match="Wait for it to end"):
            run("rebuild", "--data-dir", stopped)
        process.kill()
    assert not tables_at(empty_url)
    change(stopped, "UPDATE sources SET size_bytes = 'secret'")
    with pytest.raises(StartupError, match="did not take sources") as refusal:
        run("copy", "--to", empty_url, "--data-dir", stopped)
    assert "secret" not in str(refusal.value) and not tables_at(empty_url)
    with pytest.raises(StartupError, match="does not exist"):
        run("copy", "--to", f"{empty_url}_typo", "--data-dir", stopped)
