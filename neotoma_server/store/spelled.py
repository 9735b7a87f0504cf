"""`compare_spelled` (core/spellings.py) in SQL. SQLite calls it; Postgres has its own casts."""

import sqlite3
from typing import Any

from sqlalchemy import ColumnElement, Integer, literal, literal_column
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from neotoma_server.core.spellings import PATTERNS, Spelling, compare_spelled

_SECONDS = "extract(epoch FROM CAST({} AS {}))"
_POSTGRES_READINGS = {
    Spelling.NUMBER: "CAST({} AS numeric)",
    Spelling.LOCAL_TIME: _SECONDS.format("{}", "timestamp"),
    Spelling.ZONED_TIME: _SECONDS.format("{}", "timestamptz"),
}


class CompareSpelled(FunctionElement[int]):
    type = Integer()
    inherit_cache = True

    def __init__(self, spelling: Spelling, text: ColumnElement[str], bound: str) -> None:
        # As a column, the spelling is part of the key under which the statement is cached.
        super().__init__(literal_column(f"'{spelling}'"), text, literal(bound))


@compiles(CompareSpelled)
def _as_a_call(element: CompareSpelled, compiler: SQLCompiler, **options: Any) -> str:
    return f"compare_spelled({compiler.process(element.clauses, **options)})"


@compiles(CompareSpelled, "postgresql")
def _as_casts(element: CompareSpelled, compiler: SQLCompiler, **options: Any) -> str:
    quoted, text, bound = (compiler.process(each, **options) for each in element.clauses)
    spelling = Spelling(quoted.strip("'"))
    reading = _POSTGRES_READINGS[spelling].format(f"substr({text}, 2)")
    matches = f"({text}) ~ '^{PATTERNS[spelling]}$'"
    return f"CASE WHEN {matches} THEN sign({reading} - CAST({bound} AS numeric)) END"


def teach_sqlite(connection: sqlite3.Connection) -> None:
    connection.create_function("compare_spelled", 3, compare_spelled, deterministic=True)
