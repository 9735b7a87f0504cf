"""The calls for peers, through both clients. tests/peers has what links do."""

import pytest

from neotoma import Key, NeotomaError
from neotoma.operations import syncing
from neotoma.operations.steps import Send
from neotoma.v1.peer_pb2 import PeerStatus
from neotoma.v1.peer_service_pb2 import SyncPeerRequest, SyncPeerResponse
from tests.peers.sites import Sites, failure_of

pytestmark = pytest.mark.one_engine


def test_a_change_leaves_the_rest_as_it_was(join):
    owner = join()
    first = owner.add_peer("first", Key.generate().public_key)
    assert (first.types, first.send_origins, first.direction) == (["*"], ["*"], "both")
    added = owner.add_peer("second", Key.generate().public_key, types=["task"], allow=["erase"])
    assert (added.send_origins, added.receive_origins) == ([], [])

    changed = owner.change_peer(
        "second", kinds=["facts"], allow=["sources"], send_origins=["first"], direction="send"
    )
    assert (changed.types, changed.allow) == (["task"], ["erase", "sources"])
    assert (changed.kinds, changed.send_origins) == (["facts"], [first.instance_id])
    changed = owner.change_peer("second", types=["*"], deny=["erase"], send_origins=[])
    assert (changed.types, changed.allow, changed.send_origins) == (["*"], ["sources"], [])
    assert (changed.direction, changed.receive_origins) == ("send", ["*"])

    assert owner.pause_peer("first").paused
    assert [status.state for status in owner.peers()] == ["paused", "waiting"]
    assert owner.resume_peer("first") == first
    owner.remove_peer("first")
    assert failure_of(owner.peer, "first").reason == "PEER_NOT_FOUND"


def test_bad_settings_are_refused_and_change_nothing(join, tmp_path):
    owner = join()
    added = owner.add_peer("other", Key.generate().public_key, types=["task"])
    for settings, words in (
        ({}, "at least one"),
        ({"types": []}, "at least one"),
        ({"types": ["task", "*"]}, "alone"),
        ({"kinds": ["gossip"]}, "gossip"),
        ({"direction": "up"}, "both, send, receive"),
        ({"allow": ["read:*"]}, "erase, schemas, sources"),
        ({"allow": ["erase"], "deny": ["erase"]}, "both allowed and denied"),
        ({"send_origins": ["nobody"]}, "nobody"),
        ({"receive_origins": [""]}, "instance's ID"),
        ({"address": "https://example.com"}, "HOST:PORT"),
        ({"tls_ca": tmp_path / "missing.pem"}, "missing.pem"),
    ):
        assert words in failure_of(owner.change_peer, "other", **settings).message
    with pytest.raises(TypeError, match="'type'"):
        owner.change_peer("other", type=["note"])
    assert owner.peer("other").peer == added


def test_sync_compare_and_digest(join, space, _shared_server_on):
    owner = join()
    with Sites(space) as sites:
        far = sites.open("far", _shared_server_on("postgres"))
        far.client.add_peer("near", owner.info().public_key)
        owner.add_peer("far", far.public_key, address=far.server.address, on_demand=True)
        memo, counts = far.note("m"), []
        [difference] = owner.compare_peer("far", on_progress=counts.append).differences
        assert (difference.entity_id, counts) == (memo, [1])
        assert owner.sync_peer("far").received == 1
        assert owner.digest(types=["memo"], timeout=60) == far.client.digest()
        assert owner.digest(types=["task"]).entity_count == 0


def test_a_digest_has_no_deadline_unless_it_is_given_one(client):
    client.info()
    assert next(syncing.digest(client.session)).timeout_seconds is None
    assert 0 < next(syncing.digest(client.session, timeout=500)).timeout_seconds <= 500


def test_a_sync_that_outlasts_its_token_goes_on(client):
    client.info()
    sync = syncing.sync_peer(client.session, "far", from_start=True)
    next(sync)
    sync.send(SyncPeerResponse(received=5, sent=1))
    again = sync.throw(NeotomaError("UNAUTHENTICATED", "TOKEN_EXPIRED", "Expired."))
    assert isinstance(again, Send) and not SyncPeerRequest.FromString(again.request).from_start
    with pytest.raises(StopIteration) as finished:
        sync.send(SyncPeerResponse(received=2, status=PeerStatus()))
    assert (finished.value.value.received, finished.value.value.sent) == (7, 1)
