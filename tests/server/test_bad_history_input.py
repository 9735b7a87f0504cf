"""A bad request about history or the graph gets a clear error, and changes nothing."""

from contextlib import contextmanager
from datetime import datetime
from hashlib import sha256

import pytest

from neotoma import facts, link
from neotoma.v1.observation_pb2 import Facts, Link, Mark, Merge, Retraction
from neotoma.v1.source_service_pb2 import UploadSourceRequest
from tests.model.stories import about
from tests.server.raw import refused

MIB = 1024 * 1024


@pytest.fixture
def pair(client, entity_type):
    drafts = [facts(entity_type, {"n": n}, key=str(n)) for n in range(2)]
    return [result.entity_id for result in client.write(drafts).results]


@pytest.fixture
def refused_unchanged(raw):
    @contextmanager
    def check(reason, mentioning=""):
        position = raw.position()
        with refused(reason, mentioning):
            yield
        assert raw.position() == position

    return check


def test_an_unknown_id_is_not_created(raw, client, entity_type, pair, refused_unchanged):
    unknown = f"{entity_type}_{'0' * 32}"
    correction = Facts(fields={"n": {"integer": 1}})
    for observation in [
        about(unknown, correction=correction),
        *(about(unknown, **{kind: Mark()}) for kind in ("delete", "restore", "unmerge")),
        about(unknown, merge=Merge(into_entity_id=pair[0])),
        about(pair[0], merge=Merge(into_entity_id=unknown)),
        about(unknown, link=Link(kind="knows", to_entity_id=pair[0])),
        about(pair[0], link=Link(kind="knows", to_entity_id=unknown)),
    ]:
        with refused_unchanged("ENTITY_NOT_FOUND", unknown):
            raw.call("Write", raw.request([observation]))
    by_key = about(unknown, correction=correction)
    by_key.key = "nobody"
    with refused_unchanged("ENTITY_NOT_FOUND"):
        raw.call("Write", raw.request([by_key]))
    assert client.count(entity_type, include_deleted=True) == 2

    for name in ("GetEntity", "ListObservations", "DiffEntity", "ListLinks", "Traverse"):
        with refused("ENTITY_NOT_FOUND", unknown):
            raw.call(name, entity_id=unknown)
    with refused("ENTITY_NOT_FOUND", unknown):
        client.why(unknown, "n")
    with refused("FIELD_NOT_FOUND"):
        client.why(pair[0], "absent")
    with refused_unchanged("SOURCE_NOT_FOUND"):
        client.store(entity_type, {}, key="a", source_id="0" * 64)


def test_a_retraction_names_an_observation_of_its_own_entity(raw, client, pair, refused_unchanged):
    of_another = client.get(pair[1]).provenance["n"].observation_id
    for named, reason in [("0" * 40, "OBSERVATION_NOT_FOUND"), (of_another, "INVALID_REQUEST")]:
        retraction = about(pair[0], retract=Retraction(observation_id=named))
        with refused_unchanged(reason):
            raw.call("Write", raw.request([retraction]))


def test_merges_that_make_no_sense(raw, client, entity_type, pair, refused_unchanged):
    other = client.store(f"{entity_type}_other", {}, key="a").entity_id
    for into in (other, pair[0]):
        with refused_unchanged("INVALID_MERGE"):
            raw.call("Write", raw.request([about(pair[0], merge=Merge(into_entity_id=into))]))
    with refused_unchanged("ENTITY_NOT_MERGED"):
        client.unmerge(pair[0])
    client.merge(*pair)
    with refused_unchanged("INVALID_MERGE"):
        client.merge(*reversed(pair))


def test_a_time_needs_a_zone_and_a_calendar(raw, client, pair):
    zoneless = datetime.fromisoformat("2026-05-01T12:00")
    for clock in ("known_at", "valid_at"):
        with refused("INVALID_VALUE", "zone"):
            client.get(pair[0], **{clock: zoneless})
    with refused("INVALID_VALUE", "zone"):
        client.timeline(start=zoneless)
    never = {"seconds": 2**62}
    for name, fields in [
        ("GetEntity", {"entity_id": pair[0], "as_of": {"valid_at": never}}),
        ("GetEntity", {"entity_id": pair[0], "as_of": {"known_at_time": never}}),
        ("GetEntity", {"entity_id": pair[0], "as_of": {"known_at_position": -1}}),
        ("ListTimeline", {"range": {"start": never}}),
        ("ListObservations", {"recorded": {"end": never}}),
    ]:
        with refused("INVALID_REQUEST"):
            raw.call(name, **fields)


def test_a_page_token_works_only_for_its_own_query(raw, client, entity_type, pair):
    for kind in ("knows", "likes"):
        client.link(pair[0], kind, pair[1])
    query = {"entity_type": entity_type}
    filtered = query | {"filters": [{"field": "n", "operator": "OPERATOR_EXISTS"}]}
    queries = [
        ("ListEntities", {"query": query}),
        ("ListEntities", {"query": query, "sort_field": "n"}),
        ("ListEntities", {"query": query, "sort_field": "n", "descending": True}),
        ("ListEntities", {"query": filtered}),
        ("ListEntities", {"query": query | {"as_of": {"known_at_position": raw.position()}}}),
        *(("ListLinks", {"entity_id": entity_id}) for entity_id in pair),
        *(("ListObservations", {"entity_id": entity_id}) for entity_id in pair),
    ]
    tokens = [raw.call(name, page_size=1, **fields).next_page_token for name, fields in queries]
    for (name, fields), own in zip(queries, tokens, strict=True):
        raw.call(name, page_token=own, **fields)
        for token in {*tokens, "damaged", own[:-4]} - {own}:
            with refused("INVALID_PAGE_TOKEN"):
                raw.call(name, page_token=token, **fields)


def test_a_traversal_that_is_too_large_is_refused_not_cut_short(client, entity_type, pair):
    spokes = [facts(entity_type, {}, key=f"spoke {n}") for n in range(20)]
    client.write([*spokes, *(link(pair[0], "has", spoke) for spoke in spokes)])
    assert len(client.traverse(pair[0], max_entities=21).depths) == 21
    for limits in ({"max_entities": 20}, {"max_entities": 1001}, {"depth": 9}):
        with refused("LIMIT_EXCEEDED"):
            client.traverse(pair[0], **limits)


def test_a_source_that_is_too_large_or_damaged_is_not_stored(raw, client, entity_type):
    piece = entity_type.encode().ljust(MIB)
    for count, source_id, reason in [
        (257, "1" * 64, "LIMIT_EXCEEDED"),
        (1, sha256(piece * 2).hexdigest(), "INVALID_REQUEST"),
    ]:
        requests = [UploadSourceRequest(source_id=source_id)]
        with refused(reason):
            raw.call("UploadSource", requests + [UploadSourceRequest(content=piece)] * count)
        with refused("SOURCE_NOT_FOUND"):
            client.source(source_id)
