"""A table's rows to observations: what each says, and which entity it is about."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from neotoma import Client, Fault, NeotomaError, facts, schema_patch
from neotoma._client.field_settings import Settings
from neotoma._client.values import from_value, set_value
from neotoma._documents.results import counted, shown
from neotoma._documents.values import type_of
from neotoma._importers.address_books import UsualHeadings
from neotoma._importers.cells import CellReader, is_placeholder
from neotoma._importers.columns import columns_of
from neotoma._importers.files import Copy
from neotoma._importers.formats import open_table
from neotoma._importers.keys import RowKeys, joined_key
from neotoma._importers.plans import ImportReport, Item, Load, Plan, fault_at
from neotoma._importers.proposals import propose_types
from neotoma._importers.refusals import BadRowsError, Remedy, UnsettledError
from neotoma._importers.set_aside import set_aside, usual_path
from neotoma._importers.tables import (
    CommandLine,
    ImportOptions,
    Parsed,
    Table,
    Unreadable,
    loose_name,
)
from neotoma._protocol.errors import excerpt
from neotoma.v1.observation_pb2 import Observation

_TOTAL_LABEL = re.compile(r"((grand |sub-?)?totals?|sum):?", re.IGNORECASE)
_KEY_HEADINGS = ("id", "uid", "uuid", "guid", "key", "externalid", "sku", "url")


def import_table(
    client: Client, file: Copy, options: ImportOptions, load: Load, command_line: CommandLine
) -> ImportReport:
    given, cited = options, {}
    if options.source_id is not None:
        client.source(options.source_id)
    elif options.keep_file:
        cited, options = file.as_attachment(), replace(options, source_id=file.source_id)
    with open_table(file, options) as table:
        options = replace(options, type=table.entity_type(options))
        fields, identity, is_strict = _schema(client, options.type)
        reader = RowReader(table, fields, options, identity, is_strict=is_strict)
        proposal, patches = reader.proposed_fields(), []
        if proposal and options.accept_schema:
            reader = RowReader(table, fields | proposal, options, identity)
            patches = [schema_patch(options.type, proposal)]
        plan = Plan(
            name=table.name,
            items=reader.items(),
            patches=patches,
            cited=cited,
            locate=reader.locate,
            set_aside=partial(set_aside, table, options.set_aside) if options.set_aside else None,
            # The key is the row's content, so the same row is no news from a file of another name.
            by_source=not options.key_rows or bool(options.source or options.source_column),
            reread=reader.reread,
            former_names=reader.former_names,
        )
        try:
            report = load(plan)
        except BadRowsError as error:
            changes = {"set_aside": usual_path(table)}
            error.last_resort = Remedy("", "", "", changes, "the bad rows may wait in a file")
            raise
        if report.rows_set_aside and options.set_aside:
            mending = replace(given.for_rows_set_aside(table), **reader.conventions())
            report.set_aside_command = command_line(options.set_aside, mending)
    report.fields, report.notes = reader.field_names, [*table.notes, *reader.notes(), *report.notes]
    report.set_source(options.source_id)
    report.proposed_schema = {"fields": proposal} if proposal else None
    return report


def path_for_bad_rows(file: Copy, options: ImportOptions) -> Path:
    with open_table(file, options) as table:
        return usual_path(table)


def _schema(client: Client, name: str) -> tuple[dict[str, Any], list[list[str]], bool]:
    try:
        schema = client.schema(name)
    except NeotomaError as error:
        if error.reason != "SCHEMA_NOT_FOUND":
            raise
        return {}, [], False
    return schema.fields, schema.identity, schema.strict


@dataclass(frozen=True, slots=True)
class _Column:
    field: str
    # Several, if its heading is repeated.
    indexes: list[int]
    reader: CellReader


class RowReader:
    def __init__(
        self,
        table: Table,
        fields: Mapping[str, Settings],
        options: ImportOptions,
        identity: Sequence[Sequence[str]] = (),
        *,
        is_strict: bool = False,
    ) -> None:
        self._table = table
        self._options = options
        self._fields = fields
        self._identity = identity
        self._is_strict = is_strict
        layout = columns_of(table, fields, options)
        self._keys, self._source_index = layout.keys, layout.source
        self._headings = list(map(loose_name, table.header))
        self._unnamed = [index for index, heading in enumerate(table.header) if not heading]
        self._width = max((at + 1 for at, name in enumerate(table.header) if name), default=0)
        self._is_surveyed = False
        self._conventions_seen: set[str] = set()
        # Those in which a placeholder would name somebody.
        self._naming = {name for rule in identity for name in rule}
        self._naming |= {name for name in fields if type_of(fields[name]) == "reference"}
        reader = partial(
            CellReader,
            options=options,
            seen_in_file=self._conventions_seen,
            survey_file=self._survey,
            currencies="any" if any("currency" in name for name in self._headings) else "one",
        )
        self._columns = {
            name: _Column(name, indexes, reader(fields.get(name, {}), name, name in self._naming))
            for name, indexes in layout.indexes.items()
        }
        is_address_book = options.type == "contact" and not table.usual_type
        textual = [name for name in fields if type_of(fields[name]) in ("text", "reference", "")]
        self._usual = UsualHeadings(self._columns, textual if is_address_book else ())
        self._filled_from = self._usual.sources
        # By field and what was done: how many rows, and the first with its cell.
        self._remarks: Counter[tuple[str, str]] = Counter()
        self._examples: dict[tuple[str, str], tuple[str, str]] = {}

    @property
    def field_names(self) -> list[str]:
        return [*self._columns, *self._filled_from]

    def proposed_fields(self) -> dict[str, dict[str, str]]:
        """For the columns that the schema lacks."""
        new = {name: c.indexes for name, c in self._columns.items() if name not in self._fields}
        if not new:
            return {}
        rows = (row for row in self._rows() if not self._is_total(row[1]))
        return propose_types(self._table, rows, new, self._keys)

    def conventions(self) -> dict[str, Any]:
        """The options that the whole file implies, which a few of its rows may not."""
        self._survey()
        choices = {"date_order": {"dmy", "mdy"}, "decimal_mark": {".", ","}}
        seen = {option: choices[option] & self._conventions_seen for option in choices}
        return {option: found.pop() for option, found in seen.items() if len(found) == 1}

    def notes(self) -> Iterator[str]:
        """What was done with cells that were not taken as they are. Ask after `items`."""
        for name, column in self._columns.items():
            heading = excerpt(self._table.header[column.indexes[0]])
            if len(column.indexes) > 1 and column.reader.takes_lists:
                yield f"The {len(column.indexes)} columns {heading} make one list, {name}."
            if respelled := column.reader.respelled.values():
                yield f"Column {heading}: read {', '.join(respelled)}."
        for (name, action), count in self._remarks.items():
            heading = excerpt(self._table.header[self._columns[name].indexes[0]])
            place, cell = self._examples[name, action]
            others = f", and {counted(count - 1, 'more cell')}," if count > 1 else ""
            yield f"Column {heading}: {excerpt(cell)} in {place}{others} {action}."
        if filled := self._filled_from:
            pairs = (f"{name} from {', '.join(columns)}" for name, columns in filled.items())
            yield f"Also filled {'; '.join(pairs)}."

    def items(self) -> Iterator[Item]:
        with closing(RowKeys()) as row_keys:
            for number, cells in self._rows():
                place = self._table.place(number)
                if self._options.total_rows != "keep" and self._is_total(cells):
                    if not self._options.total_rows:
                        yield place, [_total_fault(place)]
                elif fault := self._shape_fault(place, cells):
                    yield place, [fault]
                else:
                    yield place, self._observation(place, self._padded(cells), row_keys)

    def locate(self, place: str, fault: Fault) -> Fault:
        """Restate a fault in an observation, such as at "fields.due", as one in a column."""
        if fault.reason == "NO_IDENTITY":
            description = (
                f"Nothing says which {self._options.type} this is. Name the column that does with"
                " --key-column, or give --key-rows if each row is one of its own."
            )
            return Remedy(place, description, fault.reason, *self._identity_remedy)
        name = fault.field.removeprefix("fields.")
        indexes = {"key": next(iter(self._keys), None), "source.name": self._source_index}
        indexes |= {f"fields.{name}": each.indexes[0] for name, each in self._columns.items()}
        index = indexes.get(fault.field)
        at = fault_at(place, fault).field if index is None else self._cell(place, index)
        is_refused_as_new = self._is_strict and name in self._columns and name not in self._fields
        changes = {"accept_schema": True} if is_refused_as_new else {}
        return Remedy(at, fault.description, fault.reason, changes, "the schema may gain fields")

    def reread(self, logged: Observation) -> Observation:
        """As it would be read now: it may be older than the schema, or from release 0.1."""
        values = logged.facts.fields
        texts = {name: value.text for name, value in values.items() if value.HasField("text")}
        changed: dict[str, Any] = {n: t for n, t in self._fill(texts).items() if n not in values}
        dropped = []
        for name in texts.keys() & self._columns.keys():
            reader = self._columns[name].reader
            if reader.is_blank(texts[name]):
                dropped.append(name)
            elif reader.is_short:
                with suppress(ValueError):
                    changed[name] = reader.read(texts[name])
        key = self._key_from(logged)
        if not (dropped or changed or key):
            return logged
        observation = Observation()
        observation.CopyFrom(logged)
        for name in dropped:
            del observation.facts.fields[name]
        for name, value in changed.items():
            with suppress(NeotomaError):  # Out of range, so it is no row's value.
                set_value(observation.facts.fields[name], value, name)
        if key:
            observation.key = key
        return observation

    def former_names(self) -> Iterator[tuple[str, Observation]]:
        """How release 0.1 named the entities of rows that are now named otherwise."""
        if self._options.key_rows or len(self._keys) == 1:
            return
        identifying = {name for rule in self._identity for name in rule}
        columns = [column for name, column in self._columns.items() if name in identifying]
        for number, row in self._rows() if self._keys or columns else ():
            cells = self._padded(row)
            texts = {each.field: str(cells[each.indexes[0]]) for each in columns}
            observation = Observation(entity_type=self._options.type)
            observation.facts.SetInParent()
            if self._keys:
                observation.key = cells[self._keys[-1]]
            elif identifying & self._filled_from.keys() or any(
                is_placeholder(text, name) for name, text in texts.items()
            ):
                for name in filter(texts.get, texts):
                    observation.facts.fields[name].text = texts[name]
            if observation.key or observation.facts.fields:
                yield self._table.place(number), observation

    def _key_from(self, logged: Observation) -> str | None:
        """Release 0.1 took only the last of several key columns."""
        if len(self._keys) < 2:
            return None
        names = {column.indexes[0]: name for name, column in self._columns.items()}
        values = logged.facts.fields
        parts = {
            self._headings[index]: shown(from_value(values[name])) if name in values else ""
            for index in self._keys
            for name in [names.get(index, "")]
        }
        return joined_key(parts) if logged.key == parts[self._headings[self._keys[-1]]] else None

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        table = self._table
        if table.header_row is None or self._width == 1:
            return table.rows()
        return (row for row in table.rows() if row[1] != table.header)  # Joined files repeat it.

    def _padded(self, cells: list[str]) -> list[str]:
        return cells + [""] * (self._width - len(cells))

    def _observation(
        self, place: str, cells: list[str], row_keys: RowKeys
    ) -> Observation | list[Fault]:
        values: dict[str, Any] = {}
        faults: dict[int, Fault] = {}
        for column in self._columns.values():
            try:
                self._read(column, place, cells, values)
            except ValueError as error:
                at = self._cell(place, column.indexes[0])
                remedy = (
                    (error.changes, error.assumption) if isinstance(error, UnsettledError) else ()
                )
                faults[column.indexes[0]] = Remedy(at, str(error), "INVALID_VALUE", *remedy)
        if self._filled_from:
            firsts = {name: v[0] if v and isinstance(v, list) else v for name, v in values.items()}
            values |= self._fill({name: v for name, v in firsts.items() if isinstance(v, str)})
        if self._options.key_rows:
            key: str | None = row_keys.next(self._content(cells))
        else:
            key = self._key(cells, place, faults)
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

    def _read(self, column: _Column, place: str, cells: list[str], values: dict[str, Any]) -> None:
        """Adds what the column's cells say to `values`."""
        name, reader, read = column.field, column.reader, []
        for index in column.indexes:
            if not (cell := cells[index]):
                continue
            if reader.is_blank(cell):
                self._remark(name, "stood for no value", place, cell)
            elif reader.lacks_year(cell):
                values[f"{name}_original"] = str(cell)
                self._remark(name, f"had no year, and went to {name}_original", place, cell)
            else:
                read.append(reader.read(cell))
        if not read:
            return
        if len(column.indexes) > 1 and reader.takes_lists:
            values[name] = [
                e for each in read for e in (each if isinstance(each, list) else [each])
            ]
        elif read.count(read[0]) == len(read):
            values[name] = read[0]
        else:
            mapping = {**self._options.mapping, self._table.header[index]: f"{name}_list"}
            problem = f"The heading is repeated, but {name} holds one value. --map it to another."
            raise UnsettledError(problem, "", mapping=mapping)

    def _fill(self, texts: Mapping[str, str]) -> dict[str, str]:
        if not self._filled_from:
            return {}
        return self._usual.fill({n: t for n, t in texts.items() if not is_placeholder(t, "name")})

    def _remark(self, field: str, action: str, place: str, cell: str) -> None:
        self._remarks[field, action] += 1
        self._examples.setdefault((field, action), (place, cell))

    def _content(self, cells: list[str]) -> Iterator[tuple[str, str]]:
        """As written, so that it does not depend on the schema or on --map."""
        stored = {index for column in self._columns.values() for index in column.indexes}
        for index, cell in enumerate(cells):
            if cell and (index in stored or index == self._source_index):
                is_nested = isinstance(cell, Parsed) and isinstance(cell.value, list | dict)
                text = cell.as_json() if isinstance(cell, Parsed) and is_nested else str(cell)
                if text:
                    yield self._headings[index], text

    def _key(self, cells: list[str], place: str, faults: dict[int, Fault]) -> str | None:
        if not self._keys:
            return None
        parts = {self._headings[at]: self._name_in(cells, at, place, faults) for at in self._keys}
        if not any(part and not is_placeholder(part) for part in parts.values()):
            written = next(filter(None, parts.values()), "")
            problem = f"{excerpt(written)} identifies nothing." if written else "The key is empty."
            at = self._keys[0]
            faults.setdefault(at, Fault(self._cell(place, at), problem, "NO_IDENTITY"))
        return joined_key(parts)

    def _name_in(
        self, cells: list[str], index: int | None, place: str, faults: dict[int, Fault]
    ) -> str:
        """A row's source, or a part of its key."""
        if index is None:
            return ""
        cell = cells[index]
        if isinstance(cell, Unreadable):
            faults[index] = Fault(self._cell(place, index), cell, "INVALID_VALUE")
        elif isinstance(cell, Parsed) and isinstance(cell.value, list | dict):
            problem = "A key or a source is text or a number."
            faults[index] = Fault(self._cell(place, index), problem, "INVALID_VALUE")
        return cell.strip()

    @cached_property
    def _identity_remedy(self) -> tuple[dict[str, Any], str]:
        """Nothing, if other rows can be named as things are."""
        entity_type, available = self._options.type, set(self.field_names)
        if self._keys or any(available.issuperset(rule) for rule in self._identity):
            return {}, ""
        own = [loose_name(entity_type) + ending for ending in ("id", "key", "number")]
        for heading in (*own, *_KEY_HEADINGS):
            if heading in self._headings:
                index = self._headings.index(heading)
                keys = [str(self._padded(cells)[index]) for _, cells in self._rows()]
                if all(keys) and len(set(keys)) == len(keys):
                    name = self._table.header[index]
                    return {"key_columns": (name,)}, f"{excerpt(name)} names each {entity_type}"
        return {"key_rows": True}, f"each row is a separate {entity_type}"

    def _is_total(self, cells: list[str]) -> bool:
        """A label such as "Total", then only figures."""
        filled = filter(None, cells)
        if self._table.header_row is None or not _TOTAL_LABEL.fullmatch(next(filled)):
            return False
        figures = list(filled)
        return bool(figures) and all(
            isinstance(figure, Unreadable) or re.search(r"\d", figure) for figure in figures
        )

    def _shape_fault(self, place: str, cells: list[str]) -> Fault | None:
        if len(cells) < self._width and not self._options.allow_short_rows:
            problem = (
                f"It has {len(cells)} of the header's {self._width} cells. If the missing ones are"
                " the last and are empty, give --allow-short-rows."
            )
            # A lone cell is more likely a footer.
            changes = {"allow_short_rows": True} if len(cells) > 1 else {}
            return Remedy(
                place, problem, "INVALID_FILE", changes, "short rows lack only last cells"
            )
        for index in (*self._unnamed, *range(len(self._table.header), len(cells))):
            if index < len(cells) and cells[index]:
                problem = (
                    f"Column {index + 1} holds {excerpt(cells[index])}, but has no heading in row"
                    f" {self._table.header_row}. Check its quotes, --delimiter and --header-row."
                )
                return Fault(place, problem, "INVALID_FILE")
        return None

    def _survey(self) -> None:
        """Reads the whole file for its conventions, when a cell first depends on them."""
        if self._is_surveyed:
            return
        self._is_surveyed = True
        unsure = [
            (index, column.reader)
            for column in self._columns.values()
            if column.reader.needs_survey
            for index in column.indexes
        ]
        for _, cells in self._rows():
            for index, reader in unsure:
                if index < len(cells):
                    reader.survey(cells[index])

    def _cell(self, place: str, index: int) -> str:
        return f"{place}, column {excerpt(self._table.header[index])}"


def _total_fault(place: str) -> Fault:
    problem = "It looks like a total. Give --total-rows skip, or --total-rows keep."
    return Remedy(place, problem, "INVALID_FILE", {"total_rows": "skip"}, "totals are not wanted")
