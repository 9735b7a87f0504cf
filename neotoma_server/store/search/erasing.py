"""Takes erased entities out of the search indexes, in the erasure's own transaction."""

from collections.abc import Collection

from sqlalchemy import Connection

from neotoma_server.core.search.ranking import by_type
from neotoma_server.core.search.segments import digests_of, purged
from neotoma_server.store.database import Database
from neotoma_server.store.row_changes import RowChanges
from neotoma_server.store.search import progress, segments, vectors


def forget(
    database: Database, connection: Connection, space: str, entity_ids: Collection[str]
) -> None:
    """Their earlier versions go too. The indexer puts back whatever is left of each entity."""
    progress.outdate_all(connection, space)
    vectors.remove(connection, space, entity_ids)
    digests = {name: digests_of(ids) for name, ids in by_type(entity_ids).items()}
    for segment in segments.of_types(connection, space, digests):
        erased, changes = segment.roster.mask_of(digests[segment.entity_type]), RowChanges()
        if erased.any() and segments.mark_dead(changes, segment, erased):
            for page_id, page in segments.pages(connection, space, segment.page_ids).items():
                if rest := purged(page, erased):
                    segments.replace_page(changes, space, page_id, rest)
        if changes:
            database.apply(connection, changes)
