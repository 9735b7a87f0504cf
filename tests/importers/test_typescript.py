"""`neotoma import` of a TypeScript Neotoma's data folder."""

import io
import sqlite3
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal

import pytest

from tests.importers.old_folder import OldFolder


@pytest.fixture
def old(tmp_path):
    return OldFolder(tmp_path / "old")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def found(space, old_id):
    [snapshot] = space.lookup(old_id)
    return snapshot


def test_history_corrections_links_merges_deletes_and_sources(cli, space, old):
    una, double = old.entity("ent_una", "contact"), old.entity("ent_double", "contact")
    firm, task = old.entity("ent_firm", "company"), old.entity("ent_task", "task")
    gone, back = old.entity("ent_gone", "task"), old.entity("ent_back", "task")
    old.observe(una, {"name": "Una Roos", "phone": "555-0111"})
    old.decide(una, {"phone": "555-0122"})
    old.observe(double, {"name": "U Roos", "phone": "555-0111"}, client="agent-b")
    old.merge(double, una)
    old.observe(firm, {"name": "Roos & Co"})
    opened = old.observe(task, {"status": "open"})
    old.observe(task, {"status": "done"}, client="agent-b")
    for each in (gone, back):
        old.observe(each, {"title": each["id"]})
        old.decide(each, {"_deleted": True, "deletion_reason": "A slip"})
    old.decide(back, {"_deleted": False}, priority=1001)
    old.relate(una, "works_at", firm, {"since": 2020})
    old.relate(una, "works_at", firm, {"role": "buyer"})
    old.relate(task, "REFERS_TO", firm, {})
    old.relate(task, "REFERS_TO", firm, {"_deleted": True})
    old.show(una, {"name": "Una Roos", "phone": "555-0122"})
    old.show(task, {"status": "done"})
    old.source(b"%PDF", original_filename="scan.pdf", mime_type="application/pdf")
    before = contents(old.save())

    assert cli.json("import", old.path, "--dry-run")["observations_added"] == 17
    assert (space.info().position, list(space.sources())) == (0, [])
    report = cli.json("import", old.path)
    contact = found(space, "ent_una")
    assert found(space, "ent_double") == contact
    assert (contact.fields["phone"], contact.provenance["phone"].kind) == ("555-0122", "correction")
    assert [claim.provenance.source for claim in contact.conflicts["name"]] == [
        "neotoma-ts/agent-b",
        "neotoma-ts/agent-a",
    ]
    assert [list(each.values())[1:] for each in report["differences"]] == [
        ["ent_una", "name", "Una Roos", "U Roos"]
    ]
    [link] = cli.lines("links", found(space, "ent_firm").entity_id)
    assert (link["from"], link["kind"]) == (contact.entity_id, "works_at")
    assert link["properties"] == {"since": 2020, "role": "buyer"}
    tasks = {each.keys[0]: each for each in space.list("task", include_deleted=True)}
    assert [key for key in tasks if tasks[key].deleted] == ["ent_gone"]
    assert tasks["ent_task"].fields == {"status": "done"}
    then = space.get(
        tasks["ent_task"].entity_id, valid_at=datetime.fromisoformat(opened["observed_at"])
    )
    assert then.fields == {"status": "open"}
    space.download_source(then.provenance["status"].source_id, evidence := io.BytesIO())
    assert evidence.getvalue() == b'{"status": "open"}'
    assert {"scan.pdf", "reason.txt"} <= {source.name for source in space.sources()}

    assert cli.text("import", old.path).startswith("Nothing new: 17 records imported before.")
    assert (space.info().position, contents(old.path)) == (report["position"], before)
    old.observe(task, {"status": "open"})
    assert cli.json("import", old.save())["observations_added"] == 1


@pytest.mark.one_engine
def test_a_merge_can_be_undone_where_the_events_remain(cli, space, old):
    una, double = old.entity("ent_una", "contact"), old.entity("ent_double", "contact")
    old.observe(una, {"name": "Una Roos"})
    payload = {"observation_id": old.observe(double, {"name": "U Roos"})["id"]}
    old.add(
        "substrate_events",
        event_type="observation.created",
        entity_id="ent_double",
        payload=payload,
    )
    cli.text("import", old.save())
    old.merge(double, una)
    assert cli.json("import", old.save())["observations_added"] == 1
    space.unmerge(found(space, "ent_una").merged_ids[0])
    names = [found(space, old_id).fields["name"] for old_id in ("ent_una", "ent_double")]
    assert names == ["Una Roos", "U Roos"]


@pytest.mark.one_engine
def test_old_schemas_and_values_that_fit_none(cli, space, old):
    policies = {"grade": {"strategy": "highest_priority"}, "parts": {"strategy": "merge_array"}}
    old.add(
        "schema_registry",
        entity_type="widget",
        active=1,
        schema_definition={"fields": {"made": {"type": "date"}}},
        reducer_config={"merge_policies": policies},
    )
    widget, task = old.entity("ent_widget", "widget"), old.entity("ent_task", "task")
    first = old.observe(widget, {"grade": "A", "parts": ["nut"], "cost": 0.1}, source_priority=200)
    old.observe(widget, {"grade": "B", "parts": ["bolt"], "made": "2025-01-31"})
    old.show(widget, {"grade": "A", "parts": ["nut", "bolt"], "made": "2025-01-31", "cost": 0.1})
    old.observe(task, {"due": "next week", "title": {"en": "Tape"}, "status": 3})
    old.observe(old.entity("ent_chat", "message"), {"sender": "user"})
    for key, reason, owner in (
        ("colour", "unknown_field", {"entity_id": "ent_widget"}),
        ("finish", "unknown_field", {"source_id": first["source_id"]}),
        ("made", "converted_value_original", {"entity_id": "ent_widget"}),
        ("lost", "unknown_field", {}),
    ):
        fragment = {"fragment_key": key, "fragment_value": '"green"', "created_at": old.now()}
        envelope = {"reason": reason}
        old.add(
            "raw_fragments", entity_type="widget", fragment_envelope=envelope, **fragment, **owner
        )

    report = cli.json("import", old.save())
    assert found(space, "ent_widget").fields == {
        "grade": "A",
        "parts": ["bolt", "nut"],
        "made": date(2025, 1, 31),
        "cost": Decimal("0.1"),
        "colour": "green",
        "finish": "green",
    }
    assert [each["field"] for each in report["differences"]] == ["colour", "finish"]
    kept = {"due_original": "next week", "title_original": {"en": "Tape"}, "status": "3"}
    assert found(space, "ent_task").fields == kept
    assert found(space, "ent_chat").type == "imported_message"
    assert report["notes"] == [
        "Left out undeclared values that name no one entity: 1.",
        "Values that do not fit the types of 'task.due, task.title' are kept as NAME_original.",
    ]
    assert cli.json("import", old.path)["observations_added"] == 0


@pytest.mark.one_engine
def test_secrets_other_users_and_files_outside_the_folder_stay_behind(cli, space, old, tmp_path):
    note, peer = old.entity("ent_note", "note"), old.entity("ent_peer", "peer_config")
    (tmp_path / "outside").write_text("private")
    outside = old.add("sources", content_hash="../../../outside")["id"]
    old.observe(note, {"title": "Mine"}, source_id=outside)
    old.observe(peer, {"shared_secret": "hunter2"})
    old.relate(note, "REFERS_TO", peer, {})
    theirs = old.entity("ent_theirs", "note", user_id="u2")
    old.observe(theirs, {"title": "Theirs"}, user_id="u2", source_id=None)
    assert "users are 'u1, u2'. Name one with --user" in cli.error("import", old.save())
    told = cli.text("import", old.path, "--user", "u1")
    assert "Left out entities that hold secrets or rights: 1." in told
    assert "Sources that have no file, or one over 256 MiB: 1" in told
    assert [each.fields for each in space.list()] == [{"title": "Mine"}]
    assert list(space.sources()) == []


@pytest.mark.one_engine
def test_the_production_database_and_its_write_ahead_log(cli, space, old):
    production = OldFolder(old.path, "neotoma.prod.db", "sources_prod")
    production.observe(production.entity("ent_note", "note"), {"title": "Old"})
    old.save()
    assert "two databases" in cli.error("import", production.save())
    with closing(sqlite3.connect(production.database, isolation_level=None)) as running:
        running.execute("PRAGMA journal_mode = WAL")
        running.execute("""UPDATE observations SET fields = '{"title": "New"}'""")
        cli.text("import", production.database)
    note = found(space, "ent_note")
    assert (note.fields, bool(note.provenance["title"].source_id)) == ({"title": "New"}, True)


@pytest.mark.one_engine
def test_a_folder_that_cannot_be_read_stores_nothing(cli, space, old):
    assert "and no neotoma.db" in cli.error("import", old.path)
    note = old.entity("ent_note", "note")
    old.observe(note, {"title": "Fine"})
    bad = old.observe(note, {}, observed_at="2999-01-01T00:00:00Z")
    assert "observations o1: Its time is in the future" in cli.error("import", old.save())
    bad["fields"] = "{cut"
    assert "1 problem" in cli.error("import", old.save())
    bad["fields"] = f"{'ab' * 12}:{'cd' * 16}:{'ef' * 9}"
    assert "is encrypted" in cli.error("import", old.save())
    assert "imported whole" in cli.error("import", old.path, "--type", "note")
    old.database.write_bytes(old.database.read_bytes()[:5000])
    assert "cannot be read" in cli.error("import", old.path)
    assert (space.info().position, list(space.sources())) == (0, [])


@pytest.mark.one_engine
def test_this_neotomas_own_folder_is_told_apart(cli, shared_server):
    assert "not the database of a TypeScript" in cli.error("import", shared_server.data_dir)
