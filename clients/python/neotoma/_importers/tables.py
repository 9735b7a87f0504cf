"""What a user may say about a table, what every format comes to, and how its header is found."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import tzinfo
from decimal import Decimal
from itertools import dropwhile, islice
from pathlib import Path, PurePath
from typing import Any, Self

from neotoma._importers.files import bad_file
from neotoma._importers.plans import type_name
from neotoma._protocol.limits import MAX_OBSERVATION_FIELDS

SAMPLE_ROWS = 100

# Where an option is not named as its flag is.
_FLAGS = {
    "key_columns": "--key-column",
    "mapping": "--map",
    "ignored": "--ignore",
    "keep_file": "--no-keep-file",
}

# A row's number, as a spreadsheet would show it, and its cells without surrounding space.
Row = tuple[int, list[str]]
# Each record's number, and what JSON would make of it.
Records = Iterator[tuple[int, Any]]


@dataclass(frozen=True, slots=True, kw_only=True)
class ImportOptions:
    type: str
    key_columns: Sequence[str] = ()
    key_rows: bool = False
    source_column: str | None = None
    # The field for a column, by heading.
    mapping: Mapping[str, str] = field(default_factory=dict)
    ignored: Sequence[str] = ()
    accept_schema: bool = False
    set_aside: Path | None = None

    # For rows that name no source. Default: the file's name.
    source: str | None = None
    # A stored source for every row to cite, instead of the file.
    source_id: str | None = None
    keep_file: bool = True

    format: str | None = None  # As --format has it.
    encoding: str | None = None
    delimiter: str | None = None
    header_row: int | None = None
    # A workbook's sheet, or the member of a JSON object that holds the records.
    sheet: str | None = None
    exact_headers: bool = False
    allow_short_rows: bool = False
    total_rows: str | None = None  # "skip" or "keep"

    decimal_mark: str | None = None  # "." or ","
    date_order: str | None = None  # "dmy" or "mdy"
    timezone: tzinfo | None = None
    list_separator: str | None = None

    @property
    def named_columns(self) -> list[str]:
        """Those that the user says exist, which helps to find the header."""
        names = (*self.key_columns, self.source_column, *self.mapping, *self.ignored)
        return [name for name in names if name]

    @staticmethod
    def flag(name: str) -> str:
        return _FLAGS.get(name, f"--{name.replace('_', '-')}")

    def as_arguments(self) -> Iterator[str]:
        """As they are typed, but for those that have their default."""
        default = ImportOptions(type="")
        for name in (each.name for each in fields(self)):
            if (value := getattr(self, name)) == getattr(default, name):
                continue
            if isinstance(value, bool):
                yield self.flag(name)
                continue
            if isinstance(value, Mapping):
                value = tuple(f"{heading}={target}" for heading, target in value.items())
            elif name == "delimiter" and value == "\t":
                value = "tab"
            for each in value if isinstance(value, tuple) else [value]:
                yield from (self.flag(name), str(each))

    def for_rows_set_aside(self, table: "Table") -> Self:
        """They are the same table's, in a file that is written plainly."""
        return replace(
            self,
            type=table.entity_type(self),
            source=self.source or table.name,
            set_aside=None,
            format=None,
            encoding=None,
            header_row=None,
            sheet=None,
        )


# The command that imports a file with these options.
CommandLine = Callable[[Path, ImportOptions], str]


class Plain(str):
    """A workbook's number, in the plain spelling. No convention can read it otherwise."""


class Unreadable(str):
    """Stands for a cell that has no value to read, and says why."""


class Parsed(str):
    """A JSON value. As text it is a scalar's plain spelling, and otherwise empty."""

    value: Any

    def __new__(cls, value: Any) -> Self:
        if isinstance(value, bool):
            text = str(value).lower()
        elif isinstance(value, Decimal):
            text = f"{value:f}"
        else:
            text = str(value) if isinstance(value, str | int) else ""
        cell = super().__new__(cls, text)
        cell.value = value
        return cell

    def __bool__(self) -> bool:
        """Unlike an empty cell, "" and null say something."""
        return True

    def as_json(self) -> str:
        """The same for equal values. Keys are made of it, so it never changes."""
        return json.dumps(self.value, sort_keys=True, default=str)


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    # None if each row names its own fields, as in JSON. It then has no titles and no totals.
    header_row: int | None
    header: list[str]
    # Reads the rows below the header afresh each time, without blank ones.
    rows: Callable[[], Iterator[Row]]
    # What the reader assumed or skipped, for the user to see.
    notes: list[str]
    # What a row is called in messages and locators.
    unit: str = "row"
    delimiter: str | None = None
    # The type that the format implies, as vCard does.
    usual_type: str = ""

    def place(self, number: int) -> str:
        return f"{self.unit} {number}"

    def entity_type(self, options: ImportOptions) -> str:
        if not (name := options.type or self.usual_type):
            words = re.findall("[a-z]+", PurePath(self.name).stem.lower())
            guess = type_name("_".join(words[:3]) or "record")
            raise bad_file("A table needs --type TYPE.", f"the type is to be {guess}", type=guess)
        return name


def tidy_name(heading: str) -> str:
    """The field that a heading names: " Due Date" is due_date."""
    return "_".join(unicodedata.normalize("NFKC", heading).lower().split())


def loose_name(heading: str) -> str:
    """Equal for headings that differ only in case, spaces, hyphens and underscores."""
    return re.sub(r"[_-]", "", tidy_name(heading))


def under_header(name: str, grid: Callable[[], Iterator[Row]], options: ImportOptions) -> Table:
    """The table in a grid of rows, which may begin with titles."""
    sample, wanted = list(islice(grid(), SAMPLE_ROWS)), options.header_row
    if not sample:
        raise bad_file("The file is empty.")
    if wanted is None:
        number, headings = _find_header(sample, options.named_columns)
    else:
        number, headings = next(dropwhile(lambda row: row[0] < wanted, grid()), (0, []))
        if number != wanted:
            raise bad_file(f"Row {wanted} is blank.")
    notes = []
    if sample[0][0] < number and not wanted:
        notes.append(f"Took row {number} as the header. --header-row chooses another.")

    def rows() -> Iterator[Row]:
        return dropwhile(lambda row: row[0] <= number, grid())

    return Table(name, number, list(map(str, headings)), rows, notes)


def table_of_records(
    name: str, records: Callable[[], Records], unit: str, notes: list[str], usual_type: str = ""
) -> Table:
    """Each key that any record has is a column."""
    keys: dict[str, Any] = {}
    for number, record in records():
        if not isinstance(record, dict):
            raise bad_file(f"{unit.title()} {number} is not a JSON object.")
        if "" in record:
            raise bad_file(f"{unit.title()} {number} has an empty key, which can name no field.")
        keys |= record
        if len(keys) > MAX_OBSERVATION_FIELDS:
            most = f"{MAX_OBSERVATION_FIELDS:,}"
            raise bad_file(f"By {unit} {number}, the objects have over {most} different keys.")
    header = list(keys)

    def rows() -> Iterator[Row]:
        for number, record in records():
            if record:
                yield number, [Parsed(record[key]) if key in record else "" for key in header]

    return Table(name, None, header, rows, notes, unit, usual_type=usual_type)


def has_all(row: Row, columns: Sequence[str]) -> bool:
    return set(map(loose_name, columns)) <= set(map(loose_name, row[1]))


def _find_header(sample: Sequence[Row], named_columns: Sequence[str]) -> Row:
    """The first row that is too wide to be a title; of those, the first with the named columns."""
    widest = max(_filled(cells) for _, cells in sample)
    wide = [row for row in sample if _filled(row[1]) * 2 > widest]
    named = (row for row in (*wide, *sample) if named_columns and has_all(row, named_columns))
    return next(named, wide[0])


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))
