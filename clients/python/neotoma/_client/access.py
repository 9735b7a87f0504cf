"""Keys, grants and tokens.

When a key and its file are rotated together, the new key is on disk, beside the old one, before the
server hears of it, and takes the old one's place only after the server has. So wherever a crash
falls, the key that works is in a file, and doing it again finishes the job.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Self

from neotoma._client.connection import TOKEN_LIFETIME_SECONDS, Session
from neotoma._client.steps import Method, Operation, Page, Work, exchange, find, pages
from neotoma._client.values import (
    Words,
    checked_flag,
    checked_integer,
    checked_text,
    checked_texts,
    from_time,
)
from neotoma._protocol.errors import NeotomaError, excerpt, invalid
from neotoma._protocol.keys import Key, KeyFileError, key_path, next_key_path, promote_next_key
from neotoma._protocol.signing import bearer_token
from neotoma.v1 import access_pb2
from neotoma.v1 import access_service_pb2 as service

_WHO_AM_I = Method("AccessService/WhoAmI", service.WhoAmIResponse)
_REGISTER_KEY = Method("AccessService/RegisterKey", service.RegisterKeyResponse)
_LIST_KEYS = Method("AccessService/ListKeys", service.ListKeysResponse)
_SET_STATUS = Method("AccessService/SetKeyStatus", service.SetKeyStatusResponse)
_ROTATE_KEY = Method("AccessService/RotateKey", service.RotateKeyResponse)
_UPDATE_GRANTS = Method("AccessService/UpdateGrants", service.UpdateGrantsResponse)
_ACTIONS = Words(access_pb2.Action.DESCRIPTOR)
_STATUSES = Words(access_pb2.KeyStatus.DESCRIPTOR)
_DEFAULT_MAX_TOKEN_LIFETIME_SECONDS = 3600


@dataclass(frozen=True, slots=True)
class Agent:
    name: str
    public_key: bytes
    status: str
    # Each is "ACTION:TYPE".
    grants: list[str]
    # By the type of each write grant that has a ceiling.
    max_priorities: dict[str, int]
    all_spaces: bool
    former_keys: list[bytes]
    max_token_lifetime_seconds: int
    created_at: datetime

    @classmethod
    def from_message(cls, message: access_pb2.Agent) -> Self:
        grants = message.grants
        return cls(
            message.name,
            message.public_key,
            _STATUSES[message.status],
            [f"{_ACTIONS[grant.action]}:{grant.entity_type}" for grant in grants],
            {g.entity_type: g.max_priority for g in grants if g.HasField("max_priority")},
            message.all_spaces,
            message.former_keys[:],
            message.max_token_lifetime_seconds or _DEFAULT_MAX_TOKEN_LIFETIME_SECONDS,
            from_time(message.created_at),
        )


def token(session: Session, lifetime_seconds: int | None = None) -> Operation[str]:
    """A bearer token for this key and instance, for tools such as grpcurl."""
    seconds = yield from _token_lifetime(session, lifetime_seconds)
    return bearer_token(session.key, session.instance_id, seconds)


def _token_lifetime(session: Session, wanted_seconds: int | None) -> Operation[int]:
    """Checked now, so that nobody is handed a token that is too long-lived to be accepted."""
    try:
        longest = (yield from whoami(session)).max_token_lifetime_seconds
    except NeotomaError as error:
        if error.reason != "KEY_UNKNOWN":  # A guest's key makes tokens too.
            raise
        longest = _DEFAULT_MAX_TOKEN_LIFETIME_SECONDS
    if wanted_seconds is None:
        return min(TOKEN_LIFETIME_SECONDS, longest)
    return checked_integer(wanted_seconds, "lifetime_seconds", 1, longest)


def whoami(session: Session) -> Operation[Agent]:
    """The agent that this key belongs to, with its grants."""
    request = service.WhoAmIRequest(space=session.space)
    return Agent.from_message((yield from exchange(session, _WHO_AM_I, request)).agent)


def register_key(
    session: Session,
    name: str,
    public_key: bytes,
    allow: Iterable[str] = (),
    *,
    max_priority: int | None = None,
    all_spaces: bool = False,
    max_token_lifetime_seconds: int | None = None,
) -> Operation[Agent]:
    """Let an agent in. Each grant is "ACTION:TYPE", such as "read:*" or "write:task".

    `max_priority` is a ceiling on the write grants among them.
    """
    request = service.RegisterKeyRequest(
        space=session.space,
        name=checked_text(name, "name"),
        public_key=checked_public_key(public_key),
        grants=_grants(allow, "allow", max_priority),
        all_spaces=checked_flag(all_spaces, "all_spaces"),
        max_token_lifetime_seconds=_lifetime(max_token_lifetime_seconds) or 0,
    )
    return Agent.from_message((yield from exchange(session, _REGISTER_KEY, request)).agent)


def list_keys(session: Session, *, page_token: str = "") -> Operation[Page[Agent]]:
    """The space's agents, in order of name."""
    request = service.ListKeysRequest(space=session.space)
    return pages(
        session, _LIST_KEYS, request, lambda page: map(Agent.from_message, page.agents), page_token
    )


def suspend_key(session: Session, name: str) -> Operation[Agent]:
    """Refuse an agent until it is resumed."""
    return _set_status(session, name, access_pb2.KEY_STATUS_SUSPENDED)


def resume_key(session: Session, name: str) -> Operation[Agent]:
    """Undo a suspension."""
    return _set_status(session, name, access_pb2.KEY_STATUS_ACTIVE)


def revoke_key(session: Session, name: str) -> Operation[Agent]:
    """Refuse an agent for good. What it wrote stands."""
    return _set_status(session, name, access_pb2.KEY_STATUS_REVOKED)


def rotate_key(session: Session, name: str, public_key: bytes) -> Operation[Agent]:
    """Give an agent a key that was made elsewhere. `rotate_key_file` also makes the key."""
    request = service.RotateKeyRequest(
        space=session.space,
        name=_checked_name(name),
        new_public_key=checked_public_key(public_key),
    )
    return Agent.from_message((yield from exchange(session, _ROTATE_KEY, request)).agent)


def update_grants(
    session: Session,
    name: str,
    *,
    add: Iterable[str] = (),
    remove: Iterable[str] = (),
    max_priority: int | None = None,
    max_token_lifetime_seconds: int | None = None,
) -> Operation[Agent]:
    """Change what an agent may do, in one step. A grant that is added again gets a new ceiling."""
    request = service.UpdateGrantsRequest(
        space=session.space,
        name=_checked_name(name),
        add=_grants(add, "add", max_priority),
        remove=_grants(remove, "remove", None),
        max_token_lifetime_seconds=_lifetime(max_token_lifetime_seconds),
    )
    return Agent.from_message((yield from exchange(session, _UPDATE_GRANTS, request)).agent)


def checked_seconds(seconds: object, field: str) -> int:
    return checked_integer(seconds, field, 1, 2**31 - 1)


def _set_status(
    session: Session, name: str, status: access_pb2.KeyStatus.ValueType
) -> Operation[Agent]:
    request = service.SetKeyStatusRequest(
        space=session.space, name=_checked_name(name), status=status
    )
    return Agent.from_message((yield from exchange(session, _SET_STATUS, request)).agent)


def _checked_name(name: str) -> str:
    if not checked_text(name, "name"):  # To the server, that may mean the caller.
        raise invalid("name", "Expected an agent's name.")
    return name


def checked_public_key(public_key: object) -> bytes:
    if not isinstance(public_key, bytes):
        raise invalid("public_key", "Expected the 32 bytes of an Ed25519 public key.")
    return public_key


def _lifetime(seconds: int | None) -> int | None:
    return None if seconds is None else checked_seconds(seconds, "max_token_lifetime_seconds")


def _grants(texts: Iterable[str], field: str, max_priority: int | None) -> list[access_pb2.Grant]:
    grants = [_grant(text, field) for text in checked_texts(texts, field)]
    if max_priority is not None:
        writes = [grant for grant in grants if grant.action == access_pb2.ACTION_WRITE]
        if not writes:
            raise invalid("max_priority", "It limits write grants, and none is given with it.")
        for grant in writes:
            grant.max_priority = checked_integer(max_priority, "max_priority", -(2**31), 2**31 - 1)
    return grants


def _grant(text: str, field: str) -> access_pb2.Grant:
    action, _, entity_type = text.partition(":")
    if not entity_type:
        raise invalid(field, f"{excerpt(text)} is not ACTION:TYPE, such as read:* or write:task.")
    return access_pb2.Grant(action=_ACTIONS.number(action, field), entity_type=entity_type)


@dataclass(frozen=True, slots=True)
class Rotation:
    agent: Agent
    path: Path


def rotate_key_file(session: Session, name: str | None = None) -> Operation[Rotation]:
    """Give this client's agent, or the one named, a new key in place of its key file."""
    try:
        return (yield from _rotate(session, name))
    except KeyFileError as error:
        raise NeotomaError("FAILED_PRECONDITION", "KEY_FILE", str(error)) from None


def _rotate(session: Session, name: str | None) -> Operation[Rotation]:
    agent = yield from _whoami_by_either_key(session)
    is_own = name is None or name == agent.name
    if name is None or is_own:
        if (path := session.key_file) is None:
            raise invalid("key", "This client's key is not from a file. Use rotate_key.")
    else:
        path = key_path(session.data_dir, checked_text(name, "name"))
        agent = yield from _agent_named(session, name)
    if path.exists() and Key.load(path).public_key not in (agent.public_key, *agent.former_keys):
        raise KeyFileError(f"{path} is not the key of this space's {agent.name}. Move it away.")

    yield Work(partial(_prepare_next_key, next_key_path(path), agent))
    new_key = Key.load(next_key_path(path))
    try:
        agent = yield from rotate_key(session, agent.name, new_key.public_key)
    except NeotomaError as error:
        if error.reason in ("UNREACHABLE", "TIMED_OUT"):
            error.message += " The key may or may not have changed. Rotate it again to finish."
        if not (is_own and error.reason == "KEY_REVOKED"):
            raise
        agent = yield from _whoami_by_either_key(session)  # It was a retry, after a lost reply.
    if is_own:
        session.use_key(new_key)
    yield Work(partial(promote_next_key, path, agent.public_key))
    return Rotation(agent, path)


def _whoami_by_either_key(session: Session) -> Operation[Agent]:
    try:
        return (yield from whoami(session))
    except NeotomaError as error:
        if error.reason != "KEY_REVOKED" or not (next_file := session.next_key_file):
            raise
        old_key = session.key
        session.use_key(Key.load(next_file))
        try:
            return (yield from whoami(session))
        except NeotomaError as second_error:
            session.use_key(old_key)
            raise (error if second_error.reason == "KEY_UNKNOWN" else second_error) from None


def _agent_named(session: Session, name: str) -> Operation[Agent]:
    if agent := (yield from find(list_keys(session), lambda agent: agent.name == name)):
        return agent
    message = f"The space {session.space} has no key named {excerpt(name)}."
    raise NeotomaError("NOT_FOUND", "AGENT_NOT_FOUND", message)


def _prepare_next_key(path: Path, agent: Agent) -> None:
    if Key.load_or_create(path).public_key in agent.former_keys:  # Overtaken by a later rotation.
        path.unlink()
        Key.load_or_create(path)
