"""Writes that an origin has accepted already, and what they must be to enter a log.

No schema, clock or state has a say here, so every instance comes to the same answer.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from neotoma._protocol import signing
from neotoma._protocol.identity import observation_id_of
from neotoma._protocol.signing import FORMAT_VERSION, SALT_BYTES, format_version_of, instance_id_of
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.write_pb2 import AcceptedWrite, Receipt, Resolution, Tier, WriteHeader, Writer
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.limits import MAX_ACCEPTED_WRITE_BYTES, MAX_WRITE_OBSERVATIONS
from neotoma_server.core.names import DEFAULT_SPACE, is_entity_id, name_problem, type_of
from neotoma_server.core.records import Record, WriteContext
from neotoma_server.core.values import is_timestamp, microseconds
from neotoma_server.core.well_formed import (
    has_unknown_fields,
    is_of_an_entity,
    observation_faults,
    parse,
)

_INVALID = reasons.ERROR_REASON_INVALID_REQUEST


@dataclass(slots=True)
class Arrival:
    """A write with a sound envelope, and those of its observations that have been let in."""

    accepted: AcceptedWrite
    header: WriteHeader
    receipt: Receipt
    write: WriteContext
    # They have no position yet.
    records: list[Record] = field(default_factory=list)

    def record_of(self, index: int, body: bytes) -> Record:
        """Refuses an observation that is altered or malformed."""
        with _refusing():
            signing.check_body(self.header, index, body)
        observation, resolution = parse(Observation, body, "It"), self.receipt.resolutions[index]
        is_too_new = format_version_of([observation]) > self.header.format_version
        if is_too_new or has_unknown_fields(observation) or len(observation.salt) != SALT_BYTES:
            raise Refusal(_INVALID, "An observation has fields that its format does not define.")
        is_by_origin = self.header.writer_key == self.receipt.origin_key
        for fault in observation_faults(observation, index):
            if not (is_by_origin and fault.path == "schema.built_in"):
                raise Refusal.of([fault])
        if not _suits(resolution, observation):
            raise Refusal(_INVALID, "The receipt names an entity that its observation cannot mean.")
        observation_id = observation_id_of(self.write.write_id, index, resolution.entity_id)
        entity_id, to_entity_id = resolution.entity_id, resolution.to_entity_id
        return Record(0, observation_id, entity_id, observation, self.write, index, to_entity_id)


def receipt_of(accepted: AcceptedWrite) -> Receipt:
    with _refusing():
        return signing.checked_receipt(accepted)


def arrival_of(accepted: AcceptedWrite, receipt: Receipt, space: str) -> Arrival:
    """Only a write in a newer format is refused with UNKNOWN_FORMAT."""
    with _refusing():
        header = signing.checked_header(accepted, receipt)
    if (header.space or DEFAULT_SPACE) != space:
        message = f"The write was made for the space {quoted(header.space or DEFAULT_SPACE)}."
        raise Refusal(reasons.ERROR_REASON_WRONG_SPACE, message)
    if accepted.ByteSize() > MAX_ACCEPTED_WRITE_BYTES:
        message = "The write is larger than any that an origin may accept."
        raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
    if not _is_well_formed(header, receipt):
        raise Refusal(_INVALID, "The header or the receipt is not as its format defines it.")
    writer = Writer(
        name=receipt.writer_name,
        public_key=header.writer_key,
        tier=receipt.tier,
        origin=instance_id_of(receipt.origin_key),
        first_key=receipt.writer_first_key,
    )
    written_at_us, accepted_at_us = map(microseconds, (header.written_at, receipt.accepted_at))
    write = WriteContext(receipt.write_id, written_at_us, 0, writer, accepted_at_us)
    return Arrival(accepted, header, receipt, write)


def _is_well_formed(header: WriteHeader, receipt: Receipt) -> bool:
    return (
        header.format_version >= FORMAT_VERSION
        and not (has_unknown_fields(header) or has_unknown_fields(receipt))
        and len(header.observation_hashes) <= MAX_WRITE_OBSERVATIONS
        and is_timestamp(header.written_at)
        and is_timestamp(receipt.accepted_at)
        and receipt.tier in Tier.values()[1:]
        and not name_problem(receipt.writer_name)
        and {len(header.writer_key), len(receipt.writer_first_key)} <= {0, 32}
    )


def _suits(resolution: Resolution, observation: Observation) -> bool:
    entity_id, far_id = resolution.entity_id, resolution.to_entity_id
    statement = observation.WhichOneof("statement")
    if not is_of_an_entity(observation):
        return not (entity_id or far_id)
    if not is_entity_id(entity_id) or type_of(entity_id) != observation.entity_type:
        return False
    if observation.entity_id not in ("", entity_id):
        return False
    if statement in ("link", "unlink"):
        return is_entity_id(far_id) and getattr(observation, statement).to_entity_id in ("", far_id)
    return not far_id


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except signing.NotAuthentic as error:
        raise Refusal(reasons.ERROR_REASON_BAD_SIGNATURE, str(error)) from None
    except signing.NewerFormat as error:
        raise Refusal(reasons.ERROR_REASON_UNKNOWN_FORMAT, str(error)) from None
