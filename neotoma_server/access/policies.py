"""Changes to spaces, and to what they let guests do."""

from hashlib import sha256

from neotoma.v1 import access_pb2
from neotoma.v1 import access_service_pb2 as pb
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.write_pb2 import Tier
from neotoma_server.access.grants import Caller
from neotoma_server.access.settings import (
    changing,
    check_understood,
    checked_lifetime,
    unknown_setting,
)
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.limits import MAX_GUEST_WRITE_BYTES, MAX_SCHEMA_FIELDS
from neotoma_server.core.names import check_entity_type, check_name, is_space
from neotoma_server.instance import Instance
from neotoma_server.store import read_backs, settings

_INVALID = reasons.ERROR_REASON_INVALID_REQUEST


def read_back_token_of(instance: Instance, space: str, submission_id: str) -> str:
    """Derived, not drawn, so that a retry can be given the same although only its hash is kept."""
    return "rb_" + instance.seal(f"read-back\n{space}\n{submission_id}".encode()).hex()


def hash_of(token: str) -> bytes:
    return sha256(token.encode()).digest()


def set_policy(
    instance: Instance, caller: Caller, request: pb.SetPolicyRequest
) -> pb.SetPolicyResponse:
    policy = request.policy
    check_entity_type(policy.entity_type)
    checked_lifetime(policy.read_back_lifetime_seconds)
    check_understood(request)
    if (
        policy.guest_mode not in access_pb2.GuestMode.values()
        or policy.minimum_tier not in Tier.values()
    ):
        raise unknown_setting()
    for fields in (policy.guest_writable_fields, policy.guest_readable_fields):
        if len(fields) > MAX_SCHEMA_FIELDS:
            message = f"A policy may list at most {MAX_SCHEMA_FIELDS} fields."
            raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
        for name in fields:
            check_name(name, "A field's name")
    with changing(instance, caller) as (connection, _):
        settings.define(
            connection, caller.space, policy.entity_type, policy, caller.name, "policy set"
        )
    return pb.SetPolicyResponse()


def set_guest_limits(
    instance: Instance, caller: Caller, request: pb.SetGuestLimitsRequest
) -> pb.SetGuestLimitsResponse:
    check_understood(request)
    limits, space = request.limits, caller.space
    if any(value < 0 for _, value in limits.ListFields()):
        raise Refusal(_INVALID, "A limit may not be negative.")
    if limits.max_write_bytes > MAX_GUEST_WRITE_BYTES:
        raise Refusal(_INVALID, "max_write_bytes is at most 1 MiB.")
    with changing(instance, caller) as (connection, _):
        settings.define(connection, space, space, limits, caller.name, "guest limits set")
    return pb.SetGuestLimitsResponse()


def revoke_read_back(
    instance: Instance, caller: Caller, request: pb.RevokeReadBackRequest
) -> pb.RevokeReadBackResponse:
    space, submission_id = caller.space, request.submission_id
    token_hash = hash_of(read_back_token_of(instance, space, submission_id))
    with changing(instance, caller) as (connection, _):
        found = read_backs.by_hash(connection, space, token_hash)
        if found is None:
            message = f"No read-back token was given for {quoted(submission_id)}."
            raise Refusal(reasons.ERROR_REASON_ENTITY_NOT_FOUND, message)
        if not found.is_revoked:
            read_backs.revoke(connection, space, token_hash)
            settings.record_change(
                connection, space, caller.name, "read-back revoked", submission_id
            )
    return pb.RevokeReadBackResponse()


def create_space(
    instance: Instance, caller: Caller, request: pb.CreateSpaceRequest
) -> pb.CreateSpaceResponse:
    name = request.name
    if not is_space(name):
        message = "A space's name is up to 64 lower-case letters, digits, '_' and '-'."
        raise Refusal(_INVALID, message)
    with changing(instance, caller) as (connection, current):
        if name in current.spaces:
            raise Refusal(reasons.ERROR_REASON_ALREADY_EXISTS, f"There is a space {name} already.")
        settings.create_space(connection, instance.instance_id, name)
        settings.record_change(connection, name, caller.name, "space created", name)
    return pb.CreateSpaceResponse()
