"""What an operator does with peers."""

from contextlib import aclosing
from functools import partial

from neotoma.v1 import peer_service_pb2 as pb
from neotoma.v1.peer_pb2 import PeerStatus
from neotoma_server.access.grants import Caller
from neotoma_server.access.settings import Directory, Settings
from neotoma_server.core.flows import PeerGrant
from neotoma_server.read.view import PageTokens, View, fill, page_size_of, read
from neotoma_server.signals.streams import Receiver
from neotoma_server.store.peers import Contact
from neotoma_server.sync import comparison, status
from neotoma_server.sync import receiver as receiving
from neotoma_server.sync.connection import dialled
from neotoma_server.sync.link import Home, Link
from neotoma_server.sync.supervisor import note_dialled


class Administration:
    """The RPCs of PeerService that dial, or show how dialling went."""

    def __init__(self, home: Home, directory: Directory) -> None:
        self._home = home
        self._instance = home.instance
        self._database = home.instance.database
        self._directory = directory

    async def ListPeers(self, caller: Caller, request: pb.ListPeersRequest) -> pb.ListPeersResponse:
        await self._directory.refresh()
        answer = partial(_list_peers, self._directory.settings)
        return await self._database.read(read, self._instance, caller, answer, request)

    async def SyncPeer(
        self, caller: Caller, request: pb.SyncPeerRequest, receiver: Receiver
    ) -> None:
        space, grant, news = caller.space, await self._grant(caller, request.name), PeerStatus()
        async with dialled(self._instance, grant) as line:
            if request.from_start:
                await self._database.write(receiving.start_again, self._instance, space, grant)
            link = Link(self._home, space, grant, line, news, receiver.send)
            await link.sync_once()
        contact = Contact(news, link.theirs)
        await self._database.write(note_dialled, self._home, space, grant, contact)

        def status_now(view: View, fresh: Contact) -> PeerStatus:
            return status.status_of(view.connection, view.head, grant, fresh)

        final = await self._database.read(read, self._instance, caller, status_now, contact)
        link.progress.status.CopyFrom(final)
        await receiver.send(link.progress)

    async def ComparePeer(
        self, caller: Caller, request: pb.ComparePeerRequest, receiver: Receiver
    ) -> None:
        grant = await self._grant(caller, request.name)
        async with dialled(self._instance, grant) as line:
            responses = comparison.compare(
                self._instance, caller, grant, line, request.entity_types
            )
            async with aclosing(responses):
                async for response in responses:
                    await receiver.send(response)

    async def _grant(self, caller: Caller, name: str) -> PeerGrant:
        await self._directory.refresh()
        return self._directory.settings.peer_named(name, caller.space)


def _list_peers(
    settings: Settings, view: View, request: pb.ListPeersRequest
) -> pb.ListPeersResponse:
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
