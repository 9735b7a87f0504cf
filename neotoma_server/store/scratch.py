"""Temporary files, for what is too large for memory and not yet fit for the database."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO

import structlog

from neotoma.v1 import error_pb2 as reasons
from neotoma_server.core.errors import Refusal

log = structlog.get_logger()


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """It is buffered, so a full disk may show anywhere in the block, or only as it closes."""
    try:
        with TemporaryFile() as file:
            yield file
    except OSError as error:
        if error.errno is None:  # Such as a timeout.
            raise
        log.warning("cannot write to the temporary folder", cause=error.strerror)
        raise Refusal(
            reasons.ERROR_REASON_DATABASE_UNAVAILABLE,
            f"The server cannot write to its temporary folder: {error.strerror}. Its operator "
            "must make room there, or name another in TMPDIR.",
        ) from None
