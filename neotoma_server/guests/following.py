"""Works out what a guest's stream has not been sent yet."""

from dataclasses import dataclass, field

from neotoma.v1 import guest_service_pb2 as pb
from neotoma_server.core.limits import MAX_PAGE_SIZE, MIB
from neotoma_server.guests.submissions import OwnSubmission, Place
from neotoma_server.read.view import View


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
