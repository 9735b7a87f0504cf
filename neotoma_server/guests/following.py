"""A guest's stream of one submission.

Events never reach the guest. They only prompt another read of what its token shows, and whatever
it has not been sent yet goes out.
"""

from dataclasses import dataclass, field
from itertools import count

from google.protobuf.message import Message

from neotoma.v1 import guest_service_pb2 as pb
from neotoma.v1.event_pb2 import Scope
from neotoma.v1.event_service_pb2 import WatchRequest, WatchResponse
from neotoma_server.access.grants import Caller
from neotoma_server.access.settings import Directory
from neotoma_server.core.limits import MAX_PAGE_SIZE, MIB
from neotoma_server.guests.submissions import (
    OwnSubmission,
    Place,
    describe_submission,
    invalid_read_back,
    reader_for,
)
from neotoma_server.instance import Instance
from neotoma_server.read.view import View, read
from neotoma_server.signals.streams import Enough, Receiver, Watches


@dataclass
class Following:
    """Remembers IDs, not a place, since a restored message sorts before those already sent."""

    submission: pb.Submission | None = None
    sent_ids: set[str] = field(default_factory=set)
    # Where to wait for more: these entities, from this cursor.
    watched_ids: list[str] = field(default_factory=list)
    cursor: str = ""
    has_more: bool = False

    def news(self, view: View, token: str) -> pb.WatchSubmissionResponse:
        own = OwnSubmission(view, token)
        current, unsent = own.describe(), self._unsent(own)
        response = pb.WatchSubmissionResponse(
            submission=None if current == self.submission else current
        )
        size_bytes = 0
        for _, message in own.messages(unsent):
            size_bytes += message.ByteSize()
            if response.messages and size_bytes > MIB:
                break
            response.messages.append(message)
        # Last, so that a read that fails halfway, and is repeated, has changed nothing.
        self.submission, self.watched_ids = current, own.watched_ids
        self.cursor = view.cursor_at(view.head.position)
        self.sent_ids.update(message.message_id for message in response.messages)
        self.has_more = len(unsent) == MAX_PAGE_SIZE or len(response.messages) < len(unsent)
        return response

    def _unsent(self, own: OwnSubmission) -> list[Place]:
        unsent: list[Place] = []
        after = None
        while len(unsent) < MAX_PAGE_SIZE and (places := own.places(after, MAX_PAGE_SIZE)):
            unsent += [place for place in places if place[1] not in self.sent_ids]
            after = places[-1]
        return unsent[:MAX_PAGE_SIZE]


class GuestWatches:
    def __init__(self, instance: Instance, directory: Directory, watches: Watches) -> None:
        self._instance = instance
        self._directory = directory
        self._watches = watches

    async def serve(self, guest: Caller, token: str, receiver: Receiver) -> None:
        instance, database = self._instance, self._instance.database
        issued, _ = await database.read(read, instance, guest, describe_submission, token)

        def check() -> None:
            is_revoked = issued.token_hash in self._directory.settings.revoked_read_backs
            if is_revoked or issued.expires_at_us <= instance.clock.now_us():
                raise invalid_read_back()

        following, reader = Following(), reader_for(guest, issued.submission_id)
        async with self._directory.for_as_long_as(check, until=issued.expires_at_us / 1e6):
            while True:
                news = await database.read(read, instance, guest, following.news, token)
                if news.ByteSize():
                    await receiver.send(news)
                if not following.has_more:
                    await self._wait(reader, following, receiver)

    async def _wait(self, reader: Caller, following: Following, receiver: Receiver) -> None:
        """Until something is signalled on what the guest follows. Only heartbeats are passed on."""
        responses = count()

        async def on_response(response: Message) -> None:
            assert isinstance(response, WatchResponse)
            if response.events:
                raise Enough
            # The first comes at once, and would tell the guest when something hidden had changed.
            if next(responses):
                await receiver.send(pb.WatchSubmissionResponse())

        request = WatchRequest(
            scope=Scope(entity_ids=following.watched_ids), cursor=following.cursor
        )
        await self._watches.serve(reader, request, Receiver(receiver.address, on_response))
