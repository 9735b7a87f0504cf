"""ConversationService: threads and inboxes. A message is sent as a write."""

from neotoma.v1 import conversation_service_pb2 as pb
from neotoma_server.access.gate import Rule
from neotoma_server.read import messages
from neotoma_server.rpc.service import Service

service = Service(pb.DESCRIPTOR)

service.read_state(pb.ListMessagesRequest, Rule.READER)(messages.list_messages)
