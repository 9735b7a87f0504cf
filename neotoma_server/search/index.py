"""What the keyword and the vector index share: how one step takes them along the log.

A step reads entities as they are now, not as they were, so it is always safe to repeat. Its
transactions are short, and it computes between them: an open read would hold up the rewriting of
a SQLite file after an erasure, and an open write would hold up that engine's writers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar

from sqlalchemy import Connection

from neotoma_server.core.search.documents import Document
from neotoma_server.search.changes import backlog_of, document_for
from neotoma_server.store import entities, log
from neotoma_server.store.bounded import chunks
from neotoma_server.store.database import Database
from neotoma_server.store.search import progress
from neotoma_server.store.search.progress import Progress

_ENTITIES_PER_READ = 256

# By entity. None takes it out of the index.
Documents = Mapping[str, Document | None]
Storing = Callable[[Connection], None]


class Outdated(Exception):
    """Something else has changed the index meanwhile, or is doing so."""


class Index(ABC):
    entities_per_step: ClassVar[int]
    characters_per_step: ClassVar[int]

    def __init__(self, database: Database, name: str) -> None:
        self.database = database
        self.name = name

    @abstractmethod
    def prepare(self, space: str, documents: Documents) -> Storing:
        """Do all the work that needs no lock."""

    @abstractmethod
    def tidy(self, space: str) -> bool:
        """Do one piece of upkeep. False if there was none to do."""

    def step(self, space: str) -> tuple[int, bool]:
        """Returns the position that the index has reached, and whether the log ended there."""
        with self.database.reading() as connection:
            end = log.read_head(connection, space).position
            before = progress.of_space(connection, space).get(self.name)
            if (before.position if before else 0) >= end:
                return end, True
            backlog = before and backlog_of(connection, before, self.entities_per_step)
        if not (before and backlog):
            with self.database.writing() as connection:
                progress.begin(connection, space, self.name)
                connection.commit()
            return 0, False
        if backlog.goal == before.position:
            raise LookupError("The log has grown, but its events are missing.")

        documents = self._read(space, backlog.entity_ids)
        after = before._replace(position=backlog.goal, goal=backlog.goal, done_to="")
        if not backlog.is_whole or len(documents) < len(backlog.entity_ids):
            after = after._replace(position=before.position, done_to=max(documents))
        self.commit(after, self.prepare(space, documents))
        return after.position, after.position >= end

    def commit(self, after: Progress, store: Storing) -> None:
        with self.database.writing() as connection:
            if not progress.advance(connection, after):
                raise Outdated
            store(connection)
            connection.commit()

    def _read(self, space: str, entity_ids: list[str]) -> Documents:
        """As many of the first as a step has room for."""
        documents: dict[str, Document | None] = {}
        room = self.characters_per_step
        for chunk in chunks(entity_ids, _ENTITIES_PER_READ):
            with self.database.reading() as connection:
                found = entities.by_ids(connection, space, chunk)
                for entity_id in chunk:
                    document = document_for(connection, space, found.get(entity_id))
                    documents[entity_id] = document
                    if document and (room := room - sum(map(len, document.values()))) <= 0:
                        return documents
        return documents
