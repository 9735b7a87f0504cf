"""Signs the state of a log, and proves what it holds."""

from collections.abc import Sequence

from neotoma.merkle import Frontier
from neotoma.signing import CHECKPOINT_TAG
from neotoma.v1 import proof_service_pb2 as pb
from neotoma.v1.proof_pb2 import Checkpoint, Inclusion, ProvenWrite, SignedCheckpoint
from neotoma_server.core.merkle import consistency_path, inclusion_path
from neotoma_server.core.records import Record
from neotoma_server.core.values import timestamp
from neotoma_server.read.history import readable_record
from neotoma_server.read.view import View
from neotoma_server.store import stored_writes
from neotoma_server.store.tree import StoredTree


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
    write = stored_writes.holding(view.connection, view.space, [r.position for r in records])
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
