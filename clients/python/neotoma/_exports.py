"""Plain exports of snapshots: JSON Lines, and CSV in which no text is a formula."""

import csv
import io
import json
import re
import tempfile
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from neotoma._client.connection import Session
from neotoma._client.entities import Snapshot
from neotoma._client.offline.archives import Progress
from neotoma._client.output_files import PRIVATE, Destination, Output, file_errors
from neotoma._client.queries import list_entities
from neotoma._client.spaces import info
from neotoma._client.steps import Operation, Work
from neotoma._documents.results import shown, snapshot_document, to_json
from neotoma._protocol.errors import invalid
from neotoma._protocol.limits import MAX_PAGE_SIZE

_OWN_COLUMNS = ("entity_id", "entity_type")
# A spreadsheet that expects semicolons or tabs ignores the quotes around all but a row's first
# cell, and so begins a new cell after each of these.
_AFTER_A_SEPARATOR = re.compile(r"(?<=[;\t\r\n])")


@dataclass(frozen=True, slots=True)
class ExportedSnapshots:
    entities: int
    # They are all as they stood here.
    position: int


def export_snapshots(
    session: Session,
    to: Destination,
    format: Literal["jsonl", "csv"],
    type: str | None = None,
    *,
    overwrite: bool = False,
    on_progress: Progress | None = None,
) -> Operation[ExportedSnapshots]:
    """Write the live entities of a type, or of all types, as of now, whatever is written later."""
    if format not in ("jsonl", "csv"):
        raise invalid("format", 'Expected "jsonl" or "csv".')
    position, count = (yield from info(session)).position or 0, 0
    writer = CsvWriter(to, overwrite) if format == "csv" else JsonLinesWriter(to, overwrite)
    with writer:
        yield Work(writer.begin)
        page = yield from list_entities(session, type, known_at=position, page_size=MAX_PAGE_SIZE)
        while True:
            yield Work(partial(writer.add, page.items))
            count += len(page.items)
            if on_progress:
                on_progress("entities", count, None)
            if not page.fetch_next:
                break
            page = yield from page.fetch_next()
        yield Work(writer.commit)
    return ExportedSnapshots(count, position)


class JsonLinesWriter(Output):
    def __init__(self, to: Destination, overwrite: bool) -> None:
        super().__init__(to, overwrite, PRIVATE)

    def add(self, snapshots: Iterable[Snapshot]) -> None:
        self.write("".join(f"{to_json(snapshot_document(each))}\n" for each in snapshots).encode())


class CsvWriter(Output):
    """The last entity may bring another column, so the rows wait in a temporary file."""

    def __init__(self, to: Destination, overwrite: bool) -> None:
        super().__init__(to, overwrite, PRIVATE)
        self._names: set[str] = set()

    def begin(self) -> None:
        super().begin()
        with file_errors(tempfile.gettempdir()):
            self._rows = self.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115

    def add(self, snapshots: Iterable[Snapshot]) -> None:
        with file_errors(tempfile.gettempdir()):
            for snapshot in snapshots:
                cells = {name: _cell(value) for name, value in snapshot.fields.items()}
                self._names.update(cells)
                self._rows.write(json.dumps([snapshot.entity_id, snapshot.type, cells]) + "\n")

    def commit(self) -> None:
        names = sorted(self._names)
        headings = (f"'{name}" if name in _OWN_COLUMNS else as_text(name) for name in names)
        self._write_row([*_OWN_COLUMNS, *headings])
        self._rows.seek(0)
        for entity_id, entity_type, cells in map(json.loads, self._rows):
            self._write_row([entity_id, entity_type, *(cells.get(name, "") for name in names)])
        super().commit()

    def _write_row(self, cells: list[str]) -> None:
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_ALL).writerow(cells)
        self.write(line.getvalue().encode())


def as_text(text: str) -> str:
    """An apostrophe disarms a formula. One is also put before another, so it can be taken off."""
    pieces = _AFTER_A_SEPARATOR.split(text)
    disarmed = "".join(f"'{piece}" if _is_risky(piece) else piece for piece in pieces)
    return f"'{disarmed}" if text.startswith(("\t", "\r", "\n")) else disarmed


def _is_risky(piece: str) -> bool:
    # Spreadsheets may drop blanks, quotes and invisible marks, and take full-width signs as plain.
    visible = (each for each in piece if each != '"' and unicodedata.category(each)[0] not in "CZ")
    first = unicodedata.normalize("NFKC", next(visible, ""))
    return first.startswith(("=", "+", "-", "@")) or piece.startswith("'")


def _cell(value: object) -> str:
    if value is None or isinstance(value, str):
        return as_text(value or "")
    return as_text(shown(value)) if isinstance(value, list | dict) else shown(value)
