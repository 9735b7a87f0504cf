"""Filters and sorts, as comparisons of comparable texts.

The database evaluates conditions on the present (store/queries.py). `Condition.holds` does the
same for states rebuilt from the past.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from google.protobuf.timestamp_pb2 import Timestamp

from neotoma.v1 import entity_service_pb2 as pb
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import schema_pb2
from neotoma.v1.value_pb2 import Value
from neotoma_server.core import values
from neotoma_server.core.claims import Register
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.fields import HEAD, FieldState, whole_value
from neotoma_server.core.limits import MAX_FILTER_VALUES, MAX_FILTERS
from neotoma_server.core.names import check_name
from neotoma_server.core.reducer import EntityState
from neotoma_server.core.schemas import TypeSchema
from neotoma_server.core.values import NULL, comparable

COLLECTION_FAMILIES = (values.LIST_FAMILY, values.MAP_FAMILY)
# The family and 100 characters.
SORT_KEY_CHARACTERS = 101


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


Condition = Exists | OneOf | Range | Contains


def conditions_of(filters: Sequence[pb.Filter], schema: TypeSchema) -> list[Condition]:
    if len(filters) > MAX_FILTERS:
        message = f"A query may have at most {MAX_FILTERS} filters."
        raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
    return [condition_of(filter, schema) for filter in filters]


def condition_of(filter: pb.Filter, schema: TypeSchema) -> Condition:
    field, operator = filter.field, filter.operator
    _check_filter(filter)
    if operator in (pb.OPERATOR_EXISTS, pb.OPERATOR_MISSING):
        return Exists(field, operator == pb.OPERATOR_EXISTS)
    if operator in (pb.OPERATOR_EQUAL, pb.OPERATOR_NOT_EQUAL, pb.OPERATOR_IN):
        texts = frozenset(map(comparable, filter.values))
        return OneOf(field, texts, wanted=operator != pb.OPERATOR_NOT_EQUAL)
    operand = filter.values[0]
    if operator == pb.OPERATOR_CONTAINS:
        is_collection = field in schema.fields and schema.fields[field].definition.type in (
            schema_pb2.FIELD_TYPE_LIST,
            schema_pb2.FIELD_TYPE_MAP,
        )
        substring = operand.text if operand.HasField("text") and not is_collection else None
        return Contains(field, comparable(operand), substring)
    return _range(field, operator, operand)


def _check_filter(filter: pb.Filter) -> None:
    def refuse(message: str) -> Refusal:
        subject = f"The filter on {quoted(filter.field)}"
        return Refusal(reasons.ERROR_REASON_INVALID_REQUEST, f"{subject} {message}.")

    check_name(filter.field, "A filter's field")
    if not filter.operator or filter.operator not in pb.Operator.values():
        raise refuse("needs an operator that this server knows")
    if filter.operator == pb.OPERATOR_IN:
        if len(filter.values) > MAX_FILTER_VALUES:
            raise refuse(f"may have at most {MAX_FILTER_VALUES} values")
    elif filter.operator in (pb.OPERATOR_EXISTS, pb.OPERATOR_MISSING):
        if filter.values:
            raise refuse("takes no value")
    elif len(filter.values) != 1:
        raise refuse("takes one value")
    for value in filter.values:
        values.check_value(value)
        if value.WhichOneof("kind") in ("null", "list", "map"):
            raise refuse("takes scalars. Use `missing` for null, and `contains` for collections")


def _range(field: str, operator: pb.Operator.ValueType, operand: Value) -> Range:
    text = comparable(operand)
    at = time_bound(operand.timestamp) if operand.HasField("timestamp") else text
    # Each timestamp of a day continues the day's text with "T". Nothing sorts below "\x01".
    beyond = text + ("U" if operand.HasField("date") else "\x01")
    family_start, family_end = text[0], chr(ord(text[0]) + 1)
    start, end = {
        pb.OPERATOR_LESS: (family_start, at),
        pb.OPERATOR_LESS_OR_EQUAL: (family_start, beyond),
        pb.OPERATOR_GREATER: (beyond, family_end),
        pb.OPERATOR_GREATER_OR_EQUAL: (at, family_end),
    }[operator]
    return Range(field, start, end)


def time_bound(time: Timestamp) -> str:
    """The lowest comparable text at or after the time. A date counts as its day's start."""
    return comparable(Value(timestamp=time)).removesuffix("T00:00:00.000000000Z")


def sort_key(text: str) -> str:
    return text[0] if text[0] in COLLECTION_FAMILIES else text[:SORT_KEY_CHARACTERS]


def comparables_of(state: EntityState) -> dict[str, str]:
    """By field, leaving out those that are cleared."""
    texts = {}
    for name, field in state.fields.items():
        if (encoded := field.winner.value) != NULL:
            is_whole = isinstance(field, Register)
            texts[name] = comparable(Value.FromString(encoded) if is_whole else whole_value(field))
    return texts


def cell_comparable(field: FieldState, part: str) -> str | None:
    """A set's or a map's head gives just its family, and a part just whether it is shown."""
    if part == HEAD or isinstance(field, Register):
        value = field.winner.value
        return None if value == NULL else comparable(Value.FromString(value))
    return None if field.shown(part) is None else ""
