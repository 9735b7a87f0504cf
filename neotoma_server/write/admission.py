"""Turns a request into a submission, or refuses it without touching the database."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from hashlib import sha256

from google.protobuf.message import Message

from neotoma._protocol.keys import is_signed_by
from neotoma._protocol.signing import (
    FORMAT_VERSION,
    NEWEST_FORMAT_VERSION,
    SALT_BYTES,
    WRITE_TAG,
    format_version_of,
    salted,
    unsigned_write,
)
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.write_pb2 import TIER_SIGNED, SignedWrite, WriteHeader, Writer
from neotoma.v1.write_service_pb2 import WriteRequest, WriteResponse
from neotoma_server.access.grants import Caller
from neotoma_server.core import limits
from neotoma_server.core.errors import Fault, Refusal, quoted
from neotoma_server.core.identity import write_id_of
from neotoma_server.core.kinds import Family, definition_of
from neotoma_server.core.names import DEFAULT_SPACE, GUEST_PREFIX, name_problem
from neotoma_server.core.records import Values, lasting_key
from neotoma_server.core.schemas import Catalog
from neotoma_server.core.values import is_timestamp, microseconds
from neotoma_server.core.well_formed import has_unknown_fields, observation_faults, parse
from neotoma_server.instance import Instance
from neotoma_server.store import Connection
from neotoma_server.store.log import Head
from neotoma_server.store.read_backs import ReadBack

_INVALID = reasons.ERROR_REASON_INVALID_REQUEST


@dataclass(slots=True)
class Submission:
    """A write whose envelope is sound and whose writer may make it."""

    caller: Caller
    writer: Writer
    signed: SignedWrite
    write_id: bytes
    written_at_us: int
    # The same for any two writes of which the second would be a repeat.
    replay_key: bytes
    observations: list[Observation]
    # What each one claims, as its checks decoded it.
    values: list[Values]
    # By observation. They wait for the schema's faults, so that the writer hears all at once.
    faults: dict[int, list[Fault]]
    size_bytes: int
    is_dry_run: bool = False
    # Adds to a dry run's reply the snapshots of some entities, as its transaction sees them.
    preview: Callable[[Connection, Head, Catalog, Collection[str], WriteResponse], None] | None = (
        None
    )
    # For a guest's write: its one entity, observations that the instance records first if their
    # entity does not exist, and the row of its read-back token.
    guest_entity_id: str = ""
    prelude: Sequence[Observation] = ()
    read_back: ReadBack | None = None

    @property
    def goes_alone(self) -> bool:
        """Whether it needs a transaction of its own."""
        kinds = filter(None, map(definition_of, self.observations))
        return self.is_dry_run or any(kind.goes_alone for kind in kinds)


def admit(instance: Instance, caller: Caller, request: WriteRequest) -> Submission:
    if request.HasField("signed"):
        signed, tier = request.signed, TIER_SIGNED
        check_size(signed.observations, signed)
    elif request.HasField("plain"):
        check_size(request.plain.observations, request.plain)
        signed, tier = _with_header(instance, caller, request), caller.unsigned_tier
    else:
        raise Refusal(_INVALID, "The request holds no write. Set `signed` or `plain`.")

    header = parse(WriteHeader, signed.header, "header")
    _check_header(header, instance, caller)
    if tier == TIER_SIGNED:
        _check_signature(signed, header)
    if has_unknown_fields(header) or has_unknown_fields(request):
        raise _unknown_fields("The write")

    observations = [
        parse(Observation, body, f"observations[{index}]")
        for index, body in enumerate(signed.observations)
    ]
    _check_contents(header, observations)
    caller.require_for(observations, tier)
    write_id = write_id_of(signed.header)
    writer = Writer(
        name=caller.name,
        public_key=caller.public_key,
        tier=tier,
        origin=instance.instance_id,
        first_key=caller.first_key,
    )
    values: list[Values] = [{} for _ in observations]
    return Submission(
        caller=caller,
        writer=writer,
        signed=signed,
        write_id=write_id,
        written_at_us=microseconds(header.written_at),
        replay_key=replay_key_of(writer, header, write_id),
        observations=observations,
        values=values,
        faults={
            index: located(index, faults)
            for index, observation in enumerate(observations)
            if (faults := list(_faults(observation, index, values[index])))
        },
        size_bytes=signed.ByteSize(),
        is_dry_run=request.dry_run,
    )


def replay_key_of(writer: Writer, header: WriteHeader, write_id: bytes) -> bytes:
    if not header.idempotency_key:
        return write_id
    # A guest's keys are apart from an agent's, in case it is registered later.
    owner = b"guest" * writer.name.startswith(GUEST_PREFIX) + lasting_key(writer)
    return sha256(sha256(owner).digest() + header.idempotency_key.encode()).digest()


def located(index: int, faults: Iterable[Fault]) -> list[Fault]:
    return [
        replace(fault, path=f"observations[{index}].{fault.path}".rstrip(".")) for fault in faults
    ]


def _with_header(instance: Instance, caller: Caller, request: WriteRequest) -> SignedWrite:
    return unsigned_write(
        salted(request.plain.observations),
        writer_key=caller.public_key,
        instance_id=instance.instance_id,
        space=caller.space,
        written_at_us=instance.clock.now_us(),
        idempotency_key=request.plain.idempotency_key,
        format_version=format_version_of(request.plain.observations),
    )


def check_size(observations: Sized, write: Message) -> None:
    if not observations:
        raise Refusal(_INVALID, "A write needs at least one observation.")
    if len(observations) > limits.MAX_WRITE_OBSERVATIONS:
        raise Refusal(
            reasons.ERROR_REASON_LIMIT_EXCEEDED,
            f"A write may hold at most {limits.MAX_WRITE_OBSERVATIONS} observations. Split it.",
        )
    if write.ByteSize() > limits.MAX_WRITE_BYTES + limits.MAX_HEADER_BYTES:
        raise Refusal(
            reasons.ERROR_REASON_LIMIT_EXCEEDED,
            "A write may take at most 3.5 MiB, and a value 1 MiB. Split it.",
        )


def _check_header(header: WriteHeader, instance: Instance, caller: Caller) -> None:
    if not FORMAT_VERSION <= header.format_version <= NEWEST_FORMAT_VERSION:
        raise Refusal(
            reasons.ERROR_REASON_UNKNOWN_FORMAT,
            f"header.format_version is {header.format_version}; this server knows "
            f"{FORMAT_VERSION} to {NEWEST_FORMAT_VERSION}.",
        )
    if header.instance_id != instance.instance_id:
        raise Refusal(
            reasons.ERROR_REASON_WRONG_INSTANCE,
            f"header.instance_id is {quoted(header.instance_id)}; this is {instance.instance_id}.",
        )
    if (header.space or DEFAULT_SPACE) != caller.space:
        raise Refusal(
            reasons.ERROR_REASON_WRONG_SPACE,
            f"header.space is {quoted(header.space)}, but the request is for {caller.space}.",
        )
    if header.writer_key != caller.public_key:
        raise Refusal(
            reasons.ERROR_REASON_SIGNER_IS_NOT_BEARER,
            "header.writer_key must be the key that signed the bearer token.",
        )
    if not header.HasField("written_at") or not is_timestamp(header.written_at):
        raise Refusal(_INVALID, "header.written_at must be the writer's current time.")
    if header.idempotency_key and (problem := name_problem(header.idempotency_key)):
        raise Refusal(_INVALID, f"idempotency_key {problem}.")


def _check_contents(header: WriteHeader, observations: list[Observation]) -> None:
    families = {kind.family for kind in map(definition_of, observations) if kind}
    for family, verb in ((Family.ERASURE, "erases"), (Family.REVERT, "reverts or unreverts")):
        if family in families and len(families) > 1:
            raise Refusal(_INVALID, f"A write that {verb} does nothing else. Split it.")
    # A higher one than it needs would pause older peers for nothing.
    if header.format_version != (needed := format_version_of(observations)):
        raise Refusal(
            reasons.ERROR_REASON_UNKNOWN_FORMAT,
            f"header.format_version is {header.format_version}; for these observations it must "
            f"be {needed}.",
        )


def _check_signature(signed: SignedWrite, header: WriteHeader) -> None:
    bad = reasons.ERROR_REASON_BAD_SIGNATURE
    if not is_signed_by(header.writer_key, WRITE_TAG + signed.header, signed.signature):
        raise Refusal(bad, r'signature does not match "neotoma.write.v1\n" + header.')
    if len(header.observation_hashes) != len(signed.observations):
        raise Refusal(bad, "header.observation_hashes needs one hash for each observation.")
    for index, body in enumerate(signed.observations):
        if sha256(body).digest() != header.observation_hashes[index]:
            raise Refusal(bad, f"observations[{index}] does not match its hash in the header.")


def _faults(observation: Observation, index: int, values: Values) -> Iterator[Fault]:
    if has_unknown_fields(observation):
        refusal = _unknown_fields("The observation")
        yield Fault(refusal.reason, "", refusal.message)
        return
    if len(observation.salt) != SALT_BYTES:
        yield Fault(_INVALID, "salt", f"The salt is {SALT_BYTES} random bytes.")
    yield from observation_faults(observation, index, values)


def _unknown_fields(subject: str) -> Refusal:
    return Refusal(
        reasons.ERROR_REASON_UNKNOWN_FORMAT,
        f"{subject} has protobuf fields that this server does not know. Upgrade the server.",
    )
