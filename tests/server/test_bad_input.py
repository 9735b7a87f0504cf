"""Bad input gets its own reason, names its place, and stores nothing."""

import time
from hashlib import sha256

import jwt
import pytest
from google.protobuf.timestamp_pb2 import Timestamp

from neotoma.keys import OWNER, Key, key_path
from neotoma.signing import WRITE_TAG, bearer_token
from neotoma.v1.observation_pb2 import Facts, Observation
from neotoma.v1.value_pb2 import Value, ValueList, ValueMap
from neotoma.v1.write_pb2 import PlainWrite, WriteHeader
from tests.harness.wire import text_facts
from tests.server.raw import refused

MIB = 1024 * 1024


@pytest.fixture(autouse=True)
def _nothing_is_stored(raw):
    before = raw.position()
    yield
    assert raw.position() == before


@pytest.fixture
def owner_key(shared_server):
    return Key.load(key_path(shared_server.data_dir, OWNER))


def nested(depth):
    value = Value(integer=1)
    for _ in range(depth):
        value = Value(map=ValueMap(entries={"in": value}))
    return value


def with_value(value, entity_type="thing", name="amount"):
    return Observation(entity_type=entity_type, key="a", facts=Facts(fields={name: value}))


BAD_VALUES = {
    "nan": (Value(double=float("nan")), "INVALID_VALUE"),
    "infinity in a list": (Value(list=ValueList(values=[Value(double=1e999)])), "INVALID_VALUE"),
    "nul": (Value(text="a\0b"), "INVALID_VALUE"),
    "no kind": (Value(), "INVALID_VALUE"),
    "decimal with exponent": (Value(decimal="1e999999"), "INVALID_VALUE"),
    "no such day": (Value(date="2026-02-30"), "INVALID_VALUE"),
    "year 40000": (Value(timestamp=Timestamp(seconds=10**12)), "INVALID_VALUE"),
    "not an id": (Value(reference="bob"), "INVALID_VALUE"),
    "too big": (Value(text="x" * (MIB + 100)), "LIMIT_EXCEEDED"),
    "too deep": (nested(25), "LIMIT_EXCEEDED"),
}


@pytest.mark.parametrize("case", BAD_VALUES)
def test_a_bad_value_is_refused_by_its_fields_name(raw, case):
    value, reason = BAD_VALUES[case]
    with refused(reason, "observations[0].fields.amount") as caught:
        raw.call("Write", raw.request([with_value(value)]))
    assert caught.value.code == "INVALID_ARGUMENT"


@pytest.mark.parametrize(
    ("changes", "reason", "path"),
    [
        ({"entity_type": "Thing; DROP"}, "INVALID_REQUEST", "entity_type"),
        ({"key": ""}, "INVALID_REQUEST", "key"),
        ({"key": "k" * 600}, "INVALID_REQUEST", "key"),
        ({"entity_id": "task_" + "0" * 32}, "INVALID_REQUEST", "entity_id"),
        ({"source": {"name": "a\0"}}, "INVALID_REQUEST", "source.name"),
        ({"observed_at": {"seconds": 10**10}}, "TIME_IN_FUTURE", "observed_at"),
        ({"supersedes": ["nope"]}, "INVALID_REQUEST", "supersedes"),
        ({"supersedes": ["0" * 40]}, "OBSERVATION_NOT_FOUND", "supersedes"),
    ],
)
def test_a_bad_observation_is_refused_by_its_path(raw, changes, reason, path):
    observation = text_facts("thing", "a", {"n": "1"})
    observation.MergeFrom(Observation(**changes))
    with refused(reason) as caught:
        raw.call("Write", raw.request([observation]))
    assert caught.value.paths == [f"observations[0].{path}"]


def test_faults_of_every_stage_are_listed_together(raw):
    observations = [
        with_value(Value(double=float("nan"))),
        with_value(Value(text="many"), "invoice"),
        Observation(entity_type="thing", facts=Facts()),
    ]
    with refused("INVALID_VALUE") as caught:
        raw.call("Write", raw.request(observations))
    assert caught.value.paths == [
        "observations[0].fields.amount",
        "observations[1].fields.amount",
        "observations[2].key",
    ]


@pytest.mark.parametrize("name", ["amount", "語" * 170])
def test_five_hundred_faults_still_fit_in_an_error(raw, name):
    request = raw.request([with_value(Value(double=float("nan")), name=name)] * 500)
    for _ in range(10):  # gRPC rejects large metadata at random, more often as it grows.
        with refused("INVALID_VALUE") as caught:
            raw.call("Write", request)
        assert (caught.value.code, caught.value.fault_count) == ("INVALID_ARGUMENT", 500)
        assert caught.value.paths


def test_a_write_that_is_too_large_or_empty_or_not_protobuf(raw):
    with refused("LIMIT_EXCEEDED", "1000 observations"):
        raw.call("Write", raw.request([with_value(Value(integer=1))] * 1001))
    with refused("LIMIT_EXCEEDED", "MiB"):
        raw.call("Write", raw.request([with_value(Value(text="x" * MIB))] * 5))
    with refused("INVALID_REQUEST", "at least one"):
        raw.call("Write", plain=PlainWrite())
    with refused("INVALID_REQUEST", "well-formed"):
        raw.call("Write", b"\xff\xff\xff")


def test_a_changed_byte_breaks_the_signature(raw):
    for part in ("signature", "body", "count"):
        request = raw.request([text_facts("thing", "a", {"n": "1"})])
        signed = request.signed
        if part == "signature":
            signed.signature = bytes([signed.signature[0] ^ 1]) + signed.signature[1:]
        elif part == "body":
            signed.observations[0] = signed.observations[0].replace(b"thing", b"think")
        else:
            signed.observations.append(signed.observations[0])
        with refused("BAD_SIGNATURE"):
            raw.call("Write", request)


def resigned(raw, key, body=None, **changes):
    request = raw.request([text_facts("thing", "a", {"n": "1"})])
    header = WriteHeader.FromString(request.signed.header)
    header.MergeFrom(WriteHeader(**changes))
    if body:
        request.signed.observations[0] = body(request.signed.observations[0])
        header.observation_hashes[0] = sha256(request.signed.observations[0]).digest()
    request.signed.header = header.SerializeToString()
    request.signed.signature = key.sign(WRITE_TAG + request.signed.header)
    return request


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"instance_id": "0" * 32}, "WRONG_INSTANCE"),
        ({"space": "other"}, "WRONG_SPACE"),
        ({"format_version": 2}, "UNKNOWN_FORMAT"),
        ({"written_at": {"seconds": 10**10}}, "TIME_IN_FUTURE"),
        ({"body": lambda body: body + b"\xf8\x7f\x01"}, "UNKNOWN_FORMAT"),
        ({"body": lambda body: body + b"\x0a\x01x"}, "INVALID_REQUEST"),
    ],
)
def test_a_well_signed_write_with_a_wrong_header_or_body(raw, owner_key, changes, reason):
    with refused(reason):
        raw.call("Write", resigned(raw, owner_key, **changes))


def test_the_signer_must_be_the_bearer(raw):
    stranger = Key.generate()
    with refused("SIGNER_IS_NOT_BEARER"):
        raw.call("Write", resigned(raw, stranger, writer_key=stranger.public_key))


def test_each_bad_token_has_its_own_reason(raw, owner_key, entity_type):
    # Other tests open the default space to guests, and an unknown key would then be one.
    raw.call("CreateSpace", name=entity_type)
    instance_id = raw.call("GetInfo").instance_id
    claims = {"sub": owner_key.public_key.hex(), "aud": instance_id, "exp": time.time() + 60}
    signer = owner_key.as_cryptography_key()
    tokens = [
        (bearer_token(owner_key, instance_id, -1), "TOKEN_EXPIRED"),
        (bearer_token(owner_key, instance_id, 7200), "TOKEN_TOO_LONG_LIVED"),
        (bearer_token(owner_key, "elsewhere", 60), "TOKEN_WRONG_AUDIENCE"),
        (bearer_token(Key.generate(), instance_id, 60), "KEY_UNKNOWN"),
        (jwt.encode(claims, "s" * 32, "HS256"), "TOKEN_WRONG_ALGORITHM"),
        (jwt.encode(claims, None, "none"), "TOKEN_WRONG_ALGORITHM"),
        (jwt.encode(claims, Key.generate().as_cryptography_key(), "EdDSA"), "TOKEN_INVALID"),
        (jwt.encode({**claims, "exp": None}, signer, "EdDSA"), "TOKEN_INVALID"),
        (jwt.encode({**claims, "exp": float("nan")}, signer, "EdDSA"), "TOKEN_INVALID"),
        ("garbage", "TOKEN_INVALID"),
    ]
    for token, reason in tokens:
        with refused(reason) as caught:
            metadata = [("authorization", f"Bearer {token}")]
            raw.call("ListEntities", space=entity_type, metadata=metadata)
        assert caught.value.code == "UNAUTHENTICATED"
    with refused("TOKEN_MISSING"):
        raw.call("Watch", space=entity_type, metadata=[])
    assert not raw.call("GetInfo", metadata=[]).HasField("position")


def test_bad_reads(raw):
    with refused("SPACE_NOT_FOUND"):
        raw.call("ListEntities", space="no\0where")
    with refused("ENTITY_NOT_FOUND"):
        raw.call("GetEntity", entity_id="a\0'--")
    with refused("INVALID_REQUEST"):
        raw.call("ListEntities", query={"entity_type": "a\0"})
    with refused("INVALID_PAGE_TOKEN"):
        raw.call("ListEntities", page_token="nonsense")
    with refused("LIMIT_EXCEEDED"):
        raw.call("BatchGetEntities", entity_ids=["x"] * 1001)
