"""The inspector marks what is reverted, and the HTTP API has dry runs and the past."""

from tests.web.calling import ok


def test_the_inspector_marks_what_is_reverted(owner, signed_in, entity_type):
    def page(path):
        response = signed_in.get(path)
        assert response.status_code == 200, path
        return response.text

    ada = owner.store(entity_type, {"city": "London"}, key="ada").entity_id
    owner.store(entity_type, {"city": "Atlantis"}, key="ada", source=entity_type)
    spam = owner.store(entity_type, {"n": 1}, key="spam", source=entity_type).entity_id
    revert_id = owner.revert(owner.plan_revert(source=entity_type)).observation_id

    for path in (f"/entities/{ada}/history", f"/entities/{spam}", "/changes"):
        assert f'class="badge" href="/observations/{revert_id}"' in page(path)
    assert 'class="reverted"' in page(f"/entities/{ada}/why?field=city")
    assert "Atlantis" not in page(f"/entities/{ada}")
    assert "Reverted <bdi>all from the source" in page(f"/observations/{revert_id}")
    assert signed_in.get(f"/entities/{entity_type}_{'0' * 32}").status_code == 404

    owner.unrevert(revert_id)
    assert f'Undid <a href="/observations/{revert_id}">' in page("/changes")


def test_dry_runs_and_past_links_over_http(owner, api, entity_type):
    ada, bo = (owner.store(entity_type, {"n": 1}, key=key).entity_id for key in "ab")
    then = {"known_at_position": owner.link(ada, "knows", bo).position}
    owner.unlink(ada, "knows", bo)

    found = ok(api.post("/rpc/GraphService/ListLinks", json={"entity_id": ada, "as_of": then}))
    assert [edge["to_entity_id"] for edge in found["edges"]] == [bo]
    body = {"type": entity_type, "key": "a", "fields": {"m": 2}, "dry_run": True}
    [snapshot] = ok(api.post("/v1/entities", json=body))["snapshots"]
    assert snapshot["fields"] == {"n": 1, "m": 2}
