"""Takes in the writes of an archive."""

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.access_pb2 import ACTION_ERASE
from neotoma.v1.archive_service_pb2 import ImportRequest, ImportResponse
from neotoma_server.access.grants import Caller
from neotoma_server.core.arrivals import Arrival, arrival_of, receipt_of
from neotoma_server.core.errors import Refusal
from neotoma_server.core.limits import MAX_BATCH_OBSERVATIONS
from neotoma_server.core.names import EVERYTHING
from neotoma_server.instance import Instance
from neotoma_server.signals.announcements import announcement_of
from neotoma_server.write.group import Committed
from neotoma_server.write.receiving import receive
from neotoma_server.write.workspace import Workspace


def arrivals_of(caller: Caller, request: ImportRequest) -> list[Arrival]:
    sent = (sum(map(bool, accepted.write.observations)) for accepted in request.writes)
    if len(request.writes) > MAX_BATCH_OBSERVATIONS or sum(sent) > MAX_BATCH_OBSERVATIONS:
        message = f"Import at most {MAX_BATCH_OBSERVATIONS} observations at once."
        raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
    arrivals = []
    for number, accepted in enumerate(request.writes):
        try:
            arrival = arrival_of(accepted, receipt_of(accepted), caller.space)
            bodies = enumerate(accepted.write.observations)
            arrival.records = [arrival.record_of(index, body) for index, body in bodies if body]
        except Refusal as refusal:
            raise Refusal.of([refusal.at(f"writes[{number}]")]) from None
        # An erasure destroys what is here already, whoever signed it.
        for record in arrival.records:
            if record.observation.HasField("erase"):
                is_of_source = not record.entity_id  # Any type may cite it.
                caller.require(
                    ACTION_ERASE, EVERYTHING if is_of_source else record.observation.entity_type
                )
        arrivals.append(arrival)
    return arrivals


def commit_import(
    instance: Instance, space: str, arrivals: list[Arrival]
) -> Committed[ImportResponse]:
    with instance.database.writing() as connection:
        workspace = Workspace(instance, connection, space)
        added = receive(workspace, arrivals, via=None)
        workspace.commit(announcement_of(space))
    response = ImportResponse(added=added, position=workspace.head.position)
    return Committed(response, workspace.first_head, workspace.event_batches)
