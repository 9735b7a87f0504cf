"""A table's rows to drafts: which column is which field, and what each row says."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from neotoma.drafts import Draft, facts
from neotoma.errors import Fault, NeotomaError, excerpt
from neotoma.importers.cells import CellReader
from neotoma.importers.options import ImportOptions
from neotoma.importers.table import Table, bad_file, loose_name, tidy_name
from neotoma.schemas import Settings

_TOTAL_LABEL = re.compile(r"((grand |sub-?)?totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class _Column:
    index: int
    field: str
    reader: CellReader


class RowReader:
    def __init__(self, table: Table, fields: Mapping[str, Settings], options: ImportOptions):
        self._table = table
        self._options = options
        self._key_index = self._index_of(options.key_column, "--key-column")
        self._source_index = self._index_of(options.source_column, "--source-column")
        self._unnamed = [index for index, heading in enumerate(table.header) if not heading]
        self._width = max(index for index, heading in enumerate(table.header) if heading) + 1
        self._columns: dict[str, _Column] = {}
        conventions_seen: set[str] = set()
        for index, heading in enumerate(table.header):
            if heading and (index != self._source_index or index == self._key_index):
                field = heading if options.exact_headers else _field_for(heading, fields)
                if field in self._columns:
                    raise bad_file(
                        f"Row {table.header_row}: columns {self._columns[field].index + 1} and"
                        f" {index + 1} are both {excerpt(field)}. Rename one, or if this row is"
                        " not the header, give --header-row."
                    )
                reader = CellReader(fields.get(field, {}), options, conventions_seen)
                self._columns[field] = _Column(index, field, reader)
        self._survey()

    @property
    def field_names(self) -> list[str]:
        return list(self._columns)

    def drafts(self) -> Iterator[tuple[int, Draft | list[Fault]]]:
        """For each row that says something: its number, and its draft or what is wrong with it."""
        for number, cells in self._table.rows():
            if cells == self._table.header and self._width > 1:  # Files that were joined repeat it.
                continue
            if self._options.total_rows == "skip" and _is_total(cells):
                continue
            if problem := self._shape_problem(cells):
                yield number, [Fault(f"row {number}", problem, "INVALID_FILE")]
                continue
            cells += [""] * (self._width - len(cells))
            outcome = self._draft(number, cells)
            if isinstance(outcome, list) or outcome.observation.facts.fields:
                yield number, outcome

    def locate(self, number: int, path: str, fault: Fault) -> Fault:
        """Restate a fault in an observation, such as at "fields.due", as one in the file."""
        name = path.removeprefix("fields.")
        indexes = {"key": self._key_index, "source.name": self._source_index}
        column = self._columns.get(name) if name != path else None
        index = column.index if column else indexes.get(path)
        place = f"row {number}, {name}" if name else f"row {number}"
        description = fault.description
        if fault.reason == "NO_IDENTITY":
            description += " To import by a column, name it with --key-column."
        return Fault(
            place if index is None else self._place(number, index), description, fault.reason
        )

    def _draft(self, number: int, cells: list[str]) -> Draft | list[Fault]:
        values: dict[str, Any] = {}
        faults = []
        for column in self._columns.values():
            if cell := cells[column.index]:
                try:
                    values[column.field] = column.reader.read(cell)
                except ValueError as error:
                    place = self._place(number, column.index)
                    faults.append(Fault(place, str(error), "INVALID_VALUE"))
        key = None
        if self._key_index is not None and not (key := cells[self._key_index]):
            place = self._place(number, self._key_index)
            faults.append(Fault(place, "The key is empty.", "NO_IDENTITY"))
        source = "" if self._source_index is None else cells[self._source_index]
        try:
            return faults or facts(
                self._options.type,
                values,
                key=key,
                source=source or self._options.source or self._table.name,
                locator=f"row {number}",
                source_id=self._options.source_id,
            )
        except NeotomaError as error:
            return [self.locate(number, fault.field, fault) for fault in error.faults]

    def _shape_problem(self, cells: list[str]) -> str | None:
        if not self._options.total_rows and _is_total(cells):
            return "It looks like a total. Give --total-rows skip, or --total-rows keep."
        if len(cells) < self._width and not self._options.allow_short_rows:
            return (
                f"It has {len(cells)} of the header's {self._width} cells. If the missing ones are"
                " the last and are empty, give --allow-short-rows."
            )
        for index in (*self._unnamed, *range(len(self._table.header), len(cells))):
            if index < len(cells) and cells[index]:
                return (
                    f"Column {index + 1} holds {excerpt(cells[index])}, but has no heading in row"
                    f" {self._table.header_row}. Check its quotes, --delimiter and --header-row."
                )
        return None

    def _survey(self) -> None:
        if unsure := [column for column in self._columns.values() if column.reader.needs_survey]:
            for _, cells in self._table.rows():
                for column in unsure:
                    if column.index < len(cells):
                        column.reader.survey(cells[column.index])

    def _index_of(self, name: str | None, option: str) -> int | None:
        if name is None:
            return None
        header = self._table.header
        if name and name in header:
            return header.index(name)
        for index, heading in enumerate(header):
            if heading and loose_name(heading) == loose_name(name):
                return index
        raise bad_file(
            f"{option}: there is no column {excerpt(name)}. Row {self._table.header_row} has"
            f" {excerpt(', '.join(header), 400)}."
        )

    def _place(self, number: int, index: int) -> str:
        return f"row {number}, column {excerpt(self._table.header[index])}"


def _is_total(cells: list[str]) -> bool:
    """A label such as "Total", then only figures."""
    filled = filter(None, cells)
    if not _TOTAL_LABEL.fullmatch(next(filled)):
        return False
    figures = list(filled)
    return bool(figures) and all(re.search(r"\d", figure) for figure in figures)


def _field_for(heading: str, fields: Mapping[str, Settings]) -> str:
    if heading in fields:
        return heading
    alike = [name for name in fields if loose_name(name) == loose_name(heading)]
    return alike[0] if len(alike) == 1 else tidy_name(heading)
