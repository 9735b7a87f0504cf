"""Lineage over HTTP, and as the inspector shows it."""

from tests.web.calling import ok, refusal
from tests.web.test_openapi import check


def test_a_program_cites_what_it_read_and_follows_it(api, signed_in, owner, entity_type):
    document = ok(api.get("/openapi.json"))
    part = owner.store(entity_type, {"price": 10}, key="bolt").entity_id
    basis_id = ok(api.get(f"/v1/entities/{part}"))["provenance"]["price"]["observation_id"]
    quote = {"type": entity_type, "key": "q", "fields": {"tax": 5, "total": 50}}
    unknown = api.post("/v1/entities", json=quote | {"based_on": ["0" * 40]})
    assert refusal(unknown)[1] == "OBSERVATION_NOT_FOUND"
    [stored] = ok(api.post("/v1/entities", json=quote | {"based_on": [basis_id[:12]]}))["results"]
    owner.retract(basis_id)

    why = api.get(f"/v1/entities/{stored['entity_id']}/why", params={"field": "total"})
    assert [basis["cause"] for basis in ok(why)["claims"][0]["bases"]] == ["retracted"]
    check(document, why, "/v1/entities/{entity_id}/why")
    impact = api.get(f"/v1/observations/{basis_id}/impact")
    assert [each["based_on"] for each in ok(impact)["dependents"]] == [[basis_id]]
    check(document, impact, "/v1/observations/{observation_id}/impact")
    query = {"type": entity_type, "page_size": 1}
    first = api.get("/v1/stale", params=query)
    second = api.get("/v1/stale", params=query | {"page_token": ok(first)["next_page_token"]})
    assert [ok(page)["values"][0]["field"] for page in (first, second)] == ["tax", "total"]
    check(document, first)
    page = signed_in.get(f"/entities/{stored['entity_id']}/why", params={"field": "total"})
    lineage = f"/observations/{stored['observation_id']}/lineage"
    assert f'{lineage}">Based on 1 change' in page.text
    page = signed_in.get(lineage)
    assert f"/observations/{basis_id}/lineage" in page.text and "retracted since" in page.text
