"""Gives the owner a new key, for someone who has the server's files."""

from contextlib import closing
from pathlib import Path

from neotoma.keys import OWNER, Key, KeyFileError, key_path
from neotoma.v1.access_pb2 import Agent
from neotoma_server.core.errors import StartupError
from neotoma_server.core.names import EVERYTHING, INSTANCE_NAME
from neotoma_server.instance import as_owner, open_instance
from neotoma_server.store import settings


def recover_owner(data_dir: Path, database_url: str | None) -> Path:
    """Safe to repeat if interrupted. Any old key file is kept beside the new one."""
    if not (data_dir / "instance.pem").exists():
        raise StartupError(f"{data_dir} is not a server's data folder: it has no instance.pem.")
    if not database_url and not (data_dir / "neotoma.db").exists():
        raise StartupError(f"{data_dir} has no SQLite database, so pass --database-url.")
    path, key = key_path(data_dir, OWNER), Key.generate()
    database = open_instance(data_dir, database_url, must_exist=True).database
    with closing(database), database.writing() as connection:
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
