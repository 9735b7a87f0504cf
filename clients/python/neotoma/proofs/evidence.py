"""Checks the evidence for an entity or a field, given only the instance's public key."""

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256

from google.protobuf.message import DecodeError

from neotoma.keys import is_signed_by
from neotoma.operations.history import LogEntry
from neotoma.proofs.checkpoints import Checkpoint, checked_checkpoint, instance_key_from
from neotoma.proofs.damage import Unsound
from neotoma.proofs.inclusions import proven_entries
from neotoma.proofs.part_files import EVIDENCE, Origin, PartReader, cut_short
from neotoma.signing import ATTESTATION_TAG
from neotoma.v1.proof_pb2 import Attestation, EvidencePart, SignedAttestation, SignedCheckpoint

_NOT_THE_SAME = "An observation has been added, moved or left out."


@dataclass(frozen=True, slots=True)
class Evidence:
    """The observations are proven. That they are all, and which wins, is the instance's word."""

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
        self._evidence: Evidence | None = None

    def add(self, parts: Iterable[EvidencePart]) -> None:
        for part in parts:
            kind = None if self._evidence else part.WhichOneof("part")
            if kind == "checkpoint" and self._signed is None:
                self._checkpoint = checked_checkpoint(part.checkpoint, self._public_key)
                self._signed = part.checkpoint
            elif kind == "write" and self._signed:
                self._add_entries(proven_entries(part.write, self._checkpoint))
            elif kind == "attestation" and self._signed:
                self._evidence = self._attested(part.attestation, self._signed)
            else:
                raise Unsound("A part of the evidence is unknown or out of place.")

    def result(self) -> Evidence:
        if self._evidence is None:
            raise cut_short()
        return self._evidence

    def _add_entries(self, entries: Iterable[LogEntry]) -> None:
        # The attestation would tell too, but only after a small file had filled the memory.
        for entry in entries:
            if self._entries and entry.position <= self._entries[-1].position:
                raise Unsound(_NOT_THE_SAME)
            self._entries.append(entry)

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
        return Evidence(self._checkpoint, said.entity_id, said.field or None, winner, self._entries)
