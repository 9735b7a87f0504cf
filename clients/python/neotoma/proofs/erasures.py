"""Holds a log to the rule of erasure: what an erasure reaches is blank, and nothing else is.

An erasure reaches the facts, corrections and links, from or to its entity, that were accepted up to
its own receipt's time. It comes after them in the log, so the verdict must wait for the end. Until
then their IDs wait in a temporary database, which keeps memory flat.
"""

import sqlite3
from collections.abc import Iterable
from typing import Any

from neotoma.errors import NeotomaError
from neotoma.proofs.damage import Unsound

ERASABLE_STATEMENTS = frozenset({"facts", "correction", "link"})

# The position, both ends, when it was accepted, and whether it is blank.
Erasable = tuple[int, str, str, int, bool]

_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE erasables (position INTEGER PRIMARY KEY, near, far, accepted_at_us, is_blank);
    CREATE TABLE erasures (erased_id TEXT, until_us, PRIMARY KEY (erased_id, until_us));
"""
_FIRST_BREACH = """
    SELECT position, is_blank FROM erasables
    WHERE is_blank != EXISTS (
        SELECT 1 FROM erasures WHERE erased_id IN (near, far) AND until_us >= accepted_at_us
    )
    ORDER BY position LIMIT 1
"""


class ErasureLedger:
    def __init__(self) -> None:
        # An AsyncClient calls from one thread after another.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_TABLES)

    def close(self) -> None:
        self._database.close()

    def add_erasables(self, erasables: Iterable[Erasable]) -> None:
        self._add("INSERT INTO erasables VALUES (?, ?, ?, ?, ?)", erasables)

    def add_erasure(self, erased_id: str, accepted_at_us: int) -> None:
        """The ID is an entity's or a source's."""
        self._add("INSERT OR IGNORE INTO erasures VALUES (?, ?)", [(erased_id, accepted_at_us)])

    def has_erasure_of(self, erased_id: str) -> bool:
        found = self._database.execute("SELECT 1 FROM erasures WHERE erased_id = ?", [erased_id])
        return found.fetchone() is not None

    def check(self) -> None:
        if breach := self._database.execute(_FIRST_BREACH).fetchone():
            position, is_blank = breach
            problem = "is blank, and nothing erased it" if is_blank else "was erased, and is back"
            raise Unsound(f"An observation {problem}.", position=position)

    def _add(self, statement: str, rows: Iterable[tuple[Any, ...]]) -> None:
        try:
            self._database.executemany(statement, rows)
        except sqlite3.OperationalError as error:
            message = f"Cannot write a temporary file: {error}. TMPDIR says where it goes."
            raise NeotomaError("RESOURCE_EXHAUSTED", "TEMPORARY_FILE", message) from None
