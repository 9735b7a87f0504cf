"""Links and the timeline follow corrections and merges, and stay within their space."""

from datetime import date

from neotoma import Reference, facts
from tests.server.raw import refused
from tests.server.spaces import new_space


def ends(links):
    return [(link.from_id, link.kind, link.to_id) for link in links]


def test_a_merge_carries_links_and_writes_and_can_be_undone(client, entity_type):
    old = client.store(entity_type, {"name": "I. Brandt"}, key="old").entity_id
    survivor = client.store(entity_type, {"city": "Ghent"}, key="new").entity_id
    bill = client.store(f"{entity_type}_bill", {"total": 5}, key="1").entity_id
    client.link(bill, "billed_to", old)

    client.merge(old, survivor)
    assert client.store(entity_type, {"phone": "111"}, entity_id=old).entity_id == survivor
    assert list(client.list(entity_type)) == [client.get(old)] == [client.get(survivor)]
    assert client.get(old).fields == {"name": "I. Brandt", "city": "Ghent", "phone": "111"}
    for end in (bill, survivor):
        assert ends(client.links(end)) == [(bill, "billed_to", survivor)]

    client.unmerge(old)
    assert client.get(old).fields == {"name": "I. Brandt", "phone": "111"}
    assert client.get(survivor).fields == {"city": "Ghent"}
    assert ends(client.links(bill)) == [(bill, "billed_to", old)]
    assert ends(client.links(survivor)) == []


def test_a_changed_reference_is_one_link_and_a_corrected_date_one_entry(client, entity_type):
    firm = f"{entity_type}_firm"
    client.define_schema(firm, {"domain": "text"}, identity=[["domain"]])
    employer = {"type": "reference", "reference_type": firm}
    client.define_schema(entity_type, {"employer": employer, "born": "date"})
    first = client.store(firm, {"domain": "one.example"}).entity_id
    fields = {"employer": Reference(first), "born": date(1980, 1, 2)}
    person = client.store(entity_type, fields, key="a").entity_id

    client.update(person, {"employer": "Two.example"})
    second = client.store(firm, {"domain": "two.example"}).entity_id
    assert ends(client.links(person)) == [(person, "employer", second)]
    assert ends(client.links(first)) == []

    client.correct(person, {"born": date(1980, 2, 1)})
    entries = client.timeline(types=[entity_type])
    assert [(entry.entity_id, entry.time) for entry in entries] == [(person, date(1980, 2, 1))]


def test_spaces_with_similar_names_share_nothing(server):
    names = ('a"b', "a.b", "100%", "a'); DROP TABLE cells; --")
    clients = {space: new_space(server, space) for space in ("team_a", "team-a", "team_ab")}
    sources = {}
    for day, (space, owner) in enumerate(clients.items(), 1):
        settings = {name: {"indexed": index % 2 == 0} for index, name in enumerate(names)}
        owner.define_schema("thing", settings | {"due%": "date"}, identity=[["a.b"]])
        sources[space] = owner.upload_source(space.encode()).source_id
        fields = dict.fromkeys(names, space) | {"due%": date(2026, 5, day)}
        drafts = [facts("thing", fields, key=key, source_id=sources[space]) for key in "ab"]
        first, second = (result.entity_id for result in owner.write(drafts).results)
        owner.link(first, f"kind{day}", second)
    clients["team_ab"].delete(second)
    clients["team_ab"].restore(second)

    for day, (space, owner) in enumerate(clients.items(), 1):
        with owner:
            for name in names:
                assert [s.fields[name] for s in owner.list("thing", sort=name)] == [space] * 2
                assert owner.count("thing", where=[(name, "in", [*clients])]) == 2
                assert owner.count("thing", where=[(name, "contains", "%")]) == 0
                assert owner.count("thing", where=[(name, "contains", "team_")]) == 2 * (
                    "_" in space
                )
                assert [claim.value for claim in owner.why(first, name).claims] == [space]
            assert owner.count("thing", where=[("1%", "exists")]) == 0
            assert ends(owner.links(first)) == [(first, f"kind{day}", second)]
            assert [entry.time.day for entry in owner.timeline()] == [day] * 2
            assert [len(owner.lookup(other)) for other in clients] == [
                2 * (other == space) for other in clients
            ]
            assert [group.entity_count for group in owner.duplicates()] == [2]
            assert [entry.fields["a.b"] for entry in owner.changes(kinds=["facts"])] == [space] * 2
            assert owner.get(first, known_at=2).fields["a.b"] == space
            assert [source.source_id for source in owner.sources()] == [sources[space]]
    with refused("SOURCE_NOT_FOUND"):
        server.client().source(sources["team_a"])
    assert server.client().count() == 0
