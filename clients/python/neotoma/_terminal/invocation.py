"""The options that every command accepts, and the client and the output that they select."""

from __future__ import annotations

import inspect
import io
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from neotoma import NeotomaError
from neotoma._documents.results import ORIGIN_DIGITS, counted, printable, to_json
from neotoma._protocol.errors import excerpt, invalid
from neotoma._terminal.output import print_rows, say

if TYPE_CHECKING:
    from neotoma import Client, GuestClient
    from neotoma._client.connection import Endpoint


AnyEndpoint = TypeVar("AnyEndpoint", bound="Endpoint")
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
        from neotoma import Client

        return self.enter_context(self.connect(Client))

    @cached_property
    def guest(self) -> GuestClient:
        from neotoma import GuestClient

        return self.enter_context(self.connect(GuestClient))

    def with_full_ids(self, arguments: dict[str, Any], *, as_guest: bool = False) -> dict[str, Any]:
        """Every command's arguments pass through here, so each ID among them may be a prefix."""
        from neotoma._client.prefixes import gives_ids, with_full_ids

        if not gives_ids(arguments):
            return arguments
        client = self.guest if as_guest else self.client
        return client._run(with_full_ids(client.session, arguments))

    def attributed(self, writer: str, origin: str) -> str:
        """WRITER@ORIGIN if another instance vouches for the name, which may be in use here too."""
        if not origin or origin == self.client.session.instance_id:  # A guest is told no origin.
            return writer
        return f"{writer}@{self._peer_names.get(origin, origin[:ORIGIN_DIGITS])}"

    def writer_named(self, shown: str | None) -> str | None:
        """Undoes `attributed`, giving a peer by its ID as the server takes it."""
        writer, _, peer = (shown or "").rpartition("@")
        if not writer or re.fullmatch(f"[0-9a-f]{{{ORIGIN_DIGITS},}}", peer):
            return shown
        origins = {name: origin for origin, name in self._peer_names.items()}
        if peer in origins:
            return f"{writer}@{origins[peer]}"
        if not writer.startswith("guest:"):  # Only a guest's own name can hold an @.
            advice = "Give the writer as `changes` shows it to this key."
            raise invalid("--writer", f"This key sees no peer named {excerpt(peer)}. {advice}")
        return shown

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

    def report(self, document: object, *lines: str) -> None:
        """The document with --json, and otherwise the lines."""
        if self.as_json:
            self.print_json(document)
            return
        for line in lines:
            say(line)

    def print_listing(
        self,
        documents: Iterable[object],
        headings: Sequence[str],
        rows: Iterable[Sequence[str]],
        singular: str,
        plural: str = "",
    ) -> None:
        """JSON Lines, or a table and a count. Only one is read, so both may draw on one stream."""
        if self.as_json:
            self.print_lines(documents)
        else:
            say(counted(print_rows(headings, rows), singular, plural))

    def announce(self, line: str) -> None:
        """Tells a person what the command waits for, apart from its output."""
        if not self.as_json:
            print(printable(line), file=sys.stderr, flush=True)

    def open_input(self, file: Path) -> io.BufferedReader:
        """A file, or - for standard input, whose first bytes can be looked at."""
        if str(file) != "-":
            return self.enter_context(file.open("rb"))
        return self.enter_context(open(sys.stdin.fileno(), "rb", closefd=False))


@cache
def _shared_options() -> Mapping[str, inspect.Parameter]:
    return inspect.signature(Invocation, eval_str=True).parameters


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer is to see it, with the shared options in place of its `Invocation`."""
    shared = _shared_options()

    def run(**arguments: Any) -> None:
        with Invocation(**{name: arguments.pop(name) for name in shared}) as invocation:
            command(invocation, **invocation.with_full_ids(arguments))
        sys.stdout.flush()  # Here, a closed pipe is still handled quietly.

    _, *own = inspect.signature(command).parameters.values()
    if any(parameter.name == "peer_address" for parameter in own):  # It has taken `--address`.
        shared = {**shared, "address": shared["address"].replace(annotation=_Server)}
    parameters = [*own, *shared.values()]
    run.__dict__["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__doc__ = command.__doc__
    return run
