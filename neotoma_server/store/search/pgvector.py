"""Nearest neighbours by pgvector, where Postgres has that extension.

The embeddings are plain arrays, so the tables are the same with it and without. A type with many
gets an HNSW graph of its own, as a partial index: one for the whole table would let other spaces
and types decide which of a caller's entities are found.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from hashlib import sha256

from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError

from neotoma_server.core.names import is_entity_type, is_space
from neotoma_server.core.search.ranking import Scored
from neotoma_server.store.database import Database
from neotoma_server.store.search.vectors import Vectors, distinct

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


class Graphs:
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
            if len(found := distinct(passages)) >= limit:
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
