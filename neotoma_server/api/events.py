"""EventService: streams of what has changed, and the subscriptions that name their scopes."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from neotoma.v1 import event_service_pb2 as pb
from neotoma_server.access.gate import Rule
from neotoma_server.access.grants import Caller
from neotoma_server.core.limits import MAX_LISTED_CONNECTIONS
from neotoma_server.parts import Parts
from neotoma_server.read.view import PageTokens, View, fill, page_size_of
from neotoma_server.rpc.service import Service
from neotoma_server.signals import subscriptions
from neotoma_server.signals.feed import THIS_PROCESS
from neotoma_server.signals.streams import Receiver
from neotoma_server.store import subscriptions as stored

service = Service(pb.DESCRIPTOR)

service.change_settings(pb.CreateSubscriptionRequest, Rule.READER)(
    subscriptions.create_subscription
)
service.change_settings(pb.DeleteSubscriptionRequest, Rule.MEMBER)(
    subscriptions.delete_subscription
)


@service.stream(pb.WatchRequest, Rule.READER_OR_GUEST)
async def watch(parts: Parts, caller: Caller, request: pb.WatchRequest, receiver: Receiver) -> None:
    await parts.watches.serve(caller, request, receiver)


@service.unary(pb.ListSubscriptionsRequest, Rule.MEMBER)
async def list_subscriptions(
    parts: Parts, caller: Caller, request: pb.ListSubscriptionsRequest
) -> pb.ListSubscriptionsResponse:
    here = parts.watches.presence.here(caller.space)
    return await parts.reader.answer(caller, partial(_with_presence, here), request)


def _with_presence(
    here: tuple[list[pb.Subscription], dict[str, int]],
    view: View,
    request: pb.ListSubscriptionsRequest,
) -> pb.ListSubscriptionsResponse:
    """`here` is this process's presence, which is fresher than what it has stored."""
    connected, ended = here
    stale_before_us = view.instance.clock.now_us() - subscriptions.STALE_AFTER_US
    elsewhere = stored.presence_elsewhere(
        view.connection, view.space, THIS_PROCESS, stale_before_us
    )
    connections: dict[str, list[pb.Connection]] = defaultdict(list)
    for report in connected + elsewhere:
        connections[report.name] += report.connections
    tokens, end = PageTokens(str, view, request), view.head.position

    def listed() -> Iterator[tuple[str, pb.Subscription]]:
        for found, sent in stored.after(view.connection, view.space, tokens.place() or ""):
            if view.caller.is_admin or found.created_by == view.caller.name:
                theirs = connections[found.name]
                for connection in theirs:
                    connection.positions_behind = max(0, end - connection.position)
                furthest = max(sent, ended.get(found.name, 0), *(c.position for c in theirs))
                found.positions_behind = max(0, end - furthest)
                found.connection_count = len(theirs)
                found.connections.extend(theirs[:MAX_LISTED_CONNECTIONS])
                yield found.name, found

    response = pb.ListSubscriptionsResponse()
    size = page_size_of(request.page_size)
    response.next_page_token = fill(response.subscriptions, listed(), tokens, size)
    return response
