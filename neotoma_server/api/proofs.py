"""ProofService: checkpoints of the log, proofs against them, and the check of a whole space."""

from neotoma.v1 import proof_service_pb2 as pb
from neotoma_server.access.gate import Rule
from neotoma_server.access.grants import Caller
from neotoma_server.parts import Parts
from neotoma_server.proofs import checkpoints, verification
from neotoma_server.rpc.service import Service
from neotoma_server.signals.streams import Receiver

service = Service(pb.DESCRIPTOR)

service.read(pb.GetCheckpointRequest, Rule.MEMBER)(checkpoints.get_checkpoint)
service.read(pb.ProveObservationRequest, Rule.READER)(checkpoints.prove_observation)
service.scan(pb.GetEvidenceRequest, Rule.READER)(checkpoints.get_evidence)


@service.stream(pb.VerifyRequest, Rule.AUDITOR)
async def verify(
    parts: Parts, caller: Caller, request: pb.VerifyRequest, receiver: Receiver
) -> None:
    """Not a `scan`, whose view could not be made of a damaged head or schema."""
    steps = verification.verify(parts.instance, caller.space)
    async with parts.database.scanning(steps) as responses:
        await receiver.send_all(responses)
