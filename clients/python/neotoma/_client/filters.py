"""Conditions and sort keys, as the filters and the order of a request.

Whatever the first release lacks goes inside a group. Its server refuses groups, so it cannot ignore
part of a question and answer the rest.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, TypeAlias

from neotoma._client.values import checked_text, checked_texts, set_value
from neotoma._protocol.errors import invalid
from neotoma._protocol.limits import MAX_FILTER_DEPTH
from neotoma.v1 import entity_service_pb2 as service

# (field, operator, value), (field, "exists") or (field, "missing"), where a field may be a path
# such as ("meta", "kind"). Or a group: {"all" | "any" | "none" | "lenient": [conditions]}.
Condition: TypeAlias = Sequence[Any] | Mapping[str, Any]

_OPERATORS = {
    "=": service.OPERATOR_EQUAL,
    "!=": service.OPERATOR_NOT_EQUAL,
    "<": service.OPERATOR_LESS,
    "<=": service.OPERATOR_LESS_OR_EQUAL,
    ">": service.OPERATOR_GREATER,
    ">=": service.OPERATOR_GREATER_OR_EQUAL,
    "in": service.OPERATOR_IN,
    "contains": service.OPERATOR_CONTAINS,
    "exists": service.OPERATOR_EXISTS,
    "missing": service.OPERATOR_MISSING,
}
_GROUPS = {
    "all": service.OPERATOR_ALL,
    "any": service.OPERATOR_ANY,
    "none": service.OPERATOR_NONE,
    "lenient": service.OPERATOR_LENIENT,
}


def filters_of(where: Iterable[Condition]) -> list[service.Filter]:
    if isinstance(where, Mapping):
        where = [where]
    return [_filter(each, f"where[{index}]", 0) for index, each in enumerate(where or ())]


def sort_keys_of(sort: str | Iterable[str] | None) -> list[service.SortKey]:
    return [
        service.SortKey(field=key.removeprefix("-"), descending=key.startswith("-"))
        for key in checked_texts(sort or (), "sort")
    ]


def set_order(request: service.ListEntitiesRequest, sort: str | Iterable[str] | None) -> None:
    first, *others = sort_keys_of(sort) or [service.SortKey()]
    request.sort_field, request.descending = first.field, first.descending
    if others:
        request.then_by.extend(others)
        group = service.Filter(operator=service.OPERATOR_ALL, filters=request.query.filters)
        del request.query.filters[:]
        request.query.filters.append(group)


def _filter(condition: Condition, path: str, depth: int) -> service.Filter:
    if depth > MAX_FILTER_DEPTH:
        raise invalid("where", f"Groups nest at most {MAX_FILTER_DEPTH} deep.", "LIMIT_EXCEEDED")
    if isinstance(condition, Mapping):
        return _group(condition, path, depth)
    if not isinstance(condition, list | tuple) or len(condition) not in (2, 3):
        raise invalid(path, 'Expected (field, operator, value), as in where=[("total", ">", 5)].')
    field, operator, *values = condition
    if isinstance(field, list | tuple) and field:
        if len(field) == 1:
            return _filter((field[0], operator, *values), path, depth)
        inner = _filter((field[1:], operator, *values), path, depth + 1)
        name = checked_text(field[0], path)
        return service.Filter(field=name, operator=service.OPERATOR_WITHIN, filters=[inner])
    if not isinstance(operator, str) or operator not in _OPERATORS:
        raise invalid(path, f"{operator!r} is not one of {' '.join(_OPERATORS)}.")
    message = service.Filter(field=checked_text(field, path), operator=_OPERATORS[operator])
    for value in _operands(operator, values, path):
        set_value(message.values.add(), value, path)
    return message


def _operands(operator: str, given: list[Any], path: str) -> list[Any]:
    if operator in ("exists", "missing"):
        if given not in ([], [None], [True]):
            raise invalid(path, f'"{operator}" takes no value.')
        return []
    if not given:
        raise invalid(path, f'"{operator}" needs a value.')
    if operator != "in":
        return given
    if not isinstance(given[0], list | tuple | Set):
        raise invalid(path, '"in" needs a list of values.')
    return list(given[0])


def _group(group: Mapping[str, Any], path: str, depth: int) -> service.Filter:
    names = [name for name in group if name != "time_zone"]
    if len(names) != 1 or names[0] not in _GROUPS or not isinstance(group[names[0]], list | tuple):
        kinds = ", ".join(_GROUPS)
        raise invalid(path, f'Expected a group such as {{"any": [conditions]}}. There are {kinds}.')
    (name,) = names
    return service.Filter(
        operator=_GROUPS[name],
        time_zone=checked_text(group.get("time_zone", ""), f"{path}.time_zone"),
        filters=[
            _filter(each, f"{path}.{name}[{index}]", depth + 1)
            for index, each in enumerate(group[name])
        ],
    )
