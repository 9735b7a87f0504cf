"""How an instance proves its key to one that dials it, and ties that proof to its TLS certificate.

Somebody in between can pass a greeting on, but not under a certificate of their own, since the
signature covers the real one. So peers need each other's keys and no certificate authority.
"""

from neotoma.keys import is_signed_by
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.replication_service_pb2 import GreetResponse
from neotoma_server.core.errors import Refusal
from neotoma_server.core.values import timestamp
from neotoma_server.instance import Instance

NONCE_BYTES = 32

_GREETING_TAG = b"neotoma.greeting.v1\n"


def greet(instance: Instance, nonce: bytes, certificate_hash: bytes) -> GreetResponse:
    if len(nonce) != NONCE_BYTES:
        message = f"The nonce is {NONCE_BYTES} random bytes."
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)
    return GreetResponse(
        public_key=instance.key.public_key,
        certificate_hash=certificate_hash,
        signature=instance.key.sign(_GREETING_TAG + nonce + certificate_hash),
        clock=timestamp(instance.clock.now_us()),
    )


def is_from(greeting: GreetResponse, public_key: bytes, nonce: bytes) -> bool:
    signed = _GREETING_TAG + nonce + greeting.certificate_hash
    return is_signed_by(public_key, signed, greeting.signature)
