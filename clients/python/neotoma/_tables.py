"""Entities and links as Arrow tables, for SQL, Parquet and data frames.

A column has one type, and a field may hold any kinds. So a column's type is chosen once all its
values are known: the one that holds each of them exactly, and otherwise text. Whatever a reader
would not expect, such as a column that became text or was renamed, gets a note.
"""

import importlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

from neotoma._client.entities import Snapshot
from neotoma._client.graph import Link
from neotoma._client.values import Reference, from_value
from neotoma._documents.results import as_document, jsonable, shown
from neotoma._protocol.errors import NeotomaError, invalid
from neotoma.v1 import snapshot_pb2

# The most that DuckDB, Polars and most readers of Parquet take.
_DECIMAL_DIGITS = 38
_EXACT_IN_A_DOUBLE = 2**53
_KINDS: dict[type, str] = {
    str: "text",
    Reference: "text",
    bool: "boolean",
    int: "integer",
    Decimal: "decimal",
    float: "number",
    date: "date",
    datetime: "timestamp",
    bytes: "bytes",
    list: "list",
}
# What a declared type means for a column, where it is not a kind itself.
_DECLARED_KINDS = {"reference": "text", "date_or_timestamp": "timestamp"}


class Note(NamedTuple):
    field: str
    text: str


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        message = f"This needs {module}. Install the extra: pip install 'neotoma[{extra}]'."
        raise NeotomaError("FAILED_PRECONDITION", "MISSING_EXTRA", message) from None


def to_arrow(items: Iterable[Any]) -> Any:
    """A listing, or any other results of one class, as a `pyarrow.Table`.

    Snapshots give a column for each field. Other results give one for each attribute.
    """
    if not isinstance(items, Iterable):
        advice = "From an AsyncClient, give [item async for item in listing]."
        raise invalid("items", f"Expected a listing or a list. {advice}")
    table: Table | None = None
    for item in items:
        if not is_dataclass(item):
            raise invalid("items", f"Expected results of a call, not {type(item).__name__}.")
        if table is None:
            table = _TABLES.get(type(item), Table)()
        table.add([item])
    return (table or EntityTable()).finish()[0]


class Table:
    """Gathers rows. Its own columns come first and keep their names; fields make way for them."""

    # With what a schema would say of each, so that a table with no rows has their types.
    own_columns: Mapping[str, Mapping[str, Any]] = {}

    def __init__(self, declared: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        self._arrow = require("pyarrow", "parquet")
        self.row_count = 0
        self._declared = declared or {}
        self._own: dict[str, list[Any]] = defaultdict(list, {n: [] for n in self.own_columns})
        self._fields: dict[str, list[Any]] = defaultdict(list, {n: [] for n in self._declared})

    def add(self, results: Iterable[Any]) -> None:
        for result in results:
            self._add_row(as_document(result), {})

    def finish(self) -> tuple[Any, list[Note]]:
        """The `pyarrow.Table`, with the notes in its metadata too. The rows here are used up."""
        names = column_names(self._own, sorted(self._fields))
        notes = [
            Note(field, f"The field {field!r} is the column {name!r}, as its name clashes.")
            for field, name in names.items()
            if name != field
        ]
        sources = [(n, n, self._own, self.own_columns) for n in self._own]
        sources += [(field, name, self._fields, self._declared) for field, name in names.items()]
        columns = {}
        for field, name, gathered, declared in sources:
            values = gathered.pop(field)
            values += [None] * (self.row_count - len(values))
            columns[name], remark = _column(self._arrow, values, declared.get(field, {}))
            if remark:
                notes.append(Note(field, f"The column {name!r} {remark}."))
        metadata = {"neotoma.notes": json.dumps([note.text for note in notes])} if notes else None
        return self._arrow.table(columns, metadata=metadata), notes

    def _add_row(self, own: Mapping[str, Any], fields: Mapping[str, Any]) -> None:
        row = self.row_count
        for columns, cells in ((self._own, own), (self._fields, fields)):
            for name, value in cells.items():
                column = columns[name]
                if len(column) < row:
                    column += [None] * (row - len(column))
                column.append(value)
        self.row_count += 1


class EntityTable(Table):
    own_columns: Mapping[str, Mapping[str, Any]] = {
        "entity_id": {},
        "entity_type": {},
        "entity_keys": {"type": "list"},
    }

    def add(self, results: Iterable[Snapshot]) -> None:
        for each in results:
            own = {"entity_id": each.entity_id, "entity_type": each.type, "entity_keys": each.keys}
            self._add_row(own | {"entity_deleted": True} if each.deleted else own, each.fields)

    def add_messages(self, snapshots: Iterable[snapshot_pb2.Snapshot]) -> None:
        for each in snapshots:
            keys, fields = list(dict.fromkeys(each.keys[:])), each.fields
            self._add_row(
                {"entity_id": each.entity_id, "entity_type": each.entity_type, "entity_keys": keys},
                {name: from_value(fields[name].value) for name in fields},
            )

    def finish(self) -> tuple[Any, list[Note]]:
        if marks := self._own.get("entity_deleted"):
            marks[:] = [*map(bool, marks), *[False] * (self.row_count - len(marks))]
        return super().finish()


class LinkTable(Table):
    own_columns: Mapping[str, Mapping[str, Any]] = {
        "from_id": {},
        "kind": {},
        "to_id": {},
        "is_reference": {"type": "boolean"},
    }

    def add(self, results: Iterable[Link]) -> None:
        for link in results:
            self._add_row({name: getattr(link, name) for name in self.own_columns}, link.properties)


_TABLES: dict[type, type[Table]] = {Snapshot: EntityTable, Link: LinkTable}


def column_names(own: Iterable[str], fields: list[str]) -> dict[str, str]:
    """By field. SQL ignores case, so of `N` and `n` neither may answer to the other's name."""
    uses = Counter(map(folded, [*own, *fields]))
    taken = set(uses)
    return {
        field: field if uses[folded(field)] == 1 else numbered(field, taken) for field in fields
    }


def numbered(name: str, taken: set[str], number: int = 1) -> str:
    """The first of `name#1`, `name#2`… that is free. It is then taken."""
    while folded(candidate := f"{name}#{number}") in taken:
        number += 1
    taken.add(folded(candidate))
    return candidate


def folded(name: str) -> str:
    """As DuckDB compares names: only ASCII has a case."""
    return name.encode().lower().decode()


def _column(arrow: Any, values: list[Any], settings: Mapping[str, Any]) -> tuple[Any, str]:
    """The array, and what is surprising about it."""
    declared = _DECLARED_KINDS.get(settings.get("type", ""), settings.get("type"))
    kinds = {_KINDS.get(each, "map") for each in set(map(type, values)) - {type(None)}}
    if not kinds or (kinds == {"integer"} and declared == "decimal"):
        kinds = {declared or "text"}
    if kinds == {"list"}:
        return _lists(arrow, values, settings), ""
    if kinds <= {"list", "map"}:
        return _json(arrow, values), ""
    if kinds == {"date", "timestamp"}:
        times = [datetime.combine(v, time.min, UTC) if type(v) is date else v for v in values]
        remark = "holds dates and timestamps. Each date is its midnight in UTC"
        return arrow.array(times, arrow.timestamp("us", "UTC")), remark
    plain = {
        "boolean": arrow.bool_(),
        "integer": arrow.int64(),
        "number": arrow.float64(),
        "date": arrow.date32(),
        "timestamp": arrow.timestamp("us", "UTC"),
        "bytes": arrow.binary(),
    }
    if len(kinds) == 1 and (only := plain.get(min(kinds))):
        return arrow.array(values, only), ""
    if kinds <= {"integer", "decimal", "number"}:
        if (numbers := _numbers(arrow, values, kinds)) is not None:
            return numbers, ""
        remark = f"is text, as its numbers need more than {_DECIMAL_DIGITS} digits in all"
    elif kinds == {"text"}:
        remark = ""
    else:
        remark = f"is text, as it holds several kinds: {', '.join(sorted(kinds))}"
    texts = [each if each is None or type(each) is str else shown(each) for each in values]
    return arrow.array(texts, arrow.string()), remark


def _numbers(arrow: Any, values: list[Any], kinds: set[str]) -> Any:
    """None if no type holds them all. Among decimals, a double is the decimal that it prints as."""
    if "decimal" not in kinds and all(
        abs(each) <= _EXACT_IN_A_DOUBLE for each in values if type(each) is int
    ):
        return arrow.array(values, arrow.float64())
    exact = [v if v is None or type(v) is Decimal else Decimal(repr(v)) for v in values]
    whole_digits = scale = 0
    for number in exact:
        if number is not None:
            whole_digits = max(whole_digits, number.adjusted() + 1)
            scale = max(scale, -int(number.as_tuple().exponent))
    if whole_digits + scale > _DECIMAL_DIGITS:
        return None
    return arrow.array(exact, arrow.decimal128(_DECIMAL_DIGITS, scale))


def _lists(arrow: Any, values: list[Any], settings: Mapping[str, Any]) -> Any:
    """Typed lists if one type holds all their elements as they are, and otherwise JSON."""
    elements: list[Any] = []
    offsets: list[int | None] = []
    for each in values:
        offsets.append(None if each is None else len(elements))
        elements += each or ()
    flat, remark = _column(arrow, elements, {"type": settings.get("element_type")})
    if remark or not isinstance(flat, arrow.Array) or isinstance(flat, arrow.ExtensionArray):
        return _json(arrow, values)
    return arrow.ListArray.from_arrays(arrow.array([*offsets, len(elements)], arrow.int32()), flat)


def _json(arrow: Any, values: list[Any]) -> Any:
    encode = json.JSONEncoder(default=jsonable, ensure_ascii=False).encode
    return arrow.array([None if each is None else encode(each) for each in values], arrow.json_())
