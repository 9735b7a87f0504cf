"""What a host sends over HTTP: its name, and a secret that derives from its key.

The key stays in the data folder, where `neotoma mcp` signs with it. So there is no list of secrets
to keep, and a credential ends when its key is rotated or revoked.
"""

import hmac
from pathlib import Path

from neotoma import Key
from neotoma._protocol.keys import KeyFileError, key_path

_TAG = b"neotoma.mcp.credential.v1\n"


def credential_of(name: str, key: Key) -> str:
    seed = key.as_cryptography_key().private_bytes_raw()
    return f"{name}.{hmac.digest(seed, _TAG + name.encode(), 'sha256').hex()}"


def key_for(credential: str, data_dir: Path) -> Key | None:
    """None unless it is the credential of a key in the folder."""
    name = credential.rpartition(".")[0]
    try:
        key = Key.load(key_path(data_dir, name))
    except KeyFileError:
        return None
    is_right = hmac.compare_digest(credential.encode(), credential_of(name, key).encode())
    return key if is_right else None
