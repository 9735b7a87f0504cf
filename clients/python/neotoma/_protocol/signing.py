"""What gets signed, and how it is checked: writes, receipts and bearer tokens.

Each kind of signature has its own tag, so none can pass for another. To check that a write is what
its writer signed and its origin accepted takes nothing but the write, so peers, archives and
auditors all do it here.
"""

import os
import threading
import time
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import TypeVar

import jwt
from google.protobuf.message import DecodeError

from neotoma._protocol.keys import Key, is_signed_by
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.source_service_pb2 import Source
from neotoma.v1.write_pb2 import TIER_SIGNED, AcceptedWrite, Receipt, SignedWrite, WriteHeader

# That of a write which uses nothing newer, and of the archive's frame.
FORMAT_VERSION = 1
NEWEST_FORMAT_VERSION = 2
WRITE_TAG = b"neotoma.write.v1\n"
RECEIPT_TAG = b"neotoma.receipt.v1\n"
CHECKPOINT_TAG = b"neotoma.checkpoint.v1\n"
ATTESTATION_TAG = b"neotoma.attestation.v1\n"
ARCHIVE_TAG = b"neotoma.archive.v1\n"
SOURCE_TAG = b"neotoma.source.v1\n"
INSTANCE_TAG = b"neotoma.instance.v1\n"
SALT_BYTES = 16

_Parsed = TypeVar("_Parsed", Receipt, WriteHeader)


def instance_id_of(public_key: bytes) -> str:
    return sha256(INSTANCE_TAG + public_key).hexdigest()[:32]


def description_of(source: Source) -> bytes:
    """What the end of an archive signs of each source."""
    return f"{source.source_id}\0{source.name}\0{source.media_type}\0".encode()


def format_version_of(observations: Iterable[Observation]) -> int:
    """The oldest that can hold them, so that older peers sync for as long as they can."""
    return 2 if any(map(_needs_format_2, observations)) else FORMAT_VERSION


def _needs_format_2(observation: Observation) -> bool:
    if observation.based_on:
        return True
    match observation.WhichOneof("statement"):
        case "schema":
            patch = observation.schema
            return patch.HasField("sequence") or patch.HasField("bookkeeping")
        case "erase":
            return bool(observation.erase.observation_id)
        case statement:
            return statement in ("revert", "unrevert")


def salted(observations: Iterable[Observation]) -> list[bytes]:
    """Encode each observation with a fresh salt, leaving the message itself alone."""
    # Concatenated protobuf messages merge, and the later salt wins.
    return [
        observation.SerializeToString()
        + Observation(salt=os.urandom(SALT_BYTES)).SerializeToString()
        for observation in observations
    ]


def unsigned_write(
    bodies: Sequence[bytes],
    *,
    writer_key: bytes,
    instance_id: str,
    space: str,
    written_at_us: int,
    idempotency_key: str = "",
    format_version: int = FORMAT_VERSION,
) -> SignedWrite:
    header = WriteHeader(
        format_version=format_version,
        instance_id=instance_id,
        space=space,
        writer_key=writer_key,
        idempotency_key=idempotency_key,
        observation_hashes=[sha256(body).digest() for body in bodies],
    )
    header.written_at.FromMicroseconds(written_at_us)
    return SignedWrite(header=header.SerializeToString(), observations=bodies)


def sign_write(
    key: Key,
    observations: Iterable[Observation],
    *,
    instance_id: str,
    space: str,
    written_at_us: int,
    idempotency_key: str = "",
) -> SignedWrite:
    observations = list(observations)
    write = unsigned_write(
        salted(observations),
        format_version=format_version_of(observations),
        writer_key=key.public_key,
        instance_id=instance_id,
        space=space,
        written_at_us=written_at_us,
        idempotency_key=idempotency_key,
    )
    write.signature = key.sign(WRITE_TAG + write.header)
    return write


def bearer_token(key: Key, instance_id: str, lifetime_seconds: int) -> str:
    """An EdDSA JWT whose subject is the caller's public key, in hex."""
    claims = {
        "sub": key.public_key.hex(),
        "aud": instance_id,
        "exp": int(time.time()) + lifetime_seconds,
    }
    return jwt.encode(claims, key.as_cryptography_key(), algorithm="EdDSA")


class NotAuthentic(Exception):
    """The write is forged, altered or damaged. The message says which part."""


class NewerFormat(Exception):
    """The write is in a format that this version cannot interpret."""


def checked_receipt(accepted: AcceptedWrite) -> Receipt:
    """Anybody can make an origin's key, so whether to trust this one is the caller's question."""
    signed = accepted.receipt
    receipt = _parsed(Receipt, signed.receipt, "receipt")
    if not is_signed_by(receipt.origin_key, RECEIPT_TAG + signed.receipt, signed.signature):
        raise NotAuthentic("The receipt does not match its origin's signature.")
    return receipt


def checked_header(accepted: AcceptedWrite, receipt: Receipt) -> WriteHeader:
    signed = accepted.write
    signing_input = WRITE_TAG + signed.header
    # First, so that an altered header cannot pass for a newer one.
    if sha256(signing_input).digest() != receipt.write_id:
        raise NotAuthentic("The header is not the one that the receipt names.")
    header = _parsed(WriteHeader, signed.header, "header")
    if header.format_version > NEWEST_FORMAT_VERSION:
        raise NewerFormat(
            f"A write has the format version {header.format_version}, and this version of "
            f"Neotoma knows {NEWEST_FORMAT_VERSION}. Upgrade it."
        )
    if header.instance_id != instance_id_of(receipt.origin_key):
        raise NotAuthentic("The write was made for another instance than its origin.")
    if receipt.tier == TIER_SIGNED:
        if not is_signed_by(header.writer_key, signing_input, signed.signature):
            raise NotAuthentic("The header does not match its writer's signature.")
    elif signed.signature:
        raise NotAuthentic("The write has a signature that its receipt does not vouch for.")
    if not len(header.observation_hashes) == len(receipt.resolutions) == len(signed.observations):
        raise NotAuthentic("The header, the receipt and the write differ in length.")
    return header


def check_body(header: WriteHeader, index: int, body: bytes) -> None:
    if sha256(body).digest() != header.observation_hashes[index]:
        raise NotAuthentic("An observation does not match its hash in the header.")


def _parsed(message_type: type[_Parsed], encoded: bytes, name: str) -> _Parsed:
    try:
        return message_type.FromString(encoded)
    except DecodeError:
        raise NotAuthentic(f"The {name} cannot be decoded.") from None


class IncreasingClock:
    """Microseconds since 1970, strictly increasing even if the system clock stalls or steps back.

    Claims are ordered by time, so two writes that shared one would be ordered by their hashes.
    """

    def __init__(self) -> None:
        self._last_us = 0
        self._lock = threading.Lock()

    def now_us(self) -> int:
        with self._lock:
            self._last_us = max(self._last_us + 1, time.time_ns() // 1000)
            return self._last_us
