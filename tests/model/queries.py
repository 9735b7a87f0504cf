"""Filters and sorting as entity_service.proto words them, over the model's entities."""

import operator
from datetime import date
from decimal import Decimal

from neotoma.v1 import entity_service_pb2 as pb
from tests.core import naive
from tests.core.histories import value_of
from tests.model import stories
from tests.model.space import DAY_US, time_us, type_of

RANGES = {
    pb.OPERATOR_LESS: operator.lt,
    pb.OPERATOR_LESS_OR_EQUAL: operator.le,
    pb.OPERATOR_GREATER: operator.gt,
    pb.OPERATOR_GREATER_OR_EQUAL: operator.ge,
}
SORTED_TEXT_CHARACTERS = 100
# The operands that are worth trying on each field. The first three fields hold one family each.
OPERANDS = {
    "amount": [*stories.AMOUNTS, Decimal("9007199254740992.5"), "2"],
    "due": [*stories.TIMES, date(2026, 4, 30)],
    "title": [*stories.TITLES, "a", "%", "_", stories.LONG, stories.LONG + "aa"],
    "anything": stories.SCALARS,
    "tags": stories.SCALARS,
    "settings": ["a", "b", 1],
}
SORT_FIELDS = ["", "amount", "due", "title"]


def random_list(random, as_of=None):
    query = pb.Query(
        entity_type=random.choice([stories.PERSON] * 4 + [stories.FIRM, ""]),
        filters=[_random_filter(random) for _ in range(random.choice([0, 1, 1, 1, 1, 2]))],
        only_conflicted=random.random() < 0.1,
        include_deleted=random.random() < 0.4,
        as_of=as_of,
    )
    return pb.ListEntitiesRequest(
        query=query,
        sort_field=random.choice(SORT_FIELDS),
        descending=random.random() < 0.4,
        page_size=random.choice([1, 3, 3, 100]),
    )


def _random_filter(random):
    name = random.choice([*OPERANDS, *SORT_FIELDS[1:]])
    chosen = random.choice(range(pb.OPERATOR_EQUAL, pb.OPERATOR_CONTAINS + 1))
    count = {pb.OPERATOR_IN: 3, pb.OPERATOR_EXISTS: 0, pb.OPERATOR_MISSING: 0}.get(chosen, 1)
    operands = [o for o in OPERANDS[name] if not (chosen in RANGES and isinstance(o, bool))]
    return pb.Filter(
        field=name, operator=chosen, values=map(value_of, random.sample(operands, count))
    )


def listed(space, request):
    """The IDs that the request should give, in order."""
    query = request.query
    found = [
        entity
        for entity in (space.entities if query.include_deleted else space.live).values()
        if query.entity_type in ("", type_of(entity.entity_id))
        if not query.only_conflicted or any(field.conflicts for field in entity.fields.values())
        if all(_passes(entity.value(condition.field), condition) for condition in query.filters)
    ]
    ranged = [condition.field for condition in query.filters if condition.operator in RANGES]
    name = request.sort_field or (ranged[0] if ranged and not query.as_of.ByteSize() else "")
    found.sort(key=lambda entity: entity.entity_id, reverse=request.descending)
    having = [entity for entity in found if entity.value(name) != naive.NULL]
    having.sort(key=lambda entity: _sort_key(entity.value(name)), reverse=request.descending)
    lacking = [entity for entity in found if entity.value(name) == naive.NULL]
    return [entity.entity_id for entity in having + lacking]


def _sort_key(value):
    family, content = _compared(value)
    return content[:SORTED_TEXT_CHARACTERS] if family == "text" else content


def _compared(value):
    """A date comes just before the timestamp of its midnight, and does not equal it."""
    return naive.meaning(value) if time_us(value) is None else ("time", (time_us(value), value[0]))


def _passes(value, condition):
    operands = [naive.plain(operand) for operand in condition.values]
    if value == naive.NULL or condition.operator == pb.OPERATOR_MISSING:
        return value == naive.NULL and condition.operator == pb.OPERATOR_MISSING
    match condition.operator:
        case pb.OPERATOR_EXISTS:
            return True
        case pb.OPERATOR_EQUAL | pb.OPERATOR_IN:
            return _compared(value) in map(_compared, operands)
        case pb.OPERATOR_NOT_EQUAL:
            return _compared(value) != _compared(operands[0])
        case pb.OPERATOR_CONTAINS:
            return _contains(value, operands[0])
    (family, content), (bound_family, bound) = _compared(value), _compared(operands[0])
    if family != bound_family:
        return False
    if family == "time":
        step_us = DAY_US if operands[0][0] == "date" else 1
        content, bound = content[0] // step_us, bound[0] // step_us
    return RANGES[condition.operator](content, bound)


def _contains(value, operand):
    kind, content = value
    if kind in ("list", "set"):
        return _compared(operand) in map(_compared, content)
    if operand[0] != "text":
        return False
    return operand[1] in {"map": dict, "text": str}.get(kind, lambda _: ())(content)
