"""Keys, grants and tokens."""

from collections.abc import Iterable

from neotoma.enums import Words
from neotoma.errors import excerpt, invalid
from neotoma.operations.exchange import exchange, handshake
from neotoma.operations.steps import Method, Operation
from neotoma.session import TOKEN_LIFETIME_SECONDS, Session
from neotoma.signing import bearer_token
from neotoma.v1.access_pb2 import Action, Grant
from neotoma.v1.access_service_pb2 import RegisterKeyRequest, RegisterKeyResponse
from neotoma.values import checked_integer, checked_text, checked_texts

_REGISTER_KEY = Method("AccessService/RegisterKey", RegisterKeyResponse)
_ACTIONS = Words(Action.DESCRIPTOR)


def token(session: Session, lifetime_seconds: int = TOKEN_LIFETIME_SECONDS) -> Operation[str]:
    """A bearer token for this key and instance, for tools such as grpcurl."""
    checked_integer(lifetime_seconds, "lifetime_seconds", 1, 3600)
    if not session.instance_id:
        yield from handshake(session)
    return bearer_token(session.key, session.instance_id, lifetime_seconds)


def register_key(
    session: Session, name: str, public_key: bytes, allow: Iterable[str] = ()
) -> Operation[None]:
    """Let an agent in. Each grant is "ACTION:TYPE", such as "read:*" or "write:task"."""
    if not isinstance(public_key, bytes):
        raise invalid("public_key", "Expected the 32 bytes of an Ed25519 public key.")
    request = RegisterKeyRequest(
        space=session.space,
        name=checked_text(name, "name"),
        public_key=public_key,
        grants=[_grant(text) for text in checked_texts(allow, "allow")],
    )
    yield from exchange(session, _REGISTER_KEY, request)


def _grant(text: str) -> Grant:
    action, _, entity_type = text.partition(":")
    if not entity_type:
        raise invalid("allow", f"{excerpt(text)} is not ACTION:TYPE, such as read:* or write:task.")
    return Grant(action=_ACTIONS.number(action, "allow"), entity_type=entity_type)
