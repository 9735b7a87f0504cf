"""Types for columns that have none: for each, the narrowest that all its cells fit.

A placeholder such as n/a fits any. Text loses nothing, so a column that may be one of codes, such
as 007 or 1E5, stays text.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from neotoma._client.values import INT64_RANGE
from neotoma._importers.cells import (
    is_placeholder,
    number_readings,
    time_type,
    without_currency,
)
from neotoma._importers.tables import Parsed, Plain, Row, Table, Unreadable
from neotoma._protocol.errors import excerpt

# Past these, a column that is text already is not looked at.
_CELLS_COUNTED = 200

_INTEGER = re.compile(r"0|-?[1-9]\d{0,14}", re.ASCII)
_CODE = re.compile(
    r"\+(?!.*[.,]\d\d$).*|-?0\d.*|[^.,]*[eE].*|(19|20)\d\d-|\d{16,}|\d+(\s\d+)+|\d+(\.\d+){2,}",
    re.DOTALL,
)
_WIDER = {
    frozenset({"integer", "decimal"}): "decimal",
    frozenset({"date", "timestamp"}): "date_or_timestamp",
}
_JSON_TYPES = {bool: "boolean", int: "integer", Decimal: "decimal", list: "list", dict: "map"}


def propose_types(
    table: Table, rows: Iterable[Row], fields: Mapping[str, Sequence[int]], keys: Collection[int]
) -> dict[str, dict[str, str]]:
    """Each field's settings, given its columns. Adds to the table's notes."""
    tallies = {name: _Tally() for name in fields}
    columns = [(index, tallies[name]) for name, indexes in fields.items() for index in indexes]
    for number, cells in rows:
        for index, tally in columns:
            if index < len(cells) and cells[index]:
                tally.add(number, cells[index])
    proposal = {}
    for name, indexes in fields.items():
        tally, is_key = tallies[name], indexes[0] in keys
        chosen = "text" if is_key else tally.widest()
        if len(indexes) > 1:
            proposal[name] = {"type": "list", "element_type": chosen or "text"}
        else:
            proposal[name] = {"type": chosen} if chosen else {}
        if not is_key and (odd := tally.exception()):
            heading, (number, cell) = excerpt(table.header[indexes[0]]), odd
            reason = f"{table.place(number)} holds {excerpt(cell)}"
            table.notes.append(f"Column {heading} is proposed as text, because {reason}.")
    return proposal


@dataclass(slots=True)
class _Tally:
    """Of one column's cells."""

    types: Counter[str] = field(default_factory=Counter)
    has_placeholder: bool = False
    currency: str = ""
    first_text: tuple[int, str] | None = None

    def add(self, number: int, cell: str) -> None:
        # Text can hold any cell, but not any JSON value.
        if self.first_text and not isinstance(cell, Parsed) and self.types.total() > _CELLS_COUNTED:
            return
        if is_placeholder(cell, "amount"):
            self.has_placeholder = True
            return
        found = _type_of(cell)
        if found == "decimal" and (currency := without_currency(cell)[1]):
            self.currency = self.currency or currency
            found = found if currency == self.currency else "text"
        if found:
            self.types[found] += 1
        if found == "text":
            self.first_text = self.first_text or (number, cell)

    def widest(self) -> str | None:
        if len(self.types) <= 1:
            return next(iter(self.types), "text" if self.has_placeholder else None)
        if self.types.keys() & {"list", "map"}:
            return None
        return _WIDER.get(frozenset(self.types), "text")

    def exception(self) -> tuple[int, str] | None:
        """The first cell that makes text of a column in which most are something else."""
        is_rare = self.types["text"] * 2 < self.types.total()
        return self.first_text if is_rare and self.widest() == "text" else None


def _type_of(cell: str) -> str:
    """Empty if the cell suits any."""
    if isinstance(cell, Parsed):
        if isinstance(cell.value, str):
            return (time_type(cell) or "text") if cell.strip() else ""
        if isinstance(cell.value, int) and cell.value not in INT64_RANGE:
            return "decimal"
        return _JSON_TYPES.get(type(cell.value), "")
    if isinstance(cell, Unreadable):
        return ""
    if _INTEGER.fullmatch(cell):
        return "integer"
    if cell.lower() in ("true", "false", "yes", "no"):
        return "boolean"
    is_code = _CODE.fullmatch(without_currency(cell)[0])
    if not is_code and (isinstance(cell, Plain) or number_readings(cell)):
        return "decimal"
    return time_type(cell) or "text"
