"""Holds checked observations on disk, and works out which of them the log lacks.

The log is the only record of earlier imports, so any machine can continue or repeat one.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from neotoma.v1.history_service_pb2 import LogEntry
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.value_pb2 import Value

_TABLES = """
    CREATE TABLE staged (
        place, entity_id, to_entity_id, source_name, source_id, entity_type, body
    );
    CREATE TABLE logged (position, entity_id, to_entity_id, source_name, body);
    CREATE TABLE erased (entity_id PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE unwanted (number INTEGER PRIMARY KEY);
"""
# One source's observations of one entity, or of its links to another: logged, and then staged.
_SIDE_BY_SIDE = """
    SELECT entity_id, to_entity_id, source_name, 0, position, body FROM logged
    UNION ALL SELECT entity_id, to_entity_id, source_name, 1, rowid, body FROM staged
    ORDER BY 1, 2, 3, 4, 5
"""


class Staged(NamedTuple):
    place: str
    entity_id: str
    observation: Observation


class Backlog:
    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # A temporary file, which no crash leaves behind.
        self._database.executescript(f"PRAGMA journal_mode = OFF; {_TABLES}")

    def close(self) -> None:
        self._database.close()

    def __len__(self) -> int:
        count: int = self._database.execute("SELECT count(*) FROM staged").fetchone()[0]
        return count

    def __iter__(self) -> Iterator[Staged]:
        return self._select("ORDER BY rowid")

    def by_entity(self, entity_type: str) -> Iterator[Staged]:
        return self._select("WHERE entity_type = ? ORDER BY entity_id, rowid", entity_type)

    def distinct(self, column: str, most: int = -1) -> list[str]:
        query = f"SELECT DISTINCT {column} FROM staged LIMIT ?"
        return [value for (value,) in self._database.execute(query, [most])]

    def add(self, checked: Iterable[tuple[str, str, Observation]]) -> None:
        self._database.executemany(
            "INSERT INTO staged VALUES (?, ?, ?, ?, ?, ?, ?)",
            (
                (
                    place,
                    entity_id,
                    _far_end(observation),
                    observation.source.name,
                    observation.source.source_id,
                    observation.entity_type,
                    observation.SerializeToString(),
                )
                for place, entity_id, observation in checked
            ),
        )

    def drop_erased(self, entity_ids: Iterable[str]) -> tuple[int, set[str]]:
        """Returns how many observations went, and the sources that they cited."""
        execute = self._database.execute
        self._database.executemany("INSERT OR IGNORE INTO erased VALUES (?)", zip(entity_ids))
        rows = "FROM staged WHERE entity_id IN erased OR to_entity_id IN erased"
        source_ids = {source_id for (source_id,) in execute(f"SELECT DISTINCT source_id {rows}")}
        return execute(f"DELETE {rows}").rowcount, source_ids

    def drop_logged(self, entries: Iterable[LogEntry]) -> int:
        """Returns the last position among the entries, or 0."""
        execute, execute_many = self._database.execute, self._database.executemany
        execute_many(
            "INSERT INTO logged VALUES (?, ?, ?, ?, ?)",
            (
                (
                    entry.provenance.position,
                    entry.entity_id,
                    _far_end(entry.observation),
                    entry.observation.source.name,
                    entry.observation.SerializeToString(),
                )
                for entry in entries
            ),
        )
        last_position: int = execute("SELECT max(position) FROM logged").fetchone()[0] or 0
        if last_position:
            execute_many("INSERT INTO unwanted VALUES (?)", zip(self._numbers_logged()))
            execute("DELETE FROM staged WHERE rowid IN unwanted")
        return last_position

    def _numbers_logged(self) -> Iterator[int]:
        for _, group in groupby(self._database.execute(_SIDE_BY_SIDE), itemgetter(0, 1, 2)):
            logged, staged, numbers = [], [], []
            for *_, is_staged, number, body in group:
                if is_staged:
                    numbers.append(number)
                    staged.append(body)
                else:
                    logged.append(body)
            if logged and staged:
                wanted = news(list(map(_content, logged)), list(map(_content, staged)))
                yield from (number for at, number in enumerate(numbers) if at not in wanted)

    def _select(self, clauses: str, *parameters: str) -> Iterator[Staged]:
        query = f"SELECT place, entity_id, body FROM staged {clauses}"
        for place, entity_id, body in self._database.execute(query, parameters):
            yield Staged(place, entity_id, Observation.FromString(body))


def news(logged: Sequence[Observation], staged: Sequence[Observation]) -> set[int]:
    """The indexes of those to write: each that the log has fewer of, and each that has the file's
    last word on a field whose value would otherwise be another. So A, B and A again ends at A.
    """
    if logged == staged:
        return set()
    unmatched = Counter(map(_encoded, logged))
    values = {name: value for earlier in logged for name, value in _undated(earlier).items()}
    last_word = {name: at for at, each in enumerate(staged) for name in _undated(each)}
    wanted = set()
    for at, observation in enumerate(staged):
        claims, content = _undated(observation), _encoded(observation)
        unmatched[content] -= 1
        if unmatched[content] < 0 or any(
            last_word[name] == at and values.get(name) != value for name, value in claims.items()
        ):
            wanted.add(at)
            values |= claims
    return wanted


def _undated(observation: Observation) -> dict[str, Value]:
    """The claims that count from when they are written. A dated one gains nothing by a repeat."""
    return {} if observation.HasField("observed_at") else dict(observation.facts.fields)


def _content(body: bytes) -> Observation:
    """A row is the same row in another file, and at another place in it."""
    observation = Observation.FromString(body)
    observation.ClearField("salt")
    observation.ClearField("source")
    return observation


def _encoded(observation: Observation) -> bytes:
    return observation.SerializeToString(deterministic=True)


def _far_end(observation: Observation) -> str:
    if observation.HasField("facts"):
        return ""
    return (
        observation.link.to_entity_id
        or observation.unlink.to_entity_id
        or observation.merge.into_entity_id
    )
