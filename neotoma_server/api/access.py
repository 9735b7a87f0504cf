"""AccessService: keys, grants, guest policies and spaces, and the audit trail of their changes."""

from neotoma.v1 import access_service_pb2 as pb
from neotoma.v1.access_pb2 import KEY_STATUS_ACTIVE
from neotoma_server.access import agents, policies
from neotoma_server.access.gate import Rule
from neotoma_server.access.settings import Settings
from neotoma_server.core.names import EVERYTHING
from neotoma_server.read.view import PageTokens, View, fill, fill_by_name, page_size_of
from neotoma_server.rpc.service import Service
from neotoma_server.store.settings import audit_entries

service = Service(pb.DESCRIPTOR)

service.change_settings(pb.RegisterKeyRequest, Rule.ADMIN)(agents.register_key)
service.change_settings(pb.SetKeyStatusRequest, Rule.ADMIN)(agents.set_key_status)
service.change_settings(pb.RotateKeyRequest, Rule.REGISTERED)(agents.rotate_key)
service.change_settings(pb.UpdateGrantsRequest, Rule.ADMIN)(agents.update_grants)
service.change_settings(pb.SetPolicyRequest, Rule.ADMIN)(policies.set_policy)
service.change_settings(pb.SetGuestLimitsRequest, Rule.ADMIN)(policies.set_guest_limits)
service.change_settings(pb.RevokeReadBackRequest, Rule.ADMIN)(policies.revoke_read_back)
service.change_settings(pb.CreateSpaceRequest, Rule.OPERATOR)(policies.create_space)


@service.read_settings(pb.WhoAmIRequest, Rule.REGISTERED)
def who_am_i(settings: Settings, view: View, request: pb.WhoAmIRequest) -> pb.WhoAmIResponse:
    return pb.WhoAmIResponse(agent=settings.agent_named(view.caller.name, view.space))


@service.read_settings(pb.ListKeysRequest, Rule.ADMIN)
def list_keys(settings: Settings, view: View, request: pb.ListKeysRequest) -> pb.ListKeysResponse:
    homes = _homes(view)
    shown = {name: agent for (space, name), agent in settings.agents.items() if space in homes}
    response = pb.ListKeysResponse()
    response.next_page_token = fill_by_name(response.agents, shown, view, request)
    return response


@service.read_settings(pb.ListPoliciesRequest, Rule.ADMIN)
def list_policies(
    settings: Settings, view: View, request: pb.ListPoliciesRequest
) -> pb.ListPoliciesResponse:
    response = pb.ListPoliciesResponse(guest_limits=settings.guest_limits(view.space))
    chosen = settings.policies.get(view.space, {})
    response.next_page_token = fill_by_name(response.policies, chosen, view, request)
    return response


@service.read_settings(pb.ListSpacesRequest, Rule.REGISTERED)
def list_spaces(
    settings: Settings, view: View, request: pb.ListSpacesRequest
) -> pb.ListSpacesResponse:
    key = view.caller.public_key
    spaces = {
        name: pb.Space(name=name)
        for name in settings.spaces
        if (agent := settings.agent_with_key(key, name))
        and (agent.public_key, agent.status) == (key, KEY_STATUS_ACTIVE)
    }
    response = pb.ListSpacesResponse()
    response.next_page_token = fill_by_name(response.spaces, spaces, view, request)
    return response


@service.read(pb.ListAuditEntriesRequest, Rule.ADMIN)
def list_audit_entries(
    view: View, request: pb.ListAuditEntriesRequest
) -> pb.ListAuditEntriesResponse:
    tokens, size = PageTokens(int, view, request), page_size_of(request.page_size)
    found = audit_entries(
        view.connection, _homes(view), tokens.place(), request.newest_first, size + 1
    )
    response = pb.ListAuditEntriesResponse()
    numbered = ((entry.number, entry) for entry in found)
    response.next_page_token = fill(response.entries, numbered, tokens, size)
    return response


def _homes(view: View) -> list[str]:
    return [view.space, EVERYTHING] if view.caller.is_operator else [view.space]
