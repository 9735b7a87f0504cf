"""Guests' submissions and replies. Once checked, they take the same path as any other write."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from hashlib import sha256

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import guest_service_pb2 as pb
from neotoma.v1.access_pb2 import ACTION_WRITE
from neotoma.v1.observation_pb2 import Facts, Observation
from neotoma.v1.value_pb2 import Value, ValueList
from neotoma.v1.write_pb2 import PlainWrite
from neotoma.v1.write_service_pb2 import WriteRequest
from neotoma_server.access.gate import Gate
from neotoma_server.access.grants import ANONYMOUS, READS_OWN, Caller, closed_to_guests
from neotoma_server.access.policies import hash_of, read_back_token_of
from neotoma_server.access.tokens import token_missing
from neotoma_server.core import limits
from neotoma_server.core.conversations import CONVERSATION, MESSAGE
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.identity import submitted_entity_id
from neotoma_server.core.names import GUEST_PREFIX
from neotoma_server.core.values import timestamp
from neotoma_server.guests.submissions import (
    describe_submission,
)
from neotoma_server.instance import Instance
from neotoma_server.read.view import Response, View, read
from neotoma_server.store import read_backs
from neotoma_server.store.read_backs import ReadBack
from neotoma_server.write.admission import Submission, admit
from neotoma_server.write.commit import Committer

_INVALID = reasons.ERROR_REASON_INVALID_REQUEST


class GuestWrites:
    def __init__(self, instance: Instance, gate: Gate, committer: Committer) -> None:
        self._instance = instance
        self._gate = gate
        self._committer = committer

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
        issued, shown = await self._read(guest, describe_submission, request.read_back_token)
        if shown.deleted:
            raise closed_to_guests("The submission has been deleted, and takes no more replies.")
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


def _stored_read_back(view: View, token: str) -> ReadBack | None:
    return read_backs.by_hash(view.connection, view.space, hash_of(token))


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
