"""Subscriptions, which are names for scopes, and who is connected to each.

Who is connected and how far they have got is for people to look at. Delivery never depends on it.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

import structlog
from google.protobuf.json_format import MessageToDict

from neotoma._protocol.keys import KEY_NAME, KEY_NAME_RULE
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import event_service_pb2 as pb
from neotoma.v1.event_pb2 import Scope
from neotoma.v1.event_service_pb2 import Connection, Subscription
from neotoma_server.access.grants import Caller
from neotoma_server.access.settings import Directory
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.limits import MAX_SUBSCRIPTIONS
from neotoma_server.core.values import timestamp
from neotoma_server.instance import Instance
from neotoma_server.signals.feed import THIS_PROCESS
from neotoma_server.signals.scopes import check_scope
from neotoma_server.store import log, settings, subscriptions

STALE_AFTER_US = 15_000_000
_REPORT_SECONDS = 1.0
_RENEW_SECONDS = 5.0

logger = structlog.get_logger()


def subscription_not_found(name: str) -> Refusal:
    return Refusal(
        reasons.ERROR_REASON_SUBSCRIPTION_NOT_FOUND, f"There is no subscription {quoted(name)}."
    )


def create_subscription(
    instance: Instance, caller: Caller, request: pb.CreateSubscriptionRequest
) -> pb.CreateSubscriptionResponse:
    name, space = request.name, caller.space
    if not KEY_NAME.fullmatch(name):
        message = f"A subscription's name is {KEY_NAME_RULE}."
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)
    check_scope(request.scope)
    scope = Scope(
        entity_types=sorted(set(request.scope.entity_types)),
        entity_ids=sorted(set(request.scope.entity_ids)),
        kinds=sorted(set(request.scope.kinds)),
    )
    with instance.database.writing() as connection:
        settings.lock(connection)
        if existing := subscriptions.named(connection, space, name):
            if existing.scope == scope:
                return pb.CreateSubscriptionResponse(subscription=existing)
            message = f"There is a subscription {name} with another scope. Delete it first."
            raise Refusal(reasons.ERROR_REASON_ALREADY_EXISTS, message)
        if subscriptions.count(connection, space) >= MAX_SUBSCRIPTIONS:
            message = f"A space may have at most {MAX_SUBSCRIPTIONS} subscriptions."
            raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
        cursors = instance.cursors(space)
        start = cursors.beginning if request.from_beginning else log.read_head(connection, space)
        created = Subscription(
            name=name,
            scope=scope,
            start_cursor=cursors.encode(start.position, start.chain),
            created_by=caller.name,
            created_at=timestamp(instance.clock.now_us()),
        )
        subscriptions.add(connection, space, created, start.position)
        settings.record_change(
            connection,
            space,
            caller.name,
            "subscription created",
            name,
            **MessageToDict(scope, preserving_proto_field_name=True),
        )
        connection.commit()
    return pb.CreateSubscriptionResponse(subscription=created)


def delete_subscription(
    instance: Instance, caller: Caller, request: pb.DeleteSubscriptionRequest
) -> pb.DeleteSubscriptionResponse:
    name, space = request.name, caller.space
    with instance.database.writing() as connection:
        settings.lock(connection)
        existing = KEY_NAME.fullmatch(name) and subscriptions.named(connection, space, name)
        if not existing:
            raise subscription_not_found(name)
        if existing.created_by != caller.name and not caller.is_admin:
            message = f"Only its creator or an admin may delete the subscription {name}."
            raise Refusal(reasons.ERROR_REASON_NOT_GRANTED, message)
        subscriptions.remove(connection, space, name)
        settings.record_change(connection, space, caller.name, "subscription deleted", name)
        connection.commit()
    return pb.DeleteSubscriptionResponse()


class _Progressing(Protocol):
    @property
    def sent_position(self) -> int: ...


class Presence:
    """Tells the other servers who is connected here, and how far each has got."""

    def __init__(self, instance: Instance, directory: Directory) -> None:
        self._instance = instance
        self._directory = directory
        self._streams: dict[str, dict[_Progressing, tuple[str, Connection]]] = defaultdict(dict)
        # By space and subscription: how far streams that have ended got, until that is stored.
        self._ended: dict[str, dict[str, tuple[Subscription, int]]] = defaultdict(dict)
        self._reported: dict[str, tuple[list[Subscription], float]] = {}

    @contextmanager
    def showing(
        self, space: str, subscription: Subscription, stream: _Progressing, who: Connection
    ) -> Iterator[None]:
        name = subscription.name
        self._streams[space][stream] = name, who
        try:
            yield
        finally:
            del self._streams[space][stream]
            if self._directory.subscription(space, name) == subscription:
                earlier, position = self._ended[space].get(name, (None, 0))
                if earlier != subscription or position < stream.sent_position:
                    self._ended[space][name] = subscription, stream.sent_position

    def here(self, space: str) -> tuple[list[Subscription], dict[str, int]]:
        """Subscriptions with just their name and connections, and how far ended streams got."""
        by_name: dict[str, Subscription] = defaultdict(Subscription)
        for stream, (name, who) in self._streams[space].items():
            who.position = stream.sent_position
            by_name[name].name = name
            by_name[name].connections.append(who)
        # A subscription that is made anew does not inherit the progress of its namesake.
        ended = {
            name: position
            for name, (subscription, position) in self._ended[space].items()
            if self._directory.subscription(space, name) == subscription
        }
        return list(by_name.values()), ended

    async def report(self) -> None:
        """Runs until cancelled. It costs one transaction a space, however many streams."""
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            try:
                await self.flush()
            except Exception:
                logger.exception("cannot report who is connected")

    async def flush(self) -> None:
        for space in list(self._streams):
            connected, ended = self.here(space)
            storing = dict(self._ended[space])
            reported, reported_at = self._reported.get(space, ([], 0.0))
            needs_renewing = connected and time.monotonic() - reported_at > _RENEW_SECONDS
            if connected != reported or ended or needs_renewing:
                with suppress(Refusal):  # The database is away. The next report will do.
                    await self._instance.database.write(self._store, space, connected, ended)
                    self._reported[space] = connected, time.monotonic()
                    for name, entry in storing.items():
                        if self._ended[space][name] is entry:
                            del self._ended[space][name]

    def _store(self, space: str, connected: list[Subscription], ended: dict[str, int]) -> None:
        now_us = self._instance.clock.now_us()
        with self._instance.database.writing() as connection:
            subscriptions.note_sent(connection, space, ended)
            subscriptions.report_presence(
                connection, space, THIS_PROCESS, connected, now_us, now_us - STALE_AFTER_US
            )
            connection.commit()
