"""A data folder of the TypeScript Neotoma, which is read and never changed.

`Folder` gives its records; its tables and columns vary by version. `Sources` gives its source
files, and the reasons that statements cite. `FieldFitter` fits its values to the schemas here, and
carries over how the old schemas merged them.
"""

import io
import re
import shutil
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from hashlib import file_digest, sha256
from pathlib import Path
from typing import IO, Any

from neotoma import Draft, Schema, schema_patch
from neotoma._client.field_settings import Settings
from neotoma._documents.values import element_settings, parse_json, type_of
from neotoma._importers.cells import CellReader
from neotoma._importers.files import bad_file
from neotoma._importers.plans import Attachment, type_name
from neotoma._importers.tables import ImportOptions, Parsed
from neotoma._protocol.errors import excerpt
from neotoma._protocol.limits import MAX_NAME_BYTES, MAX_SOURCE_BYTES

SQLITE_MAGIC = b"SQLite format 3\0"
ALL_USERS = "all"

_SOURCE_FOLDERS = {"neotoma.db": "sources", "neotoma.prod.db": "sources_prod"}
_ENCRYPTED = re.compile(r'"?[0-9a-f]+:[0-9a-f]+:[0-9a-f]*"?')

# A row by column, with None for a column that this version lacks.
Record = dict[str, Any]

_STRATEGIES = {"highest_priority": "highest_priority", "merge_array": "union"}
_CONTAINERS = {"list": list, "map": dict}
_OPTIONS = ImportOptions(type="")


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


class Sources:
    def __init__(self, folder: Folder, withheld: Collection[str]) -> None:
        """`withheld` are the old IDs of those that hold secrets."""
        self._ids: dict[str, str] = {}
        self.cited: dict[str, Attachment] = {}
        self.uncited: dict[str, Attachment] = {}
        # The names of those whose content is not in the folder, or is too large.
        self.missing: list[str] = []
        for source in folder.records("sources"):
            # A relationship's source is only a row.
            if source["id"] in withheld or str(source["storage_url"]).startswith("internal:"):
                continue
            name = _shortened(source["original_filename"] or source["id"])
            path = folder.source_file(source)
            if path is None or path.stat().st_size > MAX_SOURCE_BYTES:
                self.missing.append(name)
                continue
            with _opened(path) as file:
                source_id = self._ids[source["id"]] = file_digest(file, "sha256").hexdigest()
            media_type = _shortened(source["mime_type"] or "")
            self.uncited[source_id] = Attachment(name, partial(_opened, path), media_type)

    def cite(self, old_id: str | None) -> str:
        """The source's ID here, or nothing if it has no content."""
        source_id = self._ids.get(old_id or "", "")
        if source_id in self.uncited:
            self.cited[source_id] = self.uncited.pop(source_id)
        return source_id

    def cite_reason(self, reason: str) -> str:
        content = reason.encode(errors="replace")
        source_id = sha256(content).hexdigest()
        self.cited[source_id] = Attachment("reason.txt", partial(_in_memory, content))
        return source_id


def _opened(path: Path) -> io.BufferedReader:
    return path.open("rb")


def _in_memory(content: bytes) -> IO[bytes]:
    return io.BytesIO(content)


def _shortened(name: object) -> str:
    return str(name).encode()[:MAX_NAME_BYTES].decode(errors="ignore")


class FieldFitter:
    def __init__(self, folder: Folder, schemas: list[Schema]) -> None:
        self._declared = {schema.type: schema.fields for schema in schemas}
        self._carried = _old_settings(folder)
        self._readers: dict[tuple[str, str], CellReader] = {}
        self._undeclared: dict[str, dict[str, Settings]] = defaultdict(dict)
        # Such as "task.due". Their values that do not fit are kept under another name.
        self.misfits: set[str] = set()

    def patches(self) -> list[Draft]:
        """For the fields fitted so far. What the space declares already is never changed."""
        return [schema_patch(name, fields) for name, fields in self._undeclared.items()]

    def fitted(self, entity_type: str, values: Mapping[str, Any]) -> dict[str, Any]:
        fields = {}
        for name, value in values.items():
            try:
                fields[name] = self.read(entity_type, name, value)
            except ValueError:
                self.misfits.add(f"{entity_type}.{name}")
                spare = f"{name}_original"
                while spare in values:
                    spare += "_"
                fields[spare] = self.read(entity_type, spare, value)
        return fields

    def read(self, entity_type: str, name: str, value: Any) -> Any:
        settings = self._settings(entity_type, name)
        if settings and name not in self._declared.get(entity_type, {}):
            self._undeclared[entity_type][name] = settings
        if (entity_type, name) not in self._readers:
            self._readers[entity_type, name] = CellReader(
                settings,
                options=_OPTIONS,
                seen_in_file=set(),
                survey_file=lambda: None,
                currencies="none",
            )
        converted = self._readers[entity_type, name].read(Parsed(value))
        if not _has_shape(converted, settings):
            raise ValueError(f"{name} holds another kind of value.")
        return converted

    def is_set(self, entity_type: str, name: str) -> bool:
        return self._settings(entity_type, name).get("strategy") == "union"

    def _settings(self, entity_type: str, name: str) -> Settings:
        carried = self._carried.get((entity_type, name), {})
        return self._declared.get(entity_type, {}).get(name, carried)


def _has_shape(value: Any, settings: Settings) -> bool:
    field_type = type_of(settings)
    if value is None or not field_type:
        return True
    if field_type not in _CONTAINERS:
        return not isinstance(value, list | dict)
    if not isinstance(value, _CONTAINERS[field_type]):
        return False
    elements: Any = value.values() if isinstance(value, dict) else value
    return all(_has_shape(element, element_settings(settings)) for element in elements)


def _old_settings(folder: Folder) -> dict[tuple[str, str], Settings]:
    """A user's own schema outranks the global one."""
    active = {
        type_name(str(record["entity_type"])): record
        for record in folder.records("schema_registry", "user_id", "created_at")
        if record["active"]
    }
    carried: dict[tuple[str, str], Any] = defaultdict(dict)
    for entity_type, record in active.items():
        # What a damaged schema would have changed shows among the differences.
        with suppress(ValueError, AttributeError, TypeError):
            for name, field in json_object(record["schema_definition"]).get("fields", {}).items():
                if field.get("type") == "date":
                    carried[entity_type, name]["type"] = "date_or_timestamp"
            policies = json_object(record["reducer_config"]).get("merge_policies", {})
            for name, policy in policies.items():
                if (strategy := _STRATEGIES.get(policy.get("strategy"))) == "union":
                    carried[entity_type, name] = {"type": "list"}
                if strategy:
                    carried[entity_type, name]["strategy"] = strategy
    return dict(carried)
