"""What search keeps beside the keyword segments: each index's progress, and the embeddings.

These rows are written after the log, in transactions of their own. An index's row of progress is
also its lock. An indexer reads and computes without one, and then stores its work only if the
row's revision is still the one it began with. Another indexer, an erasure and a rebuild all change
that, so work that they have outdated is never stored.

Each embedding has length 1, so nearness is a dot product.
"""

import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import (
    ColumnElement,
    Connection,
    LargeBinary,
    bindparam,
    delete,
    func,
    insert,
    select,
    text,
    update,
)
from sqlalchemy.exc import DBAPIError

from neotoma_server.core.names import is_entity_type, is_space, type_of
from neotoma_server.store import log, segments
from neotoma_server.store.bounded import chunks, in_keyset_order
from neotoma_server.store.database import Database
from neotoma_server.store.row_changes import RowChanges
from neotoma_server.store.segments import digests_of
from neotoma_server.store.statements import Lookup
from neotoma_server.store.tables import search_progress, search_vectors

_OF_SPACE = Lookup(select(search_progress).where(search_progress.c.space == bindparam("space")))

Vectors = NDArray[np.float32]
# How the name of a keyword index begins. The rest says how its terms were made.
WORDS = "words"

_ROWS_PER_QUERY = 4000
_FLOAT = np.dtype("<f4")
# What `array_send` gives: a header, and then each element's length and value.
_ARRAY_HEADER_WORDS = 5
_columns = search_vectors.c

# Fewer are searched exactly in a few milliseconds.
MIN_GRAPH_VECTORS = 2000
_MAX_GRAPH_DIMENSIONS = 2000
# The bounds of `hnsw.ef_search`, which is also the most rows that a graph gives.
_MIN_BREADTH, _MAX_BREADTH = 100, 1000
_VERSION = (
    "SELECT string_to_array(extversion, '.')::int[] >= '{0,5}' FROM pg_extension"
    " WHERE extname = 'vector' AND to_regtype('vector') IS NOT NULL"
)
_IS_VALID = text("SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass(:name)")


class Scored(NamedTuple):
    entity_id: str
    score: float


def by_type(entity_ids: Iterable[str]) -> dict[str, list[str]]:
    grouped = defaultdict(list)
    for entity_id in entity_ids:
        grouped[type_of(entity_id)].append(entity_id)
    return grouped


def best_first(found: Iterable[Scored]) -> list[Scored]:
    return sorted(found, key=lambda hit: (-hit.score, type_of(hit.entity_id), hit.entity_id))


class Progress(NamedTuple):
    """As a tuple, its row."""

    space: str
    index_name: str
    revision: int
    # Everything up to here is in the index.
    position: int = 0
    # If it is further, the entities that changed on the way there are done up to this ID.
    goal: int = 0
    done_to: str = ""


def progress_of(connection: Connection, space: str) -> dict[str, Progress]:
    return {row[1]: Progress(*row) for row in _OF_SPACE.rows(connection, space)}


def begin_index(connection: Connection, space: str, index_name: str) -> None:
    """A space has one keyword index, so one of another name gives way."""
    # An erasure or a rebuild that is under way could not see the new row, and holds this lock.
    log.lock_head(connection, space)
    if index_name not in progress_of(connection, space):
        if index_name.startswith(WORDS):
            is_of_words = search_progress.c.index_name.startswith(WORDS)
            connection.execute(delete(search_progress).filter_by(space=space).where(is_of_words))
            segments.drop_all(connection, space)
        row = Progress(space, index_name, _new_revision())
        connection.execute(insert(search_progress).values(row._asdict()))


def advance_index(connection: Connection, progress: Progress) -> bool:
    """Store it, unless its revision is outdated or is about to be. Locks the row if it does."""
    key = {"space": progress.space, "index_name": progress.index_name}
    unchanged = select(search_progress.c.space).filter_by(**key, revision=progress.revision)
    if not connection.execute(unchanged.with_for_update(skip_locked=True)).first():
        return False
    values = progress._replace(revision=_new_revision())._asdict()
    connection.execute(update(search_progress).filter_by(**key).values(values))
    return True


def _outdate_indexes(connection: Connection, space: str) -> None:
    """Waits for any indexer that is storing its work, and turns away those that have yet to."""
    query = update(search_progress).filter_by(space=space)
    connection.execute(query.values(revision=_new_revision()))


def _new_revision() -> int:
    return secrets.randbits(63)


def forget(
    database: Database, connection: Connection, space: str, entity_ids: Collection[str]
) -> None:
    """Takes erased entities out of every index, in the erasure's own transaction.

    Their earlier versions go too. The indexer puts back whatever is left of each entity.
    """
    _outdate_indexes(connection, space)
    remove_vectors(connection, space, entity_ids)
    digests = {name: digests_of(ids) for name, ids in by_type(entity_ids).items()}
    for segment in segments.of_types(connection, space, digests):
        erased, changes = segment.roster.mask_of(digests[segment.entity_type]), RowChanges()
        segments.purge(changes, connection, segment, erased)
        if changes:
            database.apply(connection, changes)


def add_vectors(
    connection: Connection, space: str, model: str, vectors: Mapping[str, Vectors]
) -> None:
    """By entity, one for each of its passages."""
    as_array = connection.dialect.name == "postgresql"
    rows = [
        {
            "space": space,
            "entity_type": type_of(entity_id),
            "entity_id": entity_id,
            "model": model,
            "passage": passage,
            "embedding": vector.tolist() if as_array else vector.astype(_FLOAT).tobytes(),
        }
        for entity_id, passages in vectors.items()
        for passage, vector in enumerate(passages)
    ]
    if rows:
        connection.execute(insert(search_vectors), rows)


def remove_vectors(
    connection: Connection, space: str, entity_ids: Iterable[str], model: str | None = None
) -> None:
    """Of one model, or of all."""
    query = delete(search_vectors).filter_by(space=space, **({"model": model} if model else {}))
    for entity_type, ids in by_type(entity_ids).items():
        for chunk in chunks(ids):
            of_type = query.filter_by(entity_type=entity_type)
            connection.execute(of_type.where(_columns.entity_id.in_(chunk)))


def nearest(
    connection: Connection,
    space: str,
    model: str,
    entity_type: str,
    query: Vectors,
    limit: int,
    among: Collection[str] | None = None,
) -> list[Scored]:
    """An entity scores as its nearest passage does."""
    conditions = [
        _columns.space == space,
        _columns.entity_type == entity_type,
        _columns.model == model,
    ]
    parts = [[]] if among is None else [[_columns.entity_id.in_(ids)] for ids in chunks(among)]
    best: list[Scored] = []
    for part in parts:
        for entity_ids, vectors in _batches(connection, [*conditions, *part]):
            # Unlike a matrix product, this gives a row the same sum wherever it is in the batch.
            scores = np.einsum("ij,j->i", vectors, query).tolist()
            floor = best[-1].score if len(best) == limit else -np.inf
            found = (Scored(*pair) for pair in zip(entity_ids, scores, strict=True))
            best = _distinct([*best, *(hit for hit in found if hit.score >= floor)])[:limit]
    return best


def _distinct(passages: Iterable[Scored]) -> list[Scored]:
    """Each entity's best, best first."""
    best: dict[str, Scored] = {}
    for hit in best_first(passages):
        best.setdefault(hit.entity_id, hit)
    return list(best.values())


def _batches(
    connection: Connection, conditions: list[ColumnElement[bool]]
) -> Iterator[tuple[list[str], Vectors]]:
    is_array = connection.dialect.name == "postgresql"
    raw = func.array_send(_columns.embedding, type_=LargeBinary) if is_array else _columns.embedding
    key = _columns.entity_id, _columns.model, _columns.passage
    query = select(*key, raw).where(*conditions).limit(_ROWS_PER_QUERY)
    after: Any = None
    while rows := connection.execute(in_keyset_order(query, key, after)).all():
        data = b"".join(row[-1] for row in rows)
        matrix = np.frombuffer(data, ">f4" if is_array else _FLOAT).reshape(len(rows), -1)
        values = matrix[:, _ARRAY_HEADER_WORDS + 1 :: 2] if is_array else matrix
        yield [row[0] for row in rows], np.ascontiguousarray(values, np.float32)
        if len(rows) < _ROWS_PER_QUERY:
            return
        after = rows[-1][:-1]


class Graphs:
    """Nearest neighbours by pgvector, where Postgres has that extension.

    The embeddings are plain arrays, so the tables are the same with it and without. A type with
    many gets an HNSW graph of its own, as a partial index: one for the whole table would let other
    spaces and types decide which of a caller's entities are found.
    """

    def __init__(self, database: Database, model: str, dimensions: int) -> None:
        self._database = database
        self._model = model
        self._vector = f"(embedding::vector({dimensions}))"
        self._grown: dict[str, set[str]] = defaultdict(set)

    def nearest(
        self,
        connection: Connection,
        space: str,
        entity_type: str,
        query: Vectors,
        limit: int,
        among: Collection[str] | None,
    ) -> list[Scored]:
        distance = f"{self._vector} <#> CAST(:query AS vector)"
        rows = f"FROM search_vectors WHERE {self._condition(space, entity_type)}"
        parameters = {"query": str(query.tolist()), "limit": limit, "ids": list(among or ())}
        if among is None and (breadth := max(2 * limit, _MIN_BREADTH)) <= _MAX_BREADTH:
            connection.exec_driver_sql(f"SET LOCAL hnsw.ef_search = {breadth}")
            closest = f"SELECT entity_id, -({distance}) {rows} ORDER BY {distance} LIMIT {breadth}"
            passages = [Scored(*row) for row in connection.execute(text(closest), parameters)]
            # It gives fewer if it meets removed rows, or many passages of a few entities.
            if len(found := _distinct(passages)) >= limit:
                return found[:limit]
        rows += "" if among is None else " AND entity_id = ANY(:ids)"
        exact = f"SELECT entity_id, -min({distance}) {rows} GROUP BY 1 ORDER BY 2 DESC, 1"
        found_rows = connection.execute(text(f"{exact} LIMIT :limit"), parameters)
        return [Scored(*row) for row in found_rows]

    def note_growth(self, space: str, entity_types: Iterable[str]) -> None:
        self._grown[space].update(entity_types)

    def build_one(self, space: str) -> bool:
        """Give a graph to a type that has come to need one. False if there is none to look at."""
        if not self._grown[space]:
            return False
        condition = self._condition(space, self._grown[space].pop())
        name = f"search_graph_{sha256(condition.encode()).hexdigest()[:32]}"
        with self._database.writing() as connection:
            last = f"SELECT 1 FROM search_vectors WHERE {condition} OFFSET {MIN_GRAPH_VECTORS - 1}"
            if connection.scalar(_IS_VALID, {"name": name}) is None and (
                connection.scalar(text(f"{last} LIMIT 1"))
            ):
                # Only indexers and erasures wait for this, and the graph is still small.
                connection.exec_driver_sql(
                    f"CREATE INDEX IF NOT EXISTS {name} ON search_vectors"
                    f" USING hnsw ({self._vector} vector_ip_ops) WHERE {condition}"
                )
                # ANALYZE would copy vectors to where no erasure reaches.
                connection.exec_driver_sql(f"ALTER INDEX {name} ALTER COLUMN 1 SET STATISTICS 0")
                connection.commit()
        return True

    def _condition(self, space: str, entity_type: str) -> str:
        """Literals, since only they let the planner choose a partial index."""
        assert is_space(space) and is_entity_type(entity_type) and self._model.isalnum()
        return f"space = '{space}' AND entity_type = '{entity_type}' AND model = '{self._model}'"


def graphs_if_available(database: Database, model: str, dimensions: int) -> Graphs | None:
    if database.engine.dialect.name != "postgresql" or dimensions > _MAX_GRAPH_DIMENSIONS:
        return None
    # It fails if the extension is not on the machine, or if the role may not add it.
    with suppress(DBAPIError), database.migrating() as connection:
        connection.exec_driver_sql("CREATE EXTENSION IF NOT EXISTS vector")
        connection.commit()
    with database.reading() as connection:
        has_hnsw = connection.exec_driver_sql(_VERSION).scalar()
    return Graphs(database, model, dimensions) if has_hnsw else None
