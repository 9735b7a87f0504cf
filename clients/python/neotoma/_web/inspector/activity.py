"""What goes on: changes, the timeline, conversations, and the keys, subscriptions and peers."""

import asyncio
from dataclasses import replace
from datetime import date, datetime
from itertools import groupby

from starlette.responses import Response

from neotoma import Agent, Message, Reference, Snapshot
from neotoma._client import graph, history
from neotoma._client.access import list_keys
from neotoma._client.conversations import CONVERSATION, MESSAGE, messages
from neotoma._client.entities import get, get_many
from neotoma._client.events import list_subscriptions
from neotoma._client.peers import list_peers
from neotoma._client.steps import Page
from neotoma._documents.times import Clock
from neotoma._documents.values import time_or_day
from neotoma._web.gateway import server_sent_events
from neotoma._web.inspector.visit import Visit
from neotoma.v1.event_service_pb2 import WatchRequest

_ROWS = 40
# A page of conversations looks through messages until it has reached either.
_FEWEST_THREADS = 10
_MOST_MESSAGES = 400


async def changes(visit: Visit) -> Response:
    source = visit.text("source")
    page = await visit.ask(
        history.changes,
        source=source,
        newest_first=True,
        page_size=_ROWS,
        page_token=visit.page_token,
    )
    return await visit.page("changes", page=page, source=source)


async def live(visit: Visit) -> Response:
    """Tells an open page how far the log has come, at each change and at each heartbeat."""
    request = WatchRequest(space=visit.caller.session.space)
    return await server_sent_events(
        visit.caller, request, lambda response: [f"data: {response.position}\n\n"]
    )


async def timeline(visit: Visit) -> Response:
    until, clock = visit.text("until"), Clock(visit.page_token)
    page = await visit.ask(
        graph.timeline,
        end=time_or_day(until or None, "until", clock),
        newest_first=True,
        page_size=_ROWS,
        page_token=clock.page_token,
    )
    page = replace(page, next_page_token=clock.carried(page.next_page_token))
    days = [(day, list(entries)) for day, entries in groupby(page.items, _day_of)]
    return await visit.page("timeline", page=page, days=days, until=until)


async def conversations(visit: Visit) -> Response:
    """Found through the log, since a list of them would be in the order of their IDs. Each is shown
    where its latest message is, and so on one page only."""
    threads: dict[str, Snapshot] = {}
    latest: dict[str, Message] = {}
    rows: dict[str, tuple[Snapshot, Message]] = {}
    page_token = visit.page_token
    for _ in range(_MOST_MESSAGES // _ROWS):
        page = await visit.ask(
            history.changes,
            types=[MESSAGE],
            kinds=["facts"],
            newest_first=True,
            page_size=_ROWS,
            page_token=page_token,
        )
        named = ((entry, entry.fields.get("conversation")) for entry in page.items)
        entries = [(entry, to.entity_id) for entry, to in named if isinstance(to, Reference)]
        if unknown := {thread_id for _, thread_id in entries} - threads.keys():
            found = await visit.ask(get_many, unknown)
            threads |= found
            ids = [key for key, it in found.items() if it.type == CONVERSATION and not it.deleted]
            endings = await asyncio.gather(*(_latest(visit, each, 1) for each in ids))
            latest |= {i: last for i, end in zip(ids, endings, strict=True) for last in end.items}
        for entry, thread_id in entries:
            if last := latest.get(thread_id):
                # One that was sent a moment ago is in no part of the log that has been read.
                is_newer = not page_token and last.sent_at > page.items[0].recorded_at
                if last.message_id == entry.entity_id or is_newer:
                    rows.setdefault(last.message_id, (threads[thread_id], last))
        if not (page_token := page.next_page_token) or len(rows) >= _FEWEST_THREADS:
            break
    return await visit.page("conversations", page=page, threads=list(rows.values()))


async def conversation(visit: Visit, entity_id: str) -> Response:
    thread, page = await asyncio.gather(
        visit.ask(get, entity_id), _latest(visit, entity_id, _ROWS, visit.page_token)
    )
    return await visit.page("conversation", thread=thread, page=page)


async def keys(visit: Visit) -> Response:
    page = await visit.ask(list_keys, page_token=visit.page_token)
    grants = {agent.name: _types_by_rights(agent) for agent in page.items}
    return await visit.page("keys", page=page, grants=grants)


async def subscriptions(visit: Visit) -> Response:
    page = await visit.ask(list_subscriptions, page_token=visit.page_token)
    return await visit.page("subscriptions", page=page)


async def peers(visit: Visit) -> Response:
    return await visit.page("peers", page=await visit.ask(list_peers, page_token=visit.page_token))


async def _latest(visit: Visit, thread_id: str, count: int, page_token: str = "") -> Page[Message]:
    return await visit.ask(
        messages, conversation=thread_id, newest_first=True, page_size=count, page_token=page_token
    )


def _day_of(entry: graph.TimelineEntry) -> date:
    return entry.time.date() if isinstance(entry.time, datetime) else entry.time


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
