"""Which values can be stored, and how they compare.

Two values agree exactly when `comparable` gives both the same text, and scalars of one family
(numbers, times, texts) sort as those texts do. So the reducer and both databases need only
compare strings, and cannot come to different answers.
"""

import math
import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from hashlib import sha256

from google.protobuf.struct_pb2 import NULL_VALUE
from google.protobuf.timestamp_pb2 import Timestamp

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


def check_value(value: Value, may_be_large: bool = True) -> None:
    if may_be_large and value.ByteSize() > limits.MAX_VALUE_BYTES:
        raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, "A value may take at most 1 MiB.")
    _check_nested(value, depth=0)


def _check_nested(value: Value, depth: int) -> None:
    kind = value.WhichOneof("kind")
    if kind in ("integer", "boolean"):
        return
    if kind not in ("list", "map"):
        if problem := _scalar_problem(kind, value):
            raise Refusal(reasons.ERROR_REASON_INVALID_VALUE, problem)
        return
    if depth == limits.MAX_VALUE_DEPTH:
        raise Refusal(
            reasons.ERROR_REASON_LIMIT_EXCEEDED,
            f"Lists and maps may nest at most {limits.MAX_VALUE_DEPTH} deep.",
        )
    for key in value.map.entries:
        if key and (problem := name_problem(key)):
            raise Refusal(reasons.ERROR_REASON_INVALID_VALUE, f"A map key {problem}.")
    for element in value.list.values if kind == "list" else value.map.entries.values():
        _check_nested(element, depth + 1)


def _scalar_problem(kind: str | None, value: Value) -> str | None:
    match kind:
        case "text" if "\0" in value.text:
            return "Text may not contain NUL."
        case "double" if not math.isfinite(value.double):
            return "NaN and infinity cannot be stored. Store null, or text."
        case "decimal" if not _is_decimal(value.decimal):
            return (
                "A decimal is plain digits such as -19.90, "
                f"at most {limits.MAX_DECIMAL_CHARACTERS} characters."
            )
        case "date" if not _is_date(value.date):
            return "A date is a real day written as 2026-05-01."
        case "timestamp" if not is_timestamp(value.timestamp):
            return "A timestamp lies in the years 1 to 9999."
        case "reference" if not is_entity_id(value.reference):
            return "A reference is an entity's ID."
        case "null" if value.null != NULL_VALUE:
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
    # Only maps can be encoded in more than one order, and asking for order costs time.
    if value.WhichOneof("kind") in ("list", "map"):
        return value.SerializeToString(deterministic=True)
    return value.SerializeToString()


def agree(encoded: bytes, other: bytes) -> bool:
    return encoded == other or (
        comparable(Value.FromString(encoded)) == comparable(Value.FromString(other))
    )


def comparable(value: Value) -> str:
    match value.WhichOneof("kind"):
        case "text":
            return TEXT_FAMILY + value.text
        case "integer":
            digits = str(abs(number := value.integer))
            return NUMBER_FAMILY + _sortable_number(number < 0, len(digits) - 1, digits)
        case "double" | "decimal":
            exact = number_of(value)
            digits = "".join(map(str, exact.as_tuple().digits))
            return NUMBER_FAMILY + _sortable_number(exact < 0, exact.adjusted(), digits)
        case "date":
            return TIME_FAMILY + value.date
        case "timestamp":
            return TIME_FAMILY + timestamp_text(value.timestamp)
        case "boolean":
            return "b1" if value.boolean else "b0"
        case "reference":
            return "r" + value.reference
        case "list":
            tokens = [member_token(comparable(element)) for element in value.list.values]
            return LIST_FAMILY + "".join(tokens)
        case "map":
            return MAP_FAMILY + "".join(
                member_token(TEXT_FAMILY + key) + member_token("=" + comparable(entry))
                for key, entry in sorted(value.map.entries.items())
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
    match value.WhichOneof("kind"):
        case "integer":
            return Decimal(value.integer)
        case "decimal":
            return Decimal(value.decimal)
    # A double counts as the shortest decimal that reads back as it, so 0.1 agrees with "0.1".
    # Whole doubles in the range of int64 count exactly, so they sort among the integers.
    is_whole = value.double.is_integer() and abs(value.double) <= 2**63
    return Decimal(int(value.double)) if is_whole else Decimal(repr(value.double))


def _sortable_number(is_negative: bool, exponent: int, digits: str) -> str:
    """Sign, then magnitude, then digits; all reversed below zero."""
    if not (digits := digits.rstrip("0")):
        return "1"
    text = f"{exponent + 500:03}{digits}"
    return "0" + text.translate(_COMPLEMENT) + "~" if is_negative else "2" + text
