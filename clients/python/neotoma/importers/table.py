"""What every tabular format comes to, and how its header is found."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from neotoma.errors import NeotomaError, invalid

# A row's number, as a spreadsheet would show it, and its cells without surrounding space.
Row = tuple[int, list[str]]


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    content_hash: bytes
    header_row: int
    header: list[str]
    # Reads the rows below the header afresh each time, without blank ones.
    rows: Callable[[], Iterator[Row]]
    # What the reader assumed or skipped, for the user to see.
    notes: list[str]


def bad_file(description: str) -> NeotomaError:
    return invalid("", description, "INVALID_FILE")


def tidy_name(heading: str) -> str:
    """The field that a heading names: " Due Date" is due_date."""
    return "_".join(unicodedata.normalize("NFKC", heading).lower().split())


def loose_name(heading: str) -> str:
    """Equal for headings that differ only in case, spaces, hyphens and underscores."""
    return re.sub(r"[_-]", "", tidy_name(heading))


def find_header(sample: Sequence[Row], named_columns: Sequence[str]) -> Row:
    """The first row that is too wide to be a title; of those, the first with the named columns."""
    widest = max(_filled(cells) for _, cells in sample)
    wide = [row for row in sample if _filled(row[1]) * 2 > widest]
    named = (row for row in (*wide, *sample) if named_columns and has_all(row, named_columns))
    return next(named, wide[0])


def has_all(row: Row, columns: Sequence[str]) -> bool:
    return set(map(loose_name, columns)) <= set(map(loose_name, row[1]))


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))
