"""Sources, kept in the database in pieces, so that one backup holds everything."""

from collections.abc import Collection, Iterator
from typing import IO

from sqlalchemy import ColumnElement, Connection, exists, insert, select

from neotoma.v1.source_service_pb2 import Source
from neotoma_server.core.limits import MAX_REASON_CHARACTERS, MIB
from neotoma_server.core.values import microseconds, timestamp
from neotoma_server.store import log
from neotoma_server.store.bounded import chunks
from neotoma_server.store.log import is_readable
from neotoma_server.store.tables import (
    CLAIMS_NOTHING,
    observations,
    source_pieces,
    source_uploaders,
    sources,
)

PIECE_BYTES = MIB
_MAX_REASON_BYTES = 4 * MAX_REASON_CHARACTERS
_REASONS_PER_QUERY = 200


def existing(
    connection: Connection,
    space: str,
    source_ids: Collection[str],
    *conditions: ColumnElement[bool],
) -> set[str]:
    query = select(sources.c.source_id).where(sources.c.space == space, *conditions)
    return {
        source_id
        for chunk in chunks(source_ids)
        for source_id in connection.scalars(query.where(sources.c.source_id.in_(chunk)))
    }


def citable(
    connection: Connection,
    space: str,
    source_ids: Collection[str],
    public_key: bytes,
    readable_types: Collection[str] | None,
) -> set[str]:
    """Those that the key may read or has uploaded. A citation opens a source to its readers, so
    knowing the hash must not be enough."""
    if not source_ids:
        return set()
    if readable_types is None:
        return existing(connection, space, source_ids)
    has_uploaded = _is_uploader(space, sources.c.source_id, public_key)
    return existing(connection, space, source_ids, has_uploaded | _is_cited(space, readable_types))


def add_uploader(connection: Connection, space: str, source: Source, public_key: bytes) -> None:
    """Raises AlreadyStored if another transaction is adding the same."""
    source_id = source.source_id
    if not connection.scalar(select(_is_uploader(space, source_id, public_key))):
        is_first = described(connection, space, [source_id], None) in ([], [source])
        row = space, source_id, public_key, None if is_first else source.SerializeToString()
        connection.execute(insert(source_uploaders).values(row))


def _is_uploader(
    space: str, source_id: ColumnElement[str] | str, public_key: bytes
) -> ColumnElement[bool]:
    row = source_uploaders.c
    return exists().where(
        row.space == space, row.source_id == source_id, row.public_key == public_key
    )


def add(connection: Connection, space: str, source: Source, content: IO[bytes]) -> None:
    """Raises AlreadyStored if it is stored already."""
    key = {"space": space, "source_id": source.source_id}
    connection.execute(
        insert(sources).values(
            **key,
            size_bytes=source.size_bytes,
            recorded_at_us=microseconds(source.recorded_at),
            name=source.name,
            media_type=source.media_type,
        )
    )
    for number, piece in enumerate(iter(lambda: content.read(PIECE_BYTES), b"")):
        connection.execute(insert(source_pieces), key | {"number": number, "content": piece})


def described(
    connection: Connection,
    space: str,
    source_ids: Collection[str],
    cited_by_types: Collection[str] | None,
) -> list[Source]:
    """Those of a few that are here, in order of ID. With types, only if one of them cites it."""
    wanted = sources.c.source_id.in_(source_ids)
    return _in_id_order(connection, space, wanted, cited_by_types, len(source_ids))


def page_after(
    connection: Connection,
    space: str,
    after: str,
    cited_by_types: Collection[str] | None,
    limit: int,
) -> list[Source]:
    return _in_id_order(connection, space, sources.c.source_id > after, cited_by_types, limit)


def _in_id_order(
    connection: Connection,
    space: str,
    condition: ColumnElement[bool],
    cited_by_types: Collection[str] | None,
    limit: int,
) -> list[Source]:
    query = select(sources).where(sources.c.space == space, condition)
    if cited_by_types is not None:
        query = query.where(_is_cited(space, cited_by_types))
    found = [
        Source(
            source_id=row.source_id,
            size_bytes=row.size_bytes,
            name=row.name,
            media_type=row.media_type,
            recorded_at=timestamp(row.recorded_at_us),
        )
        for row in connection.execute(query.order_by(sources.c.source_id).limit(limit))
    ]
    return found if cited_by_types is None else _as_cited(connection, space, found, cited_by_types)


def _as_cited(
    connection: Connection, space: str, found: list[Source], readable_types: Collection[str]
) -> list[Source]:
    """Each as it was uploaded by whoever opened it to these types. So having the bytes of a hidden
    source tells nothing of its name or its time, or that it was there."""
    by_id, row = {source.source_id: source for source in found}, source_uploaders.c
    query = select(*row["source_id", "public_key", "description"]).where(
        row.space == space, row.source_id.in_(by_id), row.description.is_not(None)
    )
    for source_id, public_key, description in connection.execute(query).all():
        citing = log.Filter(source_id=source_id, readable_types=readable_types)
        first = next(log.records(connection, space, citing, rows_per_query=1), None)
        if first and first.write.writer.public_key == public_key:
            by_id[source_id] = Source.FromString(description)
    return list(by_id.values())


def _is_cited(space: str, readable_types: Collection[str]) -> ColumnElement[bool]:
    return exists().where(
        observations.c.space == space,
        observations.c.source_id == sources.c.source_id,
        is_readable(readable_types),
    )


def reasons(
    connection: Connection, space: str, readable_types: Collection[str] | None
) -> Iterator[tuple[str, bytes]]:
    """The ID and content of each short source that anything but a claim cites."""
    source_id, pieces, after = sources.c.source_id, source_pieces.c, ""
    is_given = exists().where(
        observations.c.space == space, observations.c.source_id == source_id, CLAIMS_NOTHING
    )
    if readable_types is not None:
        is_given = is_given.where(is_readable(readable_types))
    query = select(source_id, pieces.content).order_by(source_id).limit(_REASONS_PER_QUERY)
    query = query.where(sources.c.space == space, sources.c.size_bytes <= _MAX_REASON_BYTES)
    query = query.where(pieces.space == space, pieces.source_id == source_id, is_given)
    while rows := connection.execute(query.where(source_id > after)).all():
        yield from ((row.source_id, row.content) for row in rows)
        after = rows[-1].source_id


def piece_count(source: Source) -> int:
    return -(-source.size_bytes // PIECE_BYTES)


def piece(connection: Connection, space: str, source_id: str, number: int) -> bytes | None:
    content: bytes | None = connection.scalar(
        select(source_pieces.c.content).where(
            source_pieces.c.space == space,
            source_pieces.c.source_id == source_id,
            source_pieces.c.number == number,
        )
    )
    return content
