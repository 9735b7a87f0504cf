"""The `neotoma-server` program."""

import atexit
import gc
import os
import shlex
import shutil
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from neotoma_server.core.errors import StartupError
from neotoma_server.core.limits import DEFAULT_MAX_STREAMS, DEFAULT_STALL_SECONDS

DEFAULT_ADDRESS = "127.0.0.1:7411"
DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_ALLOCATIONS_PER_COLLECTION = 20_000

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"


@app.callback()
def program() -> None:
    """The Neotoma server."""


DatabaseUrl = Annotated[
    str | None,
    typer.Option(
        envvar="NEOTOMA_DATABASE_URL",
        help="postgresql://USER@HOST/DATABASE. Default: a SQLite file in the data folder.",
    ),
]
PostgresInUse = Annotated[str | None, typer.Option(envvar="NEOTOMA_DATABASE_URL", hidden=True)]
DataDir = Annotated[
    Path | None, typer.Option(envvar="NEOTOMA_DATA_DIR", help="Holds the keys and the SQLite file.")
]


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
    database_url: DatabaseUrl = None,
    replica_url: Annotated[
        str | None,
        typer.Option(
            envvar="NEOTOMA_REPLICA_URL", help="A Postgres standby, for reads that allow one."
        ),
    ] = None,
    data_dir: DataDir = None,
    workers: Annotated[
        int,
        typer.Option(
            envvar="NEOTOMA_WORKERS", min=1, max=64, help="Processes on this port. Needs Postgres."
        ),
    ] = 1,
    tls: Annotated[
        bool, typer.Option("--tls", help="Serve TLS with the files from make-certificate.")
    ] = False,
    tls_cert: Annotated[
        Path | None, typer.Option(envvar="NEOTOMA_TLS_CERT", help="Serve TLS with this PEM chain.")
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(envvar="NEOTOMA_TLS_KEY", help="The chain's private key.")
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
    stall_seconds: Annotated[
        float,
        typer.Option(
            envvar="NEOTOMA_STALL_SECONDS",
            min=0.1,
            max=3600,
            help="How long a frozen server or database is waited for. Locks get three times that.",
        ),
    ] = DEFAULT_STALL_SECONDS,
    max_streams: Annotated[
        int,
        typer.Option(
            envvar="NEOTOMA_MAX_STREAMS", min=1, help="Open streams at once; half for any one key."
        ),
    ] = DEFAULT_MAX_STREAMS,
    metrics_listen: Annotated[
        str | None,
        typer.Option(
            envvar="NEOTOMA_METRICS_LISTEN",
            metavar="HOST:PORT",
            help="Serve Prometheus metrics here, without TLS or a token.",
        ),
    ] = None,
    semantic: Annotated[
        bool,
        typer.Option(
            "--semantic",
            envvar="NEOTOMA_SEMANTIC",
            help=f"Search by meaning, with {DEFAULT_MODEL}.",
        ),
    ] = False,
    model: Annotated[
        str | None,
        typer.Option(
            envvar="NEOTOMA_MODEL",
            metavar="NAME|FOLDER",
            help="Search by meaning, with this ONNX embedding model.",
        ),
    ] = None,
    search_languages: Annotated[
        list[str] | None,
        typer.Option(
            "--search-language",
            envvar="NEOTOMA_SEARCH_LANGUAGE",
            metavar="NAME",
            help="Ignore word endings in this language too, such as french. It may repeat.",
        ),
    ] = None,
    log_level: Annotated[LogLevel, typer.Option(envvar="NEOTOMA_LOG_LEVEL")] = LogLevel.INFO,
) -> None:
    """Migrate the database if need be, and serve until SIGINT or SIGTERM."""
    # gRPC reads this on import. Its own lines are not JSON, and repeat what is logged anyway.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # NumPy would start a thread for each processor, which nothing here uses.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from neotoma_server import certificates, server
    from neotoma_server.monitoring import configure_logging
    from neotoma_server.options import ServerOptions

    configure_logging(log_level)
    folder = _folder(data_dir)
    if tls and not (tls_cert or tls_key):
        tls_cert, tls_key = certificates.paths_in(folder)
    options = ServerOptions(
        listen=listen,
        data_dir=folder,
        database_url=database_url,
        replica_url=replica_url,
        tls=certificates.load(tls_cert, tls_key),
        allow_cleartext=allow_cleartext,
        heartbeat_seconds=heartbeat_seconds,
        stall_seconds=stall_seconds,
        max_streams=max_streams,
        metrics_listen=metrics_listen,
        log_level=log_level.value,
        model=model or (DEFAULT_MODEL if semantic else None),
        search_languages=tuple(name.lower() for name in search_languages or ()),
    )
    options.check()

    def greet(address: str, database: str) -> None:
        needed = {"NEOTOMA_ADDRESS": address} if address != DEFAULT_ADDRESS else {}
        if data_dir:
            needed["NEOTOMA_DATA_DIR"] = str(folder.resolve())
        if tls_cert:
            needed["NEOTOMA_TLS_CA"] = str(tls_cert.resolve())
        print(_greeting(address, database, needed), flush=True)

    if workers == 1:
        server.run(options, greet)
    else:
        from neotoma_server.workers import run

        run(options, workers, greet)


@app.command()
def make_certificate(
    hosts: Annotated[
        list[str] | None, typer.Argument(help="Names and addresses that clients will dial.")
    ] = None,
    data_dir: DataDir = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace an existing one.")] = False,
) -> None:
    """Make a self-signed TLS certificate for a private deployment. It covers loopback too."""
    from neotoma_server import certificates

    certificate = certificates.make(_folder(data_dir), hosts or [], replace)
    print(f"Made {certificate}. Start the server with --tls.")
    print("Give each client a copy of that file, and name it in NEOTOMA_TLS_CA.")


@app.command()
def recover_owner(database_url: DatabaseUrl = None, data_dir: DataDir = None) -> None:
    """Give the owner a new key and all of its grants. The server may be running."""
    from neotoma_server.maintenance.owner import recover_owner

    path = recover_owner(_folder(data_dir), database_url)
    print(f"The owner's new key is in {path}. The old one no longer works.")


@app.command()
def rebuild(
    spaces: Annotated[
        list[str] | None, typer.Option("--space", help="Only this one. Default: all.")
    ] = None,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
) -> None:
    """Make all derived state again, from the log alone. It is safe to interrupt.

    A running server goes on serving reads, and its writes wait or are told to try again.
    """
    from neotoma_server.maintenance.rebuild import rebuild_spaces

    rebuild_spaces(_folder(data_dir), database_url, spaces or [])


@app.command()
def backup(
    to: Annotated[Path, typer.Argument(metavar="FOLDER", help="It must not exist yet.")],
    data_dir: DataDir = None,
    database_url: PostgresInUse = None,
) -> None:
    """Save one moment of the SQLite database, with the keys. The server may be running."""
    from neotoma_server.maintenance.backups import back_up

    _refuse_postgres(database_url)
    back_up(_folder(data_dir), to.expanduser())


@app.command()
def restore(
    backup: Annotated[Path, typer.Argument(metavar="FOLDER", help="One that backup made.")],
    data_dir: DataDir = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Set aside the instance that is there.")
    ] = False,
    database_url: PostgresInUse = None,
) -> None:
    """Verify a backup, then put it in the data folder. Stop the server first."""
    from neotoma_server.maintenance.backups import restore

    _refuse_postgres(database_url)
    restore(backup.expanduser(), _folder(data_dir), replace)


@app.command()
def copy(
    to: Annotated[
        str,
        typer.Option("--to", "--database-url", metavar="URL", help="An empty Postgres database."),
    ],
    data_dir: DataDir = None,
    rehearse: Annotated[
        bool, typer.Option("--rehearse", help="Copy one moment, although a server is running.")
    ] = False,
) -> None:
    """Move the whole instance from SQLite to Postgres: its logs, settings and identity."""
    from neotoma_server.maintenance.copy import copy_to_postgres

    copy_to_postgres(_folder(data_dir), to, rehearse)


@app.command()
def distribute(database_url: DatabaseUrl = None, data_dir: DataDir = None) -> None:
    """Spread the spaces over the workers of a Citus cluster. Stop the servers first."""
    from neotoma_server.maintenance.sharding import distribute_tables

    distribute_tables(_folder(data_dir), database_url)


def _refuse_postgres(database_url: str | None) -> None:
    # After `copy`, the SQLite file is still there, and out of date.
    if database_url:
        raise StartupError(
            "This command is for SQLite, and a Postgres URL is set (NEOTOMA_DATABASE_URL). "
            "Use pg_dump and pg_restore, as docs/backups.md says."
        )


def _folder(data_dir: Path | None) -> Path:
    from neotoma._protocol.keys import default_data_dir

    return data_dir.expanduser() if data_dir else default_data_dir()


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
    # Searching the imported modules for garbage would slow both the start and the exit.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
    try:
        app()
    except StartupError as error:
        sys.exit(str(error))
