"""A table's rows to observations: which column is which field, and what each row says."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from neotoma import Client, Fault, NeotomaError, facts, schema_patch
from neotoma._client.field_settings import Settings
from neotoma._importers.cells import CellReader, propose_types
from neotoma._importers.files import Copy, bad_file
from neotoma._importers.formats import open_table
from neotoma._importers.plans import ImportReport, Item, Load, Plan, fault_at
from neotoma._importers.tables import (
    ImportOptions,
    Parsed,
    Table,
    Unreadable,
    loose_name,
    tidy_name,
)
from neotoma._protocol.errors import excerpt
from neotoma.v1.observation_pb2 import Observation

_TOTAL_LABEL = re.compile(r"((grand |sub-?)?totals?|sum):?", re.IGNORECASE)


def import_table(client: Client, file: Copy, options: ImportOptions, load: Load) -> ImportReport:
    cited = {}
    if options.source_id is not None:
        client.source(options.source_id)
    elif options.keep_file:
        cited, options = file.as_attachment(), replace(options, source_id=file.source_id)
    with open_table(file, options) as table:
        proposal, patches = None, []
        try:
            reader = RowReader(table, client.schema(options.type).fields, options)
        except NeotomaError as error:
            if error.reason != "SCHEMA_NOT_FOUND":
                raise
            reader = RowReader(table, {}, options)
            proposal = reader.proposed_fields()
        if proposal and options.accept_schema:
            reader = RowReader(table, proposal, options)
            patches = [schema_patch(options.type, proposal)]
        report = load(
            Plan(
                name=table.name,
                items=reader.items(),
                patches=patches,
                cited=cited,
                locate=reader.locate,
            )
        )
    report.fields, report.notes = reader.field_names, table.notes
    report.set_source(options.source_id)
    report.proposed_schema = {"fields": proposal} if proposal else None
    return report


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
        self._width = max((at + 1 for at, name in enumerate(table.header) if name), default=0)
        self._is_surveyed = False
        self._columns: dict[str, _Column] = {}
        conventions_seen: set[str] = set()
        for index, field in self._field_names(fields):
            if field in self._columns:
                raise self._named_twice(field, index)
            reader = CellReader(fields.get(field, {}), options, conventions_seen, self._survey)
            self._columns[field] = _Column(index, field, reader)

    @property
    def field_names(self) -> list[str]:
        return list(self._columns)

    def proposed_fields(self) -> dict[str, dict[str, str]]:
        rows = (cells for _, cells in self._rows() if not self._is_total(cells))
        names = {column.index: column.field for column in self._columns.values()}
        return propose_types(rows, names, self._key_index)

    def items(self) -> Iterator[Item]:
        for number, cells in self._rows():
            place = f"{self._table.unit} {number}"
            if self._options.total_rows != "keep" and self._is_total(cells):
                if not self._options.total_rows:
                    advice = "Give --total-rows skip, or --total-rows keep."
                    yield place, [Fault(place, f"It looks like a total. {advice}", "INVALID_FILE")]
            elif problem := self._shape_problem(cells):
                yield place, [Fault(place, problem, "INVALID_FILE")]
            else:
                yield place, self._observation(place, cells + [""] * (self._width - len(cells)))

    def locate(self, place: str, fault: Fault) -> Fault:
        """Restate a fault in an observation, such as at "fields.due", as one in a column."""
        description = fault.description
        if fault.reason == "NO_IDENTITY":
            description = (
                f"Nothing says which {self._options.type} this is. Name the column that does with"
                " --key-column, or fill the fields of one of its schema's identity rules."
            )
            return Fault(place, description, fault.reason)
        indexes = {"key": self._key_index, "source.name": self._source_index}
        indexes |= {f"fields.{name}": column.index for name, column in self._columns.items()}
        if (index := indexes.get(fault.field)) is None:
            return fault_at(place, fault)
        return Fault(self._cell(place, index), description, fault.reason)

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        table = self._table
        if table.header_row is None or self._width == 1:
            return table.rows()
        return (row for row in table.rows() if row[1] != table.header)  # Joined files repeat it.

    def _observation(self, place: str, cells: list[str]) -> Observation | list[Fault]:
        values: dict[str, Any] = {}
        faults: dict[int, Fault] = {}
        for column in self._columns.values():
            if cell := cells[column.index]:
                try:
                    values[column.field] = column.reader.read(cell)
                except ValueError as error:
                    at = self._cell(place, column.index)
                    faults[column.index] = Fault(at, str(error), "INVALID_VALUE")
        key = self._name_in(cells, self._key_index, place, faults)
        if key == "" and self._key_index is not None:
            empty = Fault(self._cell(place, self._key_index), "The key is empty.", "NO_IDENTITY")
            faults.setdefault(self._key_index, empty)
        source = self._name_in(cells, self._source_index, place, faults)
        if faults:
            return list(faults.values())
        try:
            return facts(
                self._options.type,
                values,
                key=key,
                source=source or self._options.source or self._table.name,
                locator=place,
                source_id=self._options.source_id,
            ).observation
        except NeotomaError as error:
            return [self.locate(place, fault) for fault in error.faults]

    def _name_in(
        self, cells: list[str], index: int | None, place: str, faults: dict[int, Fault]
    ) -> str | None:
        """A row's key or source."""
        if index is None:
            return None
        cell = cells[index]
        if isinstance(cell, Unreadable):
            faults[index] = Fault(self._cell(place, index), cell, "INVALID_VALUE")
        elif isinstance(cell, Parsed) and isinstance(cell.value, list | dict):
            problem = "A key or a source is text or a number."
            faults[index] = Fault(self._cell(place, index), problem, "INVALID_VALUE")
        return cell.strip()

    def _is_total(self, cells: list[str]) -> bool:
        """A label such as "Total", then only figures."""
        filled = filter(None, cells)
        if self._table.header_row is None or not _TOTAL_LABEL.fullmatch(next(filled)):
            return False
        figures = list(filled)
        return bool(figures) and all(
            isinstance(figure, Unreadable) or re.search(r"\d", figure) for figure in figures
        )

    def _shape_problem(self, cells: list[str]) -> str | None:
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
        """Reads the whole file for its conventions, when a cell first depends on them."""
        if self._is_surveyed:
            return
        self._is_surveyed = True
        unsure = [column for column in self._columns.values() if column.reader.needs_survey]
        for _, cells in self._rows():
            for column in unsure:
                if column.index < len(cells):
                    column.reader.survey(cells[column.index])

    def _field_names(self, fields: Mapping[str, Settings]) -> Iterator[tuple[int, str]]:
        options = self._options
        mapped = {self._index_of(name, "--map"): field for name, field in options.mapping.items()}
        left_out = {self._index_of(name, "--ignore") for name in options.ignored}
        if self._source_index != self._key_index and self._source_index not in mapped:
            left_out.add(self._source_index)
        for index, heading in enumerate(self._table.header):
            if not heading or index in left_out:
                continue
            if index in mapped or options.exact_headers or heading in fields:
                yield index, mapped.get(index, heading)
                continue
            alike = [name for name in fields if loose_name(name) == loose_name(heading)]
            own = heading if self._table.header_row is None else tidy_name(heading)
            yield index, alike[0] if len(alike) == 1 else own

    def _named_twice(self, field: str, index: int) -> NeotomaError:
        first, header = self._columns[field].index, self._table.header
        if self._table.header_row is None:
            keys = f"{excerpt(header[first])} and {excerpt(header[index])}"
            return bad_file(f"The keys {keys} are both {excerpt(field)}. --map or --ignore one.")
        return bad_file(
            f"Row {self._table.header_row}: columns {first + 1} and {index + 1} are both"
            f" {excerpt(field)}. Rename, --map or --ignore one, or if this row is not the header,"
            " give --header-row."
        )

    def _index_of(self, name: str | None, option: str) -> int | None:
        header = self._table.header
        if name is None or not header:
            return None
        if name and name in header:
            return header.index(name)
        for index, heading in enumerate(header):
            if heading and loose_name(heading) == loose_name(name):
                return index
        holder = f"Row {self._table.header_row}" if self._table.header_row else "The file"
        raise bad_file(
            f"{option}: there is no column {excerpt(name)}."
            f" {holder} has {excerpt(', '.join(header), 400)}."
        )

    def _cell(self, place: str, index: int) -> str:
        return f"{place}, column {excerpt(self._table.header[index])}"
