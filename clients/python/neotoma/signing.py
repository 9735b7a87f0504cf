"""What gets signed: writes, receipts and bearer tokens.

Each kind of signature has its own tag, so none can pass for another.
"""

import os
import time
from collections.abc import Iterable, Sequence
from hashlib import sha256

import jwt

from neotoma.keys import Key
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.source_service_pb2 import Source
from neotoma.v1.write_pb2 import SignedWrite, WriteHeader

FORMAT_VERSION = 1
WRITE_TAG = b"neotoma.write.v1\n"
RECEIPT_TAG = b"neotoma.receipt.v1\n"
CHECKPOINT_TAG = b"neotoma.checkpoint.v1\n"
ATTESTATION_TAG = b"neotoma.attestation.v1\n"
ARCHIVE_TAG = b"neotoma.archive.v1\n"
INSTANCE_TAG = b"neotoma.instance.v1\n"
SALT_BYTES = 16


def instance_id_of(public_key: bytes) -> str:
    return sha256(INSTANCE_TAG + public_key).hexdigest()[:32]


def description_of(source: Source) -> bytes:
    """What the end of an archive signs of each source."""
    return f"{source.source_id}\0{source.name}\0{source.media_type}\0".encode()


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
) -> SignedWrite:
    header = WriteHeader(
        format_version=FORMAT_VERSION,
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
    write = unsigned_write(
        salted(observations),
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
