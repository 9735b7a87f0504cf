"""GuestService: what strangers may submit, and how they follow it."""

from neotoma.v1 import guest_service_pb2 as pb
from neotoma_server.access.gate import Rule
from neotoma_server.access.grants import READS_ALL, READS_OWN, SUBMITS, Caller
from neotoma_server.access.settings import Settings
from neotoma_server.core.limits import MIB
from neotoma_server.guests.submissions import OwnSubmission
from neotoma_server.parts import Parts
from neotoma_server.read.view import PageTokens, View, fill, fill_by_name, page_size_of
from neotoma_server.rpc.service import Service
from neotoma_server.signals.streams import Receiver

service = Service(pb.DESCRIPTOR)


@service.read_settings(pb.ListGuestTypesRequest, Rule.GUEST)
def list_guest_types(
    settings: Settings, view: View, request: pb.ListGuestTypesRequest
) -> pb.ListGuestTypesResponse:
    types = {}
    for entity_type, policy in view.caller.policies.items():
        lists = [policy.guest_writable_fields] * (policy.guest_mode in SUBMITS)
        lists += [policy.guest_readable_fields] * (policy.guest_mode in (*READS_ALL, *READS_OWN))
        if lists:
            declared = view.catalog.schema_or_built_in(entity_type).message.fields
            shown = [name for name in declared if any(name in (names or [name]) for names in lists)]
            fields = {name: declared[name] for name in shown}
            types[entity_type] = pb.GuestType(policy=policy, fields=fields)
    limits = settings.guest_limits(view.space)
    response = pb.ListGuestTypesResponse(max_write_bytes=limits.max_write_bytes)
    response.next_page_token = fill_by_name(response.types, types, view, request)
    return response


@service.unary(pb.SubmitRequest, Rule.GUEST)
async def submit(parts: Parts, caller: Caller, request: pb.SubmitRequest) -> pb.SubmitResponse:
    return await parts.guest_writes.submit(caller, request)


@service.unary(pb.ReplyRequest, Rule.GUEST)
async def reply(parts: Parts, caller: Caller, request: pb.ReplyRequest) -> pb.ReplyResponse:
    return await parts.guest_writes.reply(caller, request)


@service.read(pb.GetSubmissionRequest, Rule.GUEST)
def get_submission(view: View, request: pb.GetSubmissionRequest) -> pb.GetSubmissionResponse:
    own = OwnSubmission(view, request.read_back_token)
    tokens, size = PageTokens(tuple[str, str, str], view, request), page_size_of(request.page_size)
    response = pb.GetSubmissionResponse(submission=own.describe())
    messages = own.messages(own.places(tokens.place(), size + 1))
    response.next_page_token = fill(response.messages, messages, tokens, size, budget_bytes=MIB)
    return response


@service.stream(pb.WatchSubmissionRequest, Rule.GUEST)
async def watch_submission(
    parts: Parts, caller: Caller, request: pb.WatchSubmissionRequest, receiver: Receiver
) -> None:
    await parts.guest_watches.serve(caller, request.read_back_token, receiver)
