"""Watch, as server-sent events."""

import json
from itertools import islice

from tests.harness.waiting import wait_until
from tests.web.calling import bearer, frames, refusal


def events(stream):
    return ((frame["id"], json.loads(frame["data"])) for frame in stream if "data" in frame)


def test_events_arrive_live_and_resume_after_the_last_id(api, owner, entity_type):
    def write(key):
        return owner.store(entity_type, {"n": 1}, key=key).entity_id

    path = f"/v1/events?type={entity_type}&from=start"
    with api.stream("GET", path) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        written = [write("a"), write("b")]
        last_id, first = next(events(frames(response)))
    assert (first["entity_id"], first["cursor"]) == (written[0], last_id)

    written.append(write("c"))
    # As a browser reconnects: to the same address, with the header.
    with api.stream("GET", path, headers={"Last-Event-ID": last_id}) as response:
        written.append(write("d"))
        heard = [event["entity_id"] for _, event in islice(events(frames(response)), 3)]
    assert heard == written[1:]


def test_a_stream_that_has_had_no_event_can_resume_too(api, owner, entity_type):
    path = f"/v1/events?type={entity_type}"
    with api.stream("GET", path) as response:
        opening = next(frames(response))
    assert "data" not in opening
    missed = owner.store(entity_type, {"n": 1}, key="a").observation_id
    with api.stream("GET", path, headers={"Last-Event-ID": opening["id"]}) as response:
        assert next(events(frames(response)))[1]["observation_id"] == missed


def test_a_refused_stream_has_a_status(api):
    assert refusal(api.get("/v1/events", headers={"Last-Event-ID": "x"})) == (400, "INVALID_CURSOR")
    assert refusal(api.get("/v1/events?subscription=none")) == (404, "SUBSCRIPTION_NOT_FOUND")


def test_a_stream_that_is_ended_says_why(stranger, owner, agent, entity_type):
    reader = agent(f"read:{entity_type}")
    with stranger.stream("GET", "/v1/events", headers=bearer(reader.token())) as response:
        owner.store("unreadable", {"n": 1}, key=entity_type)
        owner.revoke_key(reader.whoami().name)
        [last] = [frame for frame in frames(response) if "data" in frame]
    assert last["event"] == "failure"
    assert json.loads(last["data"])["error"]["reason"] == "KEY_REVOKED"


def test_hanging_up_ends_the_watch_on_the_server(api, owner, entity_type):
    def connections():
        return sum(s.connection_count for s in owner.subscriptions() if s.name == entity_type)

    owner.create_subscription(entity_type, types=[entity_type])
    with api.stream("GET", f"/v1/events?subscription={entity_type}"):
        wait_until(connections, "the watch to be listed")
    wait_until(lambda: not connections(), "the watch to end")


def test_without_a_token_even_a_signed_in_browser_watches_as_a_guest(signed_in, owner, entity_type):
    owner.set_policy(entity_type, guests="read_only")
    with signed_in.stream("GET", "/v1/events") as response:
        owner.store("closed", {"n": 1}, key=entity_type)
        public = owner.store(entity_type, {"n": 1}, key="a").entity_id
        assert next(events(frames(response)))[1]["entity_id"] == public
