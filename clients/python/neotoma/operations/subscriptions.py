"""Named scopes. The server keeps the name, and each consumer keeps its own cursor."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from neotoma.operations.entities import KINDS
from neotoma.operations.events import scope_of, subscription_cursor_path
from neotoma.operations.exchange import exchange
from neotoma.operations.paging import pages
from neotoma.operations.steps import Method, Operation, Page
from neotoma.schemas import checked_flag
from neotoma.session import Session
from neotoma.v1 import event_service_pb2 as service
from neotoma.values import checked_text, from_time

_CREATE = Method("EventService/CreateSubscription", service.CreateSubscriptionResponse)
_LIST = Method("EventService/ListSubscriptions", service.ListSubscriptionsResponse)
_DELETE = Method("EventService/DeleteSubscription", service.DeleteSubscriptionResponse)


@dataclass(frozen=True, slots=True)
class Connection:
    """An open stream. `position` is how far it has been sent, not how far it has handled."""

    key_name: str
    address: str
    connected_at: datetime
    position: int
    positions_behind: int


@dataclass(frozen=True, slots=True)
class Subscription:
    name: str
    types: list[str]
    entities: list[str]
    kinds: list[str]
    start_cursor: str
    created_by: str
    created_at: datetime
    connections: list[Connection]
    connection_count: int
    positions_behind: int

    @classmethod
    def from_message(cls, message: service.Subscription) -> Self:
        connections = [
            Connection(
                c.key_name, c.address, from_time(c.connected_at), c.position, c.positions_behind
            )
            for c in message.connections
        ]
        return cls(
            message.name,
            message.scope.entity_types[:],
            message.scope.entity_ids[:],
            [KINDS[kind] for kind in message.scope.kinds],
            message.start_cursor,
            message.created_by,
            from_time(message.created_at),
            connections,
            message.connection_count,
            message.positions_behind,
        )


def create_subscription(
    session: Session,
    name: str,
    *,
    types: Iterable[str] = (),
    entities: Iterable[str] = (),
    kinds: Iterable[str] = (),
    from_beginning: bool = False,
) -> Operation[Subscription]:
    """Give a scope a name. Creating the same subscription again changes nothing."""
    request = service.CreateSubscriptionRequest(
        space=session.space,
        name=checked_text(name, "name"),
        scope=scope_of(types, entities, kinds),
        from_beginning=checked_flag(from_beginning, "from_beginning"),
    )
    response = yield from exchange(session, _CREATE, request)
    return Subscription.from_message(response.subscription)


def list_subscriptions(session: Session, *, page_token: str = "") -> Operation[Page[Subscription]]:
    """In order of name. An admin sees all; anyone else, those that it created."""
    request = service.ListSubscriptionsRequest(space=session.space)
    return pages(
        session,
        _LIST,
        request,
        lambda page: map(Subscription.from_message, page.subscriptions),
        page_token,
    )


def delete_subscription(session: Session, name: str) -> Operation[None]:
    """End its streams, and forget this key's cursor for it in the data folder."""
    request = service.DeleteSubscriptionRequest(
        space=session.space, name=checked_text(name, "name")
    )
    yield from exchange(session, _DELETE, request)
    cursor_file = yield from subscription_cursor_path(session, name)
    with contextlib.suppress(OSError):
        cursor_file.unlink()
