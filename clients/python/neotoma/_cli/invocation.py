"""The options that every command accepts, and the client and the output that they select."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from neotoma._cli.text import to_json
from neotoma.errors import NeotomaError

if TYPE_CHECKING:
    from neotoma.client import Client
    from neotoma.endpoint import Endpoint
    from neotoma.guest_client import GuestClient

AnyEndpoint = TypeVar("AnyEndpoint", bound="Endpoint")
EntityId = Annotated[str, typer.Argument(metavar="ID")]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after N.")]
Types = Annotated[
    list[str] | None, typer.Option("--type", metavar="TYPE", help="Entities of this type.")
]
_ORIGIN_DIGITS = 12
_SERVER: dict[str, Any] = {
    "metavar": "HOST:PORT",
    "help": "The server to ask. Default: NEOTOMA_ADDRESS.",
}
_Address = Annotated[str | None, typer.Option("--address", "--server", **_SERVER)]
_Server = Annotated[str | None, typer.Option("--server", **_SERVER)]


class Invocation(ExitStack):
    """The first parameter of every command. Its own parameters are the shared options."""

    def __init__(
        self,
        *,
        as_json: Annotated[bool, typer.Option("--json", help="Print JSON or JSON Lines.")] = False,
        as_key: Annotated[
            str | None,
            typer.Option(
                "--as", metavar="NAME", help="Act as this key. Default: owner; a guest, none."
            ),
        ] = None,
        address: _Address = None,
        space: Annotated[
            str | None, typer.Option(metavar="NAME", help="Default: NEOTOMA_SPACE.")
        ] = None,
        data_dir: Annotated[
            Path | None, typer.Option(metavar="DIR", help="Default: NEOTOMA_DATA_DIR.")
        ] = None,
    ) -> None:
        super().__init__()
        self.as_json = as_json
        self._address = address
        self._settings: dict[str, Any] = {"key": as_key, "space": space, "data_dir": data_dir}

    def connect(self, kind: type[AnyEndpoint], **settings: Any) -> AnyEndpoint:
        """A client that the caller closes."""
        return kind(self._address, **self._settings | settings)

    @cached_property
    def client(self) -> Client:
        from neotoma.client import Client

        return self.enter_context(self.connect(Client))

    @cached_property
    def guest(self) -> GuestClient:
        from neotoma.guest_client import GuestClient

        return self.enter_context(self.connect(GuestClient))

    def attributed(self, writer: str, origin: str) -> str:
        """WRITER@ORIGIN if another instance vouches for the name, which may be in use here too."""
        if not origin or origin == self.client.session.instance_id:  # A guest is told no origin.
            return writer
        return f"{writer}@{self._peer_names.get(origin, origin[:_ORIGIN_DIGITS])}"

    @cached_property
    def _peer_names(self) -> dict[str, str]:
        try:
            return {each.peer.instance_id: each.peer.name for each in self.client.peers()}
        except NeotomaError:  # Only an admin may list them.
            return {}

    def print_json(self, document: object) -> None:
        print(to_json(document), flush=True)

    def print_lines(self, documents: Iterable[object]) -> None:
        for document in documents:
            self.print_json(document)


def add_commands(app: typer.Typer, commands: Mapping[str, Callable[..., None]]) -> None:
    shared = inspect.signature(Invocation, eval_str=True).parameters
    for name, command in commands.items():
        app.command(name)(_with_shared_options(command, shared))


def _with_shared_options(
    command: Callable[..., None], shared: Mapping[str, inspect.Parameter]
) -> Callable[..., None]:
    def run(**arguments: Any) -> None:
        with Invocation(**{name: arguments.pop(name) for name in shared}) as invocation:
            command(invocation, **arguments)
        sys.stdout.flush()  # Here, a closed pipe is still handled quietly.

    _, *own = inspect.signature(command).parameters.values()
    if any(parameter.name == "peer_address" for parameter in own):  # It has taken `--address`.
        shared = {**shared, "address": shared["address"].replace(annotation=_Server)}
    parameters = [*own, *shared.values()]
    run.__dict__["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__doc__ = command.__doc__
    return run
