"""The side of a link that is dialled."""

from collections.abc import AsyncIterator
from contextlib import aclosing

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import replication_service_pb2 as pb
from neotoma.v1.peer_pb2 import PeerStatus
from neotoma_server.access.grants import Caller
from neotoma_server.core.errors import Refusal
from neotoma_server.core.flows import PeerGrant
from neotoma_server.core.names import is_source_id
from neotoma_server.read.view import read
from neotoma_server.signals.streams import Receiver
from neotoma_server.store import peers
from neotoma_server.store.peers import Contact
from neotoma_server.sync import comparison, sender, status
from neotoma_server.sync import connection as greeting
from neotoma_server.sync import receiver as receiving
from neotoma_server.sync.link import Home
from neotoma_server.sync.sources import PeerSources


class Answering:
    """The RPCs of ReplicationService."""

    def __init__(self, home: Home, certificate_hash: bytes) -> None:
        self._instance = home.instance
        self._database = home.instance.database
        self._feeds = home.feeds
        self._committer = home.committer
        self._certificate_hash = certificate_hash

    async def Greet(self, _caller: Caller | None, request: pb.GreetRequest) -> pb.GreetResponse:
        return greeting.greet(self._instance, request.nonce, self._certificate_hash)

    async def Report(self, caller: Caller, request: pb.ReportRequest) -> pb.ReportResponse:
        news = Contact(PeerStatus(), request.standing, status.wall_clock_us() + status.LEASE_US)
        status.note_report(news.status, news.theirs, self._instance.clock.now_us())
        await self._database.write(self._note, caller, news)
        own = await self._database.read(
            status.own_standing, self._instance, caller.space, _grant(caller)
        )
        return pb.ReportResponse(standing=own)

    def _note(self, caller: Caller, news: Contact) -> None:
        with self._database.writing() as connection:
            peers.note_contact(connection, caller.space, _grant(caller).peer_id, False, news, 0)
            connection.commit()

    async def Replicate(
        self, caller: Caller, request: pb.ReplicateRequest, receiver: Receiver
    ) -> None:
        batches = sender.batches(
            self._instance, self._feeds, caller.space, _grant(caller), request.resume, request.once
        )
        async with aclosing(batches):
            async for batch in batches:
                await receiver.send(pb.ReplicateResponse(batch=batch))

    async def Send(self, caller: Caller, request: pb.SendRequest) -> pb.SendResponse:
        return await receiving.take(
            self._instance, self._committer, caller.space, _grant(caller), request.batch
        )

    async def MatchSources(
        self, caller: Caller, request: pb.MatchSourcesRequest
    ) -> pb.MatchSourcesResponse:
        if request.after and not is_source_id(request.after):
            raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, "`after` is a source's ID.")
        sources = self._sources(caller)
        return pb.MatchSourcesResponse(
            available=await self._database.read(sources.available, request.wanted),
            wanted=await self._database.read(sources.wanted, request.after),
        )

    async def FetchSource(
        self, caller: Caller, request: pb.FetchSourceRequest, receiver: Receiver
    ) -> None:
        sources = self._sources(caller)
        source = await sources.described(request.source_id)
        await receiver.send(pb.FetchSourceResponse(source=source))
        async for piece in sources.pieces(source):
            await receiver.send(pb.FetchSourceResponse(content=piece))

    async def SendSource(
        self, caller: Caller, first: pb.SendSourceRequest, rest: AsyncIterator[pb.SendSourceRequest]
    ) -> pb.SendSourceResponse:
        async def pieces() -> AsyncIterator[bytes]:
            yield first.content
            async for message in rest:
                yield message.content

        await self._sources(caller).take(first.source, pieces())
        return pb.SendSourceResponse()

    async def ListEntityDigests(
        self, caller: Caller, request: pb.ListEntityDigestsRequest
    ) -> pb.ListEntityDigestsResponse:
        return await self._database.read(
            read, self._instance, caller, comparison.list_entity_digests, request
        )

    def _sources(self, caller: Caller) -> PeerSources:
        return PeerSources(self._instance, caller.space, _grant(caller))


def _grant(caller: Caller) -> PeerGrant:
    assert caller.peer
    return caller.peer
