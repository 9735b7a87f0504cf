"""`token` and `key create`."""

from typing import Annotated

import typer

from neotoma.cli.invocation import Invocation
from neotoma.cli.text import say
from neotoma.errors import NeotomaError, invalid


def token(
    invocation: Invocation,
    lifetime: Annotated[int, typer.Option(metavar="SECONDS", help="At most 3600.")] = 1800,
) -> None:
    """Print a bearer token, for grpcurl and curl."""
    bearer_token = invocation.client.token(lifetime)
    if invocation.as_json:
        invocation.print_json({"token": bearer_token, "lifetime_seconds": lifetime})
    else:
        say(bearer_token)


def create_key(
    invocation: Invocation,
    name: Annotated[str, typer.Argument(metavar="NAME", help="What provenance will show.")],
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="ACTION:TYPE", help="A grant, such as read:* or write:task."),
    ] = None,
    talk: Annotated[
        bool, typer.Option("--talk", help="Add the grants to send and read messages.")
    ] = False,
) -> None:
    """Make a key file for an agent, and register it with its grants."""
    from neotoma.keys import Key, KeyFileError, key_path
    from neotoma.operations.messages import TALK_GRANTS

    if talk:
        allow = list(dict.fromkeys([*(allow or ()), *TALK_GRANTS]))
    client = invocation.client
    client.info()  # Fail before there is a file to clean up.
    key = Key.generate()
    try:
        path = key_path(client.session.data_dir, name)
        key.save(path)  # First, since a name that is registered without its key is lost.
    except KeyFileError as error:
        raise invalid("", str(error), "KEY_FILE") from None
    try:
        client.register_key(name, key.public_key, allow or ())
    except NeotomaError as error:
        if error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
            error.message += f" The key may or may not be registered, so {path} was kept."
        else:
            path.unlink()
        raise
    if invocation.as_json:
        invocation.print_json(
            {"name": name, "public_key": key.public_key, "path": str(path), "grants": allow or []}
        )
    else:
        say(f"Created {path}, allowed to: {', '.join(allow or ['nothing'])}.")
        say(f"Use it with --as {name}.")
