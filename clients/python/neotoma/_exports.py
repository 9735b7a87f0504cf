"""Exports of snapshots and links: JSON Lines, Parquet, and CSV in which no text is a formula."""

import csv
import io
import json
import re
import tempfile
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from neotoma._client.connection import Session
from neotoma._client.entities import Snapshot
from neotoma._client.graph import Link
from neotoma._client.offline.archives import Progress
from neotoma._client.output_files import PRIVATE, Destination, Output, file_errors
from neotoma._client.queries import list_entities
from neotoma._client.scans import position_at, scan_links
from neotoma._client.schemas import list_schemas
from neotoma._client.steps import Operation, Work
from neotoma._client.values import Moment
from neotoma._documents.results import link_document, shown, snapshot_document, to_json
from neotoma._protocol.errors import invalid
from neotoma._protocol.limits import MAX_PAGE_SIZE
from neotoma._tables import EntityTable, LinkTable, Table, require

_OWN_COLUMNS = ("entity_id", "entity_type")
# A spreadsheet that expects semicolons or tabs ignores the quotes around all but a row's first
# cell, and so begins a new cell after each of these.
_AFTER_A_SEPARATOR = re.compile(r"(?<=[;\t\r\n])")


@dataclass(frozen=True, slots=True)
class ExportedSnapshots:
    entities: int
    # They are all as they stood here.
    position: int
    # In Parquet, the columns that were renamed or became text.
    notes: list[str] = field(default_factory=list, hash=False)


@dataclass(frozen=True, slots=True)
class ExportedLinks:
    links: int
    position: int
    notes: list[str]


def export_snapshots(
    session: Session,
    to: Destination,
    format: Literal["jsonl", "csv", "parquet"],
    type: str | None = None,
    *,
    known_at: Moment | None = None,
    overwrite: bool = False,
    on_progress: Progress | None = None,
) -> Operation[ExportedSnapshots]:
    """Write the live entities of a type, or of all, as of one moment, whatever is written later."""
    _check_format(format)
    position, count = (yield from position_at(session, known_at)), 0
    writer: JsonLinesWriter | CsvWriter | ParquetWriter
    if format == "parquet":
        schemas = yield from list_schemas(session, known_at=position)
        declared = next((schema.fields for schema in schemas if schema.type == type), None)
        writer = ParquetWriter(to, overwrite, EntityTable(declared))
    else:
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
    return ExportedSnapshots(count, position, list(writer.notes))


def export_links(
    session: Session,
    to: Destination,
    format: Literal["jsonl", "csv", "parquet"],
    type: str | None = None,
    *,
    known_at: Moment | None = None,
    overwrite: bool = False,
    on_progress: Progress | None = None,
) -> Operation[ExportedLinks]:
    """Write the links and references from the entities of a type, or of all, as of one moment."""
    _check_format(format)
    position, count = (yield from position_at(session, known_at)), 0
    writer: JsonLinesWriter | CsvWriter | ParquetWriter
    if format == "parquet":
        writer = ParquetWriter(to, overwrite, LinkTable())
    elif format == "csv":
        writer = CsvWriter(to, overwrite, tuple(LinkTable.own_columns))
    else:
        writer = JsonLinesWriter(to, overwrite)

    def take(links: list[Link]) -> None:
        nonlocal count
        writer.add(links)
        count += len(links)
        if on_progress:
            on_progress("links", count, None)

    with writer:
        yield Work(writer.begin)
        yield from scan_links(session, type, position, take)
        yield Work(writer.commit)
    return ExportedLinks(count, position, list(writer.notes))


def _check_format(format: str) -> None:
    if format not in ("jsonl", "csv", "parquet"):
        raise invalid("format", 'Expected "jsonl", "csv" or "parquet".')


class JsonLinesWriter(Output):
    notes = ()

    def __init__(self, to: Destination, overwrite: bool) -> None:
        super().__init__(to, overwrite, PRIVATE)

    def add(self, snapshots: Iterable[Snapshot | Link]) -> None:
        documents = (
            link_document(each) if isinstance(each, Link) else snapshot_document(each)
            for each in snapshots
        )
        self.write("".join(f"{to_json(each)}\n" for each in documents).encode())


class ParquetWriter(Output):
    """The last row may change a column's type, so all of them wait in memory."""

    def __init__(self, to: Destination, overwrite: bool, table: Table) -> None:
        super().__init__(to, overwrite, PRIVATE)
        self._table = table
        self.add = table.add
        self.notes: list[str] = []

    def commit(self) -> None:
        rows, notes = self._table.finish()
        self.notes = [note.text for note in notes]
        content = io.BytesIO()
        require("pyarrow.parquet", "parquet").write_table(rows, content)
        self.write(content.getvalue())
        super().commit()


class CsvWriter(Output):
    """The last entity may bring another column, so the rows wait in a temporary file."""

    notes = ()

    def __init__(
        self, to: Destination, overwrite: bool, own_columns: tuple[str, ...] = _OWN_COLUMNS
    ) -> None:
        super().__init__(to, overwrite, PRIVATE)
        self._own_columns = own_columns
        self._names: set[str] = set()

    def begin(self) -> None:
        super().begin()
        with file_errors(tempfile.gettempdir()):
            self._rows = self.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115

    def add(self, snapshots: Iterable[Snapshot | Link]) -> None:
        with file_errors(tempfile.gettempdir()):
            for each in snapshots:
                if isinstance(each, Link):
                    own = [_cell(getattr(each, name)) for name in self._own_columns]
                    values = each.properties
                else:
                    own, values = [each.entity_id, each.type], each.fields
                cells = {name: _cell(value) for name, value in values.items()}
                self._names.update(cells)
                self._rows.write(json.dumps([own, cells]) + "\n")

    def commit(self) -> None:
        names = sorted(self._names)
        headings = (f"'{name}" if name in self._own_columns else as_text(name) for name in names)
        self._write_row([*self._own_columns, *headings])
        self._rows.seek(0)
        for own, cells in map(json.loads, self._rows):
            self._write_row([*own, *(cells.get(name, "") for name in names)])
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
