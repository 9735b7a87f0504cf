"""Store, get, list, search, submit and download, in plain JSON."""

import json
from datetime import date
from decimal import Decimal

from tests.harness.waiting import wait_until
from tests.web.calling import bearer, ok, refusal


def store(api, entity_type, fields, **options):
    return api.post("/v1/entities", json={"type": entity_type, "fields": fields, **options})


def test_numbers_stay_exact_and_text_follows_the_schema(api, owner, entity_type):
    owner.define_schema(entity_type, {"due": "date"})
    fields = '{"big": 9007199254740993, "price": 19.90, "due": "2026-05-01", "name": "Inés"}'
    body = f'{{"type": "{entity_type}", "key": "a", "fields": {fields}}}'
    [result] = ok(api.post("/v1/entities", content=body))["results"]

    stored = owner.get(result["entity_id"]).fields
    assert stored == {
        "big": 9007199254740993,
        "price": Decimal("19.90"),
        "due": date(2026, 5, 1),
        "name": "Inés",
    }
    got = ok(api.get(f"/v1/entities/{result['entity_id']}"))["fields"]
    assert got == json.loads(fields) | {"price": "19.90"}


def test_a_caller_writes_as_itself_and_within_its_grants(stranger, owner, agent, entity_type):
    scout = agent(f"write:{entity_type}")
    stranger.headers.update(bearer(scout.token()))
    [result] = ok(store(stranger, entity_type, {"n": 1}, key="a", source="crm"))["results"]

    provenance = owner.get(result["entity_id"]).provenance["n"]
    assert (provenance.writer, provenance.tier) == (scout.whoami().name, "AUTHENTICATED")
    assert provenance.source == "crm"
    assert refusal(store(stranger, "other", {"n": 1}, key="a")) == (403, "NOT_GRANTED")
    assert refusal(stranger.get(f"/v1/entities/{result['entity_id']}")) == (403, "NOT_GRANTED")


def test_the_api_never_lends_its_own_key(api, signed_in, owner, entity_type):
    entity_id = owner.store(entity_type, {"word": "secret"}, key="a").entity_id
    source_id = owner.upload_source(b"secret").source_id
    for path in (
        f"/v1/entities/{entity_id}",
        f"/v1/entities?type={entity_type}&where=word exists",
        f"/v1/sources/{source_id}",
    ):
        assert "secret" in api.get(path).text
        assert "secret" not in signed_in.get(path).text
    for response in (
        signed_in.get("/v1/search?q=secret"),
        signed_in.post("/rpc/AccessService/ListKeys"),
        store(signed_in, entity_type, {"word": "other"}, key="a"),
    ):
        assert refusal(response) == (401, "TOKEN_MISSING"), response.url
        assert response.headers["www-authenticate"] == "Bearer"


def test_retries_versions_and_dry_runs(api, owner, entity_type):
    def send(n, **options):
        return store(api, entity_type, {"n": n}, **options)

    first, again = (ok(send(1, new=True, idempotency_key=entity_type)) for _ in range(2))
    assert again == first | {"replayed": True}
    reused = send(2, new=True, idempotency_key=entity_type)
    assert refusal(reused) == (409, "IDEMPOTENCY_KEY_REUSED")
    entity_id = first["results"][0]["entity_id"]
    assert refusal(send(3, entity_id=entity_id, expected_version=0))[0] == 409
    assert ok(send(4, entity_id=entity_id, dry_run=True))["results"][0]["applied"] == ["n"]
    assert [each.fields for each in owner.list(entity_type)] == [{"n": 1}]


def test_a_get_of_the_past_and_in_another_space(api, owner, backend, entity_type):
    first = owner.store(entity_type, {"n": 1, "m": 1}, key="a")
    owner.store(entity_type, {"n": 2}, key="a")
    backend.client().store(entity_type, {"n": 3}, key="a")
    path = f"/v1/entities/{first.entity_id}"
    then = {"known_at": first.position, "field": "n"}
    assert ok(api.get(path, params=then))["fields"] == {"n": 1}
    assert ok(api.get(path, params={"space": "default"}))["fields"] == {"n": 3}


def test_a_list_filters_sorts_and_pages(api, owner, entity_type):
    for n in range(5):
        owner.store(entity_type, {"n": n}, key=str(n))
    query = {"type": entity_type, "where": ["n>=1", "n<4"], "sort": "-n", "page_size": 2}
    first = ok(api.get("/v1/entities", params=query))
    last = ok(api.get("/v1/entities", params=query | {"page_token": first["next_page_token"]}))
    assert [each["fields"]["n"] for each in first["entities"] + last["entities"]] == [3, 2, 1]
    assert not last["next_page_token"]


def test_search(api, owner, entity_type):
    wanted = owner.store(entity_type, {"text": "A heron on the quay"}, key="a").entity_id
    owner.store(entity_type, {"text": "Nothing of the kind"}, key="b")
    query = {"q": "herons", "type": entity_type}
    wait_until(lambda: ok(api.get("/v1/search", params=query))["hits"], "the index")
    assert [hit["entity_id"] for hit in ok(api.get("/v1/search", params=query))["hits"]] == [wanted]


def test_a_guest_submits_and_reads_back_without_a_token(stranger, owner, entity_type):
    body = {"type": entity_type, "fields": {"text": "Export hangs"}, "name": "Mira"}
    assert refusal(stranger.post("/v1/submissions", json=body)) == (403, "CLOSED_TO_GUESTS")
    owner.set_policy(entity_type, guests="read_own")
    submitted = ok(stranger.post("/v1/submissions", json=body))

    provenance = owner.get(submitted["submission_id"]).provenance["text"]
    assert (provenance.writer, provenance.tier) == ("guest:Mira", "CLAIMED")
    token = {"read_back_token": submitted["read_back_token"]}
    seen = ok(stranger.post("/rpc/GuestService/GetSubmission", json=token))
    assert seen["submission"]["fields"] == {"text": {"text": "Export hangs"}}


def test_a_source_is_always_a_download(api, signed_in, owner):
    content = b"<h1>Not a page</h1>" * 120_000  # Several pieces.
    source = owner.upload_source(content, name='a";b.html', media_type="text/html").source_id
    for response in (api.get(f"/v1/sources/{source}"), signed_in.get(f"/sources/{source}")):
        assert response.content == content
        assert response.headers["content-type"] == "application/octet-stream"
        assert response.headers["x-content-type-options"] == "nosniff"
        disposition = response.headers["content-disposition"]
        assert disposition == "attachment; filename*=UTF-8''a%22%3Bb.html"
    assert refusal(api.get(f"/v1/sources/{'0' * 64}")) == (404, "SOURCE_NOT_FOUND")
