"""What a real server does with a peer that sends what it should not."""

from contextlib import closing
from hashlib import sha256

import pytest

from neotoma.keys import Key
from neotoma.signing import instance_id_of, salted
from neotoma.v1 import peer_pb2 as pb
from neotoma.v1.error_pb2 import ErrorReason
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.replication_service_pb2 import Standing
from neotoma.v1.write_pb2 import TIER_AUTHENTICATED, WriteHeader
from neotoma_server import certificates
from neotoma_server.core.identity import entity_id_by_key
from neotoma_server.core.limits import MAX_LISTED_HELD_BACK
from tests.access.parties import Admin, texts
from tests.harness.server import Server
from tests.harness.waiting import wait_until
from tests.harness.wire import open_channel, text_facts
from tests.model.stories import about
from tests.peers.mock_peer import NEWER_FORMAT, MockPeer, Origin, Relay
from tests.server.raw import refused

one_engine = pytest.mark.one_engine
FIRM_A, FIRM_B, SHOP_A = (
    entity_id_by_key(*name) for name in [("firm", "a"), ("firm", "b"), ("shop", "a")]
)
UNKNOWN_FIELD = b"\xf8\x07\x01"


def facts(key="a", entity_type="firm", **fields):
    return text_facts(entity_type, key, fields or {"title": "Paint"})


class Scene:
    """A space on a real server, and a mock that is its peer."""

    def __init__(self, owner):
        self.owner, self.mock = owner, MockPeer(owner.space)
        self.as_mock = owner.peer(self.mock.key)

    def grant(self, **fields):
        peer = {"name": self.as_mock.name, **fields}
        self.owner.call("UpdatePeer", peer=peer, update_mask={"paths": list(fields)})

    def resume(self):
        return self.as_mock.call("Report").standing.resume

    def push(self, *writes):
        self.mock.log += writes
        return self.as_mock.call("Send", batch=self.mock.batch_for(self.resume())).taken

    def sync(self):
        *_, last = self.owner.stream("SyncPeer", name=self.as_mock.name)
        return last

    def status(self):
        return self.owner.call("ListPeers").peers[0]

    def held_back(self):
        return [(reason_of(held), held.observation_count) for held in self.status().held_back]

    def keys(self):
        return sorted(key for s in self.owner.call("ListEntities").snapshots for key in s.keys)

    def wait_until_stopped(self):
        wait_until(lambda: self.status().state == pb.PEER_STATE_STOPPED, "the link to stop")
        return self.status().last_error


def reason_of(finding):
    return ErrorReason.Name(finding.reason).removeprefix("ERROR_REASON_")


@pytest.fixture(scope="module")
def operator(shared_server):
    with open_channel(shared_server) as channel:
        yield Admin.owner_of(shared_server, channel)


@pytest.fixture
def scene(operator):
    scene = Scene(operator.new_space())
    yield scene
    scene.owner.call("RemovePeer", name=scene.as_mock.name)  # Or the server would go on dialling.


def altered(accepted, part, field, change):
    holder = getattr(accepted, part)
    setattr(holder, field, change(getattr(holder, field)))
    return accepted


def with_bodies(accepted, *bodies):
    accepted.write.observations[:] = bodies
    return accepted


def flipped(content):
    return content[:-1] + bytes([content[-1] ^ 1])


def as_newer(header):
    return header + WriteHeader(format_version=NEWER_FORMAT).SerializeToString()


def resolved_to(entity_id, to_entity_id=""):
    return {"resolutions": [{"entity_id": entity_id, "to_entity_id": to_entity_id}]}


STRANGER = Key.generate().public_key
# Each is made from an origin, `o`.
FORGED = {
    "body": lambda o: with_bodies(o.accept(facts()), *salted([facts(title="Forged")])),
    "extra body": lambda o: with_bodies(w := o.accept(facts()), *[w.write.observations[0]] * 2),
    "header": lambda o: altered(o.accept(facts()), "write", "header", flipped),
    "header made newer": lambda o: altered(o.accept(facts()), "write", "header", as_newer),
    "signature": lambda o: altered(o.accept(facts()), "write", "signature", flipped),
    "no signature": lambda o: altered(o.accept(facts()), "write", "signature", lambda _: b""),
    "receipt": lambda o: altered(o.accept(facts()), "receipt", "receipt", flipped),
    "no receipt": lambda o: altered(o.accept(facts()), "receipt", "receipt", lambda _: b""),
    "junk receipt": lambda o: altered(o.accept(facts()), "receipt", "receipt", lambda _: b"\xff"),
    "origin's signature": lambda o: altered(o.accept(facts()), "receipt", "signature", flipped),
    "another's writer key": lambda o: o.accept(facts(), writer_key=STRANGER),
    "short writer key": lambda o: o.accept(facts(), writer_key=b"short"),
    "another's origin key": lambda o: o.accept(facts(), receipt={"origin_key": STRANGER}),
    "for another instance": lambda o: o.accept(facts(), instance_id=instance_id_of(STRANGER)),
    "lowered tier": lambda o: o.accept(facts(), receipt={"tier": TIER_AUTHENTICATED}),
    "no resolution": lambda o: o.accept(facts(), receipt={"resolutions": []}),
}
# These are signed as they are.
MALFORMED = {
    "junk": lambda o: o.accept(b"\xff"),
    "no salt": lambda o: o.accept(facts().SerializeToString()),
    "unknown field": lambda o: o.accept(salted([facts()])[0] + UNKNOWN_FIELD),
    "unknown in header": lambda o: o.accept(facts(), extra={"header": UNKNOWN_FIELD}),
    "unknown in receipt": lambda o: o.accept(facts(), extra={"receipt": UNKNOWN_FIELD}),
    "no statement": lambda o: o.accept(Observation(entity_type="firm", key="a")),
    "no format": lambda o: o.accept(facts(), format_version=0),
    "time": lambda o: o.accept(facts(), written_at={"seconds": 2**62}),
    "receipt's time": lambda o: o.accept(facts(), receipt={"accepted_at": {"nanos": -1}}),
    "NUL in a name": lambda o: o.accept(facts(), receipt={"writer_name": "a\0"}),
    "no entity": lambda o: o.accept(facts(), receipt=resolved_to("")),
    "entity of another type": lambda o: o.accept(facts(), receipt=resolved_to(SHOP_A)),
    "another entity": lambda o: o.accept(about(FIRM_A, delete={}), receipt=resolved_to(FIRM_B)),
    "far end of no link": lambda o: o.accept(facts(), receipt=resolved_to(FIRM_A, FIRM_B)),
}
BAD_WRITES = {
    **{name: (make, "BAD_SIGNATURE") for name, make in FORGED.items()},
    **{name: (make, "INVALID_REQUEST") for name, make in MALFORMED.items()},
    "NUL in a value": (lambda o: o.accept(facts(title="\0")), "INVALID_VALUE"),
    "false built-in": (
        lambda o: o.accept(Observation(entity_type="firm", schema={"built_in": True})),
        "INVALID_SCHEMA",
    ),
    "another space": (lambda o: o.accept(facts(), space="other"), "WRONG_SPACE"),
    "too large": (
        lambda o: o.accept(facts(**dict.fromkeys("abcde", "x" * 900_000))),
        "LIMIT_EXCEEDED",
    ),
}


@one_engine
@pytest.mark.parametrize("name", BAD_WRITES)
def test_a_bad_write_is_reported_and_the_rest_is_taken(scene, name):
    make, reason = BAD_WRITES[name]
    mock, bad = scene.mock, make(scene.mock)
    assert scene.push(mock.accept(facts("before")), bad, mock.accept(facts("after"))) == 2
    assert scene.keys() == ["after", "before"]
    assert scene.owner.position() == 2
    assert scene.resume().at.position == 3
    [held] = (status := scene.status()).held_back
    assert (reason_of(held), status.held_back_count) == (reason, len(bad.write.observations))
    assert held.write_id == sha256(b"neotoma.write.v1\n" + bad.write.header).hexdigest()
    assert held.message


@one_engine
def test_a_forgery_does_not_keep_out_the_real_write(scene):
    real = scene.mock.accept(facts("a"), facts("b"))
    forged = type(real).FromString(real.SerializeToString())
    forged.write.observations[1] = salted([facts("b", title="Forged")])[0]
    assert scene.push(forged) == 1
    assert scene.keys() == ["a"]
    assert scene.push(real, real) == 1
    assert texts(scene.owner.get(FIRM_B).fields) == {"title": "Paint"}


@one_engine
def test_what_is_held_back_is_counted_whole_and_listed_in_part(scene):
    scene.push(*(FORGED["signature"](scene.mock) for _ in range(MAX_LISTED_HELD_BACK + 5)))
    status = scene.status()
    assert status.held_back_count == MAX_LISTED_HELD_BACK + 5
    assert len(status.held_back) == MAX_LISTED_HELD_BACK


def test_what_no_origin_would_accept_does_no_harm(scene):
    """A receiver judges nothing by its state, so the reducer must bear all this."""
    mock, shop = scene.mock, scene.owner.write(facts("a", "shop"))
    foreign = {"observation_id": shop.observation_id}
    superseding = facts("b")
    superseding.supersedes.append(shop.observation_id)
    odd = [
        mock.accept(facts("a"), superseding),
        mock.accept(about(FIRM_A, merge={"into_entity_id": FIRM_A})),
        mock.accept(about(FIRM_A, link={"kind": "owns", "to_entity_id": FIRM_A})),
        mock.accept(about(FIRM_A, retract=foreign)),
        mock.accept(about(SHOP_A.replace("shop", "van"), delete={})),
        mock.accept(facts("first"), written_at={"seconds": -62135596800}),
        mock.accept(facts("last"), written_at={"seconds": 253402300799}),
    ]
    assert scene.push(*odd) == 8
    assert scene.keys() == ["a", "a", "b", "first", "last"]
    assert texts(scene.owner.get(SHOP_A).fields) == {"title": "Paint"}
    assert scene.owner.call("GetDigest").entity_count == 5


OUT_OF_GRANT = {
    "type": ({"entity_types": ["firm"]}, facts("a", "shop"), {"entity_types": ["firm", "shop"]}),
    "far end": (
        {"entity_types": ["firm"]},
        about(FIRM_A, link={"kind": "owns", "to_entity_id": SHOP_A}),
        {"entity_types": []},
    ),
    "kind": ({"kinds": ["OBSERVATION_KIND_FACTS"]}, about(FIRM_A, delete={}), {"kinds": []}),
    "schema": (
        {"entity_types": ["firm"]},
        Observation(entity_type="firm", schema={"strict": True}),
        {"allow_schemas": True},
    ),
}


@pytest.mark.parametrize("name", OUT_OF_GRANT)
def test_part_of_a_write_is_taken_and_the_rest_once_the_grant_allows(scene, name):
    narrow, outside, wide = OUT_OF_GRANT[name]
    scene.grant(**narrow)
    assert scene.push(scene.mock.accept(facts("a"), outside, facts("b"))) == 2
    assert (scene.keys(), scene.owner.position()) == (["a", "b"], 2)
    assert scene.held_back() == [("NOT_GRANTED", 1)]
    assert scene.push() == 0

    scene.grant(**wide)
    assert scene.push() == 1
    assert (scene.held_back(), scene.status().held_back_count) == ([], 0)

    # Another peer is sent both parts, byte for byte.
    [sent] = scene.mock.log
    parts = scene.owner.peer().call("Replicate", once=True).batch.writes
    assert [[bool(body) for body in part.write.observations] for part in parts] == [
        [True, False, True],
        [False, True, False],
    ]
    bodies = map(max, *(part.write.observations for part in parts))
    assert with_bodies(parts[0], *bodies) == sent


@one_engine
@pytest.mark.parametrize("narrow", [{"entity_types": ["firm"]}, {"receive_origins": ["0" * 32]}])
def test_a_third_origin_is_held_back_until_it_is_granted(scene, narrow):
    third = Origin(scene.owner.space)
    scene.grant(**narrow)
    assert scene.push(third.accept(facts("a")), scene.mock.accept(facts("b"))) == 1
    assert third.instance_id in scene.status().held_back[0].message

    scene.grant(receive_origins=[third.instance_id])
    assert scene.push() == 1
    assert scene.owner.get(FIRM_A).fields["title"].provenance.writer.origin == third.instance_id


@one_engine
def test_a_direction_that_is_not_granted_is_refused(scene):
    batch = scene.mock.batch_for(scene.resume())
    batch.writes.append(scene.mock.accept(facts()))
    scene.grant(direction=pb.PEER_DIRECTION_SEND)
    with refused("NOT_GRANTED"):
        scene.as_mock.call("Send", batch=batch)
    scene.grant(direction=pb.PEER_DIRECTION_RECEIVE)
    for rpc in ("Replicate", "ListEntityDigests"):
        with refused("NOT_GRANTED"):
            scene.as_mock.call(rpc)
    assert scene.as_mock.call("Send", batch=batch).taken == 0  # The terms have changed.
    assert scene.push(*batch.writes) == 1


@one_engine
@pytest.mark.parametrize(
    ("batch", "reason"),
    [
        ({"end": {"position": -1}}, "INVALID_REQUEST"),
        ({"end": {"chain": bytes(1000)}}, "INVALID_REQUEST"),
        ({"end": {"position": 1}, "remaining": 2**63 - 1}, "INVALID_REQUEST"),
        ({"remaining": -1}, "INVALID_REQUEST"),
        ({"writes": [{}] * 2001}, "LIMIT_EXCEEDED"),
    ],
)
def test_a_malformed_batch_is_refused(scene, batch, reason):
    before = scene.resume()
    with refused(reason):
        scene.as_mock.call("Send", batch={"answers": before, **batch})
    assert scene.resume() == before


@one_engine
def test_a_strange_standing_does_not_break_the_status(scene):
    with refused("INVALID_REQUEST"):
        scene.as_mock.call("Report", standing={"resume": {"sender_scope": bytes(2000)}})
    for extreme in (-(2**63), 2**63 - 1):
        resume, clock = {"at": {"position": extreme}}, {"seconds": extreme}
        standing = Standing(sends=True, position=extreme, resume=resume, clock=clock)
        scene.as_mock.call("Report", standing=standing)
        status = scene.status()
        assert (status.lag_in, status.lag_out) == (max(0, extreme), 0)
        assert not status.HasField("clock_skew")


@one_engine
@pytest.mark.parametrize("is_dialled", [False, True])
def test_a_newer_format_stops_the_link_and_is_not_passed_over(scene, is_dialled):
    mock = scene.mock
    mock.log += [
        mock.accept(facts(key), format_version=version)
        for key, version in [("a", 1), ("b", NEWER_FORMAT), ("c", 1)]
    ]
    with mock.serving() as address:
        if is_dialled:
            scene.grant(address=address)
        else:
            with refused("UNKNOWN_FORMAT", "Upgrade"):
                scene.push()
        error = scene.wait_until_stopped()
        assert reason_of(error) == "UNKNOWN_FORMAT"
        assert f"format version {NEWER_FORMAT}" in error.message
        assert (scene.keys(), scene.resume().at.position) == (["a"], 0)

        # As it would look to this server after an upgrade.
        mock.log[1] = mock.accept(facts("b"))
        if not is_dialled:
            scene.push()
        wait_until(lambda: scene.status().state == pb.PEER_STATE_LIVE, "the link to recover")
        assert scene.keys() == ["a", "b", "c"]


@one_engine
def test_a_newer_format_from_an_origin_that_is_not_granted_stops_nothing(scene):
    scene.grant(entity_types=["firm"])
    newer = Origin(scene.owner.space).accept(facts("a"), format_version=NEWER_FORMAT)
    assert scene.push(newer, scene.mock.accept(facts("b"))) == 1
    assert scene.held_back() == [("NOT_GRANTED", 1)]


@one_engine
def test_an_instance_with_another_key_is_told_nothing_and_not_believed(scene):
    impostor = MockPeer(scene.owner.space)
    impostor.log.append(scene.mock.accept(facts()))
    with impostor.serving() as address:
        scene.grant(address=address)
        error = scene.wait_until_stopped()
        with refused("PEER_WRONG_KEY"):
            scene.sync()
    assert reason_of(error) == "PEER_WRONG_KEY"
    assert impostor.key.public_key.hex() in error.message
    assert not impostor.heard_a_token
    assert scene.keys() == []


def new_certificate(folder):
    certificates.make(folder, [], replace=False)
    return certificates.load(*certificates.paths_in(folder))


@one_engine
@pytest.mark.parametrize("shown", ["the peer's", "its own", "none"])
def test_only_the_certificate_that_the_peer_vouches_for_will_do(scene, tmp_path, shown):
    """With any other, the mock is what a relay that passes everything on would look like."""
    mock, real = scene.mock, new_certificate(tmp_path / "peer")
    mock.certificate_hash = certificates.hash_of(real[0])
    mock.log.append(mock.accept(facts()))
    certificate = {"the peer's": real, "its own": new_certificate(tmp_path / "relay"), "none": None}
    with mock.serving(certificate[shown]) as address:
        scene.grant(address=address, on_demand=True)
        if shown == "the peer's":
            assert scene.sync().received == 1
        else:
            with refused("PEER_WRONG_KEY", "stands between"):
                scene.sync()
            assert (mock.heard_a_token, scene.keys()) == (False, [])


@one_engine
def test_a_relay_cannot_make_a_real_peer_vouch_for_its_certificate(operator, tmp_path):
    real = Server(tmp_path / "peer", options=["--tls"])
    chain, _ = new_certificate(real.data_dir)
    own = new_certificate(tmp_path / "relay")
    with real, closing(Relay(real.address, chain)) as relay:
        owner = operator.new_space()
        with relay.serving(own) as address:
            key = Key.load(real.data_dir / "instance.pem")
            name = owner.peer(key, address=address, on_demand=True).name
            with refused("PEER_WRONG_KEY", "stands between"):
                owner.call("SyncPeer", name=name)
            relay.certificate_hash = certificates.hash_of(own[0])
            with refused("PEER_WRONG_KEY", "does not hold the key"):
                owner.call("SyncPeer", name=name)
    assert not relay.heard_a_token


def citing(key, content):
    observation = facts(key)
    observation.source.source_id = sha256(content).hexdigest()
    return observation


def test_a_source_that_is_damaged_or_gone_stalls_no_other(scene):
    mock, owner = scene.mock, scene.owner
    given = {b"sound": b"sound", b"damaged": b"altered", b"gone": None}
    mock.log += [mock.accept(citing(content.decode(), content)) for content in given]
    mock.sources = {sha256(content).hexdigest(): sent for content, sent in given.items()}
    for content in (b"ours", b"also ours"):
        source_id = sha256(content).hexdigest()
        owner.call("UploadSource", source_id=source_id, content=content)
        mock.wanted_sources.append(source_id)
    with mock.serving() as address:
        scene.grant(address=address, on_demand=True)
        assert scene.sync().status.missing_source_count == 2
        assert sorted(mock.refused_sources) == sorted(mock.wanted_sources)
        assert owner.call("GetSource", source_id=sha256(b"sound").hexdigest())
        with refused("SOURCE_NOT_FOUND"):
            owner.call("GetSource", source_id=sha256(b"damaged").hexdigest())

        mock.sources = {sha256(content).hexdigest(): content for content in given}
        assert scene.sync().status.missing_source_count == 0


@one_engine
def test_a_source_that_nothing_cites_is_not_stored(scene):
    source_id = sha256(b"junk").hexdigest()
    scene.as_mock.call("SendSource", source={"source_id": source_id}, content=b"junk")
    with refused("SOURCE_NOT_FOUND"):
        scene.owner.call("GetSource", source_id=source_id)


@one_engine
@pytest.mark.parametrize(
    "fields",
    [
        {"address": "no-port"},
        {"address": "a..b:1"},
        {"address": "x" * 64 + ":1"},
        {"address": "unix:/tmp/socket"},
        {"address": "localhost:65536"},
        {"entity_types": ["Not a type"]},
        {"kinds": [99]},
        {"send_origins": ["laptop"]},
        {"direction": 9},
        {"tls_authorities": "junk", "transport": pb.PEER_TRANSPORT_AUTHORITIES},
        {"public_key": STRANGER},
    ],
)
def test_a_grant_that_makes_no_sense_is_refused(scene, fields):
    scene.grant(paused=True)
    before = scene.status().peer
    with refused("INVALID_REQUEST"):
        scene.grant(**fields)
    assert scene.status().peer == before
