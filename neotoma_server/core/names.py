"""The shapes of types, IDs and other names."""

import re

from neotoma.v1 import error_pb2 as reasons
from neotoma_server.core import limits
from neotoma_server.core.errors import Refusal, quoted

DEFAULT_SPACE = "default"
# Stands for every entity type in a grant, and for every space in the owner's.
EVERYTHING = "*"
# The writer of what the instance records by itself, such as built-in schemas.
INSTANCE_NAME = "neotoma"
# No agent's name can start like this.
GUEST_PREFIX = "guest:"
TYPE_RULE = "up to 64 lower-case letters, digits and underscores, starting with a letter"

_TYPE = re.compile(r"[a-z][a-z0-9_]{0,63}")
_ENTITY_ID = re.compile(_TYPE.pattern + r"_[0-9a-f]{32}")
_OBSERVATION_ID = re.compile(r"[0-9a-f]{40}")
_SPACE = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_SOURCE_ID = re.compile(r"[0-9a-f]{64}")
_LINK_KIND = re.compile(r"[A-Za-z][A-Za-z0-9._-]{0,63}")


def is_entity_type(text: str) -> bool:
    return bool(_TYPE.fullmatch(text))


def is_entity_id(text: str) -> bool:
    return bool(_ENTITY_ID.fullmatch(text))


def is_observation_id(text: str) -> bool:
    return bool(_OBSERVATION_ID.fullmatch(text))


def is_space(text: str) -> bool:
    return bool(_SPACE.fullmatch(text))


def is_source_id(text: str) -> bool:
    return bool(_SOURCE_ID.fullmatch(text))


def is_link_kind(text: str) -> bool:
    return bool(_LINK_KIND.fullmatch(text))


def type_of(entity_id: str) -> str:
    return entity_id[:-33]


def name_problem(name: str) -> str | None:
    """Why this text cannot name a field, a key or a source, as the end of a sentence."""
    if not name:
        return "may not be empty"
    if "\0" in name:
        return "may not contain NUL"
    if len(name) * 4 > limits.MAX_NAME_BYTES and len(name.encode()) > limits.MAX_NAME_BYTES:
        return f"may take at most {limits.MAX_NAME_BYTES} bytes"
    return None


def check_entity_type(text: str) -> None:
    if not is_entity_type(text):
        raise Refusal(
            reasons.ERROR_REASON_INVALID_REQUEST,
            f"{quoted(text)} is not an entity type. Use {TYPE_RULE}.",
        )


def check_name(text: str, subject: str) -> None:
    if problem := name_problem(text):
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, f"{subject} {problem}.")


def observation_not_found(observation_id: str) -> Refusal:
    return Refusal(
        reasons.ERROR_REASON_OBSERVATION_NOT_FOUND,
        f"There is no observation {quoted(observation_id)}.",
    )


def source_not_found(source_id: str) -> Refusal:
    return Refusal(
        reasons.ERROR_REASON_SOURCE_NOT_FOUND,
        f"There is no source {quoted(source_id)}. A source's ID is the SHA-256 of its content.",
    )


def entity_not_found(entity_id: str) -> Refusal:
    hint = "" if is_entity_id(entity_id) else " An ID is a type, '_' and 32 hex digits."
    return Refusal(
        reasons.ERROR_REASON_ENTITY_NOT_FOUND, f"There is no entity {quoted(entity_id)}.{hint}"
    )
