"""Local settings: the instance's key, spaces, agents, policies, and the audit trail.

Read-back tokens, of which only the hashes are kept.

Named subscriptions, and who is connected to them.
"""

import json
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from sqlalchemy import Connection, delete, func, insert, select, update

from neotoma.v1.access_pb2 import AuditEntry
from neotoma.v1.event_service_pb2 import ListSubscriptionsResponse, Subscription
from neotoma_server.core.cursors import first_chain
from neotoma_server.core.names import EVERYTHING
from neotoma_server.core.values import timestamp
from neotoma_server.store.bounded import in_keyset_order
from neotoma_server.store.log import Head
from neotoma_server.store.tables import (
    IS_REVOKED,
    audit,
    heads,
    instance,
    presence,
    read_back_tokens,
    settings,
    subscriptions,
)

Definition = TypeVar("Definition", bound=Message)


def instance_key(connection: Connection) -> bytes | None:
    public_key: bytes | None = connection.scalar(select(instance.c.public_key))
    return public_key


def create_instance(connection: Connection, public_key: bytes) -> None:
    connection.execute(insert(instance).values(public_key=public_key, settings_version=0))


def version(connection: Connection) -> int:
    return int(connection.execute(select(instance.c.settings_version)).scalar_one())


def lock(connection: Connection) -> None:
    """Wait for any other change to the settings to end."""
    connection.execute(select(instance.c.settings_version).with_for_update())


def record_change(
    connection: Connection, space: str, actor: str, change: str, subject: str, /, **details: object
) -> None:
    """Add to the audit trail, and let every server know that the settings are new."""
    connection.execute(update(instance).values(settings_version=instance.c.settings_version + 1))
    connection.execute(
        insert(audit).values(
            space=space,
            number=version(connection),
            recorded_at_us=time.time_ns() // 1000,
            actor=actor,
            change=change,
            subject=subject,
            details=json.dumps(details, sort_keys=True),
        )
    )


def spaces(connection: Connection) -> list[str]:
    return list(connection.scalars(select(heads.c.space).order_by(heads.c.space)))


def create_space(connection: Connection, instance_id: str, space: str) -> None:
    head = Head(space, 0, first_chain(instance_id, space), b"", schema_position=0, recorded_at_us=0)
    connection.execute(insert(heads).values(head._asdict()))


def definitions(
    connection: Connection, kind: type[Definition]
) -> dict[tuple[str, str], Definition]:
    """By space and name."""
    rows = connection.execute(select(settings).where(settings.c.kind == kind.DESCRIPTOR.name))
    return {(row.space, row.name): kind.FromString(row.definition) for row in rows}


def define(
    connection: Connection, space: str, name: str, definition: Message, actor: str, change: str
) -> None:
    """Store a setting, and audit the change if it is one."""
    key = {"space": space, "kind": definition.DESCRIPTOR.name, "name": name}
    stored = connection.scalar(select(settings.c.definition).filter_by(**key))
    if stored is not None and type(definition).FromString(stored) == definition:
        return
    connection.execute(delete(settings).filter_by(**key))
    connection.execute(insert(settings).values(**key, definition=definition.SerializeToString()))
    record_change(connection, space, actor, change, name, **_details_of(definition))


def undefine(
    connection: Connection, space: str, name: str, kind: type[Message], actor: str, change: str
) -> None:
    key = {"space": space, "kind": kind.DESCRIPTOR.name, "name": name}
    connection.execute(delete(settings).filter_by(**key))
    record_change(connection, space, actor, change, name)


def _details_of(definition: Message) -> dict[str, object]:
    details: dict[str, object] = MessageToDict(definition, preserving_proto_field_name=True)
    # Keys are written in hex everywhere that people see them.
    for field, value in definition.ListFields():
        if field.type == field.TYPE_BYTES:
            details[field.name] = [key.hex() for key in value] if field.is_repeated else value.hex()
    details.pop("name", None)
    return details


def audit_entries(
    connection: Connection, spaces: Iterable[str], after: int | None, newest_first: bool, limit: int
) -> list[AuditEntry]:
    start = None if after is None else [after]
    query = in_keyset_order(select(audit), [audit.c.number], start, newest_first).limit(limit)
    entries = [
        AuditEntry(
            number=row.number,
            recorded_at=timestamp(row.recorded_at_us),
            actor=row.actor,
            change=row.change,
            subject=row.subject,
            details=row.details,
            all_spaces=space == EVERYTHING,
        )
        for space in spaces
        for row in connection.execute(query.where(audit.c.space == space))
    ]
    return sorted(entries, key=lambda entry: entry.number, reverse=newest_first)[:limit]


class ReadBack(NamedTuple):
    """As a tuple, its row."""

    space: str
    token_hash: bytes
    expires_at_us: int
    is_revoked: bool
    submission_id: str
    guest_name: str


def by_hash(connection: Connection, space: str, token_hash: bytes) -> ReadBack | None:
    query = select(read_back_tokens).filter_by(space=space, token_hash=token_hash)
    return ReadBack(*row) if (row := connection.execute(query).first()) else None


def revoke(connection: Connection, space: str, token_hash: bytes) -> None:
    query = update(read_back_tokens).filter_by(space=space, token_hash=token_hash)
    connection.execute(query.values(is_revoked=True))


def revoked_hashes(connection: Connection, spaces: Iterable[str], now_us: int) -> frozenset[bytes]:
    """Of the tokens that would otherwise still work."""
    table = read_back_tokens
    query = select(table.c.token_hash).where(
        table.c.space.in_(spaces), IS_REVOKED, table.c.expires_at_us > now_us
    )
    return frozenset(connection.scalars(query))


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
