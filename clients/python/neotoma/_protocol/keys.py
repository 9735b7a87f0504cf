"""Ed25519 keys and their files.

A key file is PKCS #8 PEM, which OpenSSL and most languages' standard libraries read, and only
its owner may read it.
"""

import contextlib
import os
import re
import tempfile
from pathlib import Path
from typing import Self

import nacl.exceptions
import nacl.signing
import platformdirs
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

OWNER = "owner"
KEY_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
KEY_NAME_RULE = "1 to 64 letters, digits, '.', '_' or '-', starting with a letter or digit"


class KeyFileError(Exception):
    """A key file is missing, unreadable, in the way, or not an Ed25519 key."""


class Key:
    """An Ed25519 private key."""

    def __init__(self, seed: bytes) -> None:
        self._signer = nacl.signing.SigningKey(seed)
        self.public_key = bytes(self._signer.verify_key)

    def __repr__(self) -> str:
        return f"Key(public_key={self.public_key.hex()})"

    @classmethod
    def generate(cls) -> Self:
        return cls(os.urandom(32))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        path = Path(path)
        try:
            loaded = serialization.load_pem_private_key(path.read_bytes(), password=None)
        except OSError as error:
            raise KeyFileError(f"Cannot read the key file {path}: {error.strerror}.") from None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            loaded = None
        if not isinstance(loaded, Ed25519PrivateKey):
            raise KeyFileError(f"{path} is not an unencrypted Ed25519 private key in PEM format.")
        return cls(loaded.private_bytes_raw())

    @classmethod
    def load_or_create(cls, path: str | Path) -> Self:
        """Processes that race to create the file all end with the same key."""
        path = Path(path)
        if not path.exists():
            try:
                cls.generate().save(path)
            except KeyFileError:
                if not path.exists():
                    raise
        return cls.load(path)

    def save(self, path: str | Path) -> None:
        """Write the file whole and durably, or not at all. Never replaces another."""
        path = Path(path)
        pem = self.as_cryptography_key().private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent) as draft:  # Made with mode 0600.
                draft.write(pem)
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, path)
            sync_folder(path.parent)
        except OSError as error:
            raise KeyFileError(f"Cannot create the key file {path}: {error.strerror}.") from None

    def sign(self, message: bytes) -> bytes:
        return self._signer.sign(message).signature

    def as_cryptography_key(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(bytes(self._signer))


def is_signed_by(public_key: bytes, message: bytes, signature: bytes) -> bool:
    try:
        nacl.signing.VerifyKey(public_key).verify(message, signature)
    except nacl.exceptions.CryptoError:
        return False
    return True


def default_data_dir() -> Path:
    chosen = os.environ.get("NEOTOMA_DATA_DIR")
    return Path(chosen).expanduser() if chosen else platformdirs.user_data_path("neotoma")


def postgres_mark(data_dir: Path) -> Path:
    """Exists if the instance lives in Postgres, so that nothing starts it on SQLite unasked."""
    return data_dir / "served-from-postgres"


def key_path(data_dir: Path, name: str) -> Path:
    if not KEY_NAME.fullmatch(name):
        raise KeyFileError(f"{name!r} is not a key name. Use {KEY_NAME_RULE}.")
    return data_dir / "keys" / f"{name}.pem"


def next_key_path(path: Path) -> Path:
    """Where a key waits while the server is told of it."""
    return path.with_name(f"{path.name}.next")


def promote_next_key(path: Path, public_key: bytes) -> None:
    """The old key is kept, since another space or instance may still know its owner by it."""
    if Key.load(next_key_path(path)).public_key != public_key:
        raise KeyFileError(f"Something else is rotating {path} too. Rotate it again.")
    try:
        if path.exists():
            old = path.with_name(f"{path.name}.old-{Key.load(path).public_key.hex()[:16]}")
            with contextlib.suppress(FileExistsError):
                os.link(path, old)
        os.replace(next_key_path(path), path)
        sync_folder(path.parent)
    except OSError as error:
        message = f"Cannot replace {path}: {error.strerror}. Rotate it again to finish."
        raise KeyFileError(message) from None


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
