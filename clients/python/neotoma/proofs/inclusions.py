"""Checks that observations are in the log that a checkpoint describes."""

from collections.abc import Iterator

from neotoma.identity import observation_id_of
from neotoma.merkle import is_included
from neotoma.operations.history import LogEntry, claims_of
from neotoma.proofs.checkpoints import Checkpoint
from neotoma.proofs.damage import Unsound
from neotoma.proofs.envelopes import Envelope
from neotoma.signing import instance_id_of
from neotoma.v1 import history_service_pb2, snapshot_pb2
from neotoma.v1.observation_pb2 import Observation, ObservationKind
from neotoma.v1.proof_pb2 import ProvenWrite
from neotoma.v1.write_pb2 import Writer


def proven_entries(write: ProvenWrite, checkpoint: Checkpoint) -> Iterator[LogEntry]:
    """Everything in an entry comes from signed bytes, so none is marked as `retracted`."""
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
            provenance=_provenance(envelope, observation, index, position),
        )
        try:
            yield LogEntry.from_message(entry)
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
