"""The Python client against the golden vectors. If one fails, mend the code."""

import time
from datetime import date, datetime
from decimal import Decimal

import pytest
from google.protobuf.json_format import ParseDict

from neotoma import Key, NeotomaError, Reference
from neotoma._client.values import from_value, set_value
from neotoma._documents.values import from_text
from neotoma._protocol import signing
from neotoma._protocol.keys import KeyFileError, is_signed_by
from neotoma._protocol.signing import NotAuthentic, check_body, checked_header, checked_receipt
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.value_pb2 import Value
from neotoma.v1.write_pb2 import AcceptedWrite, Receipt, SignedReceipt
from tests.harness.vectors import key_named, load, signed_write, vectors

BUILDERS = {
    "null": lambda _: None,
    "boolean": bool,
    "integer": int,
    "double": float,
    "decimal": Decimal,
    "text": str,
    "date": date.fromisoformat,
    "timestamp": datetime.fromisoformat,
    "reference": Reference,
    "list": lambda elements: [built(element) for element in elements],
    "map": lambda entries: {key: built(entry) for key, entry in entries.items()},
}


def built(native):
    [(kind, content)] = native.items()
    return BUILDERS[kind](content)


def converted(native):
    value = Value()
    set_value(value, native, "field")
    return value


def exactly(value):
    """Unlike ==, tells 0.0 from -0.0."""
    return value.SerializeToString(deterministic=True)


def loaded(case, folder):
    (folder / "key.pem").write_bytes(case["file"].encode())
    return Key.load(folder / "key.pem")


def accepted_write(case):
    receipt, signature = bytes.fromhex(case["receipt"]), bytes.fromhex(case["signature"])
    return AcceptedWrite(
        write=signed_write(case["write"]),
        receipt=SignedReceipt(receipt=receipt, signature=signature),
    )


def check_write(accepted, receipt):
    header = checked_header(accepted, receipt)
    for index, body in enumerate(accepted.write.observations):
        check_body(header, index, body)


@vectors("keys", "keys")
def test_a_key_s_public_half_instance_id_and_file(case, tmp_path):
    key = Key(bytes.fromhex(case["seed"]))
    key.save(tmp_path / "key.pem")
    assert key.public_key.hex() == case["public_key"]
    assert signing.instance_id_of(key.public_key) == case["instance_id"]
    assert (tmp_path / "key.pem").read_text() == case["file"]


@vectors("keys", "signatures")
def test_signatures(case):
    key, message = key_named(case["key"]), bytes.fromhex(case["message"])
    assert key.sign(message).hex() == case["signature"]
    assert is_signed_by(key.public_key, message, bytes.fromhex(case["signature"]))


@vectors("keys", "keys", "files")
def test_key_files(case, tmp_path):
    assert loaded(case, tmp_path).public_key.hex() == case["public_key"]


@vectors("keys", "refused_files")
def test_refused_key_files(case, tmp_path):
    with pytest.raises(KeyFileError, match=r"key\.pem is not"):
        loaded(case, tmp_path)


@vectors("tokens", "made")
def test_tokens(case, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: load("tokens")["now"])
    instance_id, lifetime = load("tokens")["instance_id"], case["lifetime_seconds"]
    assert signing.bearer_token(key_named(case["key"]), instance_id, lifetime) == case["token"]


@vectors("writes", "accepted")
def test_signing(case):
    key, expected = key_named("writer"), signed_write(case)
    signing_input = signing.WRITE_TAG + expected.header
    assert signing_input.hex() == case["signing_input"]
    assert key.sign(signing_input) == expected.signature
    if case["usual_encoding"]:
        write = signing.unsigned_write(
            [ParseDict(each, Observation()).SerializeToString() for each in case["decoded"]],
            writer_key=key.public_key,
            instance_id=load("writes")["instance_id"],
            space=case["space"],
            written_at_us=case["written_at_us"],
            idempotency_key=case["idempotency_key"],
        )
        assert (write.header, write.observations) == (expected.header, expected.observations)


@vectors("receipts", "accepted")
def test_receipts(case):
    accepted = accepted_write(case)
    receipt = checked_receipt(accepted)
    assert receipt == ParseDict(case["decoded"], Receipt())
    check_write(accepted, receipt)


@vectors("receipts", "refused")
def test_refused_receipts(case):
    accepted = accepted_write(case)
    if case["fault"] == "receipt":
        with pytest.raises(NotAuthentic):
            checked_receipt(accepted)
    else:
        receipt = checked_receipt(accepted)
        with pytest.raises(NotAuthentic):
            check_write(accepted, receipt)


@vectors("values", "accepted")
def test_values_there_and_back(case):
    native, value = built(case["native"]), Value.FromString(bytes.fromhex(case["encoded"]))
    assert value == ParseDict(case["value"], Value())
    assert exactly(converted(native)) == exactly(value)
    assert from_value(value) == native
    assert exactly(converted(from_value(value))) == exactly(value)


@vectors("values", "refused")
def test_refused_values(case):
    try:
        native = built(case["native"])
    except (ValueError, ArithmeticError):
        assert case["native"].keys() <= {"date", "decimal"}  # Python has no such object.
        return
    with pytest.raises(NeotomaError) as refusal:
        converted(native)
    assert refusal.value.reason == case["reason"]


@vectors("values", "from_text")
def test_values_from_text(case):
    value = converted(from_text(case["text"], {"type": case["type"]}))
    assert value == ParseDict(case["value"], Value())


@vectors("values", "refused_text")
def test_refused_text(case):
    with pytest.raises((ValueError, NeotomaError), match=case["says"]):
        converted(from_text(case["text"], {"type": case["type"]}))
