"""Stored embeddings, and the exact search through them. Each has length 1."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, LargeBinary, delete, func, insert, select

from neotoma_server.core.names import type_of
from neotoma_server.core.search.ranking import Scored, best_first, by_type
from neotoma_server.store.bounded import chunks, in_keyset_order
from neotoma_server.store.tables import search_vectors

Vectors = NDArray[np.float32]

_ROWS_PER_QUERY = 4000
_FLOAT = np.dtype("<f4")
# What `array_send` gives: a header, and then each element's length and value.
_ARRAY_HEADER_WORDS = 5
_columns = search_vectors.c


def add(connection: Connection, space: str, model: str, vectors: Mapping[str, Vectors]) -> None:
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


def remove(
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
            best = distinct([*best, *(hit for hit in found if hit.score >= floor)])[:limit]
    return best


def distinct(passages: Iterable[Scored]) -> list[Scored]:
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
