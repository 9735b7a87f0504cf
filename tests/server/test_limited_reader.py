"""A key that may read one type learns nothing of the others, whichever way it asks."""

import io
import uuid
from datetime import date
from itertools import takewhile
from types import SimpleNamespace

import pytest

from neotoma import NeotomaError, facts
from tests.server.raw import refused


@pytest.fixture(scope="module")
def scene(shared_server):
    """Two open entities, joined only by way of a closed one, which has a duplicate."""
    suffix = uuid.uuid4().hex[:8]
    shown, hidden = f"shown{suffix}", f"hidden{suffix}"
    owner = shared_server.client()
    start = owner.list(shown).cursor
    fields = {
        "due": "date",
        "code": "text",
        "owner": {"type": "reference", "reference_type": hidden},
    }
    sources, ids = {}, {}
    for entity_type, codes in [(shown, ("x", "y")), (hidden, (suffix, suffix))]:
        owner.define_schema(entity_type, fields, identity=[["code"]])
        source_id = sources[entity_type] = owner.upload_source(entity_type.encode()).source_id
        drafts = [
            facts(
                entity_type, {"due": date(2026, 5, 1), "code": code}, key=key, source_id=source_id
            )
            for key, code in zip("ab", codes, strict=True)
        ]
        ids[entity_type] = [result.entity_id for result in owner.write(drafts).results]
    (first, second), (secret, _) = ids[shown], ids[hidden]
    links = [
        owner.link(first, "about", secret, reason=f"out {suffix}"),
        owner.link(secret, "about", second),
        owner.link(second, "was_about", secret),
        owner.unlink(second, "was_about", secret),
    ]
    owner.update(first, {"owner": "a"})
    last = owner.update(second, {"code": "last"})
    assert len(owner.traverse(first).depths) == 3
    reader = shared_server.agent(f"reader{suffix}", f"read:{shown}")
    return SimpleNamespace(**locals())


def assert_discreet(scene, answer):
    assert scene.hidden not in repr(answer)
    assert scene.sources[scene.hidden] not in repr(answer)


def test_links_and_traversal_stop_at_other_types(scene):
    for entity_id in (scene.first, scene.second):
        assert list(scene.reader.links(entity_id, page_size=1)) == []
        reached = scene.reader.traverse(entity_id, depth=8, max_entities=1)
        assert (reached.depths, reached.links) == ({entity_id: 0}, [])


def test_lists_counts_lookups_and_the_timeline_cover_one_type(scene):
    reader, readable = scene.reader, sorted(scene.ids[scene.shown])
    for moment in ({}, {"known_at": scene.last.position}, {"valid_at": date(2999, 1, 1)}):
        for where in ([], [("due", ">=", date(2026, 1, 1))]):
            assert sorted(s.entity_id for s in reader.list(where=where, **moment)) == readable
            assert reader.count(where=where, **moment) == 2
    assert sorted(entry.entity_id for entry in reader.timeline()) == readable
    assert [snapshot.entity_id for snapshot in reader.lookup("a")] == [scene.first]
    for identifier in (scene.suffix, scene.secret, {"code": scene.suffix}):
        assert reader.lookup(identifier) == []
    assert list(reader.duplicates()) == []
    assert len(list(scene.owner.duplicates(scene.hidden))) == 1


def test_history_and_events_leave_out_links_to_other_types(scene):
    reader = scene.reader
    with reader.watch(start=scene.start) as stream:
        events = list(takewhile(lambda event: event.position < scene.last.position, stream))
    for entries in (events, reader.changes(), *map(reader.history, scene.ids[scene.shown])):
        entries = list(entries)
        assert {entry.kind for entry in entries} - {"schema"} == {"facts"}
        assert_discreet(scene, [entry for entry in entries if entry.kind != "schema"])
    assert list(reader.changes(source_id=scene.sources[scene.hidden])) == []
    for link in scene.links:
        with refused("OBSERVATION_NOT_FOUND"):
            reader.observation(link.observation_id)


def test_only_the_sources_that_readable_observations_cite_can_be_read(scene):
    reader, content = scene.reader, io.BytesIO()
    reader.download_source(scene.sources[scene.shown], content)
    assert content.getvalue() == scene.shown.encode()
    assert [source.source_id for source in reader.sources()] == [scene.sources[scene.shown]]
    reason_id = scene.owner.observation(scene.links[0].observation_id).provenance.source_id
    for source_id in (scene.sources[scene.hidden], reason_id):
        with refused("SOURCE_NOT_FOUND"):
            reader.source(source_id)
        with refused("SOURCE_NOT_FOUND"):
            reader.download_source(source_id, io.BytesIO())


def test_knowing_a_sources_hash_is_not_enough_to_cite_it(scene, shared_server, entity_type):
    writer = shared_server.agent(entity_type, f"read:{entity_type}", f"write:{entity_type}")
    with refused("SOURCE_NOT_FOUND"):
        writer.store(entity_type, {}, key="a", source_id=scene.sources[scene.hidden])
    source_id = writer.upload_source(scene.hidden.encode()).source_id
    writer.store(entity_type, {}, key="a", source_id=source_id)
    assert [source.source_id for source in writer.sources()] == [scene.sources[scene.hidden]]


def test_an_entity_of_another_type_looks_like_one_that_does_not_exist(scene):
    reader = scene.reader

    def answer(ask, entity_id):
        try:
            found = ask(entity_id)
            return list(found) if hasattr(found, "__iter__") else found
        except NeotomaError as error:
            return error.reason, error.message.replace(entity_id, "")

    for ask in [
        reader.get,
        reader.history,
        reader.links,
        reader.traverse,
        lambda entity_id: reader.get(entity_id, known_at=scene.last.position),
        lambda entity_id: reader.why(entity_id, "code"),
        lambda entity_id: reader.diff(entity_id, 0),
        lambda entity_id: reader.timeline(entity_id=entity_id),
        lambda entity_id: reader.duplicates(entity_id=entity_id),
    ]:
        assert answer(ask, scene.secret) == answer(ask, f"{scene.hidden}_{'0' * 32}")
