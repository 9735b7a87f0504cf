"""The `neotoma` program: the commands that the adapters offer, as one tree.

No adapter imports another, so they meet only here. This is also the one place where failures become
a message and an exit status.
"""

import atexit
import gc
import io
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import typer
from typer.core import TyperGroup

from neotoma import NeotomaError
from neotoma._cli import (
    access,
    conversations,
    entities,
    graph,
    guests,
    history,
    lineage,
    peers,
    proofs,
    recall,
    reverts,
    revisions,
    schemas,
    signals,
    sources,
    sql,
    work,
    writes,
)
from neotoma._documents.results import printable
from neotoma._importers import commands as import_commands
from neotoma._mcp import commands as mcp_commands
from neotoma._mcp import hooks
from neotoma._mirrors import commands as mirror_commands
from neotoma._terminal.invocation import with_shared_options
from neotoma._terminal.sections import Command, Commands, Group, Section
from neotoma._web import commands as web_commands

_ALLOCATIONS_PER_COLLECTION = 20_000
# Within a section of the help, commands come in this order.
_MODULES = (
    writes,
    import_commands,
    recall,
    entities,
    graph,
    sql,
    web_commands,
    signals,
    work,
    mirror_commands,
    conversations,
    mcp_commands,
    hooks,
    history,
    lineage,
    revisions,
    reverts,
    schemas,
    sources,
    proofs,
    peers,
    access,
    guests,
)
_SECTIONS: Commands = {
    section: {
        name: command
        for module in _MODULES
        for name, command in module.COMMANDS.get(section, {}).items()
    }
    for section in Section
}


def main(arguments: Sequence[str] | None = None) -> None:
    # gRPC's own log would add lines of its internals to a plain message.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:
        arguments = sys.argv[1:]
        # Searching the imported modules for garbage, above all on exit, is a third of a short run.
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        atexit.register(gc.freeze)
    if list(arguments[:1]) != ["hook"]:
        _run(arguments)
        return
    # A host refuses the prompt if its hook exits with 2, as a mistyped option would have it.
    with suppress(SystemExit):
        _run(arguments)
    sys.exit(0)


def _run(arguments: Sequence[str]) -> None:
    app = _app(*arguments[:1])
    try:
        app(arguments, prog_name="neotoma")  # Typer ends quietly on Ctrl-C and EPIPE.
    except NeotomaError as error:
        _fail(f"{error.message} ({error.reason})", *error.further_lines())
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}.")


def _app(wanted: str = "") -> typer.Typer:
    """Building every command takes longer than most calls, so a known name gets only its own."""
    app = _group(
        "Store observations in Neotoma, read what they come to, and watch them change.", _Sectioned
    )
    app.callback()(lambda: None)  # Without one, Typer makes a lone command the whole program.
    commands = {name: each for section in _SECTIONS.values() for name, each in section.items()}
    _add(app, {wanted: commands[wanted]} if wanted in commands else commands)
    return app


def _add(app: typer.Typer, commands: Mapping[str, Command | Group]) -> None:
    for name, command in commands.items():
        if isinstance(command, Group):
            group = _group(command.description)
            _add(group, command.commands)
            app.add_typer(group, name=name)
        else:
            app.command(name)(with_shared_options(command))


class _Sectioned(TyperGroup):
    """Lists the commands under headings."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for section, commands in _SECTIONS.items():
            with formatter.section(section.value):
                formatter.write_dl(
                    [
                        (name.ljust(width), self.commands[name].get_short_help_str(100))
                        for name in commands
                    ]
                )


def _group(description: str, layout: type[TyperGroup] = TyperGroup) -> typer.Typer:
    return typer.Typer(
        cls=layout,
        help=description,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def _fail(*lines: str) -> None:
    # A command that writes has one observation, so its index says nothing.
    tidied = (printable(line).removeprefix("observations[0].") for line in lines)
    print("Error: " + "\n  ".join(tidied), file=sys.stderr)
    sys.exit(1)
