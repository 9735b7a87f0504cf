"""The content of cited sources, which follows the writes that cite it.

A receiver notes what it lacks together with the batch. The sender may lack it too for a while, as
the middle of a chain does, so the two sides compare lists until nothing is left.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import suppress
from functools import partial
from typing import IO

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.source_service_pb2 import Source
from neotoma_server.core.errors import Refusal
from neotoma_server.core.flows import PeerGrant
from neotoma_server.core.limits import MAX_MATCHED_SOURCES
from neotoma_server.core.names import is_source_id, source_not_found
from neotoma_server.instance import Instance
from neotoma_server.store import AlreadyStored, Connection, log, peers, sources
from neotoma_server.sync.audiences import audience_of
from neotoma_server.write.sources import spooled, store_source


class PeerSources:
    def __init__(self, instance: Instance, space: str, grant: PeerGrant) -> None:
        self._instance = instance
        self._database = instance.database
        self._space = space
        self._grant = grant

    def wanted(self, after: str) -> list[str]:
        """The next few that this instance wants from the peer."""
        if not self._grant.incoming.is_open:
            return []
        with self._database.reading() as connection:
            peer_id = self._grant.peer_id
            return peers.wanted_after(connection, self._space, peer_id, after, MAX_MATCHED_SOURCES)

    def available(self, source_ids: Collection[str]) -> list[str]:
        """Those that this instance has, and that the peer may have."""
        if len(source_ids) > MAX_MATCHED_SOURCES:
            message = f"Ask for at most {MAX_MATCHED_SOURCES} sources at once."
            raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
        if not (self._grant.outgoing.is_open and self._grant.outgoing.with_sources):
            return []
        with self._database.reading() as connection:
            here = sources.existing(connection, self._space, set(filter(is_source_id, source_ids)))
            return sorted(source_id for source_id in here if self._may_have(connection, source_id))

    def _may_have(self, connection: Connection, source_id: str) -> bool:
        """It needs a citation that the peer may see. Its own must not open another's source."""
        grant, space = self._grant, self._space
        if grant.outgoing.entity_types is None and grant.outgoing.origins is None:
            return True
        if sources.citable(connection, space, [source_id], grant.peer.public_key, ()):
            return True
        by_others = log.Filter(source_id=source_id, not_via=grant.peer_id)
        citing = log.records(connection, space, by_others, rows_per_query=50)
        return any(map(audience_of(connection, space, grant).may_see, citing))

    async def described(self, source_id: str) -> Source:
        if await self._database.read(self.available, [source_id]):
            for source in await self._database.read(self._described, source_id):
                return source
        raise source_not_found(source_id)

    def _described(self, source_id: str) -> list[Source]:
        with self._database.reading() as connection:
            return sources.described(connection, self._space, [source_id], None)

    async def pieces(self, source: Source) -> AsyncGenerator[bytes]:
        for number in range(sources.piece_count(source)):
            yield await self._database.read(self._piece, source.source_id, number)

    def _piece(self, source_id: str, number: int) -> bytes:
        with self._database.reading() as connection:
            if content := sources.piece(connection, self._space, source_id, number):
                return content
        raise source_not_found(source_id)

    async def take(self, described: Source, pieces: AsyncIterator[bytes]) -> None:
        """Does nothing unless the source is wanted from this peer."""
        source_id = described.source_id
        if is_source_id(source_id) and await self._database.read(self._is_wanted, source_id):
            async with spooled(self._instance, described, pieces) as (source, spool):
                await self._database.write_in_turn(self._space, partial(self._store, source, spool))

    def _is_wanted(self, source_id: str) -> bool:
        with self._database.reading() as connection:
            wanted = peers.wanted_among(connection, self._space, self._grant.peer_id, [source_id])
        return bool(wanted) and self._grant.incoming.is_open

    def _store(self, source: Source, spool: IO[bytes]) -> None:
        store_source(self._instance, self._space, source, spool)
        with suppress(AlreadyStored), self._database.writing() as connection:
            sources.add_uploader(connection, self._space, source, self._grant.peer.public_key)
            peers.no_longer_wanted(connection, self._space, source.source_id)
            connection.commit()
