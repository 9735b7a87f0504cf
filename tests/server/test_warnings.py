"""What the reply to a write warns of, on both engines. tests/web has each interface's advice."""

import uuid
from datetime import UTC, datetime, timedelta

import pytest

from neotoma import Client, Key, NeotomaError, Reference, facts, schema_patch


def kinds(written):
    return [[(each.kind, each.fields) for each in result.warnings] for result in written.results]


@pytest.fixture
def named(client, entity_type):
    """A type that goes by its domain, or else by its name."""
    fields = {"name": "text", "domain": "text", "size": "integer", "tags": {"strategy": "union"}}
    fields["parent"] = {"type": "reference", "reference_type": entity_type}
    client.define_schema(entity_type, fields, identity=[["domain"], ["name"]])
    return entity_type


def test_text_means_the_namesake_whose_id_derives_from_it(client, named):
    child = client.store(named, {"parent": "globex"}, key="child").entity_id

    def parents():
        return [link.to_id for link in client.links(child)]

    for number in range(8):
        client.store(named, {"name": "Globex", "domain": f"{number}.example"})
    assert parents() == []
    first = client.store(named, {"name": "Globex"}).entity_id
    assert parents() == [first]
    assert [link.from_id for link in client.links(first)] == [child]
    survivor = client.store(named, {"domain": "0.example"}).entity_id
    client.merge(first, survivor)
    assert parents() == [survivor]
    client.unmerge(first)
    client.update(first, {"name": "Initech"})
    assert parents() == []


def test_a_new_identifier_names_those_that_share_it(client, named):
    first = client.store(named, {"domain": "a.example"}).entity_id
    second = client.store(named, {"name": "A"}).entity_id
    for expected in ([first], []):
        [result] = client.update(second, {"domain": "a.example"}).results
        assert result.possible_duplicates == expected


def test_only_namesakes_that_disagree_are_fused(client, named):
    def write(first, second, **options):
        drafts = [facts(named, first), facts(named, second, **options)]
        return kinds(client.write(drafts, dry_run=True))[1]

    alex = {"name": "Alex", "size": 1, "tags": ["a"]}
    assert write(alex, alex | {"size": 2}) == [("entities_fused", ["size"])]
    assert write(alex, alex | {"name": "ALEX", "tags": ["b"]}) == []
    assert write(alex, alex | {"size": 2}, observed_at=datetime(2020, 1, 1, tzinfo=UTC)) == []


def test_a_reference_may_be_to_a_later_part_of_the_write(client, named):
    later = facts(named, {"size": 1}, key="later")
    target = Reference(client.write([later], dry_run=True).entity_id)
    early = facts(named, {"parent": target}, key="early")
    assert kinds(client.write([early], dry_run=True)) == [[("no_such_target", ["parent"])]]
    assert kinds(client.write([early, later])) == [[], []]


def test_no_warning_tells_of_what_may_not_be_read(shared_server, entity_type):
    with shared_server.agent(entity_type, f"read:{entity_type}", f"write:{entity_type}") as agent:
        hidden = Reference(f"contact_{uuid.uuid4().hex}")
        assert kinds(agent.store(entity_type, {"owner": hidden}, key="a")) == [[]]


def test_no_warning_holds_a_value(client, named):
    fields = {"name": "Secret", "tags": ["Secret, too"]}
    drafts = [facts(named, fields | {"size": n}, remove={"tags": ["Secret"]}) for n in (1, 2)]
    warnings = client.write(drafts).results[1].warnings
    assert [each.kind for each in warnings] == ["entities_fused", "one_element", "not_removed"]
    assert "secret" not in repr(warnings).lower()


def test_a_schema_patch_overtakes_one_from_a_fast_clock(client, entity_type):
    ahead = schema_patch(entity_type, {"n": "text", "m": "text"})
    ahead.observation.observed_at.FromDatetime(datetime.now(UTC) + timedelta(minutes=5))
    later_id = client.write([ahead]).observation_id
    for patch, outranked_by in (({"m": "text"}, None), ({"n": "integer"}, later_id)):
        written = client.define_schema(entity_type, patch, idempotency_key=uuid.uuid4().hex)
        assert written.results[0].outranked_by == outranked_by
    assert client.define_schema(entity_type, {"n": "integer"}).results[0].outranked_by is None
    assert client.schema(entity_type).fields["n"]["type"] == "integer"


def test_a_new_entity_is_replayed_after_a_rotation(shared_server, entity_type):
    def store(writer, n):
        return writer.store(entity_type, {"n": n}, new=True, idempotency_key="once")

    with shared_server.agent(entity_type, f"write:{entity_type}") as agent:
        first = store(agent, 1)
        agent.rotate_key(entity_type, (key := Key.generate()).public_key)
    with shared_server.client(key) as rotated:
        again = store(rotated, 1)
        assert (again.replayed, again.entity_id) == (True, first.entity_id)
        with pytest.raises(NeotomaError, match="other content"):
            store(rotated, 2)
        with pytest.raises(NeotomaError, match="other content"):
            rotated.store(entity_type, {"n": 1}, key="mine", idempotency_key="once")


def test_no_timeout_and_a_path_as_text(shared_server, tmp_path):
    key, path = Key.generate(), str(tmp_path / "keys" / "a.pem")
    key.save(path)
    assert Key.load(path).public_key == Key.load_or_create(path).public_key == key.public_key
    with Client(shared_server.address, data_dir=shared_server.data_dir, timeout=None) as client:
        source_id = client.upload_source(b"Patience").source_id
        client.download_source(source_id, tmp_path / "copy")
        assert (tmp_path / "copy").read_bytes() == b"Patience"
        assert client.digest(types=["nothing"]).entity_count == 0
