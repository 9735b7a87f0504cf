"""Archives: what goes out comes in again, and nothing else does."""

import gzip
import io
import os
import sys
from decimal import Decimal
from functools import reduce
from threading import Thread

import pytest

from neotoma import Client, Draft, Key, NeotomaError, check_archive, facts
from neotoma.v1.archive_service_pb2 import ArchivePart
from neotoma.v1.observation_pb2 import Observation
from tests.proofs.owners import *  # noqa: F403
from tests.proofs.owners import new_space_of
from tests.proofs.part_files import file_of, flipped, parts_of


def fill(client):
    source_id = client.upload_source(b"ledger " * 200_000, name="ledger.txt").source_id
    client.upload_source(b"")
    ada = client.store("contact", {"email": "ada@example.com", "city": "Ghent"}).entity_id
    client.store("contact", {"email": "ada@example.com", "city": "Porto"}, source="crm")
    bills = client.write(
        [facts("bill", {"total": Decimal("19.90")}, key=k, source_id=source_id) for k in "abc"]
    ).results
    client.link(bills[0].entity_id, "owed_by", ada)
    client.merge(bills[1].entity_id, bills[0].entity_id)
    client.delete(bills[2].entity_id)
    return ada, source_id


def erase(client, *, entity_id="", source_id=""):
    entity_type = entity_id.rpartition("_")[0] or "bill"
    erasure = {"entity_id": entity_id or None, "erase": {"source_id": source_id}}
    client.write([Draft(Observation(entity_type=entity_type, **erasure))])


def archive_of(client, **options):
    client.export_archive(file := io.BytesIO(), **options)
    return file.getvalue()


def test_an_archive_gives_the_same_state_on_the_other_engine(
    join, connect, space, engine, _shared_server_on, tmp_path
):
    client, file = join(), tmp_path / "all"
    ada, source_id = fill(client)
    exported = client.export_archive(file)
    assert file.stat().st_mode & 0o777 == 0o600
    assert exported == check_archive(file, client.info().public_key)

    target = _shared_server_on("postgres" if engine == "sqlite" else "sqlite")
    new_space_of(target, space).close()
    there = connect(target.address, space=space, data_dir=target.data_dir)
    imported = there.import_archive(file)
    assert (imported.observations_added, imported.sources_stored) == (client.info().position, 2)
    assert there.digest() == client.digest()
    assert there.get(ada) == client.get(ada)
    assert there.source(source_id).name == "ledger.txt"
    assert there.verify().sound
    assert there.import_archive(file).observations_added == 0


def test_an_export_is_of_one_moment_while_writes_go_on(owner, elsewhere):
    # More than one reply's worth, so that the server is still reading when the writes come.
    owner.write([facts("item", {"n": n}, key=str(n)) for n in range(1000)])
    owner.store("item", {"n": -1}, key="0")
    before = owner.digest()
    content = archive_of(owner, on_progress=lambda *_: owner.store("item", {"n": -2}, key="0"))
    assert owner.digest() != before

    def interrupt(stage, *_):
        if stage == "import":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        elsewhere.import_archive(io.BytesIO(content), on_progress=interrupt)
    assert elsewhere.info().position == 1000
    assert elsewhere.import_archive(io.BytesIO(content)).observations_added == 1
    assert elsewhere.digest() == before


@pytest.mark.one_engine
def test_a_truncated_altered_or_newer_archive_stores_nothing(owner, elsewhere):
    _, source_id = fill(owner)
    content = archive_of(owner)
    parts = parts_of(content)
    named = next(n for n, part in enumerate(parts) if part.source.source_id == source_id)

    def changed(number, change):
        copy = parts_of(content)
        change(copy[number])
        return file_of(copy)

    def with_body(change):
        def apply(part):
            bodies = part.write.accepted.write.observations
            bodies[1] = change(bodies[1])

        return changed(4, apply)

    def setting(number, path, value):
        *parents, name = path.split(".")
        return changed(number, lambda p: setattr(reduce(getattr, parents, p), name, value))

    cases = [
        *(("truncated", content[:size]) for size in (5, 18, 25, len(content) // 2, -9, -1)),
        ("truncated", file_of(parts[:-1])),
        ("is empty", b""),
        ("not an archive", b"name,city\n"),
        ("as by an editor", content.replace(b"\n", b"\r\n")),
        ("cannot be decoded", flipped(content, -6)),
        ("cannot be decoded", content + b"more"),
        ("cannot be decoded", b"neotoma-archive/1\n" + gzip.compress(b"\xff" * 9)),
        ("format 2.*Upgrade", content.replace(b"/1\n", b"/2\n", 1)),
        ("format 2.*Upgrade", setting(0, "start.format_version", 2)),
        ("names instance", setting(0, "start.instance_key", Key.generate().public_key)),
        ("checkpoint does not match", setting(0, "start.checkpoint.signature", bytes(64))),
        ("Position 5: .* signed hash", with_body(flipped)),
        ("Position 5: .* nothing erased it", with_body(lambda _: b"")),
        ("Position 2: .* writer's signature", setting(2, "write.accepted.write.signature", b"")),
        ("Position 2: .* origin's signature", setting(2, "write.accepted.receipt.signature", b"")),
        ("Position 2: A write is missing", file_of(parts[:2] + parts[3:])),
        ("Position 2: A write is missing", file_of([*parts[:2], parts[3], parts[2], *parts[4:]])),
        ("Position 9: A write is missing", file_of(parts[:7] + parts[8:])),
        ("Position 4: .* it lists", changed(4, lambda part: part.write.indexes.pop())),
        ("moved or replaced", changed(4, lambda part: part.write.indexes.reverse())),
        ("moved or replaced", setting(2, "write.recorded_at.seconds", 1)),
        (f"Source {source_id}: .* content", setting(named + 2, "content", b"other")),
        ("renamed", setting(named, "source.name", "other.txt")),
        ("left out", file_of(parts[:named] + parts[named + 3 :])),
        ("end of the archive", setting(-1, "end.sources_hash", bytes(32))),
        ("out of place", file_of([*parts, parts[1]])),
        ("unknown", file_of([parts[0], ArchivePart(), *parts[1:]])),
    ]
    for cause, bad in cases:
        with pytest.raises(NeotomaError, match=cause):
            elsewhere.import_archive(io.BytesIO(bad))
    with pytest.raises(NeotomaError, match="names instance"):
        elsewhere.import_archive(io.BytesIO(content), public_key=elsewhere.info().public_key)
    assert (elsewhere.info().position, list(elsewhere.sources())) == (0, [])
    assert elsewhere.import_archive(io.BytesIO(file_of(parts))).observations_added == 9


@pytest.mark.one_engine
def test_what_was_erased_does_not_come_back(owner, elsewhere):
    ada, source_id = fill(owner)
    older = archive_of(owner)
    erase(owner, entity_id=ada)
    erase(owner, source_id=source_id)
    owner.store("contact", {"email": "ada@example.com"})
    newer = archive_of(owner)
    archive = elsewhere.import_archive(io.BytesIO(newer)).archive
    assert (archive.erasures, archive.erased, archive.sources) == (2, 3, 1)
    again = elsewhere.import_archive(io.BytesIO(older), merge=True)
    assert (again.observations_added, again.sources_stored, again.sources_skipped) == (0, 1, 1)
    assert elsewhere.digest().digest == owner.digest().digest

    old, new = parts_of(older), parts_of(newer)
    source = next(part for part in old if part.source.source_id == source_id)
    for cause, parts in {
        "Position 2: An observation was erased, and is back": [*new[:2], old[2], *new[3:]],
        "Position 7: An observation was erased, and is back": [*new[:5], old[5], *new[6:]],
        "The source was erased, and is back": [*new[:-1], source, new[-1]],
    }.items():
        with pytest.raises(NeotomaError, match=cause):
            check_archive(io.BytesIO(file_of(parts)))


@pytest.mark.one_engine
def test_importing_an_erasure_needs_the_grant_to_erase(owner, elsewhere, other_server):
    entity_id = elsewhere.store("bill", {"total": 1}, key="a").entity_id
    erase(owner, entity_id=owner.store("bill", {"total": 2}, key="a").entity_id)
    key = Key.generate()
    elsewhere.register_key("clerk", key.public_key, allow=["admin:*", "read:*", "write:*"])
    place = {"space": elsewhere.session.space, "data_dir": other_server.data_dir}
    with Client(other_server.address, key=key, **place) as clerk:
        with pytest.raises(NeotomaError, match="erase:bill"):
            clerk.import_archive(io.BytesIO(archive_of(owner)), merge=True)
        assert clerk.get(entity_id).fields == {"total": 1}


@pytest.mark.one_engine
def test_the_commands(owner, elsewhere, other_server, cli, tmp_path, monkeypatch):
    fill(owner)
    file, key = tmp_path / "all", owner.info().public_key.hex()
    there = ("--address", other_server.address, "--data-dir", other_server.data_dir)
    assert "9 observations and 2 sources" in cli.text("export", file)
    assert "FILE_EXISTS" in cli.error("export", file)
    assert "is sound" in cli.text("check", file, "--public-key", key)
    assert "WRONG_SPACE" in cli.error("import", file, *there, "--space", "default")
    assert "imported whole" in cli.error("import", file, *there, "--type", "bill")
    assert "Nothing was stored" in cli.text("import", file, *there, "--dry-run")
    assert elsewhere.store("bill", {"total": 1}, key="z").position == 1
    assert "--merge" in cli.error("import", file, *there)

    def export_to(descriptor):
        with open(descriptor, "wb") as pipe:
            owner.export_archive(pipe)

    reading, writing = os.pipe()
    Thread(target=export_to, args=[writing]).start()
    with open(reading) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        assert cli.json("import", "-", *there, "--merge")["observations_added"] == 9
    assert elsewhere.count("bill") == owner.count("bill") + 1
