"""Local settings: the instance's key, spaces, agents, policies, and the audit trail."""

import json
import time
from collections.abc import Iterable
from typing import TypeVar

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from sqlalchemy import Connection, delete, insert, select, update

from neotoma.v1.access_pb2 import AuditEntry
from neotoma_server.core.cursors import first_chain
from neotoma_server.core.names import EVERYTHING
from neotoma_server.core.values import timestamp
from neotoma_server.store.bounded import in_keyset_order
from neotoma_server.store.log import Head
from neotoma_server.store.tables import (
    audit,
    heads,
    instance,
    settings,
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
    head = Head(
        space, 0, first_chain(instance_id, space), b"", catalog_position=0, recorded_at_us=0
    )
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
