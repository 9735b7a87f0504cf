"""The state of one field: a register, a set or a map.

A set or a map is a small head plus one *part* for each element or key. A claim needs only the
head and the parts that it mentions, so a large collection can be stored, and changed, piecemeal.
Only a claim on the *whole* field (null, or a correction that replaces a set) needs every part.
"""

from collections.abc import Collection, Iterator, Mapping
from types import MappingProxyType

from msgspec import Struct

from neotoma.v1.schema_pb2 import STRATEGY_MAP, STRATEGY_UNION
from neotoma.v1.value_pb2 import Value, ValueList, ValueMap
from neotoma_server.core.claims import Claim, Register, Stamp, Strategy, rank
from neotoma_server.core.values import (
    NULL,
    TEXT_FAMILY,
    Decoded,
    comparable,
    comparable_content,
    decoded,
    encode,
    shortened,
)

HEAD = ""
# In place of the value of a field that has none. No stored value is encoded so.
ABSENT = b""
EMPTY_LIST = Value(list=ValueList()).SerializeToString()
EMPTY_MAP = Value(map=ValueMap()).SerializeToString()
_NO_PARTS: Mapping[str, bytes] = MappingProxyType({})


class Assertion(Struct, gc=False):
    """What one observation says about one field, split up as the field's strategy needs."""

    # The value claimed for the field as a whole, if any.
    whole: bytes | None = None
    # Whether it speaks of elements or keys, even of none.
    is_partial: bool = False
    # Values by part. None takes an element out of a set.
    parts: Mapping[str, bytes | None] = _NO_PARTS


def assertion_of(
    strategy: Strategy, value: Decoded | None, removals: ValueList | None, is_correction: bool
) -> Assertion | None:
    """None for removals from a field that is not a set: they say nothing."""
    if strategy == STRATEGY_UNION:
        return _set_assertion(value, removals, is_correction)
    if value is None:
        return None
    if strategy == STRATEGY_MAP and value.kind == "map":
        entries = value.content.entries.items()
        return Assertion(None, True, {TEXT_FAMILY + key: encode(entry) for key, entry in entries})
    return Assertion(value.encoded)


def _set_assertion(
    value: Decoded | None, removals: ValueList | None, is_correction: bool
) -> Assertion:
    if value is not None and value.kind == "null":
        return Assertion(NULL)
    parts: dict[str, bytes | None] = {}
    if value is not None:
        for element in map(decoded, value.content.values) if value.kind == "list" else [value]:
            parts[shortened(comparable_content(element.kind, element.content))] = element.encoded
    for removed in removals.values if removals is not None else []:
        parts[shortened(comparable(removed))] = None
    return Assertion(NULL if is_correction and value is not None else None, True, parts)


def map_key_of(part: str) -> str:
    return part.removeprefix(TEXT_FAMILY)


class Effect(Struct, gc=False):
    """What an assertion did to a field."""

    # The value of the field's head, which for a register is all of it.
    before: bytes
    after: bytes
    outranked_by: Stamp | None = None
    in_conflict: bool = False
    # What was shown, and is, of the parts that it could change.
    parts_before: Mapping[str, bytes] = _NO_PARTS
    parts_after: Mapping[str, bytes] = _NO_PARTS

    @property
    def changed(self) -> bool:
        return self.before != self.after or self.parts_before != self.parts_after


# Stored by position: add fields at the end, with defaults, and never reorder them.
class Element(Struct, frozen=True, array_like=True, tag=1):
    """The latest mention of a set's element. A removal is kept, to outlast an older addition."""

    stamp: Stamp
    value: bytes | None


# Stored by position: add fields at the end, with defaults, and never reorder them.
class SetField(Struct, array_like=True, tag=2):
    # The latest null or correction. Elements mentioned before it are gone.
    whole: Claim | None = None
    mentioned_by: Stamp | None = None
    parts: dict[str, Element] = {}

    @property
    def in_conflict(self) -> bool:
        return False

    @property
    def winner(self) -> Claim:
        """The head's value: an empty list for the parts to fill, or null."""
        if self.mentioned_by and not self.hides(self.mentioned_by):
            return Claim(self.mentioned_by, EMPTY_LIST)
        assert self.whole
        return self.whole

    def hides(self, stamp: Stamp) -> bool:
        return self.whole is not None and self.whole.stamp.order > stamp.order

    def shown(self, part: str) -> bytes | None:
        return self.parts[part].value if part in self.parts else None

    def add(self, stamp: Stamp, assertion: Assertion) -> Effect:
        effect = _no_effect(self, assertion)
        if assertion.is_partial and not (
            self.mentioned_by and self.mentioned_by.order > stamp.order
        ):
            self.mentioned_by = stamp
        if self.whole and self.hides(stamp):
            effect.outranked_by = self.whole.stamp
            return effect

        if assertion.whole is not None:
            self.whole = Claim(stamp, NULL)
            self.parts = {
                part: element
                for part, element in self.parts.items()
                if not self.hides(element.stamp)
            }
        for part, value in assertion.parts.items():
            known = self.parts.get(part)
            if not known or known.stamp.order < stamp.order:
                self.parts[part] = Element(stamp, value)
            elif (known.value is None) != (value is None):
                effect.outranked_by = known.stamp
        if not assertion.is_partial and self.winner.value != NULL:
            effect.outranked_by = self.winner.stamp
        effect.after, effect.parts_after = _shown_values(self, assertion)
        return effect


# Stored by position: add fields at the end, with defaults, and never reorder them.
class MapField(Struct, array_like=True, tag=3):
    # The top claim that is not a map. It hides every key whose winner it outranks.
    whole: Claim | None = None
    mentioned_by: Stamp | None = None
    conflict_count: int = 0
    parts: dict[str, Register] = {}

    @property
    def in_conflict(self) -> bool:
        return self.conflict_count > 0

    @property
    def winner(self) -> Claim:
        """The head's value: an empty map for the parts to fill, or what replaced the map."""
        if self.mentioned_by and not self.hides(self.mentioned_by):
            return Claim(self.mentioned_by, EMPTY_MAP)
        assert self.whole
        return self.whole

    def hides(self, stamp: Stamp) -> bool:
        return self.whole is not None and (
            rank(self.whole.stamp, STRATEGY_MAP) > rank(stamp, STRATEGY_MAP)
        )

    def shown(self, part: str) -> bytes | None:
        if part not in self.parts:
            return None
        winner = self.parts[part].winner
        return None if winner.value == NULL or self.hides(winner.stamp) else winner.value

    def shows_conflict(self, register: Register) -> bool:
        return register.in_conflict and not self.hides(register.winner.stamp)

    def add(
        self,
        stamp: Stamp,
        assertion: Assertion,
        supersedes: Collection[str],
        superseded_parts: Collection[str],
    ) -> Effect:
        effect = _no_effect(self, assertion)
        if assertion.whole is not None:
            if not self.hides(stamp):
                self.whole = Claim(stamp, assertion.whole)
                self.conflict_count = sum(map(self.shows_conflict, self.parts.values()))
            if self.winner.stamp.order != stamp.order:
                effect.outranked_by = self.winner.stamp
        elif not self.mentioned_by or (
            rank(stamp, STRATEGY_MAP) > rank(self.mentioned_by, STRATEGY_MAP)
        ):
            self.mentioned_by = stamp
        for part, value in assertion.parts.items():
            register = self.parts.setdefault(part, Register())
            self.conflict_count -= self.shows_conflict(register)
            register.add(
                Claim(stamp, value or NULL), STRATEGY_MAP, supersedes, part in superseded_parts
            )
            self.conflict_count += self.shows_conflict(register)
            effect.in_conflict |= self.shows_conflict(register)
            if register.winner.stamp.order != stamp.order:
                effect.outranked_by = register.winner.stamp
        if self.whole and self.hides(stamp):
            effect.outranked_by = self.whole.stamp
        effect.after, effect.parts_after = _shown_values(self, assertion)
        return effect


FieldState = Register | SetField | MapField


def shown_parts(state: FieldState) -> Iterator[tuple[str, bytes]]:
    """The elements or entries that a snapshot shows, of those parts that are at hand."""
    if not isinstance(state, Register):
        for part in state.parts:
            if (value := state.shown(part)) is not None:
                yield part, value


def shown_claims(head: FieldState, cell: FieldState | Element) -> Iterator[Claim]:
    """What a snapshot shows of a field's head or part: its winner, then its conflict, if any."""
    if isinstance(cell, Element):
        if cell.value is not None:
            yield Claim(cell.stamp, cell.value)
        return
    winner = cell.winner
    if cell is not head and isinstance(head, MapField) and head.hides(winner.stamp):
        return
    yield winner
    if isinstance(cell, Register) and cell.in_conflict:
        yield winner
        yield from (claim for claim in cell.standing() if claim.stamp.order != winner.stamp.order)


def _no_effect(state: SetField | MapField, assertion: Assertion) -> Effect:
    head, parts = _shown_values(state, assertion)
    return Effect(head, head, parts_before=parts, parts_after=parts)


def _shown_values(
    state: SetField | MapField, assertion: Assertion
) -> tuple[bytes, Mapping[str, bytes]]:
    """The head's value, and those of the parts that the assertion could change."""
    if not (state.whole or state.mentioned_by):
        return ABSENT, _NO_PARTS
    parts = assertion.parts if assertion.whole is None else state.parts
    shown = {part: value for part in parts if (value := state.shown(part)) is not None}
    return state.winner.value, shown


def whole_value(state: FieldState) -> Value:
    """The field's value, given all of its parts."""
    value = Value.FromString(state.winner.value)
    for part, encoded in sorted(shown_parts(state)):
        if isinstance(state, SetField):
            value.list.values.add().MergeFromString(encoded)
        else:
            value.map.entries[map_key_of(part)].MergeFromString(encoded)
    return value
