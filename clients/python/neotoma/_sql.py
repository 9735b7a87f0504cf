"""SQL over a space, run by DuckDB in the client.

DuckDB parses the query, and the tables that it names are read from the server as of one position.
So the server's grants decide what a query sees, and nothing leads from DuckDB back to the store.
Each query has a database of its own, in memory, which is shut off from files, the network and
extensions before it sees the query. No name of a type or a field is ever put into SQL text.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from neotoma._client.connection import Session
from neotoma._client.queries import entity_types
from neotoma._client.scans import position_at, scan_entities, scan_links
from neotoma._client.schemas import Schema, list_schemas
from neotoma._client.steps import Operation, Work
from neotoma._client.values import Moment, Reference, checked_text
from neotoma._protocol.errors import NeotomaError, excerpt, invalid
from neotoma._tables import EntityTable, LinkTable, Table, folded, numbered, require

_LINKS = "links"
# The type named `links`. No type's name starts with an underscore.
_TYPE_NAMED_LINKS = "_links"
_TYPE_NAME = re.compile(r"[a-z][a-z0-9_]{0,63}")
_WHICH_TABLES = "`neotoma types` lists the types that this key may read."
_SHUT_OFF = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "allow_persistent_secrets": False,
    # Or a table's name could mean a variable of the calling program.
    "python_enable_replacements": False,
    # Or a large sort would leave users' data on the disk.
    "temp_directory": "",
}
_LOCK = """
    SET TimeZone = 'UTC';
    SET disabled_filesystems = 'LocalFileSystem';
    SET lock_configuration = true;
"""
# Arrow would give these as opaque bytes, or without their zone.
_AS_TEXT = {"bit", "bignum", "uhugeint", "time with time zone", "variant"}
# By SQL's type: what makes a row's value of Arrow's.
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "HUGEINT": int,
    "UHUGEINT": int,
    "BIGNUM": int,
    "JSON": json.loads,
}


@dataclass(frozen=True, slots=True)
class SqlResult:
    """Iterates over the rows, each a dict by column."""

    columns: list[str]
    # Every table was read as of this.
    position: int
    # What is surprising about the columns that the query may have used.
    notes: list[str]
    _table: Any = field(repr=False)
    _sql_types: list[str] = field(repr=False)

    def to_arrow(self) -> Any:
        """The rows as a `pyarrow.Table`."""
        return self._table

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._table.to_batches(1000):
            columns = map(_values, self.columns, batch.columns, self._sql_types)
            for row in zip(*columns, strict=True):
                yield dict(zip(self.columns, row, strict=True))


def sql(
    session: Session,
    query: str,
    parameters: Sequence[Any] | Mapping[str, Any] = (),
    *,
    known_at: Moment | None = None,
) -> Operation[SqlResult]:
    """Run one SELECT over a table for each type, and `links`, all as of one position.

    `parameters` are the values of the query's `?` or `$name`.
    """
    query, parameters = checked_text(query, "query"), _bound(parameters)
    database: _Database = yield Work(_Database)
    with closing(database):
        tree = yield Work(partial(database.parse, query))
        position = yield from position_at(session, known_at)
        schemas = {s.type: s for s in (yield from list_schemas(session, known_at=position))}
        named = set(_table_names(tree))
        notes: list[str] = []
        for name in sorted(named):
            if table := (yield from _read(session, name, position, schemas)):
                arrow_table, found = yield Work(table.finish)
                database.add(name, arrow_table)
                notes += (f"{name}: {n.text}" for n in found if _may_use(query, tree, n.field))
            elif not _defines(tree, name):  # DuckDB's own catalogs would answer, with nothing.
                raise _refusal(f"There is no table {excerpt(name)}. {_WHICH_TABLES}")
        if _LINKS in named and (yield from _is_known(session, _LINKS, schemas)):
            notes.append(f"{_LINKS}: These are the links. The type of that name is `_links`.")
        try:
            rows, sql_types = yield Work(partial(database.run, query, parameters))
        except NeotomaError as error:
            error.message = " ".join([error.message, *notes])
            raise
    return SqlResult(rows.column_names, position, notes, rows, sql_types)


def _read(
    session: Session, name: str, position: int, schemas: Mapping[str, Schema]
) -> Operation[Table | None]:
    """None if there is no such type, or none that the caller may read."""
    if name == _LINKS:
        links = LinkTable()
        yield from scan_links(session, None, position, links.add)
        return links
    entity_type = _LINKS if name == _TYPE_NAMED_LINKS else name
    if not _TYPE_NAME.fullmatch(entity_type):
        return None
    table = EntityTable(schemas[entity_type].fields if entity_type in schemas else None)
    yield from scan_entities(session, entity_type, position, table.add_messages)
    exists = table.row_count or (yield from _is_known(session, entity_type, schemas))
    return table if exists else None


def _is_known(session: Session, entity_type: str, schemas: Mapping[str, Schema]) -> Operation[bool]:
    return entity_type in schemas or bool((yield from entity_types(session, entity_type)).items)


class _Database:
    def __init__(self) -> None:
        self._duckdb = require("duckdb", "sql")
        self._arrow = require("pyarrow", "sql")
        self._connection = self._duckdb.connect(":memory:", config=_SHUT_OFF)
        self._connection.execute(_LOCK).fetchall()

    def close(self) -> None:
        self._connection.interrupt()  # A cancelled task leaves its query running in a thread.
        self._connection.close()

    def parse(self, query: str) -> Any:
        with self._errors():
            serialized = self._connection.execute("SELECT json_serialize_sql(?)", [query])
            try:
                parsed = json.loads(serialized.fetchall()[0][0])
            except RecursionError:
                raise _refusal("The query is nested too deeply.") from None
        if parsed["error"] and parsed["error_type"] != "not implemented":
            raise _refusal(parsed["error_message"])
        if parsed["error"] or len(parsed["statements"]) != 1:
            raise _refusal(
                "Give one SELECT: SQL here only reads. A PIVOT must list its values, with IN."
            )
        if any(node.get("show_type") == "SHOW_SPECIAL" for node in _nodes(parsed)):
            raise _refusal(f"Tables are loaded only as a query names them. {_WHICH_TABLES}")
        return parsed["statements"][0]

    def add(self, name: str, table: Any) -> None:
        self._connection.register(name, table)

    def run(self, query: str, parameters: Any) -> tuple[Any, list[str]]:
        """The rows in Arrow, and each column's type in SQL."""
        with self._errors():
            relation = self._connection.sql(query, params=parameters or None)
            names, types = relation.columns, relation.types
            if any(each.id in _AS_TEXT for each in types):
                casts = ("::VARCHAR" if each.id in _AS_TEXT else "" for each in types)
                relation = relation.project(", ".join(f"#{n}{c}" for n, c in enumerate(casts, 1)))
            rows = relation.to_arrow_table()
        sql_types = list(map(str, types))
        columns = list(map(self._narrowed, rows.columns, sql_types))
        return self._arrow.table(columns, names=_distinct(names)), sql_types

    def _narrowed(self, column: Any, sql_type: str) -> Any:
        """A sum of integers has 128 bits, which Arrow takes for a decimal."""
        try:
            return column.cast(self._arrow.int64()) if sql_type == "HUGEINT" else column
        except self._arrow.ArrowInvalid:
            return column

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except self._duckdb.PermissionException:
            raise _refusal("A query reads only the store: no file, and no network.") from None
        except (self._duckdb.Error, self._arrow.ArrowException) as error:
            # What follows a blank line only points into the query.
            raise _refusal(" ".join(str(error).split("\n\n")[0].split())) from None


def _table_names(statement: Any) -> Iterator[str]:
    """Those that the query reads, leaving out what its own WITH clauses define."""
    waiting: list[tuple[Any, frozenset[str]]] = [(statement, frozenset())]
    while waiting:
        node, defined = waiting.pop()
        if isinstance(node, list):
            waiting += ((each, defined) for each in node)
        elif isinstance(node, dict):
            for entry in node.get("cte_map", {}).get("map", ()):
                waiting.append((entry["value"], defined))
                defined |= {folded(entry["key"])}
            if node.get("type") == "BASE_TABLE":
                name = folded(node["table_name"])
                if name not in defined or node.get("schema_name"):
                    yield name
            waiting += ((each, defined) for key, each in node.items() if key != "cte_map")


def _nodes(statement: Any) -> Iterator[dict[str, Any]]:
    waiting = [statement]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            yield node
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node


def _defines(statement: Any, name: str) -> bool:
    """Whether a WITH clause has the name, as a recursive one that reads itself does."""
    clauses = (node["cte_map"]["map"] for node in _nodes(statement) if "cte_map" in node)
    return any(folded(entry["key"]) == name for clause in clauses for entry in clause)


def _may_use(query: str, statement: Any, name: str) -> bool:
    is_named = folded(name).replace('"', '""') in folded(query)
    return is_named or any(node.get("class") == "STAR" for node in _nodes(statement))


def _bound(parameters: Any) -> Any:
    if isinstance(parameters, Mapping):
        return {name: _plain(value) for name, value in parameters.items()}
    if not isinstance(parameters, list | tuple):
        raise invalid("parameters", "Expected a list of values, or values by name.")
    return _plain(parameters)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.entity_id if isinstance(value, Reference) else value


def _distinct(names: list[str]) -> list[str]:
    """Rows are keyed by column, so a name that repeats, as in a join, would lose a value."""
    taken = set(map(folded, names))
    return [numbered(name, taken, 2) if name in names[:n] else name for n, name in enumerate(names)]


def _values(name: str, column: Any, sql_type: str) -> list[Any]:
    convert = _CONVERSIONS.get(sql_type)
    try:
        values: list[Any] = column.to_pylist()
    except (OverflowError, ValueError) as error:
        problem = f"Python cannot hold a value of the column {excerpt(name)}: {error}."
        raise _refusal(f"{problem} Cast it to VARCHAR.") from None
    return [None if each is None else convert(each) for each in values] if convert else values


def _refusal(message: str) -> NeotomaError:
    return NeotomaError("INVALID_ARGUMENT", "INVALID_QUERY", message)
