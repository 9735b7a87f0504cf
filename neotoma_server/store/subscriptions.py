"""Named subscriptions, and who is connected to them."""

from collections.abc import Iterable, Mapping

from sqlalchemy import Connection, delete, func, insert, select, update

from neotoma.v1.event_service_pb2 import ListSubscriptionsResponse, Subscription
from neotoma_server.store.tables import (
    presence,
    subscriptions,
)


def every(connection: Connection) -> dict[tuple[str, str], Subscription]:
    rows = connection.execute(select(subscriptions))
    return {(row.space, row.name): Subscription.FromString(row.definition) for row in rows}


def named(connection: Connection, space: str, name: str) -> Subscription | None:
    query = select(subscriptions.c.definition).where(
        subscriptions.c.space == space, subscriptions.c.name == name
    )
    definition = connection.scalar(query)
    return None if definition is None else Subscription.FromString(definition)


def after(connection: Connection, space: str, name: str) -> list[tuple[Subscription, int]]:
    """Each with the furthest position that it has been sent."""
    query = select(subscriptions).where(subscriptions.c.space == space, subscriptions.c.name > name)
    rows = connection.execute(query.order_by(subscriptions.c.name))
    return [(Subscription.FromString(row.definition), row.sent_position) for row in rows]


def count(connection: Connection, space: str) -> int:
    query = select(func.count()).where(subscriptions.c.space == space)
    return connection.execute(query).scalar_one()


def add(connection: Connection, space: str, subscription: Subscription, position: int) -> None:
    row = (space, subscription.name, position, subscription.SerializeToString())
    connection.execute(insert(subscriptions).values(row))


def remove(connection: Connection, space: str, name: str) -> None:
    connection.execute(
        delete(subscriptions).where(subscriptions.c.space == space, subscriptions.c.name == name)
    )


def note_sent(connection: Connection, space: str, positions: Mapping[str, int]) -> None:
    # In order of name, so that two servers cannot deadlock.
    for name, position in sorted(positions.items()):
        behind = (subscriptions.c.name == name, subscriptions.c.sent_position < position)
        query = update(subscriptions).where(subscriptions.c.space == space, *behind)
        connection.execute(query.values(sent_position=position))


def report_presence(
    connection: Connection,
    space: str,
    process: str,
    connected: Iterable[Subscription],
    now_us: int,
    stale_before_us: int,
) -> None:
    """Replace the process's report, and clear away those of processes that have died."""
    outdated = (presence.c.process == process) | (presence.c.seen_at_us < stale_before_us)
    connection.execute(delete(presence).where(presence.c.space == space, outdated))
    if body := ListSubscriptionsResponse(subscriptions=connected).SerializeToString():
        connection.execute(insert(presence).values((space, process, now_us, body)))


def presence_elsewhere(
    connection: Connection, space: str, process: str, stale_before_us: int
) -> list[Subscription]:
    query = select(presence.c.body).where(
        presence.c.space == space,
        presence.c.process != process,
        presence.c.seen_at_us >= stale_before_us,
    )
    joined = b"".join(connection.scalars(query.order_by(presence.c.process)))
    return list(ListSubscriptionsResponse.FromString(joined).subscriptions)
