"""Values as JSON for programs, and as harmless text for terminals."""

import dataclasses
import json
import re
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any

# Control characters, line separators, and marks that reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def to_json(document: object) -> str:
    """Integers are exact numbers. Decimals, dates, times and references are strings."""
    return json.dumps(document, default=jsonable)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def shown(value: object) -> str:
    """A value as a person reads it. It may still need `printable`."""
    if isinstance(value, str):
        return value or '""'
    if value is None or isinstance(value, int | float | list | dict):
        return json.dumps(value, default=jsonable, ensure_ascii=False)
    plain = jsonable(value)
    return shown(plain) if isinstance(plain, dict) else str(plain)


def assigned(values: Mapping[str, object]) -> str:
    return "  ".join(f"{name}={shown(value)}" for name, value in values.items())


def say(line: str) -> None:
    print(printable(line), flush=True)


def counted(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def jsonable(value: Any) -> object:
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, bytes):
        return value.hex()
    from neotoma.values import Reference

    if isinstance(value, Reference):
        return str(value)
    return as_document(value)


def as_document(result: Any) -> dict[str, Any]:
    """A result's attributes are its JSON keys."""
    return {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
