"""ReplicationService: the side of a link that is dialled."""

from collections.abc import AsyncIterator
from contextlib import aclosing

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import replication_service_pb2 as pb
from neotoma.v1.peer_pb2 import PeerStatus
from neotoma_server.access.gate import Rule
from neotoma_server.access.grants import Caller
from neotoma_server.core.errors import Refusal
from neotoma_server.core.flows import PeerGrant
from neotoma_server.core.names import is_source_id
from neotoma_server.parts import Parts
from neotoma_server.read.view import read
from neotoma_server.rpc.service import Service
from neotoma_server.signals.streams import Receiver
from neotoma_server.store import peers
from neotoma_server.store.peers import Contact
from neotoma_server.sync import comparison, connection, sender, status
from neotoma_server.sync.receiver import take
from neotoma_server.sync.sources import PeerSources

service = Service(pb.DESCRIPTOR)


@service.public(pb.GreetRequest)
async def greet(parts: Parts, caller: Caller | None, request: pb.GreetRequest) -> pb.GreetResponse:
    return connection.greet(parts.instance, request.nonce, parts.certificate_hash)


@service.unary(pb.ReportRequest, Rule.PEER)
async def report(parts: Parts, caller: Caller, request: pb.ReportRequest) -> pb.ReportResponse:
    news = Contact(PeerStatus(), request.standing, status.wall_clock_us() + status.LEASE_US)
    status.note_report(news.status, news.theirs, parts.instance.clock.now_us())
    await parts.database.write(_note, parts, caller, news)
    own = await parts.database.read(
        status.own_standing, parts.instance, caller.space, _grant(caller)
    )
    return pb.ReportResponse(standing=own)


def _note(parts: Parts, caller: Caller, news: Contact) -> None:
    with parts.database.writing() as transaction:
        peers.note_contact(transaction, caller.space, _grant(caller).peer_id, False, news, 0)
        transaction.commit()


@service.stream(pb.ReplicateRequest, Rule.PEER)
async def replicate(
    parts: Parts, caller: Caller, request: pb.ReplicateRequest, receiver: Receiver
) -> None:
    batches = sender.batches(
        parts.instance, parts.feeds, caller.space, _grant(caller), request.resume, request.once
    )
    async with aclosing(batches):
        async for batch in batches:
            await receiver.send(pb.ReplicateResponse(batch=batch))


@service.unary(pb.SendRequest, Rule.PEER)
async def send(parts: Parts, caller: Caller, request: pb.SendRequest) -> pb.SendResponse:
    return await take(parts.instance, parts.committer, caller.space, _grant(caller), request.batch)


@service.unary(pb.MatchSourcesRequest, Rule.PEER)
async def match_sources(
    parts: Parts, caller: Caller, request: pb.MatchSourcesRequest
) -> pb.MatchSourcesResponse:
    if request.after and not is_source_id(request.after):
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, "`after` is a source's ID.")
    sources = _sources(parts, caller)
    return pb.MatchSourcesResponse(
        available=await parts.database.read(sources.available, request.wanted),
        wanted=await parts.database.read(sources.wanted, request.after),
    )


@service.stream(pb.FetchSourceRequest, Rule.PEER)
async def fetch_source(
    parts: Parts, caller: Caller, request: pb.FetchSourceRequest, receiver: Receiver
) -> None:
    sources = _sources(parts, caller)
    source = await sources.described(request.source_id)
    await receiver.send(pb.FetchSourceResponse(source=source))
    async for piece in sources.pieces(source):
        await receiver.send(pb.FetchSourceResponse(content=piece))


@service.upload(pb.SendSourceRequest, Rule.PEER)
async def send_source(
    parts: Parts,
    caller: Caller,
    first: pb.SendSourceRequest,
    rest: AsyncIterator[pb.SendSourceRequest],
) -> pb.SendSourceResponse:
    async def pieces() -> AsyncIterator[bytes]:
        yield first.content
        async for message in rest:
            yield message.content

    await _sources(parts, caller).take(first.source, pieces())
    return pb.SendSourceResponse()


@service.unary(pb.ListEntityDigestsRequest, Rule.PEER)
async def list_entity_digests(
    parts: Parts, caller: Caller, request: pb.ListEntityDigestsRequest
) -> pb.ListEntityDigestsResponse:
    return await parts.database.read(
        read, parts.instance, caller, comparison.list_entity_digests, request
    )


def _sources(parts: Parts, caller: Caller) -> PeerSources:
    return PeerSources(parts.instance, caller.space, _grant(caller))


def _grant(caller: Caller) -> PeerGrant:
    assert caller.peer
    return caller.peer
