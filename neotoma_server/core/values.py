"""Which values can be stored, and how they compare.

Two values agree exactly when `comparable` gives both the same text, and scalars of one family
(numbers, times, texts) sort as those texts do. So the reducer and both databases need only
compare strings, and cannot come to different answers.

Asking a protobuf message anything is slow, so a write takes each value out of its message once, as
a `Decoded`, and hands that to the checks, the reducer and the entity's row.
"""

import math
import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from hashlib import sha256
from typing import Any

from google.protobuf.struct_pb2 import NULL_VALUE
from google.protobuf.timestamp_pb2 import Timestamp
from msgspec import Struct

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.value_pb2 import Value
from neotoma_server.core import limits
from neotoma_server.core.errors import Refusal
from neotoma_server.core.names import is_entity_id, name_problem

NULL = Value(null=NULL_VALUE).SerializeToString()

# The first character of a comparable text names its family.
NUMBER_FAMILY = "n"
TIME_FAMILY = "t"
TEXT_FAMILY = "s"
LIST_FAMILY = "l"
MAP_FAMILY = "m"

_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001 - only ever formatted, as UTC
_YEAR_1_TO_9999_SECONDS = range(-62_135_596_800, 253_402_300_800)
_COMPLEMENT = str.maketrans("0123456789", "9876543210")
_MAX_SHORT_CHARACTERS = 100


class Decoded(Struct, gc=False):
    # Which field of `Value` is set, if any, and what that holds.
    kind: str | None
    content: Any
    encoded: bytes


def decoded(value: Value) -> Decoded:
    kind = value.WhichOneof("kind")
    # Only maps can be encoded in more than one order, and asking for order costs time.
    encoded = (
        value.SerializeToString(deterministic=True)
        if kind in ("list", "map")
        else value.SerializeToString()
    )
    return Decoded(kind, kind and getattr(value, kind), encoded)


def kind_and_content(value: Value) -> tuple[str | None, Any]:
    kind = value.WhichOneof("kind")
    return kind, kind and getattr(value, kind)


def check_value(value: Value) -> None:
    check_decoded(decoded(value))


def check_decoded(value: Decoded) -> None:
    if len(value.encoded) > limits.MAX_VALUE_BYTES:
        raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, "A value may take at most 1 MiB.")
    if value.kind in ("list", "map"):
        _check_collection(value.kind, value.content, depth=1)
    elif problem := _scalar_problem(value.kind, value.content):
        raise Refusal(reasons.ERROR_REASON_INVALID_VALUE, problem)


def _check_collection(kind: str | None, content: Any, depth: int) -> None:
    if depth > limits.MAX_VALUE_DEPTH:
        raise Refusal(
            reasons.ERROR_REASON_LIMIT_EXCEEDED,
            f"Lists and maps may nest at most {limits.MAX_VALUE_DEPTH} deep.",
        )
    for key in content.entries if kind == "map" else ():
        if key and (problem := name_problem(key)):
            raise Refusal(reasons.ERROR_REASON_INVALID_VALUE, f"A map key {problem}.")
    for element in content.values if kind == "list" else content.entries.values():
        inner_kind, inner = kind_and_content(element)
        if inner_kind in ("list", "map"):
            _check_collection(inner_kind, inner, depth + 1)
        elif problem := _scalar_problem(inner_kind, inner):
            raise Refusal(reasons.ERROR_REASON_INVALID_VALUE, problem)


def _scalar_problem(kind: str | None, content: Any) -> str | None:
    match kind:
        case "text":
            return "Text may not contain NUL." if "\0" in content else None
        case "integer" | "boolean":
            return None
        case "double" if not math.isfinite(content):
            return "NaN and infinity cannot be stored. Store null, or text."
        case "decimal" if not _is_decimal(content):
            return (
                "A decimal is plain digits such as -19.90, "
                f"at most {limits.MAX_DECIMAL_CHARACTERS} characters."
            )
        case "date" if not _is_date(content):
            return "A date is a real day written as 2026-05-01."
        case "timestamp" if not is_timestamp(content):
            return "A timestamp lies in the years 1 to 9999."
        case "reference" if not is_entity_id(content):
            return "A reference is an entity's ID."
        case "null" if content != NULL_VALUE:
            return "The only null is NULL_VALUE."
        case None:
            return "The value has no kind. To clear a field, set it to null."
    return None


def _is_decimal(text: str) -> bool:
    return len(text) <= limits.MAX_DECIMAL_CHARACTERS and bool(_DECIMAL.fullmatch(text))


def _is_date(text: str) -> bool:
    try:
        return bool(_DATE.fullmatch(text) and date.fromisoformat(text))
    except ValueError:
        return False


def is_timestamp(time: Timestamp) -> bool:
    return time.seconds in _YEAR_1_TO_9999_SECONDS and 0 <= time.nanos < 1_000_000_000


def microseconds(time: Timestamp) -> int:
    return time.seconds * 1_000_000 + time.nanos // 1000


def timestamp(time_us: int) -> Timestamp:
    seconds, fraction_us = divmod(time_us, 1_000_000)
    return Timestamp(seconds=seconds, nanos=fraction_us * 1000)


def timestamp_text(time: Timestamp) -> str:
    return f"{(_EPOCH + timedelta(seconds=time.seconds)).isoformat()}.{time.nanos:09}Z"


def encode(value: Value) -> bytes:
    return decoded(value).encoded


def agree(encoded: bytes, other: bytes) -> bool:
    return encoded == other or (
        comparable(Value.FromString(encoded)) == comparable(Value.FromString(other))
    )


def comparable(value: Value) -> str:
    kind = value.WhichOneof("kind")
    return comparable_content(kind, kind and getattr(value, kind))


def comparable_content(kind: str | None, content: Any) -> str:
    match kind:
        case "text":
            return f"{TEXT_FAMILY}{content}"
        case "integer":
            digits = str(abs(content))
            return NUMBER_FAMILY + _sortable_number(content < 0, len(digits) - 1, digits)
        case "boolean":
            return "b1" if content else "b0"
        case "double" | "decimal":
            exact = _number(kind, content)
            digits = "".join(map(str, exact.as_tuple().digits))
            return NUMBER_FAMILY + _sortable_number(exact < 0, exact.adjusted(), digits)
        case "date":
            return f"{TIME_FAMILY}{content}"
        case "timestamp":
            return TIME_FAMILY + timestamp_text(content)
        case "reference":
            return f"r{content}"
        case "list":
            tokens = [member_token(comparable(element)) for element in content.values]
            return LIST_FAMILY + "".join(tokens)
        case "map":
            return MAP_FAMILY + "".join(
                member_token(TEXT_FAMILY + key) + member_token("=" + comparable(entry))
                for key, entry in sorted(content.entries.items())
            )
    return "0"


def member_token(comparable_text: str) -> str:
    """What a list's comparable text contains exactly when the list has this element."""
    if len(comparable_text) > _MAX_SHORT_CHARACTERS or "|" in comparable_text:
        comparable_text = "#" + sha256(comparable_text.encode()).hexdigest()
    return f"|{comparable_text}|"


def shortened(comparable_text: str) -> str:
    """Bounded, still unique, and in the same order unless two texts share a long prefix."""
    if len(comparable_text) <= _MAX_SHORT_CHARACTERS:
        return comparable_text
    return comparable_text[:_MAX_SHORT_CHARACTERS] + sha256(comparable_text.encode()).hexdigest()


def number_of(value: Value) -> Decimal:
    return _number(*kind_and_content(value))


def _number(kind: str | None, number: Any) -> Decimal:
    if kind != "double":
        return Decimal(number)
    # A double counts as the shortest decimal that reads back as it, so 0.1 agrees with "0.1".
    # Whole doubles in the range of int64 count exactly, so they sort among the integers.
    is_whole = number.is_integer() and abs(number) <= 2**63
    return Decimal(int(number)) if is_whole else Decimal(repr(number))


def _sortable_number(is_negative: bool, exponent: int, digits: str) -> str:
    """Sign, then magnitude, then digits; all reversed below zero."""
    if not (digits := digits.rstrip("0")):
        return "1"
    text = f"{exponent + 500:03}{digits}"
    return "0" + text.translate(_COMPLEMENT) + "~" if is_negative else "2" + text
