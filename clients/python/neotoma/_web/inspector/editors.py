"""A value as text that a person can edit, and back.

Text cannot tell a date from a text that spells one, or 1.5 from the decimal 1.5. So whatever comes
back as it was shown is the very value that was shown, down to each element and key.
"""

import json
import re
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from neotoma import Reference
from neotoma._client.field_settings import Settings
from neotoma._documents.results import jsonable, shown, to_json
from neotoma._documents.values import conformed, from_text, parse_json, type_of

_LONGEST_LINE = 80
# An undeclared field keeps the kind of value that it has. Subclasses come first.
_TYPES_BY_CLASS: dict[type, str] = {
    bool: "boolean",
    int: "number",
    float: "number",
    Decimal: "decimal",
    datetime: "timestamp",
    date: "date",
    Reference: "reference",
    list: "list",
    dict: "map",
}
_HINTS = {
    "integer": "A whole number.",
    "number": "A number, such as 1234.5.",
    "decimal": "A number, such as 1234.50.",
    "timestamp": "A time with its zone, such as 2026-05-01T09:30:00Z.",
    "date_or_timestamp": "A day such as 2026-05-01, or a time such as 2026-05-01T09:30:00Z.",
    "reference": "The other entity's key, its ID, or what identifies it, such as an email address.",
    "lines": "One on each line.",
    "json": 'In JSON: keep the brackets and commas, and put text in "quotes".',
}


@dataclass(frozen=True, slots=True)
class Editor:
    value: Any
    settings: Settings

    @property
    def type(self) -> str:
        return type_of(self.settings) or _type_of_value(self.value)

    @property
    def control(self) -> str:
        """One of "choice", "date", "line", "text", "lines" and "json"."""
        if self.type == "map" or isinstance(self.value, dict):
            return "json"
        if self.type == "list":
            return "lines" if all(map(_fits_a_line, self._elements)) else "json"
        if self.choices:
            return "choice"
        if self.type == "date" and (self.value is None or _type_of_value(self.value) == "date"):
            return "date"
        text = _text(self.value)
        return "text" if len(text) > _LONGEST_LINE or "\n" in text else "line"

    @property
    def choices(self) -> list[str]:
        allowed = [True, False] if self.type == "boolean" else self.settings.get("allowed")
        return list(dict.fromkeys(map(_text, [*allowed, self.value, None]))) if allowed else []

    @property
    def hint(self) -> str:
        return _HINTS.get(self.control) or _HINTS.get(self.type, "")

    @property
    def text(self) -> str:
        if self.control == "lines":
            return "\n".join(map(_text, self._elements))
        if self.control == "json" and self.value is not None:
            return json.dumps(self.value, default=jsonable, ensure_ascii=False, indent=2)
        return _text(self.value)

    def read(self, text: str) -> Any:
        """No text is None, which clears the field. Raises ValueError."""
        if text == self.text:
            return self.value
        if self.control == "lines":
            known = {_text(element): element for element in self._elements}
            kinds = set(map(_type_of_value, self._elements))
            kind = self.settings.get("element_type") or (kinds.pop() if len(kinds) == 1 else "")
            lines = filter(str.strip, text.split("\n"))
            return [known[it] if it in known else from_text(it, {"type": kind}) for it in lines]
        if not text.strip():
            return None
        if self.control == "json":
            return _keeping(self.value, parse_json(text), self.settings)
        return from_text(text, {"type": self.type})

    @property
    def _elements(self) -> list[Any]:
        if isinstance(self.value, list):
            return self.value
        return [] if self.value is None else [self.value]


def is_same(one: Any, other: Any) -> bool:
    """Python takes True for 1, and JSON takes a date for its text."""
    return bool(one == other) and to_json(one) == to_json(other)


def _type_of_value(value: Any) -> str:
    return next((name for kind, name in _TYPES_BY_CLASS.items() if isinstance(value, kind)), "")


def _text(value: Any) -> str:
    """With line breaks as a form gives them back."""
    return "" if value in (None, "") else re.sub("\r\n?", "\n", shown(value))


def _fits_a_line(value: Any) -> bool:
    text = _text(value)
    return not isinstance(value, list | dict) and bool(text.strip()) and "\n" not in text


def _keeping(old: Any, parsed: Any, settings: Settings) -> Any:
    """The parsed JSON, with each part of the old value that it spells in place of its spelling."""
    inner = {"type": settings.get("element_type")}
    if isinstance(old, dict) and isinstance(parsed, dict):
        return {key: _keeping(old.get(key), part, inner) for key, part in parsed.items()}
    if isinstance(old, list) and isinstance(parsed, list):
        known = {_spelling(element): element for element in old}
        beside = dict(enumerate(old))
        return [
            known[repr(part)] if repr(part) in known else _keeping(beside.get(index), part, inner)
            for index, part in enumerate(parsed)
        ]
    return old if _spelling(old) == repr(parsed) else conformed(parsed, settings)


def _spelling(value: Any) -> str:
    return repr(parse_json(to_json(value)))
