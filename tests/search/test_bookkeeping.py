"""Search and recall leave out a type that is marked as bookkeeping."""

import json

import pytest


def test_the_mark_hides_what_is_there_and_what_comes_until_it_is_lifted(owner):
    def found():
        hits = {hit.entity_id for hit in owner.search("heron", wait_seconds=30)}
        assert set(owner.recall("heron").entity_ids) == hits
        assert set(owner.recall(since=start).entity_ids) == hits
        return hits

    start = owner.recall().cursor
    note = owner.store("note", {"body": "a heron"}, key="n").entity_id
    early = owner.store("tick", {"body": "a heron"}, key="early").entity_id
    assert found() == {note, early}
    owner.define_schema("tick", bookkeeping=True, sequence={})
    late = owner.store("tick", {"body": "a heron"}, key="late").entity_id
    assert found() == {note}
    assert owner.count("tick") == 2
    owner.define_schema("tick", bookkeeping=False, sequence={})
    assert found() == {note, early, late}


@pytest.mark.one_engine
def test_it_is_format_2_and_travels_in_a_file(owner, cli, tmp_path):
    assert "sequence" in cli.error("schema", "define", "tick", "--bookkeeping")
    cli.text("schema", "define", "tick", "--bookkeeping", "--sequence", "none")
    shown, file = cli.json("schema", "show", "tick"), tmp_path / "schema.json"
    for is_marked in (True, False):
        file.write_text(json.dumps(shown | {"bookkeeping": is_marked}))
        cli.text("schema", "define", "copy", "--file", file, "--sequence", "none")
        assert owner.schema("copy").bookkeeping is is_marked
