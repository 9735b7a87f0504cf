"""Conditions such as 'total>=20' and 'tags contains vip', as the client's filters.

A condition is a field's name, an operator and the rest of the text. The rest is read as the type
that the schema gives the field. Where it gives none, each likely reading is asked for.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from neotoma._documents.values import TIME_TYPES, from_json, from_text, parse_time, type_of
from neotoma._protocol.errors import excerpt, invalid

if TYPE_CHECKING:
    from neotoma._client.field_settings import Settings

# A colon before the operator makes the value JSON.
_OPERATOR = re.compile(
    r"(?P<spaced>\s*+)(?P<json>:?)(?P<symbol>!=|<=|>=|=|<|>)"
    r"|\s++(?P<word_json>:?)(?P<word>in|contains)\s+"
    r"|\s++(?P<test>exists|missing)\s*$"
)
_RANGES = ("<", "<=", ">", ">=")
_STARTS_AS_A_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d", re.ASCII)


def conditions(
    arguments: Iterable[str], fields: Mapping[str, Settings], option: str = "--where"
) -> list[tuple[Any, ...]]:
    return [condition for argument in arguments for condition in _parsed(argument, fields, option)]


def _parsed(argument: str, fields: Mapping[str, Settings], option: str) -> list[tuple[Any, ...]]:
    candidates = [found for found in _OPERATOR.finditer(argument) if found.start()]
    if not candidates:
        examples = "'total>=20', 'tags contains vip', 'status in open,paid' or 'due missing'"
        raise invalid(option, f"{excerpt(argument)} is not a condition such as {examples}.")
    # A field's own name may hold an operator, as "signed in at" does.
    found = next((c for c in candidates if argument[: c.start()] in fields), candidates[0])
    name, text = argument[: found.start()], argument[found.end() :]
    if found["test"]:
        return [(name, found["test"])]
    operator = found["symbol"] or found["word"]
    is_json = bool(found["json"] or found["word_json"])
    settings = _compared_as(fields.get(name, {}), operator)
    try:
        values = _values(text.lstrip() if found["spaced"] else text, operator, is_json, settings)
    except ValueError as error:
        raise invalid(f"{option} {name}", str(error), "INVALID_VALUE") from None
    if operator == "in" or (operator == "=" and len(values) > 1):
        return [(name, "in", values)]
    return [(name, operator, value) for value in values]


def _compared_as(settings: Settings, operator: str) -> Settings:
    field_type = type_of(settings)
    if field_type == "map":
        field_type = "text"
    elif field_type == "list":
        field_type = settings.get("element_type", "")
    if operator in _RANGES and field_type in TIME_TYPES:
        field_type = "date_or_timestamp"
    elif operator in _RANGES and field_type == "integer":
        field_type = "decimal"
    return {"type": field_type}


def _values(text: str, operator: str, is_json: bool, settings: Settings) -> list[Any]:
    if operator == "in" and (is_json or text.startswith("[")):
        listed = from_json(text, {"type": "list", "element_type": settings["type"]})
        return listed if isinstance(listed, list) else [listed]
    if is_json:
        return [from_json(text, settings)]
    texts = [part.strip() for part in text.split(",")] if operator == "in" else [text]
    if settings["type"]:
        return [from_text(part, settings) for part in texts]
    if operator == "contains":
        return [text]
    if operator not in _RANGES:
        # With no declared type, `n=5` stored text and `n:=5` a number. Either is meant.
        return [reading for part in texts for reading in (*_typed_readings(part), part)]
    if _STARTS_AS_A_TIME.match(text):
        return [parse_time(text)]
    return _typed_readings(text) or [text]


def _typed_readings(text: str) -> list[Any]:
    if text in ("true", "false"):
        return [text == "true"]
    for field_type in ("number", "date_or_timestamp", "reference"):
        with suppress(ValueError):
            value = from_text(text, {"type": field_type})
            return [] if isinstance(value, str) else [value]
    return []
