"""The document is valid, has every unary RPC, and is true of real requests and replies."""

import re

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from tests.harness.programs import ROOT
from tests.harness.waiting import wait_until
from tests.web.calling import http_client, ok


@pytest.fixture(scope="module")
def document(web):
    with http_client(web) as stranger:
        return ok(stranger.get("/openapi.json"))


def unary_paths():
    """From the protos' text, and so apart from the descriptors that the routes come from."""
    for proto in sorted(ROOT.glob("proto/neotoma/v1/*.proto")):
        for service, body in re.findall(r"^service (\w+) {(.*?)^}", proto.read_text(), re.M | re.S):
            for name in re.findall(r"rpc (\w+)\(\w+\) returns \(\w+\)", body):
                yield f"/rpc/{service}/{name}"


def check(document, response, path=None):
    """No key may be missing from the document either."""
    operation = document["paths"][path or response.url.path][response.request.method.lower()]
    described = operation["responses"]["200" if response.is_success else "default"]
    schemas = {
        name: schema if name == "Provenance" else schema | {"unevaluatedProperties": False}
        for name, schema in document["components"]["schemas"].items()
    }
    schema = described["content"]["application/json"]["schema"]
    Draft202012Validator(schema | {"components": {"schemas": schemas}}).validate(response.json())


def test_it_validates(document):
    validate(document)


def test_every_unary_rpc_is_described_and_reaches_the_server(document, api):
    paths = list(unary_paths())
    assert sorted(paths) == sorted(path for path in document["paths"] if path.startswith("/rpc/"))
    reasons = re.findall(
        r"ERROR_REASON_(\w+) =", (ROOT / "proto/neotoma/v1/error.proto").read_text()
    )
    statuses = set()
    for path in paths:
        response = api.post(path)
        check(document, response)
        assert response.is_success or response.json()["error"]["reason"] in reasons, path
        statuses.add(response.status_code)
    assert 200 in statuses and max(statuses) < 500


def test_a_write_and_a_get_in_protobuf_s_json(document, api, owner, entity_type):
    fields = {"big": {"integer": 9007199254740993}, "ratio": {"double": 0.1}}
    observation = {"entityType": entity_type, "key": "a", "facts": {"fields": fields}}
    written = api.post("/rpc/WriteService/Write", json={"plain": {"observations": [observation]}})
    entity_id = ok(written)["results"][0]["entity_id"]
    assert owner.get(entity_id).fields == {"big": 9007199254740993, "ratio": 0.1}
    got = api.post("/rpc/EntityService/GetEntity", json={"entity_id": entity_id})
    assert '{"integer":"9007199254740993"}' in got.text
    check(document, written)
    check(document, got)


def test_the_short_routes_answer_as_described(document, api, stranger, owner, entity_type):
    owner.set_policy(entity_type, guests="open")
    entity_id = owner.store(entity_type, {"city": "Porto"}, key="a", source="crm").entity_id
    facts = {"type": entity_type, "fields": {"city": "Lisbon"}}
    actor = {"provider": "mail", "id": "ines"}
    outranked = facts | {"key": "a", "observed_at": "2020-01-01", "on_behalf_of": actor}
    wait_until(lambda: owner.search("Porto", types=[entity_type]), "the index")
    for response in (
        api.post("/v1/entities", json=outranked),
        api.get("/v1/entities", params={"type": entity_type}),
        api.get("/v1/search", params={"q": "Porto"}),
        stranger.post("/v1/submissions", json=facts),
        stranger.get("/v1/entities", params={"type": entity_type, "where": "city=Porto"}),
    ):
        assert response.is_success, response.text
        check(document, response)
    got = api.get(f"/v1/entities/{entity_id}")
    assert ok(got)["conflicts"]
    check(document, got, "/v1/entities/{entity_id}")
    check(document, api.post("/v1/entities", json=facts))
