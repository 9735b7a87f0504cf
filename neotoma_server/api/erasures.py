"""ErasureService: what an erasure would reach. The erasure itself is a write."""

from neotoma.v1 import erasure_service_pb2 as pb
from neotoma_server.access.gate import Rule
from neotoma_server.read import erasures
from neotoma_server.rpc.service import Service

service = Service(pb.DESCRIPTOR)

service.scan(pb.PreviewErasureRequest, Rule.READER)(erasures.preview_erasure)
