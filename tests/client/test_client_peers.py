"""The calls for peers, through both clients. tests/peers has what links do."""

import grpc
import pytest
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status

from neotoma import Key
from neotoma.v1.peer_pb2 import PeerStatus
from neotoma.v1.peer_service_pb2 import GetDigestResponse, SyncPeerRequest, SyncPeerResponse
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


def test_a_digest_has_no_deadline_unless_it_is_given_one(scripted):
    seconds_left = []

    def digest(request, context):
        seconds_left.append(context.time_remaining())
        return GetDigestResponse()

    client = scripted("PeerService/GetDigest", digest)
    client.digest()
    client.digest(timeout=500)
    unlimited, limited = seconds_left
    assert unlimited > 1e12  # As gRPC reports that there is none.
    assert 400 < limited <= 501  # It rounds a deadline up to three figures.


def test_a_sync_that_outlasts_its_token_goes_on(scripted):
    from_start = []

    def sync(request, context):
        from_start.append(SyncPeerRequest.FromString(request).from_start)
        if len(from_start) == 1:
            yield SyncPeerResponse(received=5, sent=1)
            status = Status(message="Expired.")
            status.details.add().Pack(ErrorInfo(reason="TOKEN_EXPIRED"))
            context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
            context.abort(grpc.StatusCode.UNAUTHENTICATED, status.message)
        yield SyncPeerResponse(received=2, status=PeerStatus())

    synced = scripted("PeerService/SyncPeer", sync).sync_peer("far", from_start=True)
    assert from_start == [True, False]
    assert (synced.received, synced.sent) == (7, 1)
