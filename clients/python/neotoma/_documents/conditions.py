"""Conditions such as 'total>=20 or tags contains vip', as the client's filters.

grammar.py finds the comparisons. Here each value is read as the type that the schema gives its
field. Where it gives none, each likely reading is asked for. A comparison is made lenient only if
that can change its answer, so the rest still work with a server of the first release.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from neotoma._documents.times import Clock
from neotoma._documents.values import TIME_TYPES, from_json, from_text, parse_time, type_of
from neotoma._protocol.errors import excerpt, invalid

if TYPE_CHECKING:
    from neotoma._client.field_settings import Settings
    from neotoma._documents.grammar import Comparison, Group

_RANGES = ("<", "<=", ">", ">=")
_STARTS_AS_A_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d", re.ASCII)
_WORDS_FOR_NOTHING = ("null", "NULL", "None")


class Question:
    """Conditions that must all hold, and a sort, as the client takes them."""

    def __init__(
        self,
        where: Iterable[str],
        fields: Mapping[str, Settings],
        option: str = "--where",
        sort: Iterable[str] = (),
        clock: Clock | None = None,
    ) -> None:
        self._fields = fields
        self._option = option
        self._doubts: list[str] = []
        self.clock = clock or Clock()
        self.where = [each for text in where for each in self._conditions(self._parsed(text))]
        self.sort = [key for text in sort if text for key in _sort_keys(text, fields)]

    def needs_notes(self, is_empty: bool) -> bool:
        """Whether the server may have any. They come with the first page only."""
        return not self.clock.page_token and bool(self.where or self.sort or is_empty)

    def notes(self, from_server: Iterable[str], is_empty: bool) -> list[str]:
        """The server's notes, with how the text was read where that may surprise."""
        doubts = self._doubts if is_empty else []
        return list(dict.fromkeys([*from_server, *doubts, *self.clock.notes()]))

    def _parsed(self, text: str) -> Comparison | Group:
        from neotoma._documents.grammar import TooLarge, parse

        try:
            return parse(text, self._fields)
        except ValueError as error:
            reason = "LIMIT_EXCEEDED" if isinstance(error, TooLarge) else "INVALID_REQUEST"
            raise invalid(self._option, str(error), reason) from None

    def _conditions(self, node: Comparison | Group) -> list[Any]:
        """All of them must hold."""
        from neotoma._documents.grammar import Group

        if isinstance(node, Group):
            return [{node.kind: [_one(self._conditions(part)) for part in node.parts]}]
        path, name = node.name.path, ".".join(node.name.path)
        if len(path) == 1 or node.name.is_quoted or path[0] in self._fields:
            return self._compared(path, node)
        # With no schema to say, the dots may be in one field's name.
        either = [_one(self._compared(each, node)) for each in ((name,), path)]
        return [{"all" if node.operator == "missing" else "any": either}]

    def _compared(self, path: tuple[str, ...], comparison: Comparison) -> list[Any]:
        field, operator = path[0] if len(path) == 1 else path, comparison.operator
        if operator in ("exists", "missing"):
            return [(field, operator)]
        if operator.startswith("not "):
            positive = comparison._replace(operator=operator.removeprefix("not "))
            return [(field, "exists"), {"none": self._compared(path, positive)}]
        settings = self._settings(path)
        compared_as = _compared_as(settings, operator)
        try:
            values = self._values(comparison, compared_as)
        except ValueError as error:
            raise invalid(f"{self._option} {'.'.join(path)}", str(error), "INVALID_VALUE") from None
        exact: list[Any] = [(field, operator, value) for value in values]
        if operator == "in" or (operator == "=" and len(values) > 1):
            exact = [(field, "in", values)]
        elif operator == "contains" and len(values) > 1:
            exact = [{"any": exact}]
        zones = {value.zone.key for value in values if hasattr(value, "zone")}
        if len(zones) > 1:
            raise invalid(self._option, "Give the days of one list in one time zone.")
        if comparison.is_json or not any(_may_be_otherwise(v, settings, operator) for v in values):
            return exact
        return [{"lenient": exact, "time_zone": zones.pop() if zones else ""}]

    def _settings(self, path: tuple[str, ...]) -> Settings:
        settings = self._fields.get(path[0], {})
        if len(path) == 1:
            return settings
        return {"type": settings.get("element_type", "")} if len(path) == 2 else {}

    def _values(self, comparison: Comparison, field_type: str) -> list[Any]:
        from neotoma._documents.grammar import has_joiner, items_of, unquoted

        _, operator, is_json, text = comparison
        if operator == "in" and (is_json or re.match(r"""\[\s*+([]"\d-]|true|false)""", text)):
            try:
                listed = from_json(text, {"type": "list", "element_type": field_type})
                return listed if isinstance(listed, list) else [listed]
            except ValueError:
                if is_json:
                    raise
        if is_json:
            return [from_json(text, {"type": field_type})]
        if operator == "in":
            texts = items_of(text)
        elif (inner := unquoted(text)) is not None:
            texts = [inner]
        else:
            texts = [text]
            if has_joiner(text):
                self._doubts.append(
                    f"{excerpt(text)} was read as one value. For several, write FIELD in (A, B)."
                )
            elif text in _WORDS_FOR_NOTHING:
                self._doubts.append(f"{excerpt(text)} was read as text. Write FIELD missing.")
        return [value for each in texts for value in self._readings(each, operator, field_type)]

    def _readings(self, text: str, operator: str, field_type: str) -> list[Any]:
        if field_type in TIME_TYPES:
            return [self.clock.read(text.strip()) or parse_time(text.strip())]
        if field_type:
            return [from_text(text, {"type": field_type})]
        if operator == "contains":
            return [*_typed_readings(text), text]
        if operator not in _RANGES:
            # With no declared type, `n=5` stored text and `n:=5` a number. Either is meant.
            # `1h` is no moment that anything equals.
            is_a_day = (
                text.lower().startswith(("today", "tomorrow", "yesterday")) or "-" in text[4:5]
            )
            day = self.clock.read(text) if is_a_day else None
            return [*([day] if day else _typed_readings(text)), text]
        if time := self.clock.read(text):
            return [time]
        if _STARTS_AS_A_TIME.match(text):
            return [parse_time(text)]
        return _typed_readings(text) or [text]


def conditions(
    arguments: Iterable[str], fields: Mapping[str, Settings], option: str = "--where"
) -> list[Any]:
    return Question(arguments, fields, option).where


def _one(conditions: list[Any]) -> Any:
    return conditions[0] if len(conditions) == 1 else {"all": conditions}


def _sort_keys(text: str, fields: Mapping[str, Settings]) -> list[str]:
    from neotoma._documents.grammar import items_of

    if text.removeprefix("-") in fields:
        return [text]
    keys = items_of(text) if "," in text else [text]
    return [key if key in fields else _with_sign(key) for key in keys]


def _with_sign(key: str) -> str:
    """`amount desc`, as in SQL, is `-amount`."""
    name, _, direction = key.rpartition(" ")
    sign = {"asc": "", "desc": "-"}.get(direction.lower())
    return key if sign is None or not name else sign + name.rstrip()


def _compared_as(settings: Settings, operator: str) -> str:
    field_type = type_of(settings)
    if field_type == "map":
        return "text"
    if field_type == "list":
        field_type = settings.get("element_type", "")
    return "decimal" if operator in _RANGES and field_type == "integer" else field_type


def _may_be_otherwise(value: Any, settings: Settings, operator: str) -> bool:
    """Whether what the value means could be stored in another form than its own."""
    from neotoma._client.values import Reference

    field_type = type_of(settings)
    if isinstance(value, Reference) or settings.get("reference_type"):
        return operator not in _RANGES
    if operator == "contains":
        return False
    if not field_type:
        return isinstance(value, date) or (operator in _RANGES and not isinstance(value, str))
    is_a_day = isinstance(value, date) and not isinstance(value, datetime)
    return is_a_day and field_type != "date" and (operator not in _RANGES or hasattr(value, "zone"))


def _typed_readings(text: str) -> list[Any]:
    if text in ("true", "false"):
        return [text == "true"]
    for field_type in ("number", "date_or_timestamp", "reference"):
        with suppress(ValueError):
            value = from_text(text, {"type": field_type})
            return [] if isinstance(value, str) else [value]
    return []
