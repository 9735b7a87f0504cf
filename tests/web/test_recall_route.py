"""Recall over HTTP, where the caller keeps the cursor of its last briefing."""

from tests.web.calling import ok


def test_questions_and_briefings(api, stranger, owner, entity_type):
    entity_id = owner.store(entity_type, {"name": entity_type, "n": 1}, key="a").entity_id
    asked = ok(api.get("/v1/recall", params={"q": entity_type}))
    assert (asked["text"], asked["entity_ids"]) == (owner.recall(entity_type).text, [entity_id])
    assert ok(api.get("/v1/recall", params={"about": entity_id[:-24]})) == asked

    owner.update(entity_id, {"n": 2})
    assert "n 1 -> 2" in ok(api.get("/v1/recall", params={"since": asked["cursor"]}))["text"]
    briefing = ok(api.get("/v1/recall", params={"briefed": asked["cursor"]}))
    assert "# Changed since your last briefing" in briefing["text"]
    assert api.get("/v1/recall", params={"max_tokens": 1}).status_code == 400
    assert stranger.get("/v1/recall").status_code == 401
