"""`neotoma-server distribute`: shards the tables by space, in one transaction."""

from pathlib import Path

from neotoma_server.core.errors import StartupError
from neotoma_server.maintenance.instances import existing_instance
from neotoma_server.store import shards


def distribute_tables(data_dir: Path, database_url: str | None) -> None:
    if not database_url:
        raise StartupError("Sharding needs Postgres with Citus, so pass --database-url.")
    with (
        existing_instance(data_dir, database_url) as instance,
        instance.database.migrating() as connection,
    ):
        if not shards.has_citus(connection):
            raise StartupError(
                f"The database {instance.database.description} has no Citus. "
                "Run CREATE EXTENSION citus in it, and add its workers."
            )
        shards.allow_changes(connection)
        names = shards.distribute(connection)
        connection.commit()
    print(f"Distributed {len(names)} tables by space." if names else "It is distributed already.")
