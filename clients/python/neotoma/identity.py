"""The ID that a key gives an entity. docs/protocol.md defines it."""

import unicodedata
from hashlib import sha256


def entity_id_by_key(entity_type: str, key: str) -> str:
    named = "\0".join([entity_type, "key", unicodedata.normalize("NFC", key)])
    digest = sha256(b"neotoma.entity.v1\n" + named.encode())
    return f"{entity_type}_{digest.hexdigest()[:32]}"
