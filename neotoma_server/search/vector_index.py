"""The semantic index: an embedding for each passage of each entity."""

from collections.abc import Collection
from itertools import islice

from sqlalchemy import Connection

from neotoma_server.core.search.documents import KEYS, Document, passages_of
from neotoma_server.core.search.ranking import Scored, best_first, by_type
from neotoma_server.search.index import Documents, Index, Storing
from neotoma_server.search.model import Model
from neotoma_server.store import entities
from neotoma_server.store.database import Database
from neotoma_server.store.search import pgvector, vectors
from neotoma_server.store.search.vectors import Vectors

# About as much English as the model takes at once.
_PASSAGE_CHARACTERS = 900
_MAX_PASSAGES = 32


class VectorIndex(Index):
    entities_per_step = 64
    characters_per_step = 20_000

    def __init__(self, database: Database, model: Model) -> None:
        super().__init__(database, f"vectors {model.fingerprint}")
        self.model = model
        self.graphs = pgvector.graphs_if_available(database, model.fingerprint, model.dimensions)

    def prepare(self, space: str, documents: Documents) -> Storing:
        passages = {entity_id: _passages(each or {}) for entity_id, each in documents.items()}
        rows = self.model.embed([text for texts in passages.values() for text in texts])
        by_entity = {}
        for entity_id, texts in passages.items():
            by_entity[entity_id], rows = rows[: len(texts)], rows[len(texts) :]

        def store(connection: Connection) -> None:
            vectors.remove(connection, space, documents, self.model.fingerprint)
            vectors.add(connection, space, self.model.fingerprint, by_entity)

        if self.graphs:
            self.graphs.note_growth(space, by_type(documents))
        return store

    def tidy(self, space: str) -> bool:
        return bool(self.graphs and self.graphs.build_one(space))

    def nearest(
        self,
        connection: Connection,
        space: str,
        types: Collection[str] | None,
        query: Vectors,
        limit: int,
        among: Collection[str] | None = None,
    ) -> list[Scored]:
        """Each type is searched apart, so that none affects what is found of another."""
        found: list[Scored] = []
        allowed = None if among is None else by_type(among)
        for entity_type in entities.entity_types(connection, space) if types is None else types:
            ids = None if allowed is None else allowed.get(entity_type, [])
            if self.graphs:
                found += self.graphs.nearest(connection, space, entity_type, query, limit, ids)
            else:
                model = self.model.fingerprint
                found += vectors.nearest(connection, space, model, entity_type, query, limit, ids)
        return best_first(found)[:limit]


def _passages(document: Document) -> list[str]:
    """Keys are left out, since they seldom mean anything."""
    text = "\n".join(f"{field}: {text}" for field, text in document.items() if field != KEYS)
    spans = islice(passages_of(text, _PASSAGE_CHARACTERS), _MAX_PASSAGES)
    return [text[start:end] for start, end in spans if text]
