"""Encodes a column of values as a Postgres array, in the binary format of `array_send`.

psycopg can do this too, but finds each element's type anew, which takes ten times as long.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Dialect

# The number of dimensions, whether there are nulls, the elements' type, a length and a first index.
_HEADER = struct.Struct(">iiIii").pack
_LENGTH = struct.Struct(">i").pack
_NULL = _LENGTH(-1)
_BIGINT = struct.Struct(">iq").pack
_INTEGER = struct.Struct(">ii").pack
_BOOLEAN = struct.Struct(">i?").pack
_JSONB_VERSION = b"\1"


def _sized(values: Sequence[bytes | None]) -> list[bytes]:
    return [_NULL if value is None else _LENGTH(len(value)) + value for value in values]


def _texts(values: Sequence[str | None], prefix: bytes = b"") -> list[bytes]:
    return _sized([None if value is None else prefix + value.encode() for value in values])


_ELEMENTS: dict[str, Callable[[Sequence[Any]], list[bytes]]] = {
    "bytea": _sized,
    "text": _texts,
    "jsonb": lambda values: _texts(values, _JSONB_VERSION),
    "bigint": lambda values: [_BIGINT(8, value) for value in values],
    "integer": lambda values: [_INTEGER(4, value) for value in values],
    "boolean": lambda values: [_BOOLEAN(1, value) for value in values],
}
_OIDS = {"boolean": 16, "bytea": 17, "bigint": 20, "integer": 23, "text": 25, "jsonb": 3802}


class Encoded(bytes):
    """A parameter that is sent as it is. The statement's cast says what it is."""


def type_name_of(column: ColumnElement[Any], dialect: Dialect) -> str:
    return column.type.compile(dialect).split()[0].lower()


def array_of(type_name: str, values: Sequence[Any]) -> Encoded:
    # Postgres finds the nulls by itself, whatever the header says.
    header = _HEADER(1, 1, _OIDS[type_name], len(values), 1)
    return Encoded(header + b"".join(_ELEMENTS[type_name](values)))
