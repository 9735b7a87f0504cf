"""Changes to keys and grants."""

from nacl.bindings import crypto_core_ed25519_is_valid_point

from neotoma.keys import KEY_NAME, KEY_NAME_RULE
from neotoma.v1 import access_service_pb2 as pb
from neotoma.v1 import error_pb2 as reasons
from neotoma_server.access.grants import Caller
from neotoma_server.core.errors import Refusal
from neotoma_server.core.names import EVERYTHING, check_entity_type
from neotoma_server.instance import Instance
from neotoma_server.store import settings

_INVALID = reasons.ERROR_REASON_INVALID_REQUEST
_TAKEN = reasons.ERROR_REASON_ALREADY_EXISTS

# The writer of what the instance records by itself, such as built-in schemas.
INSTANCE_NAME = "neotoma"


def register_key(instance: Instance, caller: Caller, request: pb.RegisterKeyRequest) -> None:
    """Registering the same key under the same name again changes nothing."""
    name, public_key = request.name, request.public_key
    if not KEY_NAME.fullmatch(name):
        raise Refusal(_INVALID, f"A key's name is {KEY_NAME_RULE}.")
    if len(public_key) != 32 or not crypto_core_ed25519_is_valid_point(public_key):
        raise Refusal(_INVALID, "`public_key` is not the 32 bytes of an Ed25519 public key.")
    granted = set(map(_checked, request.grants))

    with instance.database.writing() as connection:
        settings.lock(connection)
        names = settings.key_names(connection)
        if names.get(public_key) == name and granted == {
            row[2:] for row in settings.all_grants(connection) if row[:2] == (caller.space, name)
        }:
            return
        if name in (INSTANCE_NAME, *names.values()):
            raise Refusal(_TAKEN, f"There is a key named {name} already. Choose another name.")
        if public_key in names:
            raise Refusal(_TAKEN, "That public key is registered already, under another name.")
        settings.add_key(connection, name, public_key)
        settings.add_grants(connection, caller.space, name, granted)
        settings.record_change(
            connection,
            caller.space,
            caller.name,
            "key registered",
            name,
            public_key=public_key.hex(),
        )
        connection.commit()


def _checked(grant: pb.Grant) -> tuple[int, str]:
    if not grant.action or grant.action not in pb.Action.values():
        raise Refusal(_INVALID, "Each grant needs an action that this server knows.")
    if grant.entity_type != EVERYTHING:
        check_entity_type(grant.entity_type)
        if grant.action == pb.ACTION_ADMIN:
            raise Refusal(_INVALID, "The admin action covers a whole space, so its type is '*'.")
    return grant.action, grant.entity_type
