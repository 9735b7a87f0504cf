"""Changes to agents: their keys, standing and grants."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from neotoma._protocol.keys import KEY_NAME, KEY_NAME_RULE
from neotoma.v1 import access_pb2
from neotoma.v1 import access_service_pb2 as pb
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.access_pb2 import ACTION_ADMIN, Agent, Grant
from neotoma_server.access.grants import Caller, spelled
from neotoma_server.access.settings import (
    Settings,
    changing,
    check_understood,
    checked_lifetime,
    is_public_key,
)
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.limits import MAX_GRANTS, MAX_OWN_ROTATIONS
from neotoma_server.core.names import EVERYTHING, INSTANCE_NAME, check_entity_type
from neotoma_server.core.values import timestamp
from neotoma_server.instance import Instance
from neotoma_server.store import settings

_INVALID = reasons.ERROR_REASON_INVALID_REQUEST
_TAKEN = reasons.ERROR_REASON_ALREADY_EXISTS
_NOT_ALLOWED = reasons.ERROR_REASON_CHANGE_NOT_ALLOWED
_STATUS_CHANGES = {
    access_pb2.KEY_STATUS_ACTIVE: "key resumed",
    access_pb2.KEY_STATUS_SUSPENDED: "key suspended",
    access_pb2.KEY_STATUS_REVOKED: "key revoked",
}


def register_key(
    instance: Instance, caller: Caller, request: pb.RegisterKeyRequest
) -> pb.RegisterKeyResponse:
    check_understood(request)
    if not KEY_NAME.fullmatch(request.name):
        raise Refusal(_INVALID, f"A key's name is {KEY_NAME_RULE}.")
    if request.all_spaces and not caller.is_operator:
        message = "Only an admin of every space may register a key for every space."
        raise Refusal(reasons.ERROR_REASON_NOT_GRANTED, message)
    agent = Agent(
        name=request.name,
        public_key=request.public_key,
        status=access_pb2.KEY_STATUS_ACTIVE,
        grants=_merged(request.grants),
        all_spaces=request.all_spaces,
        max_token_lifetime_seconds=checked_lifetime(request.max_token_lifetime_seconds),
    )
    with changing(instance, caller) as (connection, current):
        if existing := current.agent_named(agent.name, caller.space):
            agent.created_at.CopyFrom(existing.created_at)
            if existing == agent:
                return pb.RegisterKeyResponse(agent=agent)
        if agent.name in (
            INSTANCE_NAME,
            *(other.name for other in _rivals(current, agent, caller)),
        ):
            raise Refusal(
                _TAKEN, f"There is a key named {agent.name} already. Choose another name."
            )
        _check_new_key(agent.public_key, _rivals(current, agent, caller))
        agent.created_at.CopyFrom(timestamp(instance.clock.now_us()))
        settings.define(
            connection, _home(agent, caller), agent.name, agent, caller.name, "key registered"
        )
    return pb.RegisterKeyResponse(agent=agent)


def set_key_status(
    instance: Instance, caller: Caller, request: pb.SetKeyStatusRequest
) -> pb.SetKeyStatusResponse:
    if request.status not in _STATUS_CHANGES:
        raise Refusal(_INVALID, "The status must be active, suspended or revoked.")
    with _editing(instance, caller, request.name, _STATUS_CHANGES[request.status]) as (agent, _):
        agent.status = request.status
    return pb.SetKeyStatusResponse(agent=agent)


def rotate_key(
    instance: Instance, caller: Caller, request: pb.RotateKeyRequest
) -> pb.RotateKeyResponse:
    name = request.name or caller.name
    if name != caller.name:
        caller.require(ACTION_ADMIN, EVERYTHING)
    with _editing(instance, caller, name, "key rotated") as (agent, current):
        if request.new_public_key != agent.public_key:
            # Every server holds every former key, and rotating needs no grant.
            if len(agent.former_keys) >= MAX_OWN_ROTATIONS and not caller.is_admin:
                message = f"After {MAX_OWN_ROTATIONS} rotations, only an admin may rotate a key."
                raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
            _check_new_key(request.new_public_key, _rivals(current, agent, caller))
            agent.former_keys.append(agent.public_key)
            agent.public_key = request.new_public_key
    return pb.RotateKeyResponse(agent=agent)


def update_grants(
    instance: Instance, caller: Caller, request: pb.UpdateGrantsRequest
) -> pb.UpdateGrantsResponse:
    check_understood(request)
    with _editing(instance, caller, request.name, "grants changed") as (agent, _):
        kept = {(grant.action, grant.entity_type): grant for grant in agent.grants}
        for grant in _merged(request.remove):
            # Taking write:task from a key that has write:* would only look like a restriction.
            if kept.pop((grant.action, grant.entity_type), None) is None:
                wanted = spelled(grant.action, grant.entity_type)
                raise Refusal(_INVALID, f"The key {agent.name} has no grant {wanted} to remove.")
        grants = Agent(grants=_merged([*kept.values(), *request.add])).grants
        del agent.grants[:]
        agent.grants.extend(grants)
        if request.HasField("max_token_lifetime_seconds"):
            agent.max_token_lifetime_seconds = checked_lifetime(request.max_token_lifetime_seconds)
    return pb.UpdateGrantsResponse(agent=agent)


@contextmanager
def _editing(
    instance: Instance, caller: Caller, name: str, change: str
) -> Iterator[tuple[Agent, Settings]]:
    """The agent, to change in place."""
    with changing(instance, caller) as (connection, current):
        agent = current.agent_named(name, caller.space)
        if agent is None or (agent.all_spaces and name != caller.name and not caller.is_operator):
            message = f"The space {caller.space} has no key named {quoted(name)}."
            raise Refusal(reasons.ERROR_REASON_AGENT_NOT_FOUND, message)
        before = Agent.FromString(agent.SerializeToString())
        yield agent, current
        if before.status == access_pb2.KEY_STATUS_REVOKED and agent != before:
            raise Refusal(_NOT_ALLOWED, f"The key {name} is revoked for good. Create another.")
        if not any(map(_is_operator, current.agents.values())):
            message = "That would leave no active admin of every space. Register another first."
            raise Refusal(_NOT_ALLOWED, message)
        settings.define(connection, _home(agent, caller), name, agent, caller.name, change)


def _is_operator(agent: Agent) -> bool:
    is_admin = any(grant.action == ACTION_ADMIN for grant in agent.grants)
    return is_admin and agent.all_spaces and agent.status == access_pb2.KEY_STATUS_ACTIVE


def _home(agent: Agent, caller: Caller) -> str:
    return EVERYTHING if agent.all_spaces else caller.space


def _rivals(current: Settings, agent: Agent, caller: Caller) -> list[Agent]:
    """The agents that it shares a space with."""
    return [
        other
        for (space, _), other in current.agents.items()
        if agent.all_spaces or space in (caller.space, EVERYTHING)
    ]


def _check_new_key(public_key: bytes, rivals: Iterable[Agent]) -> None:
    if not is_public_key(public_key):
        raise Refusal(_INVALID, "The public key is not the 32 bytes of an Ed25519 public key.")
    if any(public_key in (other.public_key, *other.former_keys) for other in rivals):
        raise Refusal(_TAKEN, "That public key is, or once was, registered here. Make a new one.")


def _merged(grants: Iterable[Grant]) -> list[Grant]:
    """Checked and in order, with the last of each action and type."""
    by_scope = {(grant.action, grant.entity_type): grant for grant in grants}
    if len(by_scope) > MAX_GRANTS:
        message = f"A key may have at most {MAX_GRANTS} grants."
        raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
    for grant in by_scope.values():
        if not grant.action or grant.action not in access_pb2.Action.values():
            raise Refusal(_INVALID, "Each grant needs an action that this server knows.")
        if grant.HasField("max_priority") and grant.action != access_pb2.ACTION_WRITE:
            raise Refusal(_INVALID, "Only a write grant has a ceiling on priority.")
        if grant.entity_type != EVERYTHING:
            check_entity_type(grant.entity_type)
            if grant.action == ACTION_ADMIN:
                raise Refusal(
                    _INVALID, "The admin action covers a whole space, so its type is '*'."
                )
    return [by_scope[scope] for scope in sorted(by_scope)]
