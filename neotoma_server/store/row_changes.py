"""Rows waiting to be written together."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import IO, Any

import msgspec
from sqlalchemy import Table

from neotoma_server.store.tables import metadata

Rows = dict[Table, list[tuple[object, ...]]]


class Action(Enum):
    DELETE = auto()
    INSERT = auto()
    UPSERT = auto()


@dataclass
class RowChanges:
    """Rows are tuples in column order; deletions are primary keys. No key may appear twice."""

    inserts: Rows = field(default_factory=lambda: defaultdict(list))
    upserts: Rows = field(default_factory=lambda: defaultdict(list))
    deletions: Rows = field(default_factory=lambda: defaultdict(list))

    def by_action(self) -> list[tuple[Action, Rows]]:
        """In the order in which to write them."""
        return [
            (Action.DELETE, self.deletions),
            (Action.INSERT, self.inserts),
            (Action.UPSERT, self.upserts),
        ]

    def __bool__(self) -> bool:
        return bool(self.inserts or self.upserts or self.deletions)


class Spool:
    """Keeps changes on disk until they can be written."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._sizes: list[int] = []

    def add(self, changes: RowChanges) -> None:
        by_name = [
            {str(table.name): rows for table, rows in by_table.items()}
            for by_table in (changes.inserts, changes.upserts, changes.deletions)
        ]
        if changes:
            self._sizes.append(self._file.write(msgspec.msgpack.encode(by_name)))

    def __iter__(self) -> Iterator[RowChanges]:
        self._file.seek(0)
        for size in self._sizes:
            by_name = msgspec.msgpack.decode(
                self._file.read(size), type=list[dict[str, list[tuple[Any, ...]]]]
            )
            yield RowChanges(
                *({metadata.tables[name]: rows for name, rows in part.items()} for part in by_name)
            )


def column_list(table: Table) -> str:
    return ", ".join(f'"{column.name}"' for column in table.columns)


def key_list(table: Table) -> str:
    return ", ".join(f'"{column.name}"' for column in table.primary_key)


def on_conflict_update(table: Table) -> str:
    assignments = ", ".join(
        f'"{column.name}" = excluded."{column.name}"'
        for column in table.columns
        if not column.primary_key
    )
    action = f"UPDATE SET {assignments}" if assignments else "NOTHING"
    return f"ON CONFLICT ({key_list(table)}) DO {action}"
