"""Makes those checks on a write that need no log, which take a small part of its time."""

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.write_pb2 import TIER_SIGNED, SignedWrite, Writer
from neotoma.v1.write_service_pb2 import CheckObservationsRequest, CheckObservationsResponse
from neotoma_server.access.grants import Caller
from neotoma_server.core.errors import Refusal
from neotoma_server.core.schemas import Catalog
from neotoma_server.core.well_formed import has_unknown_fields, observation_faults
from neotoma_server.write.admission import Submission, check_size, located
from neotoma_server.write.planning import resolve


def check_observations(
    caller: Caller, catalog: Catalog, now_us: int, request: CheckObservationsRequest
) -> CheckObservationsResponse:
    check_size(request.observations, request)
    if has_unknown_fields(request):
        message = "The request has protobuf fields that this server does not know. Upgrade it."
        raise Refusal(reasons.ERROR_REASON_UNKNOWN_FORMAT, message)
    observations = request.observations[:]
    caller.require_for(observations, TIER_SIGNED)
    unsent = Submission(
        caller=caller,
        writer=Writer(public_key=caller.public_key, first_key=caller.first_key),
        signed=SignedWrite(),
        write_id=bytes(32),
        written_at_us=now_us,
        replay_key=b"",
        observations=observations,
        faults={
            index: located(index, faults)
            for index, observation in enumerate(observations)
            if (faults := list(observation_faults(observation, index)))
        },
        size_bytes=0,
    )
    resolutions = resolve(unsent, catalog).resolutions
    return CheckObservationsResponse(entity_ids=[each.entity_id for each in resolutions])
