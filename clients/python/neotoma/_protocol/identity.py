"""The IDs that a client can work out for itself. docs/wire.md defines them."""

from hashlib import sha256

from neotoma._protocol.unicode import nfc


def entity_id_by_key(entity_type: str, key: str) -> str:
    named = "\0".join([entity_type, "key", nfc(key)])
    digest = sha256(b"neotoma.entity.v1\n" + named.encode())
    return f"{entity_type}_{digest.hexdigest()[:32]}"


def minted_key(writer_key: bytes, index: int, seed: bytes) -> str:
    """The key that the option `new` gives. The seed is the idempotency key, or else is random."""
    return sha256(b"neotoma.new.v1\n%b%d\n%b" % (writer_key, index, seed)).hexdigest()[:32]


def observation_id_of(write_id: bytes, index: int, entity_id: str) -> str:
    preimage = b"neotoma.observation.v1\n" + write_id + index.to_bytes(4) + entity_id.encode()
    return sha256(preimage).hexdigest()[:40]
