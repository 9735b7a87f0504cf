"""`mcp`, `mcp-setup`, `mcp-stop` and `doctor`."""

import os
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neotoma import NeotomaError
from neotoma._documents.results import counted, printable
from neotoma._mcp import hosts
from neotoma._mcp.hook_events import EVENTS, KEEP_OPTION, hook_arguments
from neotoma._mcp.hosts import Host
from neotoma._protocol.errors import invalid
from neotoma._terminal.agents import (
    Allow,
    Talk,
    chosen_grants,
    create_and_register,
    grants_in_words,
    key_file,
)
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import AllowCleartext, TlsCert, TlsKey
from neotoma._terminal.output import say
from neotoma._terminal.sections import Commands, Section

if TYPE_CHECKING:
    from neotoma import Agent
    from neotoma._client.connection import Session
    from neotoma._listening import Listener
    from neotoma._mcp.installation import Installation, Saved
    from neotoma._mcp.local_server import LocalServer


# Hosts pass on little of the user's environment. The model is for a server that is started.
_PATHS = ("NEOTOMA_TLS_CA", "NEOTOMA_MODEL")
_VARIABLES = ("NEOTOMA_TLS", "NEOTOMA_SEMANTIC", *_PATHS)

_UNCHANGED = "The host's configuration needs no change."

NoStart = Annotated[bool, typer.Option("--no-start", help="Never start a local server.")]


def mcp(
    invocation: Invocation,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Serve streamable HTTP. Port 0 picks a free one."),
    ] = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    allow_cleartext: AllowCleartext = False,
    public_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="For OAuth: where hosts reach it, as through a proxy."),
    ] = None,
    no_start: NoStart = False,
) -> None:
    """Serve MCP to a host on standard input and output, or to many over HTTP.

    Over HTTP, each host acts as the key that its credential names. `mcp-setup` makes both.
    Or a host asks by OAuth, and you approve it in a browser.
    """
    if listen is None:
        if tls_cert or tls_key or allow_cleartext or public_url:
            raise typer.BadParameter("--public-url and the TLS options go with --listen.")
        _serve_stdio(invocation, _launched(invocation, no_start))
        return
    if invocation.client.session.chosen_key is not None:
        raise typer.BadParameter("Over HTTP, each host brings its own key. Leave --as out.")
    from neotoma._listening import Listener

    origin = _public_origin(public_url) if public_url else None
    listener = Listener.open(listen, tls_cert, tls_key, allow_cleartext)
    _serve_http(invocation, listener, origin, _launched(invocation, no_start))


def setup(
    invocation: Invocation,
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="The host, as provenance shows it: claude-code, claude-desktop, cursor, codex, "
            "openclaw, or a name of your own.",
        ),
    ],
    host: Annotated[
        Host | None, typer.Option(help="Whose configuration it is, if NAME is your own.")
    ] = None,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="Connect over HTTP, to `mcp --listen`."),
    ] = None,
    allow: Allow = None,
    talk: Talk = False,
    no_start: NoStart = False,
    install: Annotated[
        bool, typer.Option("--install", help="Edit the host's configuration, and keep a copy.")
    ] = False,
    hooks: Annotated[
        bool, typer.Option("--hooks", help="Also install hooks, which recall without being asked.")
    ] = False,
    keep_conversation: Annotated[
        bool, typer.Option(KEEP_OPTION, help="Let the hooks store prompts and answers.")
    ] = False,
    uninstall: Annotated[
        bool, typer.Option("--uninstall", help="Take Neotoma out of the host's configuration.")
    ] = False,
) -> None:
    """Make a key for an MCP host, and print or install the host's configuration.

    Without --allow or --talk, the key may do all but erase and administer.
    """
    from neotoma import Key

    host = host or Host.named(name)
    if hooks and not install:
        raise typer.BadParameter("--hooks goes with --install.")
    if keep_conversation and not hooks:
        raise typer.BadParameter(f"{KEEP_OPTION} goes with --hooks.")
    if uninstall:
        if install or url or allow or talk:
            raise typer.BadParameter("--uninstall takes only NAME and --host.")
        _uninstall(invocation, name, _installation(host, with_hooks=False))
        return
    if url is not None:
        hosts.check_url(host, url)
    if installation := _installation(host, hooks) if install else None:
        installation.check(hooks)
    if local := _local_server(invocation, no_start):
        local.ensure_running()
    agent, path = _key_of_host(invocation, name, chosen_grants(allow, talk))
    session = invocation.client.session
    if url is None:
        command = _command(session, name, ["mcp"]) + (["--no-start"] if no_start else [])
        entry = hosts.stdio_entry(command, _environment())
    else:
        entry = hosts.http_entry(host, url, hosts.credential_of(name, Key.load(path)))
    configuration = hosts.configuration(host, entry)
    about = {"name": name, "path": str(path), "grants": agent.grants}
    document = about | {"server": entry, "configuration": configuration}
    granted = f"{name} is allowed to: {grants_in_words(agent)}."
    if installation:
        installation.set_entry(entry)
        if hooks:
            installation.set_hooks(_hook_commands(session, name, host, keep_conversation))
        saved = installation.save()
        lines = _changes(saved) + _next_steps(name, host, hooks) if saved else [_UNCHANGED]
        invocation.report(document | _files(saved), granted, *lines)
    elif invocation.as_json:
        invocation.print_json(document)
    else:
        # Standard output holds the configuration alone, for a file or the clipboard.
        print(printable(granted), hosts.WHERE_IT_GOES[host], "", sep="\n", file=sys.stderr)
        print(configuration)


def stop(invocation: Invocation) -> None:
    """Stop the server that `mcp` or `mcp-setup` started."""
    from neotoma._mcp.local_server import LocalServer

    session = invocation.client.session
    stopped = LocalServer(session.address, session.data_dir).stop()
    if invocation.as_json:
        invocation.print_json({"stopped": stopped})
    elif stopped:
        say(f"Stopped the server at {session.address}. A host's next call starts it again.")
    else:
        say(f"No server that `mcp` started is running at {session.address}.")


def doctor(invocation: Invocation) -> None:
    """Check the server, keys, search index and hosts, and say how to mend them.

    It exits with status 1 if it finds a problem.
    """
    from neotoma import Client
    from neotoma._mcp.doctor import CALL_SECONDS, findings

    found = []
    with invocation.connect(Client, timeout=CALL_SECONDS) as client:
        for finding in findings(client):
            found.append(finding)
            if not invocation.as_json:
                say(f"{finding.status:<8} {finding.subject}: {finding.message}")
                if finding.mend:
                    say(f"{'':<8} To mend: {finding.mend}")
    problems = sum(finding.status == "problem" for finding in found)
    invocation.report({"problems": problems, "checks": found}, f"{counted(problems, 'problem')}.")
    if problems:
        raise typer.Exit(1)


def _serve_stdio(invocation: Invocation, local: "LocalServer | None") -> None:
    import asyncio

    from neotoma import AsyncClient
    from neotoma._mcp.transports import serve_stdio

    # A thread that is reading cannot be interrupted, so Ctrl-C would wait for another line.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(serve_stdio(invocation.connect(AsyncClient), local))


def _public_origin(url: str) -> str:
    from neotoma._mcp.oauth.clients import origin_of

    if origin := origin_of(url):
        return origin
    raise invalid("--public-url", "Expected an address such as https://memory.example.com.")


def _serve_http(
    invocation: Invocation, listener: "Listener", origin: str | None, local: "LocalServer | None"
) -> None:
    from neotoma import AsyncClient
    from neotoma._mcp.oauth.clients import origin_of
    from neotoma._mcp.transports import Hosts, HttpServer

    def announce(name: str, code: str) -> None:
        with suppress(BrokenPipeError):  # The approval stands, even if nobody is reading.
            document = {"approved": name, "approval_code": code}
            invocation.report(document, f"Approved {name}. The next approval code is {code}")

    data_dir = invocation.client.session.data_dir
    callers = Hosts(data_dir, lambda key: invocation.connect(AsyncClient, key=key))
    about_oauth, advice = {}, "For OAuth, give --public-url."
    if origin := origin or origin_of(listener.url):
        oauth = callers.offer_oauth(origin, local, announce)
        about_oauth = {"public_url": oauth.url, "approval_code": oauth.page.code}
        advice = f"Or give {oauth.url} to a host with OAuth. The approval code is {oauth.page.code}"
    server = HttpServer(listener, callers, local)
    invocation.report(
        {"url": server.url, **about_oauth},
        f"MCP is at {server.url}. To let a host in: neotoma mcp-setup NAME --url {server.url}",
        advice,
    )
    server.run()


def _local_server(invocation: Invocation, no_start: bool) -> "LocalServer | None":
    from neotoma._mcp.local_server import LocalServer

    return None if no_start else LocalServer.behind(invocation.client)


def _launched(invocation: Invocation, no_start: bool) -> "LocalServer | None":
    """The server starts while the SDK is imported."""
    if local := _local_server(invocation, no_start):
        local.launch()
    return local


def _key_of_host(invocation: Invocation, name: str, grants: list[str]) -> tuple["Agent", Path]:
    """A key that exists is kept, so that the configuration can be printed again."""
    from neotoma import Client

    with key_file(invocation, name) as path:
        if not path.exists():
            return create_and_register(invocation, name, grants or hosts.DEFAULT_GRANTS)
    with invocation.connect(Client, key=path) as as_host:
        try:
            agent = as_host.whoami()
        except NeotomaError as error:
            if error.reason != "KEY_UNKNOWN":  # It is new to this space, or a setup was cut off.
                raise
            public_key, wanted = as_host.session.key.public_key, grants or hosts.DEFAULT_GRANTS
            return invocation.client.register_key(name, public_key, wanted), path
    if grants and set(grants) != set(agent.grants):
        advice = f"`neotoma key grant {name}` changes them."
        raise invalid("--allow", f"{name} exists already, with other grants. {advice}")
    return agent, path


def _installation(host: Host, with_hooks: bool) -> "Installation":
    from neotoma._mcp.installation import Installation

    if host is Host.OTHER:
        known = ", ".join(each for each in Host if each is not Host.OTHER)
        raise invalid("--host", f"Say whose configuration to edit: one of {known}.")
    if with_hooks and host not in EVENTS:
        raise invalid("--hooks", f"There are hooks only for {', '.join(EVENTS)}.")
    return Installation(host)


def _uninstall(invocation: Invocation, name: str, installation: "Installation") -> None:
    installation.remove_entry()
    installation.set_hooks({})
    saved = installation.save()
    kept = f"Its key and what it stored remain. To end the key: neotoma key revoke {name}"
    lines = [*_changes(saved), kept] if saved else [_UNCHANGED]
    invocation.report({"name": name} | _files(saved), *lines)


def _files(saved: "list[Saved]") -> dict[str, object]:
    return {"changed": [{"path": str(path), "backup": copy and str(copy)} for path, copy in saved]}


def _changes(saved: "list[Saved]") -> list[str]:
    return [
        f"Changed {path}. What it held is in {backup.name}." if backup else f"Created {path}."
        for path, backup in saved
    ]


def _next_steps(name: str, host: Host, with_hooks: bool) -> list[str]:
    steps = [f"Restart the host. To undo this: {hosts.setup_command(name, host)} --uninstall"]
    if with_hooks and host is Host.CODEX:
        steps.append("Codex skips new hooks until you trust them, under /hooks.")
    return steps


def _hook_commands(session: "Session", name: str, host: Host, keeps: bool) -> dict[str, str]:
    """By event, for a shell."""
    variables = [f"{variable}={text}" for variable, text in _environment().items()]
    before = ["env", *variables] if variables else []
    return {
        event: shlex.join([*before, *_command(session, name, arguments)])
        for event, arguments in hook_arguments(host, keeps).items()
    }


def _command(session: "Session", name: str, arguments: list[str]) -> list[str]:
    from neotoma._mcp.local_server import program

    folder = str(session.data_dir.absolute())
    place = ["--address", session.address, "--space", session.space, "--data-dir", folder]
    return [program("neotoma"), *arguments, "--as", name, *place]


def _environment() -> dict[str, str]:
    """Paths are made absolute, since a host runs its servers in a folder of its own choice."""
    chosen = {name: text for name in _VARIABLES if (text := os.environ.get(name))}
    paths = {name: Path(chosen[name]).expanduser() for name in _PATHS if name in chosen}
    return chosen | {name: str(path.absolute()) for name, path in paths.items() if path.exists()}


COMMANDS: Commands = {
    Section.MCP: {"mcp": mcp, "mcp-setup": setup, "mcp-stop": stop, "doctor": doctor},
}
