"""Checks that each source is what its ID says, and that none has gone or come back."""

from collections.abc import Iterator
from functools import partial
from hashlib import sha256

from sqlalchemy import Connection

from neotoma_server.proofs.damage import Damaged, unreadable_as
from neotoma_server.store import erasures, sources, surveys, tables


def check_sources(connection: Connection, instance_id: str, space: str) -> Iterator[None]:
    """Yields after each."""
    with unreadable_as(Damaged):
        # A peer's sources may not have come, but this instance had those that were cited here.
        for cited in surveys.cited_here(connection, space, instance_id):
            missing = set(cited) - sources.existing(connection, space, cited)
            if lost := missing - erasures.erased_sources(connection, space, missing):
                raise Damaged("The source is cited, and is missing.", source_id=min(lost))
        for page in surveys.source_ids(connection, space):
            erased = erasures.erased_sources(connection, space, page)
            for source_id in page:
                damaged = partial(Damaged, source_id=str(source_id))
                if source_id in erased:
                    raise damaged("The source was erased, and is back.")
                with unreadable_as(damaged):
                    if not _is_whole(connection, space, source_id):
                        raise damaged("The source's content does not match its ID.")
                yield


def _is_whole(connection: Connection, space: str, source_id: str) -> bool:
    found = sources.in_id_order(connection, space, tables.sources.c.source_id == source_id, None, 1)
    if not found:
        return False
    digest, size_bytes, count = sha256(), 0, sources.piece_count(found[0])
    if surveys.piece_count(connection, space, source_id) != count:
        return False
    for number in range(count):
        content = sources.piece(connection, space, source_id, number) or b""
        digest.update(content)
        size_bytes += len(content)
    return (digest.hexdigest(), size_bytes) == (source_id, found[0].size_bytes)
