"""Text that this server hands out and later believes: JWTs, under a secret in the data folder."""

import hmac
import time
from functools import cached_property
from pathlib import Path
from typing import Any

import jwt

from neotoma import Key


class Seals:
    def __init__(self, folder: Path, resource: str) -> None:
        self._file = folder / "seal.pem"
        # The address of the MCP endpoint, and so the audience of everything sealed.
        self.resource = resource

    def sealed(self, purpose: str, claims: dict[str, Any], seconds: int | None = None) -> str:
        expiry = {} if seconds is None else {"exp": int(time.time()) + seconds}
        return jwt.encode(claims | expiry | {"aud": self.resource}, self.secret(purpose), "HS256")

    def opened(self, purpose: str, text: str) -> dict[str, Any] | None:
        """None if it is forged or expired, or was sealed for another purpose or audience."""
        if not self._file.exists():
            return None
        try:
            return jwt.decode(text, self.secret(purpose), ["HS256"], audience=self.resource)
        except (jwt.InvalidTokenError, UnicodeError):
            return None

    def secret(self, purpose: str) -> bytes:
        return hmac.digest(self._seed, purpose.encode(), "sha256")

    @cached_property
    def _seed(self) -> bytes:
        """Made late, so that hosts with credentials are still served from a read-only folder."""
        return Key.load_or_create(self._file).as_cryptography_key().private_bytes_raw()
