"""HistoryService: the observations behind a snapshot."""

from neotoma.v1 import history_service_pb2 as pb
from neotoma_server.access.gate import Rule
from neotoma_server.read import activity, history, lineage
from neotoma_server.rpc.service import Service

service = Service(pb.DESCRIPTOR)

service.read_state(pb.GetObservationRequest, Rule.READER)(history.get_observation)
service.read_state(pb.ListObservationsRequest, Rule.READER)(history.list_observations)
service.read_state(pb.DiffEntityRequest, Rule.READER)(history.diff_entity)
service.read_state(pb.ExplainFieldRequest, Rule.READER)(history.explain_field)
service.read_state(pb.ListDependentsRequest, Rule.READER)(lineage.list_dependents)
service.read_state(pb.ListStaleValuesRequest, Rule.READER)(lineage.list_stale_values)
service.read_settings(pb.GetActivityRequest, Rule.READER)(activity.get_activity)
