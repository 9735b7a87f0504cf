"""The `neotoma-server` program."""

import os
import shlex
import shutil
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from neotoma_server.core.errors import StartupError
from neotoma_server.core.limits import DEFAULT_MAX_STREAMS

DEFAULT_ADDRESS = "127.0.0.1:7411"

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"


@app.callback()
def program() -> None:
    """The Neotoma server."""


@app.command()
def serve(
    listen: Annotated[
        str,
        typer.Option(
            envvar=["NEOTOMA_LISTEN", "NEOTOMA_ADDRESS"],
            metavar="HOST:PORT",
            help="Port 0 picks a free one.",
        ),
    ] = DEFAULT_ADDRESS,
    database_url: Annotated[
        str | None,
        typer.Option(
            envvar="NEOTOMA_DATABASE_URL",
            help="postgresql://USER@HOST/DATABASE. Default: a SQLite file in the data folder.",
        ),
    ] = None,
    data_dir: Annotated[
        Path | None,
        typer.Option(envvar="NEOTOMA_DATA_DIR", help="Holds the keys and the SQLite file."),
    ] = None,
    allow_cleartext: Annotated[
        bool,
        typer.Option(
            "--allow-cleartext",
            envvar="NEOTOMA_ALLOW_CLEARTEXT",
            help="Listen beyond loopback without TLS.",
        ),
    ] = False,
    heartbeat_seconds: Annotated[
        float,
        typer.Option(
            envvar="NEOTOMA_HEARTBEAT_SECONDS",
            min=0.05,
            help="How often an idle stream is sent its cursor.",
        ),
    ] = 5.0,
    max_streams: Annotated[
        int,
        typer.Option(
            envvar="NEOTOMA_MAX_STREAMS", min=1, help="Open streams at once; half for any one key."
        ),
    ] = DEFAULT_MAX_STREAMS,
    log_level: Annotated[LogLevel, typer.Option(envvar="NEOTOMA_LOG_LEVEL")] = LogLevel.INFO,
) -> None:
    """Migrate the database if need be, and serve until SIGINT or SIGTERM."""
    # gRPC reads this on import. Its own lines are not JSON, and repeat what is logged anyway.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    import uvloop

    from neotoma.keys import default_data_dir
    from neotoma_server import server
    from neotoma_server.instance import open_instance
    from neotoma_server.logs import configure_logging

    configure_logging(log_level)
    options = server.ServerOptions(listen, allow_cleartext, heartbeat_seconds, max_streams)
    server.check_address(options)
    folder = data_dir.expanduser() if data_dir else default_data_dir()
    instance = open_instance(folder, database_url)

    def greet(address: str) -> None:
        needed = {"NEOTOMA_ADDRESS": address} if address != DEFAULT_ADDRESS else {}
        if data_dir:
            needed["NEOTOMA_DATA_DIR"] = str(folder.resolve())
        print(_greeting(address, instance.database.description, needed), flush=True)

    try:
        uvloop.run(server.serve(instance, options, greet))
    finally:
        instance.database.close()


def _greeting(address: str, database: str, variables: dict[str, str]) -> str:
    commands = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    if not shutil.which("neotoma"):
        commands.append(f'export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"')
    commands += [
        "neotoma store contact name='Ada Byron' email=ada@example.com city=London",
        "neotoma list contact",
        "neotoma watch --from start",
    ]
    lines = [f"Neotoma is listening on {address}", f"Its data is in {database}", ""]
    lines += ["In another terminal, try:", *(f"  {command}" for command in commands)]
    return "\n".join(lines)


def main() -> None:
    try:
        app()
    except StartupError as error:
        sys.exit(str(error))
