"""What a read-back token shows a guest: its submission and the thread about it, now or live."""

from collections import deque
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from neotoma.operations.consuming import Consumer, consume
from neotoma.operations.events import next_response, persistently
from neotoma.operations.exchange import exchange
from neotoma.operations.messages import MESSAGE, Message, checked_id_of
from neotoma.operations.steps import Feed, Method, Operation
from neotoma.session import Session
from neotoma.v1 import guest_service_pb2 as service
from neotoma.values import checked_text, from_values

_GET = Method("GuestService/GetSubmission", service.GetSubmissionResponse)
_WATCH = Method("GuestService/WatchSubmission", service.WatchSubmissionResponse, streams=True)


@dataclass(frozen=True, slots=True)
class Submission:
    """An entity as its policy shows it to the guest that submitted it."""

    submission_id: str
    type: str
    fields: dict[str, Any]
    deleted: bool

    @classmethod
    def from_message(cls, message: service.Submission) -> Self:
        fields = dict(sorted(from_values(message.fields).items()))
        return cls(message.submission_id, message.entity_type, fields, message.deleted)


@dataclass(frozen=True, slots=True)
class SubmissionThread:
    submission: Submission
    messages: list[Message]


def submission(session: Session, token: str) -> Operation[SubmissionThread]:
    """The submission, and every message about it."""
    page = yield from read_submission(session, token)
    messages = page.messages[:]
    while page.next_page_token:
        page = yield from read_submission(session, token, page_token=page.next_page_token)
        messages += page.messages
    return SubmissionThread(
        Submission.from_message(page.submission), list(map(Message.from_message, messages))
    )


def read_submission(
    session: Session, token: str, *, page_size: int = 0, page_token: str = ""
) -> Operation[service.GetSubmissionResponse]:
    request = service.GetSubmissionRequest(
        space=session.space,
        read_back_token=checked_text(token, "token"),
        page_size=page_size,
        page_token=page_token,
    )
    return exchange(session, _GET, request)


def watch_submission(
    session: Session,
    token: str,
    *,
    start: str | None = None,
    cursor_file: str | Path | None = None,
    timeout: float | None = None,
) -> Operation[Consumer[Submission | Message]]:
    """The submission, first and whenever it changes, and each message once.

    The messages begin at the "start" (the default), "now", or after a cursor.
    """
    fingerprint = sha256(checked_text(token, "token").encode()).hexdigest()[:16]
    opening = partial(_open, session, token)
    return consume(opening, f"the read-back token {fingerprint}", start, cursor_file, timeout)


def _open(session: Session, token: str, start: str | None) -> Operation[Feed[Submission | Message]]:
    passed: list[str] = []
    if start not in (None, "start"):
        passed = [each.message_id for each in (yield from submission(session, token)).messages]
        if start != "now":
            last_id = checked_id_of(MESSAGE, start, "start")
            # If the last one handled is gone, repeat rather than skip.
            passed = passed[: passed.index(last_id) + 1] if last_id in passed else []
    feed = _SubmissionFeed(session, token, passed)
    feed.accept((yield from feed.connect()))
    return feed


class _SubmissionFeed:
    """Every connection begins with the whole thread, so this remembers what it has had."""

    def __init__(self, session: Session, token: str, passed_ids: list[str]) -> None:
        request = service.WatchSubmissionRequest(space=session.space, read_back_token=token)
        self.connect = partial(exchange, session, _WATCH, request)
        self.cursor = passed_ids[-1] if passed_ids else "start"
        self._is_open = False
        self._seen_ids = set(passed_ids)
        self._submission: Submission | None = None
        self._arrived: deque[Submission | Message] = deque()

    def take(self) -> Submission | Message | None:
        item = self._arrived.popleft() if self._arrived else None
        if isinstance(item, Message):
            self.cursor = item.message_id
        return item

    def refill(self) -> Operation[None]:
        response = (yield from next_response()) if self._is_open else None
        if response is None:
            self._is_open = False
            response = yield from persistently(self.connect)
        self.accept(response)

    def accept(self, response: service.WatchSubmissionResponse) -> None:
        self._is_open = True
        if response.HasField("submission"):
            current = Submission.from_message(response.submission)
            if current != self._submission:
                self._submission = current
                self._arrived.append(current)
        for message in response.messages:
            if message.message_id not in self._seen_ids:
                self._seen_ids.add(message.message_id)
                self._arrived.append(Message.from_message(message))
