"""The checks on an observation that need neither a schema nor the log."""

import re
from collections.abc import Collection, Iterator
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.observation_pb2 import Facts, Link, Observation, Revert, Selector
from neotoma.v1.value_pb2 import Value
from neotoma_server.core import limits
from neotoma_server.core.conversations import MESSAGE, message_faults
from neotoma_server.core.errors import Fault, Refusal
from neotoma_server.core.kinds import KINDS, definition_of, kind_of
from neotoma_server.core.names import (
    TYPE_RULE,
    is_entity_id,
    is_entity_type,
    is_link_kind,
    is_observation_id,
    is_source_id,
    name_problem,
    type_of,
)
from neotoma_server.core.records import Values, facts_of
from neotoma_server.core.schema_checks import patch_faults
from neotoma_server.core.values import (
    Decoded,
    check_decoded,
    check_value,
    comparable,
    decoded,
    is_timestamp,
    microseconds,
)

Parsed = TypeVar("Parsed", bound=Message)

_INVALID = reasons.ERROR_REASON_INVALID_REQUEST
_TOO_MANY = reasons.ERROR_REASON_LIMIT_EXCEEDED
_NOT_AN_ENTITY_ID = "An ID is a type, '_' and 32 hex digits."
_NOT_AN_OBSERVATION_ID = "An observation's ID is 40 hex digits."
_REVERTS = ("revert", "unrevert")
_INSTANCE_ID = re.compile("[0-9a-f]{32}")
_NOT_EARLIER = "The index must be that of an earlier observation in this write."


def parse(message_type: type[Parsed], encoded: bytes, path: str) -> Parsed:
    try:
        return message_type.FromString(encoded)
    except DecodeError:
        raise Refusal(
            _INVALID,
            f"{path} is not a well-formed {message_type.__name__}, or nests far too deep. "
            f"Lists and maps may nest at most {limits.MAX_VALUE_DEPTH} deep.",
        ) from None


def has_unknown_fields(message: Message) -> bool:
    """Drops them too. Nobody stores what it cannot interpret."""
    size = message.ByteSize()
    message.DiscardUnknownFields()
    return message.ByteSize() != size


def is_of_an_entity(observation: Observation) -> bool:
    statement = observation.WhichOneof("statement")
    if statement == "erase":
        return not observation.erase.source_id
    return statement != "schema" and statement not in _REVERTS


def observation_faults(
    observation: Observation, index: int, values: Values | None = None
) -> Iterator[Fault]:
    """Paths are relative to the observation, which is at `index` in its write.

    Checking decodes each value that it claims. To keep those, pass an empty `values`.
    """
    statement = observation.WhichOneof("statement")
    if statement in _REVERTS:
        if observation.entity_type or observation.WhichOneof("entity") or observation.supersedes:
            yield Fault(_INVALID, statement, f"`{statement}` has no type, entity or `supersedes`.")
    elif not is_entity_type(observation.entity_type):
        yield Fault(_INVALID, "entity_type", f"A type is {TYPE_RULE}.")
    if observation.based_on:
        yield from _basis_faults(observation)
    yield from _envelope_faults(observation)
    if observation.HasField("entity_of") and observation.entity_of >= index:
        yield Fault(_INVALID, "entity_of", _NOT_EARLIER)
    match statement:
        case "facts" | "correction":
            yield from _facts_faults(facts_of(observation), {} if values is None else values)
            if statement == "correction" and observation.correction.removals:
                yield Fault(_INVALID, "removals", "A correction replaces a set. List what stays.")
        case "link" | "unlink":
            yield from _link_faults(getattr(observation, statement), index)
            if observation.unlink.properties:
                yield Fault(_INVALID, "properties", "An unlink has no properties.")
        case "retract" | "reinstate":
            if not is_observation_id(getattr(observation, statement).observation_id):
                yield Fault(_INVALID, "observation_id", _NOT_AN_OBSERVATION_ID)
        case "merge":
            yield from _merge_faults(observation)
        case "schema":
            if observation.WhichOneof("entity") or observation.HasField("expected_version"):
                yield Fault(_INVALID, "schema", "A schema patch names no entity and no version.")
            yield from patch_faults(observation.schema)
        case "erase":
            yield from _erasure_faults(observation)
        case "revert":
            yield from _revert_faults(observation.revert)
        case "unrevert":
            yield from _type_faults("unrevert.entity_types", observation.unrevert.entity_types)
            if not is_observation_id(observation.unrevert.revert_id):
                yield Fault(_INVALID, "unrevert.revert_id", _NOT_AN_OBSERVATION_ID)
        case None:
            yield Fault(_INVALID, "statement", "The observation says nothing. Set `facts`.")
    if observation.entity_type == MESSAGE:
        yield from message_faults(observation)
    if statement not in ("facts", "correction", None):
        yield from _permanent_text_faults(observation, statement)


def _permanent_text_faults(observation: Observation, statement: str) -> Iterator[Fault]:
    """Erasure keeps the kinds that hold the log's structure, so those may hold no free text."""
    if is_of_an_entity(observation) and not observation.WhichOneof("entity"):
        yield Fault(reasons.ERROR_REASON_NO_IDENTITY, "entity_id", "Give the entity's ID.")
    if not KINDS[kind_of(observation)].is_erasable and (
        observation.key
        or observation.source.name
        or observation.source.locator
        or observation.HasField("on_behalf_of")
    ):
        message = (
            f"`{statement}` holds no free text: no key, source name, locator or actor. Give the "
            "entity's ID, and cite an uploaded source for the reason."
        )
        yield Fault(_INVALID, statement, message)


def _link_faults(link: Link, index: int) -> Iterator[Fault]:
    if not is_link_kind(link.kind):
        message = "A link's kind is up to 64 letters, digits, '.', '_' and '-', letter first."
        yield Fault(_INVALID, "kind", message)
    if link.HasField("to_entity_of"):
        if link.to_entity_of >= index:
            yield Fault(_INVALID, "to_entity_of", _NOT_EARLIER)
    elif not is_entity_id(link.to_entity_id):
        yield Fault(_INVALID, "to_entity_id", _NOT_AN_ENTITY_ID)
    if link.ByteSize() > limits.MAX_VALUE_BYTES:
        yield Fault(_TOO_MANY, "properties", "A link's properties may take at most 1 MiB.")
        return
    for name, value in link.properties.items():
        if fault := _named_value_fault("properties", name, decoded(value)):
            yield fault


def _erasure_faults(observation: Observation) -> Iterator[Fault]:
    if source_id := observation.erase.source_id:
        if not is_source_id(source_id):
            yield Fault(_INVALID, "erase.source_id", "A source's ID is 64 hex digits.")
        if observation.WhichOneof("entity") or observation.HasField("expected_version"):
            yield Fault(_INVALID, "erase", "An erasure names an entity or a source, not both.")
    if observation_id := observation.erase.observation_id:
        if not is_observation_id(observation_id):
            yield Fault(_INVALID, "erase.observation_id", _NOT_AN_OBSERVATION_ID)
        if source_id:
            yield Fault(_INVALID, "erase", "An erasure names an observation or a source, not both.")


def _basis_faults(observation: Observation) -> Iterator[Fault]:
    if not ((kind := definition_of(observation)) and kind.is_erasable):
        yield Fault(_INVALID, "based_on", "Only facts, corrections and links have a basis.")
    elif len(observation.based_on) > limits.MAX_BASES:
        yield Fault(_TOO_MANY, "based_on", f"Name at most {limits.MAX_BASES:,} observations.")
    elif not all(map(is_observation_id, observation.based_on)):
        yield Fault(_INVALID, "based_on", _NOT_AN_OBSERVATION_ID)


def _revert_faults(revert: Revert) -> Iterator[Fault]:
    yield from _type_faults("revert.entity_types", revert.entity_types)
    if len(revert.observation_ids) + len(revert.write_ids) > limits.MAX_REVERT_IDS:
        yield Fault(_TOO_MANY, "revert", f"List at most {limits.MAX_REVERT_IDS:,} IDs.")
    elif not all(map(is_observation_id, revert.observation_ids)):
        yield Fault(_INVALID, "revert.observation_ids", _NOT_AN_OBSERVATION_ID)
    elif not all(map(is_source_id, revert.write_ids)):  # Each is a SHA-256.
        yield Fault(_INVALID, "revert.write_ids", "A write's ID is 64 hex digits.")
    if revert.HasField("selector"):
        yield from _type_faults("revert.selector.entity_types", revert.selector.entity_types)
        if problem := _selector_problem(revert.selector):
            yield Fault(_INVALID, "revert.selector", problem)
    elif not (revert.observation_ids or revert.write_ids):
        message = "It names nothing. Give a writer, an origin, a source, a type, a time or IDs."
        yield Fault(_INVALID, "revert", message)


def _selector_problem(selector: Selector) -> str:
    parts = {part.name for part, _ in selector.ListFields()}
    times = [getattr(selector, end) for end in ("since", "until") if end in parts]
    if parts <= {"until"}:
        return "It names everything. Give a writer, an origin, a source, a type or a start."
    if not {len(selector.writer_key), len(selector.source_hash)} <= {0, 32}:
        return "`writer_key` and `source_hash` are 32 bytes each."
    if selector.writer_name and (
        selector.writer_key or not selector.origin or name_problem(selector.writer_name)
    ):
        return "`writer_name` is for a writer with no key, and needs `origin`."
    if selector.origin and not _INSTANCE_ID.fullmatch(selector.origin):
        return "An origin's ID is 32 hex digits."
    if selector.source_id and not is_source_id(selector.source_id):
        return "A source's ID is 64 hex digits."
    if not all(map(is_timestamp, times)):
        return "A time lies in the years 1 to 9999."
    if len(times) == 2 and microseconds(times[0]) >= microseconds(times[1]):
        return "Its window ends before it begins."
    return ""


def _type_faults(path: str, entity_types: Collection[str]) -> Iterator[Fault]:
    if len(entity_types) > limits.MAX_REVERT_TYPES:
        yield Fault(_TOO_MANY, path, f"Name at most {limits.MAX_REVERT_TYPES:,} types.")
    elif not all(map(is_entity_type, entity_types)):
        yield Fault(_INVALID, path, f"A type is {TYPE_RULE}.")


def _merge_faults(observation: Observation) -> Iterator[Fault]:
    into = observation.merge.into_entity_id
    if not is_entity_id(into):
        yield Fault(_INVALID, "into_entity_id", _NOT_AN_ENTITY_ID)
    elif type_of(into) != observation.entity_type:
        message = f"Only entities of one type merge, and this one is of the type {type_of(into)}."
        yield Fault(reasons.ERROR_REASON_INVALID_MERGE, "into_entity_id", message)


def _envelope_faults(observation: Observation) -> Iterator[Fault]:
    match observation.WhichOneof("entity"):
        case "entity_id" if not is_entity_id(observation.entity_id):
            yield Fault(_INVALID, "entity_id", _NOT_AN_ENTITY_ID)
        case "entity_id" if (found := type_of(observation.entity_id)) != observation.entity_type:
            yield Fault(_INVALID, "entity_id", f"The ID is of another type: {found}.")
        case "key" if problem := name_problem(observation.key):
            yield Fault(_INVALID, "key", f"A key {problem}.")
    if observation.HasField("source"):
        for part in ("name", "locator"):
            if (text := getattr(observation.source, part)) and (problem := name_problem(text)):
                yield Fault(_INVALID, f"source.{part}", f"A source's {part} {problem}.")
        if observation.source.source_id and not is_source_id(observation.source.source_id):
            yield Fault(_INVALID, "source.source_id", "A source's ID is 64 hex digits.")
    if observation.HasField("on_behalf_of"):
        for part in ("provider", "id", "name", "verified_by"):
            text = getattr(observation.on_behalf_of, part)
            if (text or part in ("provider", "id")) and (problem := name_problem(text)):
                yield Fault(_INVALID, f"on_behalf_of.{part}", f"An actor's {part} {problem}.")
    if observation.HasField("observed_at") and not is_timestamp(observation.observed_at):
        yield Fault(_INVALID, "observed_at", "A time lies in the years 1 to 9999.")
    if observation.expected_version < 0:
        yield Fault(_INVALID, "expected_version", "A version is not negative.")
    if not (supersedes := observation.supersedes):
        return
    if len(supersedes) > limits.MAX_SUPERSEDES:
        yield Fault(_TOO_MANY, "supersedes", f"Name at most {limits.MAX_SUPERSEDES}.")
    elif not all(map(is_observation_id, supersedes)):
        yield Fault(_INVALID, "supersedes", _NOT_AN_OBSERVATION_ID)


def _facts_faults(facts: Facts, values: Values) -> Iterator[Fault]:
    fields, removals, reason = facts.fields, facts.removals, facts.reason
    if len(fields) + len(removals) > limits.MAX_OBSERVATION_FIELDS:
        most = limits.MAX_OBSERVATION_FIELDS
        yield Fault(_TOO_MANY, "fields", f"An observation may set at most {most} fields.")
        return
    if len(reason) > limits.MAX_REASON_CHARACTERS or "\0" in reason:
        most = limits.MAX_REASON_CHARACTERS
        yield Fault(_INVALID, "reason", f"A reason is at most {most} characters, without NUL.")
    if facts.restates and not is_observation_id(facts.restates):
        yield Fault(_INVALID, "restates", _NOT_AN_OBSERVATION_ID)
    for name in sorted(fields):
        value = values[name] = decoded(fields[name])
        if fault := _named_value_fault("fields", name, value):
            yield fault
    for name in removals or ():
        if fault := _named_value_fault("removals", name, decoded(Value(list=removals[name]))):
            yield fault
        elif name in fields and _contradicts(fields[name], facts, name):
            message = "The observation removes what it also sets. Do one or the other."
            yield Fault(_INVALID, f"removals.{name}", message)


def _contradicts(value: Value, facts: Facts, name: str) -> bool:
    try:
        check_value(value)
    except Refusal:
        return False  # It has a fault of its own.
    added = set(map(comparable, value.list.values if value.HasField("list") else [value]))
    return value.HasField("null") or any(
        comparable(element) in added for element in facts.removals[name].values
    )


def _named_value_fault(group: str, name: str, value: Decoded) -> Fault | None:
    if problem := name_problem(name):
        return Fault(_INVALID, f"{group}.{name[:80]}", f"A field's name {problem}.")
    try:
        check_decoded(value)
    except Refusal as refusal:
        return Fault(refusal.reason, f"{group}.{name}", refusal.message)
    return None
