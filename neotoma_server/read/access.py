"""Shows the local settings, and their audit trail."""

from collections.abc import Mapping
from typing import Any

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from neotoma.v1 import access_service_pb2 as pb
from neotoma.v1 import guest_service_pb2
from neotoma.v1.access_pb2 import KEY_STATUS_ACTIVE
from neotoma_server.access.grants import READS_ALL, READS_OWN, SUBMITS
from neotoma_server.access.settings import Settings
from neotoma_server.core.names import EVERYTHING
from neotoma_server.read.view import Item, PageTokens, View, fill, page_size_of
from neotoma_server.store.settings import audit_entries


def who_am_i(settings: Settings, view: View, request: pb.WhoAmIRequest) -> pb.WhoAmIResponse:
    return pb.WhoAmIResponse(agent=settings.agent_named(view.caller.name, view.space))


def list_keys(settings: Settings, view: View, request: pb.ListKeysRequest) -> pb.ListKeysResponse:
    homes = _homes(view)
    agents = {name: agent for (space, name), agent in settings.agents.items() if space in homes}
    response = pb.ListKeysResponse()
    response.next_page_token = _fill_by_name(response.agents, agents, view, request)
    return response


def list_policies(
    settings: Settings, view: View, request: pb.ListPoliciesRequest
) -> pb.ListPoliciesResponse:
    response = pb.ListPoliciesResponse(guest_limits=settings.guest_limits(view.space))
    policies = settings.policies.get(view.space, {})
    response.next_page_token = _fill_by_name(response.policies, policies, view, request)
    return response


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
    response.next_page_token = _fill_by_name(response.spaces, spaces, view, request)
    return response


def list_guest_types(
    settings: Settings, view: View, request: guest_service_pb2.ListGuestTypesRequest
) -> guest_service_pb2.ListGuestTypesResponse:
    types = {}
    for entity_type, policy in view.caller.policies.items():
        lists = [policy.guest_writable_fields] * (policy.guest_mode in SUBMITS)
        lists += [policy.guest_readable_fields] * (policy.guest_mode in (*READS_ALL, *READS_OWN))
        if lists:
            declared = view.catalog.schema_or_built_in(entity_type).message.fields
            shown = [name for name in declared if any(name in (names or [name]) for names in lists)]
            fields = {name: declared[name] for name in shown}
            types[entity_type] = guest_service_pb2.GuestType(policy=policy, fields=fields)
    limits = settings.guest_limits(view.space)
    response = guest_service_pb2.ListGuestTypesResponse(max_write_bytes=limits.max_write_bytes)
    response.next_page_token = _fill_by_name(response.types, types, view, request)
    return response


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


def _fill_by_name(
    target: "RepeatedCompositeFieldContainer[Item]",
    items: Mapping[str, Item],
    view: View,
    request: Any,
) -> str:
    tokens = PageTokens(str, view, request)
    after = tokens.place() or ""
    onward = ((name, items[name]) for name in sorted(items) if name > after)
    return fill(target, onward, tokens, page_size_of(request.page_size))
