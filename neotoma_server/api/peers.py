"""PeerService: what an operator does with peers. They call each other through `replication`."""

from contextlib import aclosing
from functools import partial

from neotoma.v1 import peer_service_pb2 as pb
from neotoma.v1.peer_pb2 import PeerStatus
from neotoma_server.access import peers
from neotoma_server.access.gate import Rule
from neotoma_server.access.grants import Caller
from neotoma_server.access.settings import Settings
from neotoma_server.core.flows import PeerGrant
from neotoma_server.parts import Parts
from neotoma_server.read import digests
from neotoma_server.read.view import PageTokens, View, fill, page_size_of, read, scan
from neotoma_server.rpc.service import Service
from neotoma_server.signals.streams import Receiver
from neotoma_server.store.peers import Contact
from neotoma_server.sync import comparison, preview, status
from neotoma_server.sync.connection import dialled
from neotoma_server.sync.link import Link
from neotoma_server.sync.receiver import start_again
from neotoma_server.sync.supervisor import note_dialled

service = Service(pb.DESCRIPTOR)

service.change_settings(pb.AddPeerRequest, Rule.ADMIN)(peers.add_peer)
service.change_settings(pb.UpdatePeerRequest, Rule.ADMIN)(peers.update_peer)
service.change_settings(pb.RemovePeerRequest, Rule.ADMIN)(peers.remove_peer)
service.read_settings(pb.PreviewPeerRequest, Rule.ADMIN)(preview.preview_peer)


@service.unary(pb.ListPeersRequest, Rule.ADMIN)
async def list_peers(
    parts: Parts, caller: Caller, request: pb.ListPeersRequest
) -> pb.ListPeersResponse:
    await parts.directory.refresh()
    answer = partial(_statuses, parts.directory.settings)
    return await parts.database.read(read, parts.instance, caller, answer, request)


def _statuses(settings: Settings, view: View, request: pb.ListPeersRequest) -> pb.ListPeersResponse:
    tokens, size = PageTokens(str, view, request), page_size_of(request.page_size)
    after = tokens.place() or ""
    names = sorted(name for space, name in settings.peers if space == view.space and name > after)
    statuses = (
        (name, status.status_of(view.connection, view.head, settings.peer_named(name, view.space)))
        for name in ([request.name] if request.name else names)
    )
    response = pb.ListPeersResponse()
    response.next_page_token = fill(response.peers, statuses, tokens, size)
    return response


@service.stream(pb.SyncPeerRequest, Rule.ADMIN)
async def sync_peer(
    parts: Parts, caller: Caller, request: pb.SyncPeerRequest, receiver: Receiver
) -> None:
    space, grant, news = caller.space, await _grant(parts, caller, request.name), PeerStatus()
    async with dialled(parts.instance, grant) as line:
        if request.from_start:
            await parts.database.write(start_again, parts.instance, space, grant)
        link = Link(parts.home, space, grant, line, news, receiver.send)
        await link.sync_once()
    contact = Contact(news, link.theirs)
    await parts.database.write(note_dialled, parts.home, space, grant, contact)

    def status_now(view: View, fresh: Contact) -> PeerStatus:
        return status.status_of(view.connection, view.head, grant, fresh)

    final = await parts.database.read(read, parts.instance, caller, status_now, contact)
    link.progress.status.CopyFrom(final)
    await receiver.send(link.progress)


@service.stream(pb.ComparePeerRequest, Rule.ADMIN)
async def compare_peer(
    parts: Parts, caller: Caller, request: pb.ComparePeerRequest, receiver: Receiver
) -> None:
    grant = await _grant(parts, caller, request.name)
    async with dialled(parts.instance, grant) as line:
        responses = comparison.compare(parts.instance, caller, grant, line, request.entity_types)
        async with aclosing(responses):
            await receiver.send_all(responses)


async def _grant(parts: Parts, caller: Caller, name: str) -> PeerGrant:
    await parts.directory.refresh()
    return parts.directory.settings.peer_named(name, caller.space)


@service.unary(pb.GetDigestRequest, Rule.READER)
async def get_digest(
    parts: Parts, caller: Caller, request: pb.GetDigestRequest
) -> pb.GetDigestResponse:
    async with scan(parts.instance, caller, digests.get_digest, request) as steps:
        while not (response := await anext(steps)).digest:
            pass
        return response
