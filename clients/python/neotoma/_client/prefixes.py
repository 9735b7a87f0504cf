"""Whole IDs for those that were typed in part. No other call takes a prefix."""

import re
from collections.abc import Mapping
from typing import Any

from neotoma._client.connection import Session
from neotoma._client.field_settings import Settings
from neotoma._client.queries import lookup
from neotoma._client.steps import Method, Operation, exchange
from neotoma._client.values import Reference, Words
from neotoma._protocol.errors import NeotomaError, invalid
from neotoma._protocol.prefixes import is_shortened
from neotoma.v1 import entity_service_pb2 as service

_KINDS = Words(service.IdKind.DESCRIPTOR)
_COMPLETE = Method("EntityService/CompleteId", service.CompleteIdResponse)
# In a condition or a lookup, any text may be meant as it stands. With fewer digits than these,
# invoice_2026 could start an ID by chance.
_IN_TEXT = re.compile(r"(?<![^\s=(,'\"])[a-z][a-z0-9_]{0,63}_[0-9a-f]{8,31}(?![^\s),'\"])")
_TEXT_ARGUMENTS = ("where", "identifier")

# A command, tool or route takes prefixes by giving its argument one of these names.
_KINDS_BY_ARGUMENT = {
    **dict.fromkeys(("id", "ids", "entity_id", "entity_ids", "entities"), "entity"),
    **dict.fromkeys(("from_id", "to_id", "into_id", "into", "submission_id"), "entity"),
    **dict.fromkeys(("about", "conversation", "reply_to"), "entity"),
    **dict.fromkeys(("observation_id", "observation_ids", "revert_id"), "observation"),
    **dict.fromkeys(("supersedes", "based_on"), "observation"),
    **dict.fromkeys(("source_id", "source_ids"), "source"),
}


def full_id(session: Session, prefix: str, kind: str = "entity") -> Operation[str]:
    """The one ID that starts so, of an "entity", an "observation" or a "source".

    It takes 4 hex digits or more, with or without an entity's type. Whatever is no such prefix,
    a whole ID included, is given back as it is, and the server is not asked.
    """
    if not is_shortened(prefix, kind):
        return prefix
    try:
        found = yield from _match(session, prefix, kind)
    except NeotomaError as error:
        if error.code == "UNIMPLEMENTED":
            error.message = f"This server is too old to complete {prefix}. Give the whole ID."
        raise
    if found:
        return found
    message = f"There is no {kind} whose ID starts with {prefix}."
    raise NeotomaError("NOT_FOUND", f"{kind.upper()}_NOT_FOUND", message)


def gives_ids(arguments: Mapping[str, Any]) -> bool:
    return any(arguments[name] for name in arguments.keys() & _KINDS_BY_ARGUMENT.keys()) or any(
        _IN_TEXT.search(str(arguments.get(name))) for name in _TEXT_ARGUMENTS
    )


def with_full_ids(session: Session, arguments: Mapping[str, Any]) -> Operation[dict[str, Any]]:
    """A person's or a model's arguments, with those that are named as IDs completed."""
    completed = dict(arguments)
    for name, given in arguments.items():
        kind = _KINDS_BY_ARGUMENT.get(name)
        if kind and isinstance(given, str):
            completed[name] = yield from full_id(session, given, kind)
        elif kind and isinstance(given, list) and all(isinstance(each, str) for each in given):
            completed[name] = []
            for each in given:
                completed[name].append((yield from full_id(session, each, kind)))
        elif name in _TEXT_ARGUMENTS and isinstance(given, str):
            completed[name] = yield from _within(session, given)
        elif name in _TEXT_ARGUMENTS and isinstance(given, list):
            completed[name] = []
            for each in given:
                completed[name].append((yield from _within(session, each)))
    return completed


def with_full_references(
    session: Session, fields: Mapping[str, Any], declared: Mapping[str, Settings]
) -> Operation[dict[str, Any]]:
    """Typed values, with prefixes completed in the fields that are declared as references."""
    completed = dict(fields)
    for name, value in fields.items():
        settings = declared.get(name, {})
        if "reference" not in (settings.get("type"), settings.get("element_type")):
            continue
        target_type = settings.get("reference_type")
        if isinstance(value, list):
            completed[name] = []
            for element in value:
                completed[name].append((yield from _referred(session, element, target_type)))
        else:
            completed[name] = yield from _referred(session, value, target_type)
    return completed


def _within(session: Session, text: str) -> Operation[str]:
    """JSON, after `:=`, is taken at its word."""
    whole = {}
    for prefix in set() if ":=" in text else set(_IN_TEXT.findall(text)):
        whole[prefix] = str((yield from _referred(session, prefix, None)))
    return _IN_TEXT.sub(lambda found: whole.get(found[0], found[0]), text)


def _referred(session: Session, value: Any, target_type: str | None) -> Operation[Any]:
    """Text such as invoice_2026 may as well be a key, of an entity that is here or yet to come.
    So a prefix needs its type here, a key goes first, and what matches nothing stays text."""
    if not (isinstance(value, str) and is_shortened(value, "entity")):
        return value
    entity_type = value.rpartition("_")[0]
    if not entity_type or entity_type != (target_type or entity_type):
        return value
    try:
        if (yield from lookup(session, value, entity_type)):
            return value
        found = yield from _match(session, value, "entity")
    except NeotomaError as error:
        if error.code not in ("PERMISSION_DENIED", "UNAUTHENTICATED", "UNIMPLEMENTED"):
            raise
        return value
    return Reference(found) if found else value


def _match(session: Session, prefix: str, kind: str) -> Operation[str | None]:
    request = service.CompleteIdRequest(
        space=session.space, prefix=prefix, kind=_KINDS.number(kind, "kind")
    )
    response = yield from exchange(session, _COMPLETE, request)
    if len(response.ids) > 1:
        candidates = ", ".join(response.ids) + (" and more" if response.has_more else "")
        message = f"Several IDs start with {prefix}. Give more of one: {candidates}."
        raise invalid("", message, "AMBIGUOUS_ID")
    return response.ids[0] if response.ids else None
