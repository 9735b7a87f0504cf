"""Search and recall leave out a type that is marked as bookkeeping."""

import json

import pytest

from neotoma import schema_patch
from neotoma._protocol.signing import format_version_of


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
    owner.define_schema("tick", bookkeeping=True)
    late = owner.store("tick", {"body": "a heron"}, key="late").entity_id
    assert found() == {note}
    assert owner.count("tick") == 2
    owner.define_schema("tick", bookkeeping=False)
    assert found() == {note, early, late}


@pytest.mark.one_engine
def test_it_is_format_2_and_travels_in_a_file(owner, cli, tmp_path):
    assert format_version_of([schema_patch("tick", bookkeeping=False).observation]) == 2
    cli.text("schema", "define", "tick", "--bookkeeping")
    shown, file = cli.json("schema", "show", "tick"), tmp_path / "schema.json"
    for is_marked in (True, False):
        file.write_text(json.dumps(shown | {"bookkeeping": is_marked}))
        cli.text("schema", "define", "copy", "--file", file)
        assert owner.schema("copy").bookkeeping is is_marked
