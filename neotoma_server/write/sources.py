"""Takes in a source. It is spooled to disk first, so a slow sender holds no lock."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from hashlib import sha256
from typing import IO

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.source_service_pb2 import Source, UploadSourceRequest, UploadSourceResponse
from neotoma_server.access.grants import Caller
from neotoma_server.core.errors import Refusal
from neotoma_server.core.limits import MAX_SOURCE_BYTES
from neotoma_server.core.names import check_name, is_source_id
from neotoma_server.core.values import timestamp
from neotoma_server.instance import Instance
from neotoma_server.store import AlreadyStored, erasures, log, sources
from neotoma_server.store.database import interrupted_by
from neotoma_server.store.scratch import scratch_file

_INVALID = reasons.ERROR_REASON_INVALID_REQUEST


async def upload_source(
    instance: Instance,
    caller: Caller,
    first: UploadSourceRequest,
    rest: AsyncIterator[UploadSourceRequest],
) -> UploadSourceResponse:
    async def pieces() -> AsyncIterator[bytes]:
        yield first.content
        async for message in rest:
            yield message.content

    described = Source(source_id=first.source_id, name=first.name, media_type=first.media_type)
    async with spooled(instance, described, pieces()) as (source, spool):
        store = partial(_store, instance, caller, source, spool)
        await instance.database.write_in_turn(caller.space, store)
    return UploadSourceResponse(source_id=source.source_id, size_bytes=source.size_bytes)


@asynccontextmanager
async def spooled(
    instance: Instance, described: Source, pieces: AsyncIterator[bytes]
) -> AsyncIterator[tuple[Source, IO[bytes]]]:
    """The source as it is to be stored, and its content, which has been checked against its ID."""
    source = Source(
        source_id=described.source_id, name=described.name, media_type=described.media_type
    )
    if not is_source_id(source.source_id):
        raise Refusal(_INVALID, "source_id must be the content's SHA-256, as 64 hex digits.")
    for subject, text in (("name", source.name), ("media_type", source.media_type)):
        if text:
            check_name(text, subject)
    digest = sha256()
    with scratch_file() as spool:
        async for content in pieces:
            source.size_bytes += len(content)
            if source.size_bytes > MAX_SOURCE_BYTES:
                too_large = "A source may take at most 256 MiB."
                raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, too_large)
            digest.update(content)
            await asyncio.to_thread(spool.write, content)
        if digest.hexdigest() != source.source_id:
            raise Refusal(_INVALID, "The content does not match source_id. Was it cut short?")
        source.recorded_at.CopyFrom(timestamp(instance.clock.now_us()))
        yield source, spool


def store_source(instance: Instance, space: str, source: Source, spool: IO[bytes]) -> None:
    spool.seek(0)
    with suppress(AlreadyStored), instance.database.writing() as connection:
        if not sources.existing(connection, space, [source.source_id]):
            sources.add(connection, space, source, spool)
        # Last, so that writes wait only briefly. Under the lock, no erasure can slip in between.
        with interrupted_by(instance.database.interrupt, connection):
            log.lock_head(connection, space)
        if erasures.erased_sources(connection, space, [source.source_id]):
            message = "This content was erased here, and cannot be stored again."
            raise Refusal(reasons.ERROR_REASON_SOURCE_ERASED, message)
        connection.commit()


def _store(instance: Instance, caller: Caller, source: Source, spool: IO[bytes]) -> None:
    space = caller.space
    store_source(instance, space, source, spool)
    # Apart, since it must happen even if another upload of the same content got in first.
    with suppress(AlreadyStored), instance.database.writing() as connection:
        sources.add_uploader(connection, space, source, caller.public_key)
        connection.commit()
