"""Spreads the spaces over the workers of a Citus cluster. A space's rows all share one worker."""

from sqlalchemy import Connection, text

from neotoma_server.store.tables import instance, metadata, settings, subscriptions

# Small, and read whole by each server, so they stay on the coordinator.
_OF_THE_INSTANCE = (instance, settings, subscriptions)

HAS_CITUS = "SELECT to_regclass('pg_dist_partition') IS NOT NULL"


def has_citus(connection: Connection) -> bool:
    return connection.dialect.name == "postgresql" and bool(connection.scalar(text(HAS_CITUS)))


def distributed(connection: Connection) -> set[str]:
    """The names of the tables that are."""
    if not has_citus(connection):
        return set()
    names = connection.scalars(text("SELECT logicalrelid::text FROM pg_dist_partition"))
    return set(names).intersection(metadata.tables)


def allow_changes(connection: Connection) -> None:
    """Lets this transaction change distributed tables, with their triggers and functions."""
    # Citus cannot tell that the triggers only keep each shard of the log append-only.
    connection.exec_driver_sql("SET LOCAL citus.enable_unsafe_triggers = on")
    connection.exec_driver_sql("SET LOCAL citus.multi_shard_modify_mode = sequential")


def distribute(connection: Connection) -> list[str]:
    """Returns the names of the tables that were not distributed yet. Call `allow_changes` first."""
    done = distributed(connection) | {table.name for table in _OF_THE_INSTANCE}
    names = sorted(metadata.tables.keys() - done)
    statement = text("SELECT create_distributed_table(CAST(:name AS regclass), 'space')")
    for name in names:
        connection.execute(statement, {"name": name})
    return names
