"""Sources, kept in the database in pieces, so that one backup holds everything."""

from collections.abc import Collection
from typing import IO

from sqlalchemy import ColumnElement, Connection, exists, insert, select

from neotoma.v1.source_service_pb2 import Source
from neotoma_server.core.limits import MIB
from neotoma_server.core.values import microseconds, timestamp
from neotoma_server.store.bounded import chunks
from neotoma_server.store.tables import observations, source_pieces, sources

PIECE_BYTES = MIB


def existing(connection: Connection, space: str, source_ids: Collection[str]) -> set[str]:
    query = select(sources.c.source_id).where(sources.c.space == space)
    return {
        source_id
        for chunk in chunks(source_ids)
        for source_id in connection.scalars(query.where(sources.c.source_id.in_(chunk)))
    }


def add(connection: Connection, space: str, source: Source, content: IO[bytes]) -> None:
    """Raises IntegrityError if it is stored already."""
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


def in_id_order(
    connection: Connection,
    space: str,
    condition: ColumnElement[bool],
    cited_by_types: Collection[str] | None,
    limit: int,
) -> list[Source]:
    query = select(sources).where(sources.c.space == space, condition)
    if cited_by_types is not None:
        query = query.where(
            exists().where(
                observations.c.space == space,
                observations.c.source_id == sources.c.source_id,
                observations.c.entity_type.in_(cited_by_types),
            )
        )
    return [
        Source(
            source_id=row.source_id,
            size_bytes=row.size_bytes,
            name=row.name,
            media_type=row.media_type,
            recorded_at=timestamp(row.recorded_at_us),
        )
        for row in connection.execute(query.order_by(sources.c.source_id).limit(limit))
    ]


def piece(connection: Connection, space: str, source_id: str, number: int) -> bytes | None:
    content: bytes | None = connection.scalar(
        select(source_pieces.c.content).where(
            source_pieces.c.space == space,
            source_pieces.c.source_id == source_id,
            source_pieces.c.number == number,
        )
    )
    return content
