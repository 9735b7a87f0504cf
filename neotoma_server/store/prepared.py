"""Reads that are built once, with named parameters, and run on the driver's own cursor.

Building a query and sending it through SQLAlchemy takes several times what a probe of an index
does, and one recall makes dozens of those. Values come back as the driver gives them.
"""

import json
from collections.abc import Sequence
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Dialect, SelectBase, Text, bindparam
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from neotoma_server.store.statements import Row, for_the_driver, run

T = TypeVar("T")


class Prepared:
    def __init__(self, query: SelectBase) -> None:
        self._query = query
        # By engine: the text, its parameters' names in order, and the values that it came with.
        self._compiled: dict[str, tuple[str, Sequence[str], dict[str, object]]] = {}

    def rows(self, connection: Connection, **parameters: object) -> list[Row]:
        engine = connection.dialect.name
        if engine not in self._compiled:
            self._compiled[engine] = self._compile(connection.dialect)
        statement, names, own = self._compiled[engine]
        values = map((own | parameters).__getitem__, names)
        sent = [json.dumps(each) if isinstance(each, list) else each for each in values]
        return run(connection, statement, sent)

    def _compile(self, dialect: Dialect) -> tuple[str, Sequence[str], dict[str, object]]:
        result = for_the_driver(self._query, dialect)
        own = {name: each.value for each, name in result.bind_names.items() if not each.required}
        return str(result), result.positiontup or (), own


class Among(ColumnElement[bool]):
    """Whether a column's text is in a parameter that is a list, of any length."""

    inherit_cache = False

    def __init__(self, column: ColumnElement[str], parameter: str) -> None:
        self.operands = column, bindparam(parameter, type_=Text)


@compiles(Among)
def _in_json(element: Among, compiler: SQLCompiler, **options: Any) -> str:
    column, texts = (compiler.process(each, **options) for each in element.operands)
    if compiler.dialect.name == "sqlite":
        return f"{column} IN (SELECT value FROM json_each({texts}))"
    return f"{column} = ANY (ARRAY(SELECT json_array_elements_text({texts}::json)))"


class Inlined(ColumnElement[T]):
    """An expression whose values, which must be the program's own, are written into the text."""

    inherit_cache = False

    def __init__(self, expression: ColumnElement[T]) -> None:
        self.inner = expression


@compiles(Inlined)
def _written_out(element: Inlined[Any], compiler: SQLCompiler, **options: Any) -> str:
    return f"({compiler.process(element.inner, **options | {'literal_binds': True})})"
