"""Reads CSV as people save it: any common encoding and delimiter, under any title rows."""

import csv
import io
import re
import tempfile
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from itertools import chain, dropwhile, islice
from typing import IO

from neotoma.errors import NeotomaError
from neotoma.importers.encodings import CHUNK_BYTES, choose_encoding
from neotoma.importers.table import Row, Table, bad_file, find_header, has_all
from neotoma.limits import MAX_WRITE_BYTES

_DELIMITERS = (",", ";", "\t", "|")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_SAMPLE_ROWS = 100


@contextmanager
def open_csv(
    source: IO[bytes],
    name: str,
    *,
    named_columns: Sequence[str] = (),
    encoding: str | None = None,
    delimiter: str | None = None,
    header_row: int | None = None,
) -> Iterator[Table]:
    """`named_columns` are columns that the user says exist, which helps to find the header."""
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n '):
        raise bad_file("The delimiter must be one character, and not a quote or a space.")
    # An import reads its file more than once. A private copy cannot change in between.
    with tempfile.TemporaryFile() as copy:
        content_hash = sha256()
        while chunk := source.read(CHUNK_BYTES):
            content_hash.update(chunk)
            copy.write(chunk)
        text = _Text(copy, choose_encoding(copy, encoding))
        chosen = delimiter or text.hinted_delimiter() or _likely_delimiter(text, named_columns)
        if header_row is None:
            sample = text.sample(chosen)
            header = find_header(sample, named_columns) if sample else None
        else:
            header = next((row for row in text.rows(chosen) if row[0] == header_row), None)
        if header is None:
            raise bad_file(f"Row {header_row} is blank." if header_row else "The file is empty.")
        number, headings = header
        notes = []
        if text.encoding == "windows-1252" and not encoding:
            notes.append("Read as Windows-1252. --encoding chooses another.")
        if text.sample(chosen)[0][0] < number and not header_row:
            notes.append(f"Took row {number} as the header. --header-row chooses another.")

        def rows() -> Iterator[Row]:
            return dropwhile(lambda row: row[0] <= number, text.rows(chosen))

        yield Table(name, content_hash.digest(), number, headings, rows, notes)


class _Text:
    def __init__(self, file: IO[bytes], encoding: str) -> None:
        self._file = file
        self.encoding = encoding

    def hinted_delimiter(self) -> str | None:
        with self._opened() as lines:
            hint = _EXCEL_HINT.fullmatch(lines.readline(20).lstrip("\ufeff"))
        return hint[1] if hint and hint[1] in _DELIMITERS else None

    def sample(self, delimiter: str) -> list[Row]:
        with closing(self.rows(delimiter)) as rows:
            return list(islice(rows, _SAMPLE_ROWS))

    def rows(self, delimiter: str) -> Generator[Row, None, None]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_WRITE_BYTES))
        number = 0
        with self._opened() as lines:
            first = lines.readline().lstrip("\ufeff")
            reader = csv.reader(
                chain([] if _EXCEL_HINT.fullmatch(first) else [first], lines),
                delimiter=delimiter,
                skipinitialspace=True,
                strict=True,
            )
            try:
                for number, padded in enumerate(reader, start=1):
                    cells = [cell.strip() for cell in padded]
                    if any(cells) and cells != ["\x1a"]:  # DOS programs end a file with Ctrl-Z.
                        yield number, cells
            except csv.Error as error:
                advice = 'Look for a stray quote; inside a quoted cell, a quote is written "".'
                raise bad_file(f"Row {number + 1} is not valid CSV ({error}). {advice}") from None

    def _opened(self) -> io.TextIOWrapper:
        self._file.flush()
        raw = io.FileIO(self._file.fileno(), closefd=False)
        raw.seek(0)
        return io.TextIOWrapper(io.BufferedReader(raw), self.encoding)


def _likely_delimiter(text: _Text, named_columns: Sequence[str]) -> str:
    """The one that reveals the named columns, and splits the most rows to the same width."""

    def score(delimiter: str) -> tuple[bool, int, int]:
        sample: list[Row] = []
        with suppress(NeotomaError), closing(text.rows(delimiter)) as rows:
            sample.extend(islice(rows, _SAMPLE_ROWS))  # Keeps the rows before a fault.
        widths = Counter(len(cells) for _, cells in sample)
        count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
        reveals = bool(named_columns) and any(has_all(row, named_columns) for row in sample)
        return (reveals, count, width) if width > 1 else (reveals, 0, 0)

    return max(_DELIMITERS, key=score)
