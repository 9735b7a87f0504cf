"""The reason for a statement that holds no text, such as a merge, is a source that it cites.

A source is known by its content, and erased content is never stored again. That must not bar a
common reason, such as "duplicate", for ever. So words that were erased are stored anew, followed
by a line of blanks that makes them the one write's own.
"""

import os
from hashlib import sha256

from neotoma._client.connection import Session
from neotoma._client.sources import upload_source
from neotoma._client.steps import Operation
from neotoma._protocol.errors import NeotomaError

REASON_NAME = "reason.txt"
_BLANKS = str.maketrans("01", " \t")


def source_id_of(reason: str) -> str:
    return sha256(reason.encode()).hexdigest()


def store_reason(session: Session, reason: str) -> Operation[bool]:
    """False if these words have been erased."""
    try:
        yield from upload_source(session, reason.encode(), name=REASON_NAME)
    except NeotomaError as error:
        if error.reason != "SOURCE_ERASED":
            raise
        return False
    return True


def store_reason_anew(session: Session, reason: str, idempotency_key: str) -> Operation[str]:
    """Returns the source's ID, which is the same for a retry under an idempotency key."""
    seed = session.key.public_key + idempotency_key.encode() if idempotency_key else os.urandom(8)
    bits = f"{int.from_bytes(sha256(seed).digest()[:8]):064b}"
    content = f"{reason}\n{bits.translate(_BLANKS)}".encode()
    return (yield from upload_source(session, content, name=REASON_NAME)).source_id
