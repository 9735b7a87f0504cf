"""Every interface takes the start of an ID for the whole."""

from tests.server.test_id_prefixes import twins
from tests.web.calling import ok, refusal
from tests.web.interfaces import *  # noqa: F403


def short(entity_id):
    return entity_id[:-24]


def test_the_command(cli, owner, entity_type, tmp_path):
    (path := tmp_path / "notes.txt").write_text(entity_type)
    source_id = owner.upload_source(path).source_id
    [a], [b] = (owner.store(entity_type, {"n": 1}, key=key).results for key in "ab")
    assert cli.json("get", a.entity_id[-32:-22])["entity_id"] == a.entity_id
    cli.text("update", short(a.entity_id), "n=2", "--source-id", source_id[:8])
    assert owner.get(a.entity_id).provenance["n"].source_id == source_id
    cli.text("link", short(a.entity_id), "knows", short(b.entity_id))
    assert [link.to_id for link in owner.links(a.entity_id)] == [b.entity_id]
    cli.text("retract", b.observation_id[:10])
    assert owner.get(b.entity_id).fields == {}
    assert "no entity whose ID starts with no_such_abcd" in cli.error("get", "no_such_abcd")


def test_mcp(host, owner, entity_type):
    [a], [b] = (owner.store(entity_type, {"n": 1}, key=key).results for key in "ab")
    link = {"kind": "knows", "to": short(b.entity_id)}
    stored = host.call("store", entities=[{"id": short(a.entity_id), "links": [link]}])
    assert stored["entities"] == [{"id": a.entity_id}]
    assert [link.to_id for link in owner.links(a.entity_id)] == [b.entity_id]
    host.call("retract", id=short(a.entity_id), link=link)
    assert list(owner.links(a.entity_id)) == []
    host.call("retract", observation_id=b.observation_id[:10])
    host.call("merge", id=short(b.entity_id), into=short(a.entity_id))
    assert owner.get(b.entity_id).entity_id == a.entity_id
    host.call("merge", id=short(b.entity_id), undo=True)
    assert owner.get(b.entity_id).fields == {}


def test_http_and_the_inspector(api, signed_in, owner, entity_type):
    [a] = owner.store(entity_type, {"n": 1}, key="a").results
    body = {"type": entity_type, "entity_id": short(a.entity_id), "fields": {"n": 2}}
    ok(api.post("/v1/entities", json=body | {"supersedes": [a.observation_id[:10]]}))
    found = ok(api.get(f"/v1/entities/{short(a.entity_id)}"))
    assert (found["entity_id"], found["fields"]) == (a.entity_id, {"n": 2})
    assert a.entity_id in signed_in.get(f"/entities/{short(a.entity_id)}").text
    assert a.observation_id in signed_in.get(f"/observations/{a.observation_id[:10]}").text


def test_an_ambiguous_prefix_lists_the_candidates(cli, host, api, signed_in, owner, entity_type):
    prefix, ids = twins(owner, entity_type)
    response = api.get(f"/v1/entities/{prefix}")
    assert refusal(response) == (400, "AMBIGUOUS_ID")
    page = signed_in.get(f"/entities/{prefix}")
    for said in (
        cli.error("delete", prefix),
        host.error("get", id=prefix),
        response.text,
        page.text,
    ):
        assert ", ".join(ids) in said
    assert owner.count(entity_type) == 2


def test_in_conditions_and_lookups(cli, host, api, owner, entity_type):
    firm = owner.store("company", {"name": entity_type}).entity_id
    tom = owner.store("contact", {"name": entity_type, "employer": entity_type}).entity_id
    where = f"employer={short(firm)}"
    assert [each["id"] for each in host.call("list", type="contact", where=where)["items"]] == [tom]
    assert cli.json("list", "contact", "--where", where)["entity_id"] == tom
    page = ok(api.get("/v1/entities", params={"type": "contact", "where": where}))
    assert [each["entity_id"] for each in page["entities"]] == [tom]
    assert [each["id"] for each in host.call("lookup", identifier=short(tom))["items"]] == [tom]
