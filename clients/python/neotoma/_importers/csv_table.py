"""Reads CSV and TSV as people save them: any common encoding and delimiter, under any titles."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

from neotoma._importers.encodings import choose_encoding
from neotoma._importers.files import Copy
from neotoma._importers.options import ImportOptions
from neotoma._importers.table import SAMPLE_ROWS, Row, Table, bad_file, has_all, under_header
from neotoma.errors import NeotomaError
from neotoma.limits import MAX_WRITE_BYTES

_DELIMITERS = (",", ";", "\t", "|")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


def read_csv(file: Copy, options: ImportOptions, usual_delimiter: str | None = None) -> Table:
    given = options.delimiter
    if given is not None and (len(given) != 1 or given in '"\r\n '):
        raise bad_file("The delimiter must be one character, and not a quote or a space.")
    encoding, notes = choose_encoding(file.open(), options.encoding)
    text = _Text(file, encoding)
    delimiter = (
        given
        or text.hinted_delimiter()
        or usual_delimiter
        or _likely_delimiter(text, options.named_columns)
    )
    table = under_header(file.name, lambda: text.rows(delimiter), options)
    table.notes.extend(notes)
    return table


class _Text:
    def __init__(self, file: Copy, encoding: str) -> None:
        self._file = file
        self._encoding = encoding

    def hinted_delimiter(self) -> str | None:
        hint = _EXCEL_HINT.fullmatch(self._file.text(self._encoding).readline(20).lstrip("\ufeff"))
        return hint[1] if hint and hint[1] in _DELIMITERS else None

    def rows(self, delimiter: str) -> Iterator[Row]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_WRITE_BYTES))
        number = 0
        lines = self._file.text(self._encoding)
        first = lines.readline().lstrip("\ufeff")
        reader = csv.reader(
            chain([] if _EXCEL_HINT.fullmatch(first) else [first], lines),
            delimiter=delimiter,
            skipinitialspace=True,
            strict=True,
        )
        try:
            for number, padded in enumerate(reader, start=1):
                cells = list(map(str.strip, padded))
                if any(cells) and cells != ["\x1a"]:  # DOS programs end a file with Ctrl-Z.
                    yield number, cells
        except csv.Error as error:
            advice = 'Look for a stray quote; inside a quoted cell, a quote is written "".'
            raise bad_file(f"Row {number + 1} is not valid CSV ({error}). {advice}") from None


def _likely_delimiter(text: _Text, named_columns: Sequence[str]) -> str:
    """The one that reveals the named columns, and splits the most rows to the same width."""

    def score(delimiter: str) -> tuple[bool, int, int]:
        sample: list[Row] = []
        with suppress(NeotomaError):
            sample.extend(islice(text.rows(delimiter), SAMPLE_ROWS))  # Keeps those before a fault.
        widths = Counter(len(cells) for _, cells in sample)
        count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
        reveals = bool(named_columns) and any(has_all(row, named_columns) for row in sample)
        return (reveals, count, width) if width > 1 else (reveals, 0, 0)

    return max(_DELIMITERS, key=score)
