"""The command tree, and the one place where failures become a message and an exit status."""

import io
import os
import sys
from collections.abc import Sequence

import typer

from neotoma.cli import access, entities, events, imports, instance, schemas, writes
from neotoma.cli.invocation import add_commands
from neotoma.cli.text import printable
from neotoma.errors import NeotomaError


def build_app() -> typer.Typer:
    app = _group("Store observations in Neotoma, read what they come to, and watch them change.")
    add_commands(
        app,
        {
            "info": instance.info,
            "store": writes.store,
            "update": writes.update,
            "import": imports.import_file,
            "get": entities.get,
            "list": entities.list_entities,
            "conflicts": entities.conflicts,
            "watch": events.watch,
            "token": access.token,
            "trust": instance.trust,
        },
    )
    schema = _group("Define and read the schemas of entity types.")
    add_commands(
        schema,
        {
            "define": schemas.define,
            "patch": schemas.define,
            "show": schemas.show,
            "list": schemas.list_schemas,
        },
    )
    app.add_typer(schema, name="schema")
    key = _group("Give agents keys of their own.")
    add_commands(key, {"create": access.create_key})
    app.add_typer(key, name="key")
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    # gRPC's own log would add lines of its internals to a plain message.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()(arguments, prog_name="neotoma")  # Typer ends quietly on Ctrl-C and EPIPE.
    except NeotomaError as error:
        _fail(f"{error.message} ({error.reason})", *error.further_lines())
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}.")


def _group(description: str) -> typer.Typer:
    return typer.Typer(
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
