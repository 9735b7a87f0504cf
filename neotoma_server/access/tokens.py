"""Checks bearer tokens: short-lived EdDSA JWTs that callers sign themselves."""

import time

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from neotoma.v1 import error_pb2 as reasons
from neotoma_server.core.errors import Refusal

_MAX_TOKEN_CHARACTERS = 2048
_CLOCK_SKEW_SECONDS = 60
_REMEMBERED_TOKENS = 10_000


class Tokens:
    def __init__(self, instance_id: str) -> None:
        self._instance_id = instance_id
        # A check costs about as much as the rest of a read, and a token serves many calls.
        self._checked: dict[str, tuple[bytes, float]] = {}

    def check(self, authorization: str) -> tuple[bytes, float]:
        """The key that the caller has proved it holds, and when the proof expires."""
        if authorization not in self._checked:
            checked = self._decode(authorization)
            if len(self._checked) >= _REMEMBERED_TOKENS:
                del self._checked[next(iter(self._checked))]
            self._checked[authorization] = checked
        public_key, expires_at = self._checked[authorization]
        if time.time() >= expires_at:
            raise Refusal(
                reasons.ERROR_REASON_TOKEN_EXPIRED, "The token has expired. Sign another."
            )
        return public_key, expires_at

    def _decode(self, authorization: str) -> tuple[bytes, float]:
        scheme, _, token = authorization.partition(" ")
        try:
            if scheme.lower() != "bearer" or len(token) > _MAX_TOKEN_CHARACTERS:
                raise jwt.InvalidTokenError
            if jwt.get_unverified_header(token).get("alg") != "EdDSA":
                raise Refusal(
                    reasons.ERROR_REASON_TOKEN_WRONG_ALGORITHM, "Sign the token with EdDSA."
                )
            public_key = bytes.fromhex(
                jwt.decode(token, options={"verify_signature": False})["sub"]
            )
            claims = jwt.decode(
                token,
                Ed25519PublicKey.from_public_bytes(public_key),
                algorithms=["EdDSA"],
                audience=self._instance_id,
                leeway=_CLOCK_SKEW_SECONDS,
                options={"require": ["exp", "aud"], "verify_exp": False},
            )
            expires_at = int(claims["exp"])
        except jwt.InvalidAudienceError:
            raise Refusal(
                reasons.ERROR_REASON_TOKEN_WRONG_AUDIENCE,
                f"The token is for another instance. Its `aud` must be {self._instance_id}.",
            ) from None
        except (
            jwt.PyJWTError,
            ArithmeticError,
            LookupError,
            RecursionError,
            TypeError,
            ValueError,
        ):
            raise Refusal(
                reasons.ERROR_REASON_TOKEN_INVALID,
                "The token must be 'Bearer' and a JWT with `aud`, `exp` and, as `sub`, "
                "the public key that signed it, in hex.",
            ) from None
        return public_key, expires_at


def check_lifetime(expires_at: float, max_seconds: int) -> None:
    if expires_at > time.time() + max_seconds + _CLOCK_SKEW_SECONDS:
        raise Refusal(
            reasons.ERROR_REASON_TOKEN_TOO_LONG_LIVED,
            f"A token of this key may live at most {max_seconds} seconds.",
        )


def token_missing() -> Refusal:
    return Refusal(
        reasons.ERROR_REASON_TOKEN_MISSING,
        "Send the metadata 'authorization: Bearer TOKEN'. `neotoma token` prints one.",
    )
