"""Guests' writes and streams. The writes take the same path as any other."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from hashlib import sha256
from itertools import count

from google.protobuf.message import Message

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import guest_service_pb2 as pb
from neotoma.v1.access_pb2 import ACTION_WRITE
from neotoma.v1.event_pb2 import Scope
from neotoma.v1.event_service_pb2 import WatchRequest, WatchResponse
from neotoma.v1.observation_pb2 import Facts, Observation
from neotoma.v1.value_pb2 import Value, ValueList
from neotoma.v1.write_pb2 import PlainWrite
from neotoma.v1.write_service_pb2 import WriteRequest
from neotoma_server.access.gate import Gate
from neotoma_server.access.grants import ANONYMOUS, READS_OWN, Caller, closed_to_guests
from neotoma_server.access.policies import hash_of, read_back_token_of
from neotoma_server.access.settings import Directory
from neotoma_server.access.tokens import token_missing
from neotoma_server.core import limits
from neotoma_server.core.conversations import CONVERSATION, MESSAGE
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.identity import submitted_entity_id
from neotoma_server.core.names import GUEST_PREFIX
from neotoma_server.core.values import timestamp
from neotoma_server.guests.following import Following
from neotoma_server.guests.submissions import OwnSubmission, invalid_read_back, reader_for
from neotoma_server.instance import Instance
from neotoma_server.read.view import Response, View, read
from neotoma_server.signals.streams import Enough, Receiver, Watches
from neotoma_server.store import settings
from neotoma_server.store.settings import ReadBack
from neotoma_server.write.admission import Submission, admit
from neotoma_server.write.commit import Committer

_INVALID = reasons.ERROR_REASON_INVALID_REQUEST


class Guests:
    def __init__(
        self,
        instance: Instance,
        directory: Directory,
        gate: Gate,
        committer: Committer,
        watches: Watches,
    ) -> None:
        self._instance = instance
        self._directory = directory
        self._gate = gate
        self._committer = committer
        self._watches = watches

    async def submit(self, guest: Caller, request: pb.SubmitRequest) -> pb.SubmitResponse:
        self._gate.check_guest_size(guest.space, request.ByteSize())
        guest = replace(guest, name=_guest_name(request.name))
        submission = self._admit(guest, _submitted_write(guest, request))
        observation, submission_id = submission.observations[0], submission.guest_entity_id
        policy = guest.policy(observation.entity_type)
        _check_fields(observation, policy.guest_writable_fields)
        self._gate.count_guest_write(guest)

        token = read_back_token_of(self._instance, guest.space, submission_id)
        if policy.guest_mode in READS_OWN:
            seconds = policy.read_back_lifetime_seconds or limits.DEFAULT_READ_BACK_LIFETIME_SECONDS
            expires_at_us = self._instance.clock.now_us() + seconds * 1_000_000
            submission.read_back = ReadBack(
                guest.space, hash_of(token), expires_at_us, False, submission_id, guest.name
            )
        reply = await self._committer.submit(submission)
        issued = submission.read_back
        if issued and reply.replayed:
            issued = await self._read(guest, _stored_read_back, token)
        response = pb.SubmitResponse(submission_id=submission_id, replayed=reply.replayed)
        if issued:
            response.read_back_token = token
            response.read_back_expires_at.CopyFrom(timestamp(issued.expires_at_us))
        return response

    async def reply(self, guest: Caller, request: pb.ReplyRequest) -> pb.ReplyResponse:
        self._gate.check_guest_size(guest.space, request.ByteSize())
        issued, shown = await self._read(guest, _describe, request.read_back_token)
        # The token is the grant, for one message in one thread.
        guest = replace(
            guest, name=issued.guest_name, types_by_action={ACTION_WRITE: frozenset([MESSAGE])}
        )
        submission = self._admit(guest, _reply_write(request, shown))
        guest.require_tier(submission.writer.tier, shown.entity_type)
        _check_reply(submission.observations[0], shown)
        self._gate.count_guest_write(guest)
        about = Facts(fields={"about": Value(reference=shown.submission_id)})
        submission.prelude = [
            Observation(entity_type=CONVERSATION, key=shown.submission_id, facts=about)
        ]
        try:
            replayed = (await self._committer.submit(submission)).replayed
        except Refusal as refusal:
            # The key covers the body, so only the participants can differ from the first time.
            replayed = refusal.reason == reasons.ERROR_REASON_IDEMPOTENCY_KEY_REUSED
            if not (replayed and request.HasField("body")):
                raise
        return pb.ReplyResponse(message_id=submission.guest_entity_id, replayed=replayed)

    async def watch(
        self, guest: Caller, request: pb.WatchSubmissionRequest, receiver: Receiver
    ) -> None:
        token = request.read_back_token
        issued, _ = await self._read(guest, _describe, token)

        def check() -> None:
            is_revoked = issued.token_hash in self._directory.settings.revoked_read_backs
            if is_revoked or issued.expires_at_us <= self._instance.clock.now_us():
                raise invalid_read_back()

        following, reader = Following(), reader_for(guest, issued.submission_id)
        async with self._directory.for_as_long_as(check, until=issued.expires_at_us / 1e6):
            while True:
                news = await self._read(guest, following.news, token)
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

    def _admit(self, guest: Caller, request: WriteRequest) -> Submission:
        if request.HasField("signed") and not guest.public_key:
            raise token_missing()
        submission = admit(self._instance, guest, request)
        if submission.faults:
            raise Refusal.of([fault for faults in submission.faults.values() for fault in faults])
        observation, *others = submission.observations
        if others or observation != _as_a_guest_may_send(observation):
            raise closed_to_guests(
                "A guest sends one observation, with a type and fields and nothing that names an "
                "entity, a time, a priority, a stored source or another observation."
            )
        submission.guest_entity_id = submitted_entity_id(
            observation.entity_type, submission.replay_key
        )
        return submission

    def _read(
        self, guest: Caller, answer: Callable[[View, str], Response], token: str
    ) -> Awaitable[Response]:
        return self._instance.database.read(read, self._instance, guest, answer, token)


def _describe(view: View, token: str) -> tuple[ReadBack, pb.Submission]:
    own = OwnSubmission(view, token)
    return own.read_back, own.describe()


def _stored_read_back(view: View, token: str) -> ReadBack | None:
    return settings.by_hash(view.connection, view.space, hash_of(token))


def _guest_name(name: str) -> str:
    if len(name) > limits.MAX_GUEST_NAME_CHARACTERS or not name.isprintable():
        most = limits.MAX_GUEST_NAME_CHARACTERS
        raise Refusal(_INVALID, f"A guest's name is at most {most} printable characters.")
    return GUEST_PREFIX + name.strip() if name.strip() else ANONYMOUS


def _submitted_write(guest: Caller, request: pb.SubmitRequest) -> WriteRequest:
    if request.HasField("signed"):
        return WriteRequest(signed=request.signed)
    plain = request.plain
    observation = Observation(entity_type=plain.entity_type, facts=Facts(fields=plain.fields))
    if plain.HasField("on_behalf_of"):
        observation.on_behalf_of.CopyFrom(plain.on_behalf_of)
    key = plain.idempotency_key
    if key and not guest.public_key:
        if len(key) < limits.MIN_SECRET_KEY_CHARACTERS:
            message = (
                "Without a bearer token, idempotency_key must be 16 or more random characters."
            )
            raise Refusal(_INVALID, message)
        # Such guests cannot be told apart, so the content counts too: one that happens on another's
        # key makes a submission of its own, and learns nothing. The log gets only a hash.
        key = _hashed(key, guest.name, observation.SerializeToString(deterministic=True).hex())
    return WriteRequest(plain=PlainWrite(observations=[observation], idempotency_key=key))


def _reply_write(request: pb.ReplyRequest, shown: pb.Submission) -> WriteRequest:
    if request.HasField("signed"):
        return WriteRequest(signed=request.signed)
    fields = {
        "body": Value(text=request.body),
        "conversation": Value(reference=shown.conversation_id),
    }
    if shown.participant_ids:
        recipients = [Value(reference=participant) for participant in shown.participant_ids]
        fields["to"] = Value(list=ValueList(values=recipients))
    key = request.idempotency_key
    key = key and _hashed(key, request.read_back_token, request.body)
    message = Observation(entity_type=MESSAGE, facts=Facts(fields=fields))
    return WriteRequest(plain=PlainWrite(observations=[message], idempotency_key=key))


def _hashed(*parts: str) -> str:
    return sha256(b"".join(sha256(part.encode()).digest() for part in parts)).hexdigest()


def _as_a_guest_may_send(observation: Observation) -> Observation:
    allowed = Observation(
        salt=observation.salt,
        entity_type=observation.entity_type,
        facts=Facts(fields=observation.facts.fields),
    )
    if observation.HasField("on_behalf_of"):
        allowed.on_behalf_of.CopyFrom(observation.on_behalf_of)
    return allowed


def _check_fields(observation: Observation, allowed: Collection[str]) -> None:
    for name in sorted(observation.facts.fields):
        if allowed and name not in allowed:
            raise closed_to_guests(f"Guests may not set the field {quoted(name)}.")
    if observation.entity_type == MESSAGE and "conversation" in observation.facts.fields:
        raise closed_to_guests("A guest joins a conversation only by replying to its submission.")


def _check_reply(message: Observation, shown: pb.Submission) -> None:
    fields = message.facts.fields
    recipients = fields.get("to", Value(list=ValueList()))
    if not (
        set(fields) <= {"body", "conversation", "to"}
        and fields.get("body", Value()).text
        and fields.get("conversation") == Value(reference=shown.conversation_id)
        and recipients.HasField("list")
        and {value.reference for value in recipients.list.values} <= set(shown.participant_ids)
    ):
        raise closed_to_guests(
            "A reply has a body, the submission's conversation and, as `to`, only its participants."
        )
