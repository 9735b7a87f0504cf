"""Holds checked observations on disk, and works out which of them the log lacks.

The log is the only record of earlier imports, so any machine can continue or repeat one.

An earlier release read some rows less well. It missed a contact's email, say, and so named the
entity otherwise. `reread` gives a logged row as it is read now. A staged row that equals it is no
news: it stays on the entity that it made, and only the values that were missed are written.
"""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
    CREATE TABLE rewritten (number INTEGER PRIMARY KEY, entity_id, body);
    CREATE TABLE dropped (place PRIMARY KEY) WITHOUT ROWID;
"""
# One source's observations of one entity, or of its links to another: logged, and then staged.
_SIDE_BY_SIDE = """
    SELECT entity_id, to_entity_id, source_name, 0, position, body FROM logged
    UNION ALL SELECT entity_id, to_entity_id, source_name, 1, rowid, body FROM staged
    ORDER BY 1, 2, 3, 4, 5
"""
_SHARING_AN_ENTITY = """
    SELECT entity_id, source_name, place, body FROM staged WHERE (entity_id, source_name) IN (
        SELECT entity_id, source_name FROM staged GROUP BY 1, 2 HAVING count(*) > 1
    ) ORDER BY 1, 2, rowid
"""


class Staged(NamedTuple):
    place: str
    entity_id: str
    observation: Observation


class Backlog:
    def __init__(self, reread: Callable[[Observation], Observation], *, by_source: bool) -> None:
        self._reread = reread
        self._by_source = by_source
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
                    observation.source.name if self._by_source else "",
                    observation.source.source_id,
                    observation.entity_type,
                    observation.SerializeToString(),
                )
                for place, entity_id, observation in checked
            ),
        )

    def drop(self, places: Iterable[str]) -> None:
        self._database.executemany("INSERT OR IGNORE INTO dropped VALUES (?)", zip(places))
        self._database.execute("DELETE FROM staged WHERE place IN dropped")

    def drop_erased(self, entity_ids: Iterable[str], places: Iterable[str]) -> tuple[int, set[str]]:
        """Returns how many observations went, and the sources that they cited."""
        execute = self._database.execute
        self._database.executemany("INSERT OR IGNORE INTO dropped VALUES (?)", zip(places))
        self._database.executemany("INSERT OR IGNORE INTO erased VALUES (?)", zip(entity_ids))
        rows = "FROM staged WHERE entity_id IN erased OR to_entity_id IN erased OR place IN dropped"
        source_ids = {source_id for (source_id,) in execute(f"SELECT DISTINCT source_id {rows}")}
        return execute(f"DELETE {rows}").rowcount, source_ids

    def add_logged(self, entries: Iterable[LogEntry]) -> None:
        self._database.executemany(
            "INSERT INTO logged VALUES (?, ?, ?, ?, ?)",
            (
                (
                    entry.provenance.position,
                    entry.entity_id,
                    _far_end(entry.observation),
                    entry.observation.source.name if self._by_source else "",
                    entry.observation.SerializeToString(),
                )
                for entry in entries
            ),
        )

    def reread_otherwise(self) -> Iterator[tuple[str, Observation]]:
        """For each entity, the last logged row that is now read otherwise, as it is now read."""
        query = "SELECT entity_id, body FROM logged ORDER BY entity_id, position DESC"
        for entity_id, group in groupby(self._database.execute(query), itemgetter(0)):
            for logged in (_content(body) for _, body in group):
                if not logged.entity_id and (now := self._reread(logged)) is not logged:
                    yield entity_id, now
                    break

    def keep_on_entities(self, made: Mapping[str, Sequence[tuple[str, Observation]]]) -> None:
        """By the ID that rows now resolve to: the entities that they made, each with its row."""
        execute = self._database.execute
        query = "SELECT rowid, entity_id, body FROM staged WHERE entity_id NOT IN"
        for number, entity_id, body in execute(f"{query} (SELECT entity_id FROM logged)"):
            if entity_id in made:
                row = Observation.FromString(body)
                alike = [(_values_shared(row, earlier), own) for own, earlier in made[entity_id]]
                self._rewrite(number, max(alike)[1], row)
        self._apply_rewrites()

    def disagreements(self) -> Iterator[tuple[str, str, list[str]]]:
        """A type and a field, and the places that give one entity different values for it."""
        for _, group in groupby(self._database.execute(_SHARING_AN_ENTITY), itemgetter(0, 1)):
            first_values: dict[str, Value] = {}
            places: dict[str, list[str]] = {}
            differing = set()
            for *_, place, body in group:
                observation = Observation.FromString(body)
                for name, value in _undated(observation).items():
                    places.setdefault(name, []).append(place)
                    if first_values.setdefault(name, value) != value:
                        differing.add(name)
            for name in sorted(differing):
                yield observation.entity_type, name, places[name]

    def drop_logged(self) -> None:
        execute = self._database.execute
        if execute("SELECT 1 FROM logged LIMIT 1").fetchone():
            self._database.executemany("INSERT INTO unwanted VALUES (?)", zip(self._unwanted()))
            execute("DELETE FROM staged WHERE rowid IN unwanted")
            self._apply_rewrites()

    def _unwanted(self) -> Iterator[int]:
        for key, group in groupby(self._database.execute(_SIDE_BY_SIDE), itemgetter(0, 1, 2)):
            logged, staged, numbers = [], [], []
            for *_, is_staged, number, body in group:
                if is_staged:
                    numbers.append(number)
                    staged.append(body)
                else:
                    logged.append(body)
            if not (logged and staged):
                continue
            before, now = list(map(_content, logged)), list(map(_content, staged))
            wanted, missed = _compared(before, now, self._reread)
            for at, number in enumerate(numbers):
                if at in missed:
                    row = Observation.FromString(staged[at])
                    for name in row.facts.fields.keys() - missed[at]:
                        del row.facts.fields[name]
                    self._rewrite(number, key[0], row)
                elif at not in wanted:
                    yield number

    def _rewrite(self, number: int, entity_id: str, row: Observation) -> None:
        row.entity_id = entity_id
        values = [number, entity_id, row.SerializeToString()]
        self._database.execute("INSERT INTO rewritten VALUES (?, ?, ?)", values)

    def _apply_rewrites(self) -> None:
        self._database.execute(
            "UPDATE staged SET entity_id = new.entity_id, body = new.body"
            " FROM rewritten AS new WHERE staged.rowid = new.number"
        )
        self._database.execute("DELETE FROM rewritten")

    def _select(self, clauses: str, *parameters: str) -> Iterator[Staged]:
        query = f"SELECT place, entity_id, body FROM staged {clauses}"
        for place, entity_id, body in self._database.execute(query, parameters):
            yield Staged(place, entity_id, Observation.FromString(body))


def _compared(
    logged: Sequence[Observation],
    staged: Sequence[Observation],
    reread: Callable[[Observation], Observation],
) -> tuple[set[int], dict[int, set[str]]]:
    """By index: those to write whole, and the fields that an earlier reading of others missed."""
    if logged == staged:
        return set(), {}
    by_row = {_row(each): each for each in staged if each.HasField("facts")}
    as_now = [by_row.get(_row(reread(each)), each) for each in logged]
    wanted, missed = news(as_now, staged), dict[int, set[str]]()
    values = {name: value for earlier in logged for name, value in _undated(earlier).items()}
    claims = {
        n: (at, value) for at, each in enumerate(staged) for n, value in _undated(each).items()
    }
    for name, (at, value) in claims.items():
        if at not in wanted and values.get(name) != value:
            missed.setdefault(at, set()).add(name)
    return wanted, missed


def _row(observation: Observation) -> bytes:
    """What it says, whatever names its entity, and whatever ends the lines of its cells."""
    row = Observation()
    row.CopyFrom(observation)
    row.ClearField("entity")
    for value in row.facts.fields.values():
        if "\r" in value.text:
            value.text = value.text.replace("\r\n", "\n").replace("\r", "\n")
    return _encoded(row)


def _values_shared(one: Observation, other: Observation) -> int:
    theirs = other.facts.fields
    return sum(name in theirs and theirs[name] == value for name, value in one.facts.fields.items())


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
