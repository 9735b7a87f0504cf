"""How far each index of a space has come.

Its row is also its lock. An indexer reads and computes without one, and then stores its work only
if the row's revision is still the one it began with. Another indexer, an erasure and a rebuild all
change that, so work that they have outdated is never stored.
"""

import secrets
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, insert, select, update

from neotoma_server.store import log
from neotoma_server.store.statements import Lookup
from neotoma_server.store.tables import search_progress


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


_OF_SPACE = Lookup(select(search_progress).where(search_progress.c.space == bindparam("space")))


def of_space(connection: Connection, space: str) -> dict[str, Progress]:
    return {row[1]: Progress(*row) for row in _OF_SPACE.rows(connection, space)}


def begin(connection: Connection, space: str, index_name: str) -> None:
    # An erasure or a rebuild that is under way could not see the new row, and holds this lock.
    log.lock_head(connection, space)
    if index_name not in of_space(connection, space):
        row = Progress(space, index_name, _new_revision())
        connection.execute(insert(search_progress).values(row._asdict()))


def advance(connection: Connection, progress: Progress) -> bool:
    """Store it, unless its revision is outdated or is about to be. Locks the row if it does."""
    key = {"space": progress.space, "index_name": progress.index_name}
    unchanged = select(search_progress.c.space).filter_by(**key, revision=progress.revision)
    if not connection.execute(unchanged.with_for_update(skip_locked=True)).first():
        return False
    values = progress._replace(revision=_new_revision())._asdict()
    connection.execute(update(search_progress).filter_by(**key).values(values))
    return True


def outdate_all(connection: Connection, space: str) -> None:
    """Waits for any indexer that is storing its work, and turns away those that have yet to."""
    query = update(search_progress).filter_by(space=space)
    connection.execute(query.values(revision=_new_revision()))


def _new_revision() -> int:
    return secrets.randbits(63)
