"""GraphService: links between entities, and the timeline."""

from neotoma.v1 import graph_service_pb2 as pb
from neotoma_server.access.gate import Rule
from neotoma_server.read import graph
from neotoma_server.rpc.service import Service

service = Service(pb.DESCRIPTOR)

service.read_state(pb.ListLinksRequest, Rule.READER)(graph.list_links)
service.scan(pb.ScanLinksRequest, Rule.READER)(graph.scan_links)
service.read_state(pb.TraverseRequest, Rule.READER)(graph.traverse)
service.read_state(pb.ListTimelineRequest, Rule.READER)(graph.list_timeline)
