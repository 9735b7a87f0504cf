"""`key`: making, registering, granting, shutting out and rotating."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neotoma._cli.invocation import Invocation
from neotoma._cli.tables import print_rows
from neotoma._cli.text import as_document, counted, say
from neotoma.errors import NeotomaError, invalid

if TYPE_CHECKING:
    from neotoma.operations.access import Agent

Name = Annotated[str, typer.Argument(metavar="NAME", help="The agent, as provenance shows it.")]
Allow = Annotated[
    list[str] | None,
    typer.Option(metavar="ACTION:TYPE", help="A grant, such as read:* or write:task."),
]
Talk = Annotated[bool, typer.Option("--talk", help="Add the grants to send and read messages.")]
MaxPriority = Annotated[
    int | None, typer.Option(metavar="N", help="A ceiling for the write grants given here.")
]
TokenLifetime = Annotated[
    int | None, typer.Option(metavar="SECONDS", help="The longest that its tokens may live.")
]
AllSpaces = Annotated[bool, typer.Option("--all-spaces", help="Register it in every space.")]


def create(
    invocation: Invocation,
    name: Name,
    allow: Allow = None,
    talk: Talk = False,
    max_priority: MaxPriority = None,
    token_lifetime: TokenLifetime = None,
    all_spaces: AllSpaces = False,
    local: Annotated[
        bool, typer.Option("--local", help="Only make the file, and print its public key.")
    ] = False,
) -> None:
    """Make a key file for an agent, and register it with its grants."""
    if local:
        if allow or talk or all_spaces or (max_priority, token_lifetime) != (None, None):
            raise typer.BadParameter("--local registers nothing. Give grants to `key register`.")
        _print_public_key(invocation, name, *_new_key_file(invocation, name))
        return
    agent, path = create_and_register(
        invocation,
        name,
        chosen_grants(allow, talk),
        max_priority=max_priority,
        all_spaces=all_spaces,
        max_token_lifetime_seconds=token_lifetime,
    )
    done = f"Created {path}, allowed to: {grants_in_words(agent)}."
    _report(invocation, agent, done, f"Use it with --as {name}.", path=str(path))


def register(
    invocation: Invocation,
    name: Name,
    public_key: Annotated[
        str | None,
        typer.Argument(metavar="[PUBLIC_KEY]", help="In hex. Default: that of NAME's key file."),
    ] = None,
    allow: Allow = None,
    talk: Talk = False,
    max_priority: MaxPriority = None,
    token_lifetime: TokenLifetime = None,
    all_spaces: AllSpaces = False,
) -> None:
    """Let in a key that exists already, here or on another machine."""
    agent = invocation.client.register_key(
        name,
        _stored_public_key(invocation, name)[0]
        if public_key is None
        else public_key_from(public_key),
        chosen_grants(allow, talk),
        max_priority=max_priority,
        all_spaces=all_spaces,
        max_token_lifetime_seconds=token_lifetime,
    )
    _report(invocation, agent, f"Registered {name}, allowed to: {grants_in_words(agent)}.")


def public(invocation: Invocation, name: Name) -> None:
    """Print the public half of a key file."""
    _print_public_key(invocation, name, *_stored_public_key(invocation, name))


def list_keys(invocation: Invocation) -> None:
    """List the space's agents and their grants."""
    agents = invocation.client.keys()
    if invocation.as_json:
        invocation.print_lines(agents)
        return
    rows = (
        (each.name, each.status, "all" if each.all_spaces else "this", grants_in_words(each))
        for each in agents
    )
    say(counted(print_rows(("Name", "Status", "Spaces", "Grants"), rows), "key"))


def grant(
    invocation: Invocation,
    name: Name,
    allow: Allow = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="ACTION:TYPE", help="A grant to take away.")
    ] = None,
    talk: Talk = False,
    max_priority: MaxPriority = None,
    token_lifetime: TokenLifetime = None,
) -> None:
    """Change what an agent may do."""
    if not (allow or remove or talk) and token_lifetime is None:
        raise typer.BadParameter("Give --allow, --remove, --talk or --token-lifetime.")
    agent = invocation.client.update_grants(
        name,
        add=chosen_grants(allow, talk),
        remove=remove or (),
        max_priority=max_priority,
        max_token_lifetime_seconds=token_lifetime,
    )
    _report(invocation, agent, f"{name} is allowed to: {grants_in_words(agent)}.")


def suspend(invocation: Invocation, name: Name) -> None:
    """Refuse an agent until it is resumed."""
    _report(invocation, invocation.client.suspend_key(name), f"Suspended {name}.")


def resume(invocation: Invocation, name: Name) -> None:
    """Undo a suspension."""
    _report(invocation, invocation.client.resume_key(name), f"Resumed {name}.")


def revoke(invocation: Invocation, name: Name) -> None:
    """Refuse an agent for good. What it wrote stands."""
    _report(invocation, invocation.client.revoke_key(name), f"Revoked {name}.")


def rotate(
    invocation: Invocation,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Default: this key's agent.")
    ] = None,
    public_key: Annotated[
        str | None, typer.Option(metavar="HEX", help="A key made elsewhere. No file changes here.")
    ] = None,
) -> None:
    """Give an agent a new key. If it is interrupted, run it again."""
    client = invocation.client
    if public_key is not None:
        agent = client.rotate_key(name or client.whoami().name, public_key_from(public_key))
        _report(invocation, agent, f"{agent.name} has its new key. The old one no longer works.")
        return
    rotation = client.rotate_key_file(name)
    done = f"The new key of {rotation.agent.name} is {rotation.path}. The old one no longer works."
    _report(invocation, rotation.agent, done, path=str(rotation.path))


def create_and_register(
    invocation: Invocation, name: str, grants: Iterable[str], **options: Any
) -> tuple["Agent", Path]:
    invocation.client.info()  # Fail before there is a file to clean up.
    # The file comes first, since a name that is registered without its key is lost.
    public_key, path = _new_key_file(invocation, name)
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


def grants_in_words(agent: "Agent") -> str:
    ceilings = {
        f"write:{entity_type}": f" (priority up to {priority})"
        for entity_type, priority in agent.max_priorities.items()
    }
    return ", ".join(grant + ceilings.get(grant, "") for grant in agent.grants) or "nothing"


def chosen_grants(allow: list[str] | None, talk: bool) -> list[str]:
    from neotoma.operations.messages import TALK_GRANTS

    return [*(allow or ()), *(TALK_GRANTS if talk else ())]


@contextmanager
def key_file(invocation: Invocation, name: str) -> Iterator[Path]:
    from neotoma.keys import KeyFileError, key_path

    try:
        yield key_path(invocation.client.session.data_dir, name)
    except KeyFileError as error:
        raise invalid("", str(error), "KEY_FILE") from None


def _new_key_file(invocation: Invocation, name: str) -> tuple[bytes, Path]:
    from neotoma.keys import Key

    key = Key.generate()
    with key_file(invocation, name) as path:
        key.save(path)
    return key.public_key, path


def _stored_public_key(invocation: Invocation, name: str) -> tuple[bytes, Path]:
    from neotoma.keys import Key

    with key_file(invocation, name) as path:
        return Key.load(path).public_key, path


def public_key_from(text: str, printed_by: str = "key public") -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError:  # Not quoted, in case it is a private key.
        raise invalid(
            "", f"A public key is the 64 hex digits that `{printed_by}` prints."
        ) from None


def _print_public_key(invocation: Invocation, name: str, public_key: bytes, path: Path) -> None:
    if invocation.as_json:
        invocation.print_json({"name": name, "public_key": public_key, "path": str(path)})
    else:
        say(public_key.hex())


def _report(invocation: Invocation, agent: "Agent", *lines: str, **further_keys: str) -> None:
    if invocation.as_json:
        invocation.print_json(as_document(agent) | further_keys)
        return
    for line in lines:
        say(line)
