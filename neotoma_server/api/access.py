"""AccessService: keys, grants, guest policies and spaces, and the audit trail of their changes."""

from neotoma.v1 import access_service_pb2 as pb
from neotoma.v1.access_pb2 import KEY_STATUS_ACTIVE, Policy
from neotoma_server.access import agents, policies
from neotoma_server.access.gate import Rule
from neotoma_server.access.grants import READS_ALL, Caller
from neotoma_server.access.settings import Settings
from neotoma_server.core.names import EVERYTHING
from neotoma_server.instance import Instance
from neotoma_server.read.view import PageTokens, View, fill, fill_by_name, page_size_of, read
from neotoma_server.rpc.service import Service
from neotoma_server.store.settings import audit_entries

service = Service(pb.DESCRIPTOR)

service.change_settings(pb.RegisterKeyRequest, Rule.ADMIN)(agents.register_key)
service.change_settings(pb.SetKeyStatusRequest, Rule.ADMIN)(agents.set_key_status)
service.change_settings(pb.RotateKeyRequest, Rule.REGISTERED)(agents.rotate_key)
service.change_settings(pb.UpdateGrantsRequest, Rule.ADMIN)(agents.update_grants)
service.change_settings(pb.SetGuestLimitsRequest, Rule.ADMIN)(policies.set_guest_limits)
service.change_settings(pb.RevokeReadBackRequest, Rule.ADMIN)(policies.revoke_read_back)
service.change_settings(pb.CreateSpaceRequest, Rule.OPERATOR)(policies.create_space)


@service.change_settings(pb.SetPolicyRequest, Rule.ADMIN)
def set_policy(
    instance: Instance, caller: Caller, request: pb.SetPolicyRequest
) -> pb.SetPolicyResponse:
    response = policies.set_policy(instance, caller, request)
    response.warnings.extend(read(instance, caller, _warnings_about, request.policy))
    return response


def _warnings_about(view: View, policy: Policy) -> list[str]:
    if policy.guest_mode not in READS_ALL or not policy.guest_readable_fields:
        return []
    identifying = view.catalog.schema_or_built_in(policy.entity_type).identifying_fields
    if not (hidden := sorted(identifying.difference(policy.guest_readable_fields))):
        return []
    return [
        f"The ID of a {policy.entity_type} can derive from {', '.join(hidden)}, so a guest can "
        "confirm a guess at what this policy hides. Entities with random keys (--new) are safe."
    ]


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
