"""Checks the evidence for an entity or a field, given only the instance's public key.

Each of its observations must be in the log that its checkpoint describes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from hashlib import sha256

from google.protobuf.message import DecodeError

from neotoma._client.history import LogEntry, claims_of
from neotoma._client.offline.checkpoints import (
    Checkpoint,
    Envelope,
    Unsound,
    checked_checkpoint,
    instance_key_from,
)
from neotoma._client.offline.part_files import EVIDENCE, Origin, PartReader, cut_short
from neotoma._client.offline.reverts import Signed, reverted_among
from neotoma._protocol.identity import observation_id_of
from neotoma._protocol.keys import is_signed_by
from neotoma._protocol.merkle import is_included
from neotoma._protocol.signing import ATTESTATION_TAG, instance_id_of
from neotoma.v1 import history_service_pb2, snapshot_pb2
from neotoma.v1.observation_pb2 import Observation, ObservationKind
from neotoma.v1.proof_pb2 import (
    Attestation,
    EvidencePart,
    ProvenWrite,
    SignedAttestation,
    SignedCheckpoint,
)
from neotoma.v1.write_pb2 import Writer

_NOT_THE_SAME = "An observation has been added, moved or left out."


@dataclass(frozen=True, slots=True)
class Evidence:
    """The observations are proven. That they are all, and which wins, is the instance's word.

    One has `reverted_by` if a revert among them covers it.
    """

    checkpoint: Checkpoint
    entity_id: str
    field: str | None
    winning_observation_id: str | None
    observations: list[LogEntry]


def check_evidence(file: Origin, public_key: bytes | str) -> Evidence:
    """Needs no server and no data folder. The key is the instance's, as bytes or in hex."""
    check = EvidenceCheck(instance_key_from(public_key))
    with PartReader(EVIDENCE, file) as parts:
        parts.open()
        check.add(parts)
    return check.result()


class EvidenceCheck:
    def __init__(self, public_key: bytes) -> None:
        self._public_key = public_key
        self._signed: SignedCheckpoint | None = None
        self._entries: list[LogEntry] = []
        self._proven: list[Signed] = []
        self._evidence: Evidence | None = None

    def add(self, parts: Iterable[EvidencePart]) -> None:
        for part in parts:
            kind = None if self._evidence else part.WhichOneof("part")
            if kind == "checkpoint" and self._signed is None:
                self._checkpoint = checked_checkpoint(part.checkpoint, self._public_key)
                self._signed = part.checkpoint
            elif kind == "write" and self._signed:
                self._add_entries(_proven(part.write, self._checkpoint))
            elif kind == "attestation" and self._signed:
                self._evidence = self._attested(part.attestation, self._signed)
            else:
                raise Unsound("A part of the evidence is unknown or out of place.")

    def result(self) -> Evidence:
        if self._evidence is None:
            raise cut_short()
        return self._evidence

    def _add_entries(self, entries: Iterable[tuple[LogEntry, Signed]]) -> None:
        # The attestation would tell too, but only after a small file had filled the memory.
        for entry, signed in entries:
            if self._entries and entry.position <= self._entries[-1].position:
                raise Unsound(_NOT_THE_SAME)
            self._entries.append(entry)
            self._proven.append(signed)

    def _attested(self, signed: SignedAttestation, checkpoint: SignedCheckpoint) -> Evidence:
        message = ATTESTATION_TAG + signed.attestation
        if not is_signed_by(self._public_key, message, signed.signature):
            raise Unsound("The attestation does not match the instance's signature.")
        try:
            said = Attestation.FromString(signed.attestation)
        except DecodeError:
            raise Unsound("The attestation cannot be decoded.") from None
        if said.checkpoint_hash != sha256(checkpoint.checkpoint).digest():
            raise Unsound("The attestation belongs to another checkpoint.")
        positions = b"".join(entry.position.to_bytes(8) for entry in self._entries)
        if said.positions_hash != sha256(positions).digest():
            raise Unsound(_NOT_THE_SAME)
        winner = said.winning_observation_id or None
        if winner and all(entry.observation_id != winner for entry in self._entries):
            raise Unsound("The observation that is said to win is not among those proven.")
        reverted = reverted_among(self._proven)
        if winner in reverted:
            raise Unsound("The observation that is said to win is reverted.")
        entries = [replace(e, reverted_by=reverted.get(e.observation_id)) for e in self._entries]
        return Evidence(self._checkpoint, said.entity_id, said.field or None, winner, entries)


def proven_entries(write: ProvenWrite, checkpoint: Checkpoint) -> Iterator[LogEntry]:
    """Everything in an entry comes from signed bytes, so none is marked as `retracted`."""
    return (entry for entry, _ in _proven(write, checkpoint))


def _proven(write: ProvenWrite, checkpoint: Checkpoint) -> Iterator[tuple[LogEntry, Signed]]:
    if not write.inclusions:
        raise Unsound("A write comes without a proof.")
    indexes, first = [each.index for each in write.inclusions], write.inclusions[0].position
    envelope = Envelope(write.accepted, write.recorded_at, checkpoint.space, indexes, first)
    size, root = checkpoint.position, checkpoint.root_hash
    for inclusion in write.inclusions:
        index, position = inclusion.index, inclusion.position
        if not is_included(envelope.leaf(index), position - 1, size, inclusion.path[:], root):
            raise Unsound("The proof does not lead to the checkpoint.", position=position)
        if (observation := envelope.observation(index, position)) is None:
            raise Unsound("The observation has been taken out.", position=position)
        resolution = envelope.receipt.resolutions[index]
        entry = history_service_pb2.LogEntry(
            observation=observation,
            entity_id=resolution.entity_id,
            to_entity_id=resolution.to_entity_id,
            recorded_at=write.recorded_at,
            write_id=envelope.receipt.write_id.hex(),
            provenance=_provenance(envelope, observation, index, position),
        )
        signed = Signed(
            entry.provenance.observation_id, observation, index, envelope.header, envelope.receipt
        )
        try:
            yield LogEntry.from_message(entry), signed
        except (ValueError, ArithmeticError):
            raise Unsound("The observation holds an invalid value.", position=position) from None


def _provenance(
    envelope: Envelope, observation: Observation, index: int, position: int
) -> snapshot_pb2.Provenance:
    receipt, header = envelope.receipt, envelope.header
    entity_id = receipt.resolutions[index].entity_id
    statement = observation.WhichOneof("statement") or "unspecified"
    is_dated = observation.HasField("observed_at")
    return snapshot_pb2.Provenance(
        observation_id=observation_id_of(receipt.write_id, index, entity_id),
        position=position,
        kind=ObservationKind.Value(f"OBSERVATION_KIND_{statement.upper()}"),
        writer=Writer(
            name=receipt.writer_name,
            public_key=header.writer_key,
            tier=receipt.tier,
            origin=instance_id_of(receipt.origin_key),
        ),
        source=observation.source,
        observed_at=observation.observed_at if is_dated else header.written_at,
        priority=claims_of(observation).priority,
        on_behalf_of=observation.on_behalf_of if observation.HasField("on_behalf_of") else None,
    )
