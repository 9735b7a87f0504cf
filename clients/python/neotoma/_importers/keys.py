"""The keys that an import makes for rows. Entities' IDs derive from them, so they never change."""

import json
import sqlite3
from collections.abc import Iterable, Mapping
from hashlib import sha256
from unicodedata import normalize


def joined_key(parts: Mapping[str, str]) -> str:
    """Of cells by heading, in the headings' order: `eu|7`. One cell is its own key."""
    if len(parts) == 1:
        return next(iter(parts.values()))
    cells = [parts[heading].replace("\\", r"\\").replace("|", r"\|") for heading in sorted(parts)]
    return "|".join(cells) if any(cells) else ""


class RowKeys:
    """A key is the hash of a row's cells, and which of the file's equal rows it is.

    So equal rows stay apart, and a row has the same key in any export that holds it.
    """

    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # A temporary file, since a table has no bound.
        self._database.execute("CREATE TABLE seen (digest PRIMARY KEY, times) WITHOUT ROWID")

    def close(self) -> None:
        self._database.close()

    def next(self, cells_by_heading: Iterable[tuple[str, str]]) -> str:
        cells = [(heading, normalize("NFC", cell)) for heading, cell in cells_by_heading]
        digest = sha256(json.dumps(sorted(cells)).encode()).hexdigest()[:32]
        [(times,)] = self._database.execute(
            "INSERT INTO seen VALUES (?, 1)"
            " ON CONFLICT DO UPDATE SET times = times + 1 RETURNING times",
            [digest],
        )
        return f"row-{digest}-{times}"
