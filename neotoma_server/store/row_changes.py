"""Rows waiting to be written together."""

from collections import defaultdict
from dataclasses import dataclass, field

from sqlalchemy import Table

Rows = dict[Table, list[tuple[object, ...]]]


@dataclass
class RowChanges:
    """Rows are tuples in column order; deletions are primary keys. No key may appear twice."""

    inserts: Rows = field(default_factory=lambda: defaultdict(list))
    upserts: Rows = field(default_factory=lambda: defaultdict(list))
    deletions: Rows = field(default_factory=lambda: defaultdict(list))

    def __bool__(self) -> bool:
        return bool(self.inserts or self.upserts or self.deletions)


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
    return f"ON CONFLICT ({key_list(table)}) DO UPDATE SET {assignments}"
