"""Sets up a stream for each watch, by scope or by name."""

from contextlib import AsyncExitStack

import structlog

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.event_service_pb2 import Connection, Subscription, WatchRequest
from neotoma_server.access.directory import Directory, settings_changed
from neotoma_server.access.grants import Caller
from neotoma_server.core.cursors import Cursor, CursorCodec
from neotoma_server.core.errors import Refusal
from neotoma_server.core.values import timestamp
from neotoma_server.instance import Instance
from neotoma_server.signals.feed import Feeds
from neotoma_server.signals.log_reader import LogReader
from neotoma_server.signals.presence import Presence
from neotoma_server.signals.registry import subscription_not_found
from neotoma_server.signals.scope import Selection
from neotoma_server.signals.stream import Receiver, Stream

log = structlog.get_logger()


class Enough(Exception):
    """Raised by a receiver within the server, to end its watch."""


class Watches:
    def __init__(
        self, instance: Instance, directory: Directory, feeds: Feeds, heartbeat_seconds: float
    ) -> None:
        self.presence = Presence(instance, directory)
        self._instance = instance
        self._directory = directory
        self._feeds = feeds
        self._heartbeat_seconds = heartbeat_seconds

    async def serve(self, caller: Caller, request: WatchRequest, receiver: Receiver) -> None:
        space, name = caller.space, request.subscription
        reader = LogReader(self._instance, space)
        if name and caller.is_guest:
            raise subscription_not_found(name)
        async with AsyncExitStack() as stack:
            subscription = await self._subscription(space, request, stack) if name else None
            selection = Selection((subscription or request).scope, caller)
            start = _start_of(request, subscription, reader.cursors)
            head = await reader.head(checking=start)
            feed = await stack.enter_async_context(self._feeds.joined(space, head))
            stream = Stream(reader, feed, selection, start or head, receiver)
            if subscription:
                now = timestamp(self._instance.clock.now_us())
                who = Connection(key_name=caller.name, address=receiver.address, connected_at=now)
                stack.enter_context(self.presence.showing(space, subscription, stream, who))
            try:
                await stream.run(self._heartbeat_seconds)
            except Enough:
                pass
            except BaseException:
                if not stream.is_caught_up:
                    # That is all: the writes stand, and the consumer may come back for them.
                    log.warning(
                        "delivery failed",
                        space=space,
                        key=caller.name,
                        subscription=name or None,
                        sent_position=stream.sent_position,
                    )
                raise

    async def _subscription(
        self, space: str, request: WatchRequest, stack: AsyncExitStack
    ) -> Subscription:
        name = request.subscription
        if request.scope.ByteSize():
            message = "Give a scope or a subscription's name, not both."
            raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)
        await self._directory.refresh()
        found = self._directory.subscription(space, name)
        if found is None:
            raise subscription_not_found(name)

        def check() -> None:
            if (current := self._directory.subscription(space, name)) is None:
                raise subscription_not_found(name)
            if current != found:
                raise settings_changed("The subscription has been made anew.")

        await stack.enter_async_context(self._directory.for_as_long_as(check))
        return found


def _start_of(
    request: WatchRequest, subscription: Subscription | None, cursors: CursorCodec
) -> Cursor | None:
    """None means now."""
    if request.HasField("cursor"):
        return cursors.decode(request.cursor)
    if request.from_beginning:
        return cursors.beginning
    return (
        cursors.decode(subscription.start_cursor) if subscription and not request.from_now else None
    )
