"""`neotoma-server recover-owner`: a new key for the owner, for one who has the server's files."""

from pathlib import Path

from neotoma._protocol.keys import OWNER, Key, KeyFileError, key_path
from neotoma.v1.access_pb2 import Agent
from neotoma_server.core.errors import StartupError
from neotoma_server.core.names import EVERYTHING, INSTANCE_NAME
from neotoma_server.instance import as_owner
from neotoma_server.maintenance.instances import existing_instance
from neotoma_server.store import settings


def recover_owner(data_dir: Path, database_url: str | None) -> Path:
    """Safe to repeat if interrupted. Any old key file is kept beside the new one."""
    path, key = key_path(data_dir, OWNER), Key.generate()
    with (
        existing_instance(data_dir, database_url) as instance,
        instance.database.writing() as connection,
    ):
        settings.lock(connection)
        owner = settings.definitions(connection, Agent)[EVERYTHING, OWNER]
        try:
            if path.exists():
                path.rename(path.with_suffix(f".replaced-by-{key.public_key.hex()[:8]}"))
            key.save(path)
        except (OSError, KeyFileError) as error:
            raise StartupError(str(error)) from None
        owner.former_keys.append(owner.public_key)
        owner.public_key = key.public_key
        settings.define(
            connection, EVERYTHING, OWNER, as_owner(owner), INSTANCE_NAME, "owner key recovered"
        )
        connection.commit()
    return path
