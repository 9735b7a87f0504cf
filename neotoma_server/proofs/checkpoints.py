"""Signs the state of a log, and proves what it holds.

A checkpoint signs the root of the log's Merkle tree. Paths from that root show that it extends an
earlier one, or that it includes an observation. Evidence is every observation that bears on an
entity or a field, each with its path, under a signature that says the list is whole.
"""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from heapq import merge
from itertools import groupby

from neotoma._protocol.merkle import Frontier
from neotoma._protocol.signing import ATTESTATION_TAG, CHECKPOINT_TAG
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import proof_service_pb2 as pb
from neotoma.v1.observation_pb2 import OBSERVATION_KIND_SCHEMA
from neotoma.v1.proof_pb2 import (
    Attestation,
    Checkpoint,
    EvidencePart,
    Inclusion,
    ProvenWrite,
    SignedAttestation,
    SignedCheckpoint,
)
from neotoma.v1.proof_service_pb2 import GetEvidenceRequest, GetEvidenceResponse
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.kinds import CLAIM_KINDS, LINK_KINDS, RETRACTION_KINDS
from neotoma_server.core.merkle import consistency_path, inclusion_path
from neotoma_server.core.names import check_name, type_of
from neotoma_server.core.records import Record, facts_of
from neotoma_server.core.values import timestamp
from neotoma_server.read.history import readable_history, readable_record
from neotoma_server.read.view import View
from neotoma_server.store import log, writes
from neotoma_server.store.bounded import chunks
from neotoma_server.store.writes import StoredTree

# With their proofs, these fit a message beside the largest write.
_OBSERVATIONS_PER_PART = 100


def checkpoint_of(view: View) -> SignedCheckpoint:
    instance, head = view.instance, view.head
    checkpoint = Checkpoint(
        instance_id=instance.instance_id,
        space=head.space,
        size=head.position,
        root_hash=Frontier(head.position, head.frontier).root(),
        signed_at=timestamp(instance.clock.now_us()),
    ).SerializeToString()
    signature = instance.key.sign(CHECKPOINT_TAG + checkpoint)
    return SignedCheckpoint(checkpoint=checkpoint, signature=signature)


def get_checkpoint(view: View, request: pb.GetCheckpointRequest) -> pb.GetCheckpointResponse:
    path = consistency_path(request.known_size, view.head.position)
    return pb.GetCheckpointResponse(
        checkpoint=checkpoint_of(view),
        consistency_path=StoredTree(view.connection, view.space).hashes(path),
    )


def prove_observation(
    view: View, request: pb.ProveObservationRequest
) -> pb.ProveObservationResponse:
    record = readable_record(view, request.observation_id)
    tree = StoredTree(view.connection, view.space)
    write = proven(view, tree, [record], view.head.position)
    return pb.ProveObservationResponse(checkpoint=checkpoint_of(view), write=write)


def proven(view: View, tree: StoredTree, records: Sequence[Record], size: int) -> ProvenWrite:
    """The records are of one write."""
    write = writes.holding(view.connection, view.space, [r.position for r in records])
    return ProvenWrite(
        accepted=write.accepted({row.write_index: write.body(row) for row in write.observations}),
        recorded_at=timestamp(write.row.recorded_at_us),
        inclusions=[
            Inclusion(
                index=record.index,
                position=record.position,
                path=tree.hashes(inclusion_path(record.position, size)),
            )
            for record in records
        ],
    )


def get_evidence(view: View, request: GetEvidenceRequest) -> Iterator[GetEvidenceResponse]:
    stored, field = view.survivor_ever(request.entity_id), request.field
    attestation = Attestation(entity_id=stored.entity_id, field=field)
    if field:
        check_name(field, "A field's name")
        if winning := view.with_heads(stored, [field]).fields.get(field):
            attestation.winning_observation_id = winning.winner.stamp.observation_id
        elif not any(_claims(record, field) for record in _history(view, stored.entity_id)):
            message = f"Nothing has been claimed for {quoted(field)} on {stored.entity_id}."
            raise Refusal(reasons.ERROR_REASON_FIELD_NOT_FOUND, message)
    checkpoint, positions = checkpoint_of(view), sha256()
    yield GetEvidenceResponse(part=EvidencePart(checkpoint=checkpoint))

    records = (
        r for r in _history(view, stored.entity_id) if not field or _bears_on(view, r, field)
    )
    for chunk in chunks(records, _OBSERVATIONS_PER_PART):
        tree = StoredTree(view.connection, view.space)
        for _, of_write in groupby(chunk, key=lambda record: record.write.recorded_at_us):
            write = proven(view, tree, list(of_write), view.head.position)
            positions.update(b"".join(proof.position.to_bytes(8) for proof in write.inclusions))
            yield GetEvidenceResponse(part=EvidencePart(write=write))

    attestation.checkpoint_hash = sha256(checkpoint.checkpoint).digest()
    attestation.positions_hash = positions.digest()
    encoded = attestation.SerializeToString()
    signed = SignedAttestation(
        attestation=encoded, signature=view.instance.key.sign(ATTESTATION_TAG + encoded)
    )
    yield GetEvidenceResponse(part=EvidencePart(attestation=signed))


def _history(view: View, entity_id: str) -> Iterator[Record]:
    """With the schema's patches, which rank the claims, and the reverts that cover any of it."""

    def records() -> Iterator[Record]:
        patches = view.catalog.patches.get(type_of(entity_id), ())
        return merge(readable_history(view, entity_id), patches, key=lambda r: r.position)

    reverts = view.catalog.reverts
    others, bearing = set(reverts.by_id.values()), list[Record]()
    for record in records() if others else ():
        for revert in [revert for revert in others if revert.covers(record)]:
            others.remove(revert)
            bearing += [revert.record, *reverts.unreverts.get(revert.revert_id, ())]
    return merge(records(), sorted(bearing, key=lambda r: r.position), key=lambda r: r.position)


def _claims(record: Record, field: str) -> bool:
    facts = facts_of(record.observation)
    return field in facts.fields or field in facts.removals


def _bears_on(view: View, record: Record, field: str) -> bool:
    if record.kind in CLAIM_KINDS:
        return _claims(record, field)
    if record.kind in RETRACTION_KINDS:
        is_target = log.Filter(observation_id=record.target or "")
        return any(_claims(t, field) for t in log.records(view.connection, view.space, is_target))
    if record.kind == OBSERVATION_KIND_SCHEMA:
        return field in record.observation.schema.fields
    return record.kind not in LINK_KINDS
