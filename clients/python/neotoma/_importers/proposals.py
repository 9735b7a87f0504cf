"""Proposes a schema for a new type: for each column, the narrowest type that all its cells fit.

Text loses nothing, so a column that may be one of codes, such as 007 or 1E5, stays text.
"""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal

from neotoma._importers import spellings
from neotoma._importers.table import Parsed, Plain, Unreadable
from neotoma.values import INT64_RANGE

_INTEGER = re.compile(r"0|-?[1-9]\d{0,14}", re.ASCII)
_CODE = re.compile(r"\+.*|-?0\d.*|.*[eE].*|.*-|\d{16,}|\d+(\s\d+)+|\d+(\.\d+){2,}", re.DOTALL)
_WIDER = {
    frozenset({"integer", "decimal"}): "decimal",
    frozenset({"date", "timestamp"}): "date_or_timestamp",
}
_JSON_TYPES = {bool: "boolean", int: "integer", Decimal: "decimal", list: "list", dict: "map"}


def propose_types(
    rows: Iterable[list[str]], fields: Mapping[int, str], key_index: int | None
) -> dict[str, dict[str, str]]:
    """`fields` names the columns to propose for, by index. Returns each field's settings."""
    seen: dict[int, set[str]] = {index: set() for index in fields}
    for cells in rows:
        for index, types in seen.items():
            cell = cells[index] if index < len(cells) else ""
            # Text can hold any cell, but not any JSON value.
            if cell and ("text" not in types or isinstance(cell, Parsed)):
                types.add(_type_of(cell))
    proposal = {}
    for index, types in seen.items():
        chosen = "text" if index == key_index else _widest(types - {""})
        proposal[fields[index]] = {"type": chosen} if chosen else {}
    return proposal


def _widest(types: set[str]) -> str | None:
    if len(types) <= 1:
        return next(iter(types), None)
    if types & {"list", "map"}:
        return None
    return _WIDER.get(frozenset(types), "text")


def _type_of(cell: str) -> str:
    """Empty if the cell suits any."""
    if isinstance(cell, Parsed):
        if isinstance(cell.value, str):
            return (_time_type(cell) or "text") if cell.strip() else ""
        if isinstance(cell.value, int) and cell.value not in INT64_RANGE:
            return "decimal"
        return _JSON_TYPES.get(type(cell.value), "")
    if isinstance(cell, Unreadable):
        return ""
    if _INTEGER.fullmatch(cell):
        return "integer"
    if cell.lower() in ("true", "false", "yes", "no"):
        return "boolean"
    if not _CODE.fullmatch(cell) and (isinstance(cell, Plain) or spellings.number_readings(cell)):
        return "decimal"
    return _time_type(cell) or "text"


def _time_type(text: str) -> str | None:
    if len(text) > 60 or text.isdigit():
        return None
    day, clock = spellings.split_time(text)
    # 1.2.10 is more often a version than a day.
    if not spellings.day_readings(day, short_years=not re.fullmatch(r"[\d. -]+", day)):
        return None
    return "timestamp" if clock and not spellings.is_midnight(clock) else "date"
