"""One deployment: its database and its key."""

import hmac
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from neotoma._protocol.keys import OWNER, Key, KeyFileError, key_path
from neotoma._protocol.signing import IncreasingClock, instance_id_of
from neotoma.v1.access_pb2 import KEY_STATUS_ACTIVE, Action, Agent, Grant
from neotoma_server.core.cursors import CursorCodec
from neotoma_server.core.errors import StartupError
from neotoma_server.core.limits import DEFAULT_STALL_SECONDS
from neotoma_server.core.names import DEFAULT_SPACE, EVERYTHING, INSTANCE_NAME
from neotoma_server.store import Connection, DatabaseFailure, settings
from neotoma_server.store.catalogs import Catalogs
from neotoma_server.store.database import Database
from neotoma_server.store.opening import migrate, open_database


@dataclass
class Instance:
    database: Database
    key: Key
    clock: IncreasingClock = field(default_factory=IncreasingClock)
    catalogs: Catalogs = field(default_factory=Catalogs)
    instance_id: str = field(init=False)

    def __post_init__(self) -> None:
        self.instance_id = instance_id_of(self.key.public_key)
        # Ed25519 is deterministic, so every process derives the same, and it is never sent.
        self._secret = self.key.sign(b"neotoma.secret.v1\n")
        self.database.on_connect(self.catalogs.forget)

    def seal(self, message: bytes) -> bytes:
        """A MAC that only this instance's processes can make."""
        return hmac.digest(self._secret, message, "sha256")

    def cursors(self, space: str) -> CursorCodec:
        return _cursor_codec(self.instance_id, space)


_cursor_codec = lru_cache(maxsize=1024)(CursorCodec)


def open_instance(
    data_dir: Path,
    database_url: str | None,
    *,
    must_exist: bool = False,
    stall_seconds: float = DEFAULT_STALL_SECONDS,
) -> Instance:
    """Migrates the database and, on the first start, makes the instance's and the owner's keys."""
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        database = open_database(database_url, data_dir, stall_seconds)
        with database.migrating() as connection:
            migrate(connection)
            if must_exist and settings.instance_key(connection) is None:
                raise StartupError(f"No server has used the database {database.description}.")
            key = _identify(connection, data_dir)
            connection.commit()
    except DatabaseFailure as error:
        cause = str(error.orig).strip().splitlines()[0].split(": ")[-1].strip().rstrip(".")
        raise StartupError(f"Cannot use the database {database.description}: {cause}.") from None
    except OSError as error:
        raise StartupError(f"Cannot use the data folder {data_dir}: {error.strerror}.") from None
    except KeyFileError as error:
        raise StartupError(str(error)) from None
    return Instance(database, key)


def _identify(connection: Connection, data_dir: Path) -> Key:
    path = data_dir / "instance.pem"
    recorded = settings.instance_key(connection)
    if recorded is not None:
        key = Key.load(path) if path.exists() else None
        if key is None or key.public_key != recorded:
            raise StartupError(
                f"The database belongs to the instance {instance_id_of(recorded)}, "
                f"so put that instance's key at {path}."
            )
        return key

    key = Key.load_or_create(path)
    settings.create_instance(connection, key.public_key)
    settings.create_space(connection, instance_id_of(key.public_key), DEFAULT_SPACE)
    owner_key = Key.load_or_create(key_path(data_dir, OWNER))
    owner = as_owner(Agent(name=OWNER, public_key=owner_key.public_key))
    owner.created_at.GetCurrentTime()
    settings.define(connection, EVERYTHING, OWNER, owner, INSTANCE_NAME, "key registered")
    return key


def as_owner(agent: Agent) -> Agent:
    """Make the agent active, with every grant in every space."""
    agent.status, agent.all_spaces = KEY_STATUS_ACTIVE, True
    del agent.grants[:]
    actions = (a for a in Action.values() if a and a != Action.ACTION_REVERT)  # An admin has that.
    agent.grants.extend(Grant(action=action, entity_type=EVERYTHING) for action in actions)
    return agent
