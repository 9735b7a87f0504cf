"""Which element a typed removal means, when its spelling and its field's type differ.

Removing "5" from a set of integers means 5, as adding "5" does. But the set may still hold a "5"
from before its schema, and there must be a way to name that. So the entity is read, and the element
is taken as it is spelt only if it is there. A removal that needs no conversion reads nothing.
"""

from collections.abc import Mapping
from typing import Any

from neotoma._client.connection import Session
from neotoma._client.drafts import Draft
from neotoma._client.entities import get
from neotoma._client.steps import Operation
from neotoma._client.writes import check
from neotoma._protocol.errors import NeotomaError


def as_held(
    session: Session, subject: Draft | str, spelt: Mapping[str, Any], meant: Mapping[str, Any]
) -> Operation[dict[str, Any]]:
    """`subject` is the entity's ID, or facts that name it. `meant` is `spelt`, converted."""
    removals = dict(meant)
    if doubtful := [name for name in spelt if _elements(spelt[name]) != _elements(meant[name])]:
        held = yield from _fields_of(session, subject, doubtful)
        for name in doubtful:
            given, converted = _elements(spelt[name]), _elements(meant[name])
            if len(given) == len(converted):  # Unless text has spelt out a whole array.
                there = _elements(held.get(name, []))
                pairs = zip(given, converted, strict=True)
                removals[name] = [each if each in there else other for each, other in pairs]
    return removals


def _elements(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _fields_of(
    session: Session, subject: Draft | str, names: list[str]
) -> Operation[Mapping[str, Any]]:
    """Nothing, if the entity is new or may not be read. The write reports any other fault."""
    try:
        if isinstance(subject, Draft):
            [subject] = yield from check(session, [subject.observation])
        return (yield from get(session, subject, fields=names)).fields
    except NeotomaError as error:
        if error.code not in ("NOT_FOUND", "PERMISSION_DENIED", "INVALID_ARGUMENT"):
            raise
        return {}
