"""Tells rival values apart where they would look the same.

Each is compared with the rival that is most like it. If the difference is easy to miss, it is
marked, what can't be seen is named, and a long text is shown around it.
"""

import unicodedata
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from itertools import takewhile
from operator import eq
from typing import Any

from neotoma import Reference
from neotoma._documents.results import clipped, shown

# Text up to this length is taken in at a glance.
_GLANCE = 40
_CONTEXT = 80
_MOST_NAMED = 3
_SIGNS = {" ": "␣", "\n": "↵", "\t": "⇥"}
_NAMES = {"\n": "line break", "\t": "tab", "\r": "carriage return"}
# Subclasses come before their bases.
_KINDS: list[tuple[Any, str]] = [
    (str, "text"),
    (bool, "true or false"),
    (int | float | Decimal, "a number"),
    (datetime, "a time"),
    (date, "a date"),
    (Reference, "a link"),
    (list, "a list"),
    (dict, "a map"),
    (object, "no value"),
]


@dataclass(frozen=True, slots=True)
class Difference:
    # What comes before it, the difference itself, and what follows. None if it is plain to see.
    parts: tuple[str, str, str] | None
    note: str


def meaning(value: object) -> Hashable:
    """Equal for values that agree: 5 and 5.0, but not 5 and "5", or 1 and true."""
    if isinstance(value, list):
        return tuple(map(meaning, value))
    if isinstance(value, dict):
        return frozenset((key, meaning(entry)) for key, entry in value.items())
    return _kind(value), Decimal(str(value)) if isinstance(value, float) else value


def differences(values: Sequence[object]) -> list[Difference]:
    """One for each value. No two of them agree."""
    texts = [value if isinstance(value, str) else shown(value) for value in values]
    is_mixed = len(set(map(_kind, values))) > 1
    # In order of text, the one that starts most like it is a neighbour.
    order = sorted(range(len(texts)), key=texts.__getitem__)
    found = {}
    for place, index in enumerate(order):
        value, text = values[index], texts[index]
        neighbours = [texts[each] for each in order[max(place - 1, 0) : place + 2] if each != index]
        rival = max(neighbours, key=lambda other: sum(_shared(text, other)), default=text)
        parts, note = _marked(text, rival, is_json=isinstance(value, list | dict))
        if isinstance(value, Reference):  # Two entities may have one name.
            parts, note = None, f"ID {value.entity_id[-32:-26]}"
        found[index] = Difference(parts, ", ".join(filter(None, (_kind(value) * is_mixed, note))))
    return [found[index] for index in range(len(values))]


def _kind(value: object) -> str:
    return next(name for kind, name in _KINDS if isinstance(value, kind))


def _shared(text: str, other: str) -> tuple[int, int]:
    """How many characters they start with alike, and how many of the rest they end with."""
    start = _alike(text, other)
    return start, _alike(text[start:][::-1], other[start:][::-1])


def _alike(text: str, other: str) -> int:
    return sum(takewhile(bool, map(eq, text, other)))


def _marked(text: str, rival: str, is_json: bool) -> tuple[tuple[str, str, str] | None, str]:
    start, end = _shared(text, rival)
    own, theirs = text[start : len(text) - end], rival[start : len(rival) - end]
    is_unseen = _visible(own, is_json) == _visible(theirs, is_json)
    # A letter of one alphabet may be the twin of another's.
    is_unseen |= len(own) == len(theirs) <= _MOST_NAMED and not (own + theirs).isascii()
    if text == rival or not (is_unseen or start + end > _GLANCE):
        return None, ""
    if not is_unseen:  # Half a word or a number is hard to read.
        start -= _word_length(text[:start][::-1])
        end -= _word_length(text[len(text) - end :])
        own = text[start : len(text) - end]
    before = "…" * (start > _CONTEXT) + text[max(start - _CONTEXT, 0) : start]
    after = clipped(text[len(text) - end :], _CONTEXT)
    if not is_unseen:
        return (before, clipped(own, 2 * _CONTEXT), after), ""
    odd = dict.fromkeys(c for c in own if not (c.isascii() and c.isprintable()) or c == " ")
    names = [_NAMES.get(c) or unicodedata.name(c, f"U+{ord(c):04X}").lower() for c in odd]
    signs = "".join(_SIGNS.get(c, c if c.isprintable() else "□") for c in own[: 2 * _CONTEXT])
    return (before, signs, after), f"with {', '.join(names[:_MOST_NAMED])}" * bool(names)


def _word_length(text: str) -> int:
    """That of the word that it starts with. A very long one does not count."""
    length = sum(takewhile(bool, map(str.isalnum, text[: _GLANCE + 1])))
    return length if length <= _GLANCE else 0


def _visible(text: str, is_json: bool) -> str:
    """Elements are shown without their quotes."""
    unseen = ' "' if is_json else " "
    plain = unicodedata.normalize("NFKC", text)
    return "".join(c for c in plain if c.isprintable() and c not in unseen)
