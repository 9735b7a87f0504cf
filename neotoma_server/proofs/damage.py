"""How a check says what it has found."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from neotoma.v1.proof_service_pb2 import Damage
from neotoma_server.store import DatabaseFailure, is_outage


class Damaged(Exception):
    def __init__(
        self, message: str, *, position: int = 0, source_id: str = "", entity_id: str = ""
    ) -> None:
        super().__init__(message)
        self.damage = Damage(
            position=position, source_id=source_id, entity_id=entity_id, message=message
        )


@contextmanager
def unreadable_as(damaged: Callable[[str], Damaged]) -> Iterator[None]:
    """Damaged rows can make any reader raise anything, and SQLite lets any column hold any type.

    `damaged` is given a message. A database that does not answer is no damage.
    """
    try:
        yield
    except Damaged:
        raise
    except Exception as error:
        if isinstance(error, DatabaseFailure) and is_outage(error) and not _is_bad_text(error):
            raise
        # Only the kind of error, since its text could quote a value.
        raise damaged(f"What is stored cannot be read ({type(error).__name__}).") from error


def _is_bad_text(error: DatabaseFailure) -> bool:
    return str(error.orig).startswith("Could not decode to UTF-8")
