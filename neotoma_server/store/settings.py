"""Local settings: the instance's identity, its spaces, keys and grants."""

import json
import time
from collections.abc import Iterable

from sqlalchemy import Connection, insert, select, update

from neotoma_server.core.cursors import first_chain
from neotoma_server.store.log import Head
from neotoma_server.store.tables import agent_keys, audit, grants, heads, instance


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
    connection: Connection, space: str, actor: str, change: str, subject: str, **details: object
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
    head = Head(space, 0, first_chain(instance_id, space), schema_position=0, recorded_at_us=0)
    connection.execute(insert(heads).values(head._asdict()))


def key_names(connection: Connection) -> dict[bytes, str]:
    rows = connection.execute(select(agent_keys.c.public_key, agent_keys.c.name))
    return {row.public_key: row.name for row in rows}


def add_key(connection: Connection, name: str, public_key: bytes) -> None:
    connection.execute(insert(agent_keys).values(name=name, public_key=public_key))


def all_grants(connection: Connection) -> list[tuple[str, str, int, str]]:
    return [tuple(row) for row in connection.execute(select(grants))]


def add_grants(
    connection: Connection, space: str, agent: str, granted: Iterable[tuple[int, str]]
) -> None:
    for action, entity_type in granted:
        row = {"space": space, "agent": agent, "action": action, "entity_type": entity_type}
        connection.execute(insert(grants).values(row))
