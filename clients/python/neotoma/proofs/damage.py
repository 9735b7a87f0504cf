"""What a check finds."""

from collections.abc import Iterator
from contextlib import contextmanager

from neotoma.authenticity import NewerFormat, NotAuthentic
from neotoma.errors import NeotomaError


class Unsound(NeotomaError):
    """Something is not as it was signed."""

    def __init__(self, cause: str, *, position: int = 0, source_id: str = "") -> None:
        where = f"Position {position}: " if position else ""
        where = f"Source {source_id}: " if source_id else where
        super().__init__("DATA_LOSS", "NOT_AUTHENTIC", where + cause)
        self.cause = cause
        self.position = position
        self.source_id = source_id


def newer_format(message: str) -> NeotomaError:
    return NeotomaError("FAILED_PRECONDITION", "UNKNOWN_FORMAT", message)


@contextmanager
def checking(position: int) -> Iterator[None]:
    try:
        yield
    except NotAuthentic as error:
        raise Unsound(str(error), position=position) from None
    except NewerFormat as error:
        raise newer_format(str(error)) from None
