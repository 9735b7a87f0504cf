"""A request's filters, checked and turned into conditions.

A lenient comparison is spelled out here as a tree of exact ones, so whatever evaluates conditions
knows nothing of leniency, zones or what a reference means.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, tzinfo
from decimal import Decimal
from typing import NamedTuple, TypeAlias
from zoneinfo import ZoneInfo

from neotoma.v1 import entity_service_pb2 as pb
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import schema_pb2
from neotoma.v1.value_pb2 import Value
from neotoma_server.core import limits, values
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.names import check_name
from neotoma_server.core.queries import (
    AllOf,
    Condition,
    Contains,
    Exists,
    IsDate,
    Not,
    OneOf,
    Range,
    Refers,
    Spelled,
    Within,
    all_of,
    any_of,
    time_bound,
)
from neotoma_server.core.schemas import TypeSchema
from neotoma_server.core.spellings import Spelling
from neotoma_server.core.values import comparable

# What links to the entities that some values of a field mean, and the values that mean none.
Linking = Callable[[str, Sequence[Value]], tuple[Refers | None, Sequence[Value]]]

# How a value may compare with a range's bound.
RANGE_SIGNS = {
    pb.OPERATOR_LESS: (-1,),
    pb.OPERATOR_LESS_OR_EQUAL: (-1, 0),
    pb.OPERATOR_GREATER: (1,),
    pb.OPERATOR_GREATER_OR_EQUAL: (0, 1),
}
_CONJUNCTIONS = (pb.OPERATOR_ALL, pb.OPERATOR_LENIENT)
_GROUPS = (*_CONJUNCTIONS, pb.OPERATOR_ANY, pb.OPERATOR_NONE, pb.OPERATOR_WITHIN)
_COLLECTION_TYPES = (schema_pb2.FIELD_TYPE_LIST, schema_pb2.FIELD_TYPE_MAP)
_Operator: TypeAlias = pb.Operator.ValueType


class Term(NamedTuple):
    """One comparison among a query's filters."""

    # The field, then any keys within it.
    path: tuple[str, ...]
    filter: pb.Filter
    is_lenient: bool


def conditions_of(
    filters: Sequence[pb.Filter], schema: TypeSchema, linking: Linking | None = None
) -> list[Condition]:
    """All of them must hold."""
    _check_size(filters)
    whole = all_of(*map(_Reading(schema, linking).condition, filters))
    return list(whole.parts) if isinstance(whole, AllOf) else [whole]


def terms_of(
    filters: Sequence[pb.Filter], path: tuple[str, ...] = (), is_lenient: bool = False
) -> Iterator[Term]:
    for filter in filters:
        if filter.operator == pb.OPERATOR_WITHIN:
            yield from terms_of(filter.filters, (*path, filter.field), is_lenient)
        elif filter.operator in _GROUPS:
            begins_here = filter.operator == pb.OPERATOR_LENIENT
            yield from terms_of(filter.filters, path, is_lenient or begins_here)
        else:
            yield Term((*path, filter.field), filter, is_lenient)


def first_ranged_field(filters: Sequence[pb.Filter]) -> str:
    """Of the ranges that must all hold. Empty if there is none."""
    for filter in filters:
        if filter.operator in RANGE_SIGNS:
            return filter.field
        if filter.operator in _CONJUNCTIONS and (field := first_ranged_field(filter.filters)):
            return field
    return ""


def has_declared_type(schema: TypeSchema, field: str) -> bool:
    return field in schema.fields and bool(schema.fields[field].definition.type)


def _check_size(filters: Sequence[pb.Filter]) -> None:
    def refuse(most: str) -> Refusal:
        return Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, f"A query may have at most {most}.")

    if len(filters) > limits.MAX_FILTERS:
        raise refuse(f"{limits.MAX_FILTERS} filters")
    comparisons = value_count = 0
    pending = [(filter, 0, False) for filter in filters]
    while pending:
        filter, depth, is_lenient = pending.pop()
        if depth > limits.MAX_FILTER_DEPTH:
            raise refuse(f"{limits.MAX_FILTER_DEPTH} levels of groups")
        value_count += min(len(filter.values), limits.MAX_FILTER_VALUES)
        if not filter.filters:
            comparisons += max(1, sum(map(_is_time, filter.values)) if is_lenient else 1)
        if comparisons + len(filter.filters) > limits.MAX_COMPARISONS:
            raise refuse(f"{limits.MAX_COMPARISONS} comparisons")
        if value_count > limits.MAX_FILTERS * limits.MAX_FILTER_VALUES:
            raise refuse(f"{limits.MAX_FILTERS * limits.MAX_FILTER_VALUES} values")
        is_lenient |= filter.operator == pb.OPERATOR_LENIENT
        pending += ((inner, depth + 1, is_lenient) for inner in filter.filters)


def _check(filter: pb.Filter) -> None:
    def refuse(message: str) -> Refusal:
        subject = f"The filter on {quoted(filter.field)}" if filter.field else "A group of filters"
        return Refusal(reasons.ERROR_REASON_INVALID_REQUEST, f"{subject} {message}.")

    if filter.operator == pb.OPERATOR_WITHIN or filter.operator not in _GROUPS:
        check_name(filter.field, "A filter's field")
    elif filter.field:
        raise refuse("is a group, and takes no field")
    if not filter.operator or filter.operator not in pb.Operator.values():
        raise refuse("needs an operator that this server knows")
    if filter.filters and filter.operator not in _GROUPS:
        raise refuse("is not a group, and takes no filters")
    if filter.time_zone and filter.operator != pb.OPERATOR_LENIENT:
        raise refuse("is not lenient, and takes no time zone")
    if filter.operator == pb.OPERATOR_IN:
        if len(filter.values) > limits.MAX_FILTER_VALUES:
            raise refuse(f"may have at most {limits.MAX_FILTER_VALUES} values")
    elif filter.operator in (pb.OPERATOR_EXISTS, pb.OPERATOR_MISSING, *_GROUPS):
        if filter.values:
            raise refuse("takes no value")
    elif len(filter.values) != 1:
        raise refuse("takes one value")
    for value in filter.values:
        values.check_value(value)
        if value.WhichOneof("kind") in ("null", "list", "map"):
            raise refuse("takes scalars. Use `missing` for null, and `contains` for collections")


@dataclass(frozen=True, slots=True)
class _Reading:
    """How the filters at one place in the tree are read."""

    schema: TypeSchema
    linking: Linking | None
    # None unless they are lenient.
    zone: tzinfo | None = None

    def condition(self, filter: pb.Filter) -> Condition:
        _check(filter)
        field, operator = filter.field, filter.operator
        if operator in _GROUPS:
            return self._group(filter)
        if operator in (pb.OPERATOR_EXISTS, pb.OPERATOR_MISSING):
            return Exists(field, operator == pb.OPERATOR_EXISTS)
        if operator == pb.OPERATOR_CONTAINS:
            return self._contains(field, filter.values[0])
        if operator in RANGE_SIGNS:
            return self._range(field, operator, filter.values[0])
        equal = self._equal(field, filter.values)
        if operator != pb.OPERATOR_NOT_EQUAL:
            return equal
        if isinstance(equal, OneOf):
            return replace(equal, wanted=False)
        return all_of(Exists(field, True), Not(equal))

    def _group(self, group: pb.Filter) -> Condition:
        inner = self
        if group.operator == pb.OPERATOR_WITHIN:
            inner = _Reading(TypeSchema(""), None, self.zone)
        elif group.operator == pb.OPERATOR_LENIENT:
            inner = replace(self, zone=_zone(group.time_zone))
        parts = map(inner.condition, group.filters)
        match group.operator:
            case pb.OPERATOR_ANY:
                return any_of(*parts)
            case pb.OPERATOR_NONE:
                return Not(any_of(*parts))
            case pb.OPERATOR_WITHIN:
                return Within(group.field, all_of(*parts))
        return all_of(*parts)

    def _equal(self, field: str, operands: Sequence[Value]) -> Condition:
        if self.zone is None:
            return OneOf(field, frozenset(map(comparable, operands)))
        links, others = self._links(field, operands)
        times = (
            all_of(
                self._range(field, pb.OPERATOR_GREATER_OR_EQUAL, operand),
                self._range(field, pb.OPERATOR_LESS_OR_EQUAL, operand),
            )
            for operand in filter(_is_time, others)
        )
        texts = frozenset(comparable(operand) for operand in others if not _is_time(operand))
        return any_of(OneOf(field, texts), *times, *links)

    def _contains(self, field: str, operand: Value) -> Condition:
        declared = self.schema.fields.get(field)
        is_collection = declared and declared.definition.type in _COLLECTION_TYPES
        substring = operand.text if operand.HasField("text") and not is_collection else None
        links, others = self._links(field, [operand])
        if others or substring is not None:
            return any_of(Contains(field, comparable(operand), substring), *links)
        return any_of(*links)

    def _links(self, field: str, operands: Sequence[Value]) -> tuple[list[Refers], Sequence[Value]]:
        if self.zone is None or self.linking is None:
            return [], operands
        refers, others = self.linking(field, operands)
        return [refers] if refers else [], others

    def _range(self, field: str, operator: _Operator, operand: Value) -> Condition:
        exact = _exact_range(field, operator, operand)
        if self.zone is None:
            return exact
        # Where a day is the bound, times with a zone meet its edge in the asker's zone.
        local = zoned = operator, operand
        typed: Condition = exact
        if operand.HasField("date"):
            local = _edge_of_day(operator, operand.date, UTC)
            zoned = _edge_of_day(operator, operand.date, self.zone)
            if zoned != local:
                typed = _by_kind_of_time(exact, _exact_range(field, *zoned))
        if has_declared_type(self.schema, field):
            return typed
        if _is_time(operand):
            return any_of(
                typed,
                _spelled(field, Spelling.LOCAL_TIME, *local),
                _spelled(field, Spelling.ZONED_TIME, *zoned),
            )
        if comparable(operand)[0] == values.NUMBER_FAMILY:
            return any_of(typed, _spelled(field, Spelling.NUMBER, operator, operand))
        return typed


def _is_time(value: Value) -> bool:
    return value.WhichOneof("kind") in ("date", "timestamp")


def _zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name) if name else UTC
    except (KeyError, ValueError, OSError):
        message = f"{quoted(name)} is not a time zone such as Europe/Lisbon."
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message) from None


def _exact_range(field: str, operator: _Operator, operand: Value) -> Range:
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


def _edge_of_day(operator: _Operator, day: str, zone: tzinfo) -> tuple[_Operator, Value]:
    """The same comparison, with the midnight that begins or ends the day."""
    is_end = operator in (pb.OPERATOR_LESS_OR_EQUAL, pb.OPERATOR_GREATER)
    # The first and last days of the calendar have edges that no timestamp can hold.
    ordinal = min(max(date.fromisoformat(day).toordinal() + is_end, 2), date.max.toordinal())
    midnight = datetime.combine(date.fromordinal(ordinal), time(), zone)
    is_before = -1 in RANGE_SIGNS[operator]
    edge = Value(timestamp=values.timestamp(int(midnight.timestamp()) * 1_000_000))
    return pb.OPERATOR_LESS if is_before else pb.OPERATOR_GREATER_OR_EQUAL, edge


def _by_kind_of_time(dates: Range, timestamps: Range) -> Condition:
    is_date = IsDate(dates.field)
    # It adds nothing, but an index can serve it.
    either = Range(dates.field, min(dates.start, timestamps.start), max(dates.end, timestamps.end))
    return all_of(either, any_of(all_of(is_date, dates), all_of(Not(is_date), timestamps)))


def _spelled(field: str, spelling: Spelling, operator: _Operator, bound: Value) -> Spelled:
    if spelling is Spelling.NUMBER:
        number = values.number_of(bound)
    else:
        number = bound.timestamp.seconds + Decimal(bound.timestamp.nanos).scaleb(-9)
    return Spelled(field, spelling, f"{number:f}", RANGE_SIGNS[operator])
