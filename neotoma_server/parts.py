"""The long-lived parts of a server process, made and connected in one place.

Handlers find their collaborators here. None of the parts holds anything that cannot be lost.
"""

from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any

from neotoma_server import certificates
from neotoma_server.access.gate import Gate
from neotoma_server.access.grants import Caller
from neotoma_server.access.intake import Intake
from neotoma_server.access.settings import Directory
from neotoma_server.access.tokens import Tokens
from neotoma_server.guests.following import GuestWatches
from neotoma_server.guests.writes import GuestWrites
from neotoma_server.instance import Instance
from neotoma_server.options import ServerOptions
from neotoma_server.read.reader import Reader, Replica
from neotoma_server.read.view import Response
from neotoma_server.search.indexer import Indexer
from neotoma_server.search.service import Searching
from neotoma_server.signals.feed import Feeds
from neotoma_server.signals.streams import Watches
from neotoma_server.store.database import Database
from neotoma_server.sync.link import Home
from neotoma_server.write.commit import Committer


class Parts:
    def __init__(
        self, instance: Instance, replica: Database | None, options: ServerOptions
    ) -> None:
        self.instance = instance
        self.database = instance.database
        self.directory = Directory(self.database)
        self.gate = Gate(Tokens(instance.instance_id), self.directory, options.max_streams)
        self.intake = Intake()
        self.feeds = Feeds(instance)
        self.watches = Watches(instance, self.directory, self.feeds, options.heartbeat_seconds)
        self.reader = Reader(instance)
        self._replica = Replica(instance, replica, self.directory) if replica else None
        indexer = Indexer()
        self.searching = Searching(
            instance, self.directory, self.reader, indexer, options.model, options.search_languages
        )
        self.committer = Committer(instance, self.feeds, indexer.note_growth)
        self.guest_writes = GuestWrites(instance, self.gate, self.committer)
        self.guest_watches = GuestWatches(instance, self.directory, self.watches)
        self.home = Home(instance, self.feeds, self.committer)
        self.certificate_hash = certificates.hash_of(options.tls[0]) if options.tls else b""

    def background_work(self) -> Iterator[Coroutine[Any, Any, None]]:
        """Each runs until it is cancelled, after the last call has ended."""
        yield self.database.listen(self.feeds.on_announcement, self.feeds.has_streams)
        yield self.directory.follow()
        yield self.committer.refuse_overdue_writes()
        yield self.searching.follow()
        yield self.watches.presence.report()
        if self._replica:
            yield self._replica.follow()

    async def read_state(
        self, caller: Caller, request: object, read: Callable[[Reader], Awaitable[Response]]
    ) -> Response:
        """From the replica if there is one and it will do, or else from the primary."""
        response = await self._replica.read(caller, request, read) if self._replica else None
        return await read(self.reader) if response is None else response
