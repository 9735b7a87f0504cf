"""The state of keys, subscriptions and peers."""

from starlette.responses import Response

from neotoma._web.inspector.visit import Visit
from neotoma.operations.access import Agent, list_keys
from neotoma.operations.peers import list_peers
from neotoma.operations.subscriptions import list_subscriptions


async def keys(visit: Visit) -> Response:
    page = await visit.ask(list_keys, page_token=visit.page_token)
    grants = {agent.name: _types_by_rights(agent) for agent in page.items}
    return await visit.page("keys", page=page, grants=grants)


async def subscriptions(visit: Visit) -> Response:
    page = await visit.ask(list_subscriptions, page_token=visit.page_token)
    return await visit.page("subscriptions", page=page)


async def peers(visit: Visit) -> Response:
    return await visit.page("peers", page=await visit.ask(list_peers, page_token=visit.page_token))


def _types_by_rights(agent: Agent) -> dict[str, list[str]]:
    """Such as {"read, write": ["task", "note"]}."""
    actions_by_type: dict[str, list[str]] = {}
    for grant in agent.grants:
        action, _, entity_type = grant.partition(":")
        actions_by_type.setdefault(entity_type, []).append(action)
    types: dict[str, list[str]] = {}
    for entity_type, actions in actions_by_type.items():
        rights = ", ".join(actions)
        if entity_type in agent.max_priorities:
            rights += f"; priority up to {agent.max_priorities[entity_type]}"
        types.setdefault(rights, []).append(entity_type)
    return types
