"""Format 2's golden vectors. If one fails, mend the code."""

import grpc
from google.protobuf.json_format import ParseDict

from neotoma._client.offline import reverts as offline
from neotoma._protocol.signing import format_version_of, instance_id_of
from neotoma.v1.observation_pb2 import Observation, Revert
from neotoma.v1.write_pb2 import Receipt, WriteHeader, Writer
from neotoma_server.core import reverts
from neotoma_server.core.records import Record, WriteContext
from tests.harness.vectors import key_named, load, signed_write, vectors
from tests.server.test_wire_vectors import instance  # noqa: F401

VECTORS = load("reverts")


def test_the_writes_in_order(instance):  # noqa: F811
    def body():
        try:
            return instance.fields_of(VECTORS["entity_id"])["body"].value.text
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.NOT_FOUND
            return None

    for case in VECTORS["accepted"]:
        decoded = [ParseDict(each, Observation()) for each in case["decoded"]]
        assert format_version_of(decoded) == case["format_version"]
        reply = instance.write(signed_write(case))
        assert [result.observation_id for result in reply.results] == case["observation_ids"]
        assert Receipt.FromString(reply.receipt.receipt).write_id.hex() == case["write_id"]
        assert body() == case["body"], case["name"]
    for case in VECTORS["refused"]:
        assert instance.reason_for_refusing(signed_write(case)) == case["reason"], case["name"]


@vectors("reverts", "source_hashes")
def test_source_hashes(case):
    assert reverts.source_hash(case["name"]).hex() == case["hash"]


@vectors("reverts", "coverage")
def test_the_server_and_the_offline_check_agree_on_what_is_covered(case):
    subject = VECTORS["subject"] | case.get("differs", {})
    revert = ParseDict(case["revert"], Revert())
    observation = ParseDict(subject["observation"], Observation())
    key, first_key = (bytes.fromhex(subject[name]) for name in ("writer_key", "writer_first_key"))
    receipt = Receipt(
        origin_key=key_named(subject["origin"]).public_key,
        write_id=bytes.fromhex(subject["write_id"]),
        writer_name=subject["writer_name"],
        writer_first_key=first_key,
    )
    receipt.accepted_at.FromJsonString(subject["accepted_at"])

    header = WriteHeader(writer_key=key)
    signed = offline.Signed(subject["observation_id"], observation, 0, header, receipt)
    assert offline.covers(revert, signed) == case["covers"]

    origin = instance_id_of(receipt.origin_key)
    writer = Writer(name=receipt.writer_name, public_key=key, first_key=first_key, origin=origin)
    write = WriteContext(receipt.write_id, 0, 0, writer, receipt.accepted_at.ToMicroseconds())
    record = Record(1, subject["observation_id"], "", observation, write, 0)
    reverting = Record(2, "f" * 40, "", Observation(revert=revert), write, 1)
    assert reverts.Revert(reverting).covers(record) == case["covers"]
