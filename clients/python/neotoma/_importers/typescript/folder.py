"""Reads the folder, and never changes it. Its tables and columns vary by version."""

import re
import shutil
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from neotoma._importers.table import bad_file
from neotoma.conversion import parse_json
from neotoma.errors import excerpt

SQLITE_MAGIC = b"SQLite format 3\0"
ALL_USERS = "all"

_SOURCE_FOLDERS = {"neotoma.db": "sources", "neotoma.prod.db": "sources_prod"}
_ENCRYPTED = re.compile(r'"?[0-9a-f]+:[0-9a-f]+:[0-9a-f]*"?')

# A row by column, with None for a column that this version lacks.
Record = dict[str, Any]


class Folder:
    def __init__(self, path: Path, database: sqlite3.Connection, user: str | None) -> None:
        self.name = path.name
        self._sources = (path.parent / _SOURCE_FOLDERS.get(path.name, "sources")).resolve()
        self._database = database
        if not ("fields" in self._columns("observations") and "id" in self._columns("entities")):
            raise bad_file(f"{path.name} is not the database of a TypeScript Neotoma.")
        self._user = ALL_USERS
        users = sorted({record["user_id"] or "" for record in self.records("entities")} - {""})
        if (user is None and len(users) > 1) or user not in (None, ALL_USERS, *users):
            advice = f"Name one with --user, or give --user {ALL_USERS}."
            raise bad_file(f"The folder's users are {excerpt(', '.join(users), 400)}. {advice}")
        self._user = user or ALL_USERS

    def records(self, table: str, *order: str) -> Iterator[Record]:
        """The chosen user's, and those of no user."""
        if not (columns := self._columns(table)):
            return
        terms = [term for term in order if term.split()[0] in columns]
        for row in self._database.execute(
            f"SELECT * FROM {table} ORDER BY {', '.join([*terms, 'rowid'])}"
        ):
            record: Record = defaultdict(type(None), zip(columns, row, strict=True))
            if self._user in (ALL_USERS, record["user_id"]) or not record["user_id"]:
                yield record

    def source_file(self, source: Record) -> Path | None:
        """Only within the folder, whatever the database says."""
        path = (self._sources / str(source["user_id"]) / str(source["content_hash"])).resolve()
        return path if path.is_relative_to(self._sources) and path.is_file() else None

    def _columns(self, table: str) -> list[str]:
        return [column[1] for column in self._database.execute(f"PRAGMA table_info({table})")]


@contextmanager
def open_folder(path: Path, user: str | None) -> Iterator[Folder]:
    """`path` is the folder or its database."""
    database = _database_in(path) if path.is_dir() else path
    # Even to read a database, SQLite may write beside it.
    with tempfile.TemporaryDirectory() as scratch:
        for suffix in ("", "-wal", "-journal"):
            if (part := database.with_name(database.name + suffix)).exists():
                shutil.copyfile(part, Path(scratch, f"copy{suffix}"))
        try:
            with closing(sqlite3.connect(Path(scratch, "copy"))) as connection:
                yield Folder(database, connection, user)
        except sqlite3.DatabaseError as error:
            advice = "If its server is running, stop it and try again."
            raise bad_file(f"{database.name} cannot be read: {error}. {advice}") from None


def json_value(text: Any) -> Any:
    """Raises ValueError if it is not JSON."""
    if isinstance(text, str) and len(text) > 50 and _ENCRYPTED.fullmatch(text):
        raise bad_file("The folder is encrypted. Only one that was written in clear can be read.")
    return parse_json(str(text))


def json_object(text: Any) -> dict[str, Any]:
    value = json_value(text) if text else None
    if not isinstance(value, dict | None):
        raise ValueError(f"{excerpt(str(text))} is not a JSON object.")
    return value or {}


def time_in(record: Record, *columns: str) -> datetime:
    """From the first column that has one. A time without a zone is SQLite's own, in UTC."""
    text = str(next(filter(None, (record[column] for column in columns)), ""))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{columns[0]} is {excerpt(text)}, which is not a time.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _database_in(folder: Path) -> Path:
    found = [folder / name for name in _SOURCE_FOLDERS if (folder / name).is_file()]
    if not found:
        names = " or ".join(_SOURCE_FOLDERS)
        raise bad_file(f"A folder must be a TypeScript Neotoma's, and this one has no {names}.")
    if len(found) > 1:
        raise bad_file(f"The folder has two databases. Import {found[0]} or {found[1]}.")
    return found[0]
