"""Changing an agent's key and its file together.

The new key is on disk, beside the old one, before the server hears of it, and takes the old one's
place only after the server has. So wherever a crash falls, the key that works is in a file, and
doing it again finishes the job.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from neotoma.errors import NeotomaError, excerpt, invalid
from neotoma.keys import Key, KeyFileError, key_path, next_key_path, promote_next_key
from neotoma.operations.access import Agent, list_keys, rotate_key, whoami
from neotoma.operations.paging import find
from neotoma.operations.steps import Operation, Work
from neotoma.session import Session
from neotoma.values import checked_text


@dataclass(frozen=True, slots=True)
class Rotation:
    agent: Agent
    path: Path


def rotate_key_file(session: Session, name: str | None = None) -> Operation[Rotation]:
    """Give this client's agent, or the one named, a new key in place of its key file."""
    try:
        return (yield from _rotate(session, name))
    except KeyFileError as error:
        raise NeotomaError("FAILED_PRECONDITION", "KEY_FILE", str(error)) from None


def _rotate(session: Session, name: str | None) -> Operation[Rotation]:
    agent = yield from _whoami_by_either_key(session)
    is_own = name is None or name == agent.name
    if name is None or is_own:
        if (path := session.key_file) is None:
            raise invalid("key", "This client's key is not from a file. Use rotate_key.")
    else:
        path = key_path(session.data_dir, checked_text(name, "name"))
        agent = yield from _agent_named(session, name)
    if path.exists() and Key.load(path).public_key not in (agent.public_key, *agent.former_keys):
        raise KeyFileError(f"{path} is not the key of this space's {agent.name}. Move it away.")

    yield Work(partial(_prepare_next_key, next_key_path(path), agent))
    new_key = Key.load(next_key_path(path))
    try:
        agent = yield from rotate_key(session, agent.name, new_key.public_key)
    except NeotomaError as error:
        if error.reason in ("UNREACHABLE", "TIMED_OUT"):
            error.message += " The key may or may not have changed. Rotate it again to finish."
        if not (is_own and error.reason == "KEY_REVOKED"):
            raise
        agent = yield from _whoami_by_either_key(session)  # It was a retry, after a lost reply.
    if is_own:
        session.use_key(new_key)
    yield Work(partial(promote_next_key, path, agent.public_key))
    return Rotation(agent, path)


def _whoami_by_either_key(session: Session) -> Operation[Agent]:
    try:
        return (yield from whoami(session))
    except NeotomaError as error:
        if error.reason != "KEY_REVOKED" or not (next_file := session.next_key_file):
            raise
        old_key = session.key
        session.use_key(Key.load(next_file))
        try:
            return (yield from whoami(session))
        except NeotomaError as second_error:
            session.use_key(old_key)
            raise (error if second_error.reason == "KEY_UNKNOWN" else second_error) from None


def _agent_named(session: Session, name: str) -> Operation[Agent]:
    if agent := (yield from find(list_keys(session), lambda agent: agent.name == name)):
        return agent
    message = f"The space {session.space} has no key named {excerpt(name)}."
    raise NeotomaError("NOT_FOUND", "AGENT_NOT_FOUND", message)


def _prepare_next_key(path: Path, agent: Agent) -> None:
    if Key.load_or_create(path).public_key in agent.former_keys:  # Overtaken by a later rotation.
        path.unlink()
        Key.load_or_create(path)
