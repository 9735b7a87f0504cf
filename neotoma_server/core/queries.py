"""Conditions and sorts, as comparisons of comparable texts.

A request's filters become a tree of conditions (core/filters.py). The database evaluates it on the
present (store/queries.py). `passes` does the same for states rebuilt from the past, and for the
few that the database cannot decide. Every condition is true or false: there is no unknown.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from google.protobuf.timestamp_pb2 import Timestamp

from neotoma.v1.value_pb2 import Value
from neotoma_server.core import values
from neotoma_server.core.claims import Register
from neotoma_server.core.fields import HEAD, FieldState, whole_value
from neotoma_server.core.identity import folded
from neotoma_server.core.records import Values
from neotoma_server.core.reducer import EntityState
from neotoma_server.core.spellings import Spelling, compare_spelled
from neotoma_server.core.values import NULL, comparable, comparable_content

COLLECTION_FAMILIES = (values.LIST_FAMILY, values.MAP_FAMILY)
# The family and 100 characters.
SORT_KEY_CHARACTERS = 101
DATE_CHARACTERS = len("t2026-05-01")
# Sorts after every comparable text.
HIGHEST = "~"


class SortKey(NamedTuple):
    field: str
    descending: bool

    @property
    def of_absence(self) -> str:
        """The key of an entity without the field, which comes last in either direction."""
        return "" if self.descending else HIGHEST


@dataclass(frozen=True, slots=True)
class Exists:
    field: str
    wanted: bool

    def holds(self, text: str | None) -> bool:
        return (text is not None) == self.wanted


@dataclass(frozen=True, slots=True)
class OneOf:
    field: str
    texts: frozenset[str]
    wanted: bool = True

    def holds(self, text: str | None) -> bool:
        return text is not None and (text in self.texts) == self.wanted


@dataclass(frozen=True, slots=True)
class Range:
    field: str
    start: str
    end: str

    def holds(self, text: str | None) -> bool:
        return text is not None and self.start <= text < self.end


@dataclass(frozen=True, slots=True)
class Contains:
    field: str
    member: str
    # None if the field is declared a list or a map, or the operand is not text.
    substring: str | None

    def holds(self, text: str | None) -> bool:
        if text is not None and text[0] in COLLECTION_FAMILIES:
            return values.member_token(self.member) in text
        is_text = text is not None and text[0] == values.TEXT_FAMILY
        return is_text and self.substring is not None and self.substring in (text or "")[1:]


@dataclass(frozen=True, slots=True)
class IsDate:
    """Tells a date from a timestamp, among times."""

    field: str

    def holds(self, text: str | None) -> bool:
        return text is not None and len(text) == DATE_CHARACTERS


@dataclass(frozen=True, slots=True)
class Spelled:
    """Text that spells a number or a time, and compares with the bound in one of these ways."""

    field: str
    spelling: Spelling
    bound: str = "0"
    signs: tuple[int, ...] = (-1, 0, 1)

    def holds(self, text: str | None) -> bool:
        return compare_spelled(self.spelling, text, self.bound) in self.signs


@dataclass(frozen=True, slots=True)
class Refers:
    """The field links to one of some entities."""

    field: str
    # The keys and details of the entries, in the index of references, that mean them.
    keys: frozenset[str]
    details: frozenset[str]
    # The comparable texts that mean them, for entities that have no entries.
    texts: frozenset[str]
    # Folded names that mean them in any case or spacing.
    aliases: frozenset[str]

    def holds(self, text: str | None) -> bool:
        if text is not None and text[0] == values.LIST_FAMILY:
            return any(values.member_token(each) in text for each in self.texts)
        is_text = text is not None and text[0] == values.TEXT_FAMILY
        return text in self.texts or (is_text and folded((text or "")[1:]) in self.aliases)


@dataclass(frozen=True, slots=True)
class Within:
    """The condition holds, taking the keys of the field's map as fields."""

    field: str
    condition: "Condition"


@dataclass(frozen=True, slots=True)
class AllOf:
    parts: tuple["Condition", ...]


@dataclass(frozen=True, slots=True)
class AnyOf:
    parts: tuple["Condition", ...]


@dataclass(frozen=True, slots=True)
class Not:
    condition: "Condition"


Comparison = Exists | OneOf | Range | Contains | IsDate | Spelled | Refers
Condition = Comparison | Within | AllOf | AnyOf | Not


def all_of(*conditions: Condition) -> Condition:
    parts = [p for c in conditions for p in (c.parts if isinstance(c, AllOf) else [c])]
    return parts[0] if len(parts) == 1 else AllOf(tuple(parts))


def any_of(*conditions: Condition) -> Condition:
    """Equalities on one field become one, which an index can serve in order."""
    parts: list[Condition] = []
    equal: dict[str, frozenset[str]] = {}
    for part in (p for c in conditions for p in (c.parts if isinstance(c, AnyOf) else [c])):
        if isinstance(part, OneOf) and part.wanted:
            equal[part.field] = equal.get(part.field, frozenset()) | part.texts
        else:
            parts.append(part)
    parts += (OneOf(field, texts) for field, texts in equal.items() if texts)
    return parts[0] if len(parts) == 1 else AnyOf(tuple(parts))


def on_fields(conditions: Iterable[Condition]) -> Iterator[Comparison | Within]:
    """Those in the trees that are each about one field of the entity."""
    for condition in conditions:
        if isinstance(condition, AllOf | AnyOf):
            yield from on_fields(condition.parts)
        elif isinstance(condition, Not):
            yield from on_fields([condition.condition])
        else:
            yield condition


def passes(conditions: Iterable[Condition], state: EntityState) -> bool:
    """The state must have the conditions' fields whole."""

    def value_of(name: str) -> Value | None:
        return whole_field(state.fields[name]) if name in state.fields else None

    return _passes(AllOf(tuple(conditions)), value_of)


def holds_for_nothing(condition: Condition) -> bool:
    """Whether an entity with no fields would pass."""
    return _passes(condition, lambda _: None)


def whole_field(field: FieldState) -> Value:
    return (
        Value.FromString(field.winner.value) if isinstance(field, Register) else whole_value(field)
    )


def _passes(whole: Condition, value_of: Callable[[str], Value | None]) -> bool:
    @cache
    def text_of(name: str) -> str | None:
        value = value_of(name)
        return None if value is None or value.HasField("null") else comparable(value)

    def holds(condition: Condition) -> bool:
        match condition:
            case AllOf():
                return all(map(holds, condition.parts))
            case AnyOf():
                return any(map(holds, condition.parts))
            case Not():
                return not holds(condition.condition)
            case Within():
                entries = (value_of(condition.field) or Value()).map.entries
                return _passes(condition.condition, entries.get)
        return condition.holds(text_of(condition.field))

    return holds(whole)


def time_bound(time: Timestamp) -> str:
    """The lowest comparable text at or after the time. A date counts as its day's start."""
    return comparable(Value(timestamp=time)).removesuffix("T00:00:00.000000000Z")


def sort_key(text: str) -> str:
    return text[0] if text[0] in COLLECTION_FAMILIES else text[:SORT_KEY_CHARACTERS]


def comparables_of(state: EntityState, at_hand: Values | None = None) -> dict[str, str]:
    """By field, leaving out those that are cleared. A winner that is at hand needs no decoding."""
    texts = {}
    for name, field in state.fields.items():
        if (encoded := field.winner.value) == NULL:
            continue
        if not isinstance(field, Register):
            texts[name] = comparable(whole_value(field))
        elif at_hand and (value := at_hand.get(name)) and value.encoded == encoded:
            texts[name] = comparable_content(value.kind, value.content)
        else:
            texts[name] = comparable(Value.FromString(encoded))
    return texts


def cell_comparable(field: FieldState, part: str) -> str | None:
    """A set's or a map's head gives just its family, and a part just whether it is shown."""
    if part == HEAD or isinstance(field, Register):
        value = field.winner.value
        return None if value == NULL else comparable(Value.FromString(value))
    return None if field.shown(part) is None else ""
