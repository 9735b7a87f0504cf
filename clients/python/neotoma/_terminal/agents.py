"""An agent's key file and grants, as both `key` and `mcp-setup` make them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neotoma import NeotomaError
from neotoma._protocol.errors import invalid
from neotoma._terminal.invocation import Invocation

if TYPE_CHECKING:
    from neotoma import Agent


Allow = Annotated[
    list[str] | None,
    typer.Option(metavar="ACTION:TYPE", help="A grant, such as read:* or write:task."),
]
Talk = Annotated[bool, typer.Option("--talk", help="Add the grants to send and read messages.")]


def chosen_grants(allow: list[str] | None, talk: bool) -> list[str]:
    from neotoma import TALK_GRANTS

    return [*(allow or ()), *(TALK_GRANTS if talk else ())]


def grants_in_words(agent: "Agent") -> str:
    ceilings = {
        f"write:{entity_type}": f" (priority up to {priority})"
        for entity_type, priority in agent.max_priorities.items()
    }
    return ", ".join(grant + ceilings.get(grant, "") for grant in agent.grants) or "nothing"


def create_and_register(
    invocation: Invocation, name: str, grants: Iterable[str], **options: Any
) -> tuple["Agent", Path]:
    invocation.client.info()  # Fail before there is a file to clean up.
    # The file comes first, since a name that is registered without its key is lost.
    public_key, path = new_key_file(invocation, name)
    try:
        return invocation.client.register_key(name, public_key, grants, **options), path
    except NeotomaError as error:
        if error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
            error.message += (
                f" The key may or may not be registered, so {path} was kept."
                " `key register`, with the same arguments, finishes this."
            )
        else:
            path.unlink()
        raise


@contextmanager
def key_file(invocation: Invocation, name: str) -> Iterator[Path]:
    from neotoma._protocol.keys import KeyFileError, key_path

    try:
        yield key_path(invocation.client.session.data_dir, name)
    except KeyFileError as error:
        raise invalid("", str(error), "KEY_FILE") from None


def new_key_file(invocation: Invocation, name: str) -> tuple[bytes, Path]:
    from neotoma import Key

    key = Key.generate()
    with key_file(invocation, name) as path:
        key.save(path)
    return key.public_key, path
