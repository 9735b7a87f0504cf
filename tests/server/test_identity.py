"""Which entity an observation lands on."""

from neotoma import facts
from tests.server.raw import refused


def test_without_an_identity_a_write_is_refused_and_says_how_to_give_one(client):
    with refused("NO_IDENTITY", "Give a key") as caught:
        client.write([facts("payment", {"memo": "rent"})] * 2)
    assert caught.value.fault_count == 2
    assert "identity rule" in caught.value.message


def test_a_title_is_no_identity(client):
    for entity_type in ("task", "note", "decision", "issue", "event", "transaction"):
        with refused("NO_IDENTITY", "external_id"):
            client.store(entity_type, {"title": "Call back"})


def test_people_with_similar_names_stay_apart(client):
    people = [
        {"name": "Ivo Brandt Jr"},
        {"name": "Ivo Brandt Sr"},
        {"name": "Ivo Brandt", "email": "ivo@one.example"},
        {"name": "Ivo Brandt", "email": "ivo@two.example"},
    ]
    results = [client.store("contact", fields).results[0] for fields in people]
    assert len({result.entity_id for result in results}) == 4
    assert [result.possible_duplicates for result in results] == [
        [],
        [],
        [],
        [results[2].entity_id],
    ]


def test_case_and_spacing_do_not_make_a_new_entity_but_keys_are_exact(client, entity_type):
    first = client.store("contact", {"name": "Inés  Straße"})
    assert client.store("contact", {"name": " INÉS STRASSE"}).entity_id == first.entity_id
    assert len({client.store(entity_type, {}, key=key).entity_id for key in "aA"}) == 2


def test_possible_duplicates_follow_current_values_and_are_bounded(client, entity_type):
    client.define_schema(entity_type, identity=[["code"], ["name"]])
    drafts = [facts(entity_type, {"code": n, "name": "Sam"}) for n in range(30)]
    results = client.write([*drafts, facts(entity_type, {"code": "z", "name": "Zed"})]).results
    assert [len(result.possible_duplicates) for result in results] == [10] * 30 + [0]
    zed = results[-1].entity_id
    client.update(zed, {"name": "Zoe"})
    assert client.store(entity_type, {"name": "Zed"}).results[0].possible_duplicates == []
    assert client.store(entity_type, {"name": "zoe"}).results[0].possible_duplicates == [zed]


def test_an_identifier_that_many_share_hides_no_other(client, entity_type):
    client.define_schema(entity_type, identity=[["code"], ["name"]])
    rare = [f"Rare {n}" for n in range(6)]
    names = ["Sam"] * 80 + rare

    def stored(names, prefix):
        drafts = [
            facts(entity_type, {"code": f"{prefix}{n}", "name": x}) for n, x in enumerate(names)
        ]
        return client.write(drafts).results

    ids = [result.entity_id for result in stored(names, "old")]
    found = [result.possible_duplicates for result in stored(["Sam", *rare], "new")]
    assert found == [sorted(ids[:80])[:10], *([each] for each in ids[80:])]


def test_possible_duplicates_are_not_shown_to_who_may_not_read(shared_server, client, entity_type):
    client.define_schema(entity_type, identity=[["code"], ["name"]])
    client.store(entity_type, {"code": 1, "name": "Sam"})
    blind = shared_server.agent(entity_type, f"write:{entity_type}")
    assert blind.store(entity_type, {"code": 2, "name": "Sam"}).results[0].possible_duplicates == []


def test_an_unknown_id_creates_nothing(client, entity_type):
    with refused("ENTITY_NOT_FOUND"):
        client.store(entity_type, {"n": 1}, entity_id=f"{entity_type}_{'0' * 32}")
    assert list(client.list(entity_type)) == []


def test_a_bounded_search_for_duplicates_finds_them_all_in_more_pages(client, raw, entity_type):
    client.define_schema(entity_type, {"code": "integer"}, identity=[["code"]])
    codes = [*range(12), 3, 3, 7, 11]
    client.write([facts(entity_type, {"code": c}, key=str(n)) for n, c in enumerate(codes)])
    whole = raw.call("ListDuplicates", entity_type=entity_type).groups
    assert sorted(group.entity_count for group in whole) == [2, 2, 3]

    for scan_limit, page_size in ((1, 0), (2, 0), (9, 1)):
        asked = {"entity_type": entity_type, "scan_limit": scan_limit, "page_size": page_size}
        pages = [raw.call("ListDuplicates", **asked)]
        while token := pages[-1].next_page_token:
            pages.append(raw.call("ListDuplicates", page_token=token, **asked))
        assert [group for page in pages for group in page.groups] == list(whole)
        assert len(pages) >= 12 / scan_limit
