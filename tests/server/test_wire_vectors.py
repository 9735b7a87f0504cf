"""The server against the golden vectors. If one fails, mend the code."""

import time

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2

from neotoma import signing
from neotoma.authenticity import checked_header, checked_receipt
from neotoma.keys import OWNER, key_path
from neotoma.v1.entity_service_pb2 import GetEntityRequest
from neotoma.v1.entity_service_pb2_grpc import EntityServiceStub
from neotoma.v1.error_pb2 import ErrorReason
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.value_pb2 import Value
from neotoma.v1.write_pb2 import TIER_SIGNED, AcceptedWrite
from neotoma.v1.write_service_pb2 import WriteRequest
from neotoma.v1.write_service_pb2_grpc import WriteServiceStub
from neotoma_server.access.tokens import Tokens, check_lifetime
from neotoma_server.core.errors import Refusal
from neotoma_server.core.limits import DEFAULT_TOKEN_LIFETIME_SECONDS
from tests.harness.server import Server
from tests.harness.vectors import key_named, load, signed_write, vectors
from tests.harness.wire import Signer, open_channel

INSTANCE_ID = load("writes")["instance_id"]


class Instance:
    """Bare stubs on the instance that the vectors were signed for."""

    def __init__(self, server, channel):
        self._metadata = Signer(server).metadata
        self._writes, self._entities = WriteServiceStub(channel), EntityServiceStub(channel)

    def write(self, signed):
        return self._writes.Write(WriteRequest(signed=signed), metadata=self._metadata)

    def reason_for_refusing(self, signed):
        with pytest.raises(grpc.RpcError) as refusal:
            self.write(signed)
        details = dict(refusal.value.trailing_metadata())["grpc-status-details-bin"]
        packed = status_pb2.Status.FromString(details).details[0]
        return error_details_pb2.ErrorInfo.FromString(packed.value).reason

    def fields_of(self, entity_id):
        request = GetEntityRequest(entity_id=entity_id)
        return self._entities.GetEntity(request, metadata=self._metadata).snapshot.fields


@pytest.fixture(scope="module")
def instance(engine, request, tmp_path_factory):
    url = request.getfixturevalue("postgres").create_database() if engine == "postgres" else None
    server = Server(tmp_path_factory.mktemp("vectors"), url)
    key_named("instance").save(server.data_dir / "instance.pem")
    key_named("writer").save(key_path(server.data_dir, OWNER))
    with server, open_channel(server) as channel:
        yield Instance(server, channel)


def embedded(number, content):
    """A length-delimited field, by hand, since protobuf would not encode a malformed value."""
    encoded = bytearray()
    for varint in (number << 3 | 2, len(content)):
        while varint > 0x7F:
            encoded.append(varint & 0x7F | 0x80)
            varint >>= 7
        encoded.append(varint)
    return bytes(encoded) + content


def write_of_value(case):
    [named] = signing.salted([Observation(entity_type="sample", key=case["name"])])
    entry = embedded(1, b"field") + embedded(2, bytes.fromhex(case["encoded"]))
    key = key_named("writer")
    write = signing.unsigned_write(
        [named + embedded(Observation.FACTS_FIELD_NUMBER, embedded(1, entry))],
        writer_key=key.public_key,
        instance_id=INSTANCE_ID,
        space="default",
        written_at_us=time.time_ns() // 1000,
    )
    write.signature = key.sign(signing.WRITE_TAG + write.header)
    return write


@vectors("writes", "accepted")
def test_writes(instance, case):
    reply = instance.write(signed_write(case))
    assert [result.entity_id for result in reply.results] == case["entity_ids"]
    assert [result.observation_id for result in reply.results] == case["observation_ids"]
    accepted = AcceptedWrite(write=signed_write(case), receipt=reply.receipt)
    receipt = checked_receipt(accepted)
    assert (receipt.write_id.hex(), receipt.tier) == (case["write_id"], TIER_SIGNED)
    assert checked_header(accepted, receipt).instance_id == INSTANCE_ID


@pytest.mark.one_engine
@vectors("writes", "refused")
def test_refused_writes(instance, case):
    assert instance.reason_for_refusing(signed_write(case)) == case["reason"]


@vectors("values", "accepted")
def test_values_are_read_back_as_they_were_sent(instance, case):
    [result] = instance.write(write_of_value(case)).results
    fields, sent = instance.fields_of(result.entity_id), bytes.fromhex(case["encoded"])
    if "null" in case["native"]:
        assert result.cleared == ["field"]
    else:
        expected = Value.FromString(sent).SerializeToString(deterministic=True)
        assert fields["field"].value.SerializeToString(deterministic=True) == expected


@pytest.mark.one_engine
@vectors("values", "refused", "refused_encodings", having="encoded")
def test_refused_values(instance, case):
    assert instance.reason_for_refusing(write_of_value(case)) == case["reason"]


@pytest.fixture
def key_proved_by(monkeypatch):
    """In this process, since a server's clock cannot be set."""
    monkeypatch.setattr(time, "time", lambda: load("tokens")["now"])

    def check(authorization):
        public_key, expires_at = Tokens(load("tokens")["instance_id"]).check(authorization)
        check_lifetime(expires_at, DEFAULT_TOKEN_LIFETIME_SECONDS)
        return public_key.hex()

    return check


@vectors("tokens", "made")
def test_tokens_that_clients_make(key_proved_by, case):
    assert key_proved_by(f"Bearer {case['token']}") == case["claims"]["sub"]


@vectors("tokens", "accepted")
def test_tokens_in_other_spellings(key_proved_by, case):
    assert key_proved_by(case["authorization"]) == case["public_key"]


@vectors("tokens", "refused")
def test_refused_tokens(key_proved_by, case):
    with pytest.raises(Refusal) as refusal:
        key_proved_by(case["authorization"])
    assert ErrorReason.Name(refusal.value.reason) == f"ERROR_REASON_{case['reason']}"
