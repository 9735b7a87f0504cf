"""The command tree, and the one place where failures become a message and an exit status."""

import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import typer
from typer.core import TyperGroup

from neotoma._cli import (
    access,
    conversations,
    entities,
    erasing,
    events,
    explanations,
    exports,
    graph,
    guests,
    history,
    imports,
    instance,
    keys,
    mcp,
    mirrors,
    peers,
    policies,
    proofs,
    queries,
    revisions,
    schemas,
    searching,
    sources,
    subscriptions,
    syncing,
    web,
    writes,
)
from neotoma._cli.invocation import add_commands
from neotoma._cli.text import printable
from neotoma.errors import NeotomaError

_Command = Callable[..., None]
# Under each heading of the help: commands, and groups as a description with their commands.
_SECTIONS: dict[str, dict[str, _Command | tuple[str, dict[str, _Command]]]] = {
    "Write": {
        "store": writes.store,
        "update": writes.update,
        "import": imports.import_file,
        "link": graph.link,
        "unlink": graph.unlink,
    },
    "Read": {
        "get": entities.get,
        "list": entities.list_entities,
        "search": searching.search,
        "count": queries.count,
        "types": queries.types,
        "lookup": queries.lookup,
        "links": graph.links,
        "traverse": graph.traverse,
        "timeline": graph.timeline,
        "web": web.web,
    },
    "Signals and messages": {
        "watch": events.watch,
        "subscription": (
            "Name the scopes that daemons watch.",
            {
                "create": subscriptions.create,
                "list": subscriptions.list_subscriptions,
                "delete": subscriptions.delete,
            },
        ),
        "mirror": mirrors.mirror,
        "send": conversations.send,
        "thread": conversations.thread,
        "inbox": conversations.inbox,
    },
    "MCP hosts": {"mcp": mcp.mcp, "mcp-setup": mcp.setup, "mcp-stop": mcp.stop},
    "Look back": {
        "history": history.history,
        "changes": history.changes,
        "observation": history.observation,
        "diff": explanations.diff,
        "why": explanations.why,
    },
    "Put right": {
        "conflicts": entities.conflicts,
        "resolve": revisions.resolve,
        "correct": revisions.correct,
        "retract": revisions.retract,
        "reinstate": revisions.reinstate,
        "duplicates": queries.duplicates,
        "merge": revisions.merge,
        "unmerge": revisions.unmerge,
        "split": revisions.split,
        "delete": revisions.delete,
        "restore": revisions.restore,
        "erase": erasing.erase,
    },
    "Schemas and sources": {
        "schema": (
            "Define and read the schemas of entity types.",
            {
                "define": schemas.define,
                "patch": schemas.define,
                "show": schemas.show,
                "list": schemas.list_schemas,
            },
        ),
        "source": (
            "Store and fetch the files that observations cite.",
            {
                "add": sources.add,
                "get": sources.get,
                "show": sources.show,
                "list": sources.list_sources,
                "learned": sources.learned,
            },
        ),
    },
    "Prove and take away": {
        "checkpoint": proofs.checkpoint,
        "prove": proofs.prove,
        "evidence": proofs.evidence,
        "check": proofs.check,
        "verify": proofs.verify,
        "export": exports.export,
    },
    "Peers": {
        "peer": (
            "Keep other instances in step with this one.",
            {
                "add": peers.add,
                "change": peers.change,
                "pause": peers.pause,
                "resume": peers.resume,
                "remove": peers.remove,
                "list": peers.list_peers,
                "status": syncing.status,
                "sync": syncing.sync,
                "compare": syncing.compare,
            },
        ),
        "digest": syncing.digest,
    },
    "Instance and access": {
        "info": instance.info,
        "health": instance.health,
        "trust": instance.trust,
        "whoami": access.whoami,
        "token": access.token,
        "key": (
            "Let agents in, change what they may do, and shut them out.",
            {
                "create": keys.create,
                "register": keys.register,
                "public": keys.public,
                "list": keys.list_keys,
                "grant": keys.grant,
                "suspend": keys.suspend,
                "resume": keys.resume,
                "revoke": keys.revoke,
                "rotate": keys.rotate,
            },
        ),
        "policy": (
            "Set what types demand of writers, and what guests may do.",
            {
                "set": policies.set_policy,
                "list": policies.list_policies,
                "limits": policies.limits,
                "revoke-read-back": policies.revoke_read_back,
            },
        ),
        "space": (
            "Keep tenants apart.",
            {"create": access.create_space, "list": access.list_spaces},
        ),
        "audit": access.audit,
        "guest": (
            "Submit and follow up without a registered key.",
            {
                "types": guests.types,
                "submit": guests.submit,
                "follow": guests.follow,
                "watch": guests.watch,
                "reply": guests.reply,
                "get": guests.get,
                "list": guests.list_entities,
            },
        ),
    },
}


class _Sectioned(TyperGroup):
    """Lists the commands under headings, in the order in which they were added."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, commands in _SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [
                        (name.ljust(width), self.commands[name].get_short_help_str(100))
                        for name in commands
                    ]
                )


def build_app(wanted: str = "") -> typer.Typer:
    """Building every command takes longer than most calls, so a known name gets only its own."""
    app = _group(
        "Store observations in Neotoma, read what they come to, and watch them change.", _Sectioned
    )
    app.callback()(lambda: None)  # Without one, Typer makes a lone command the whole program.
    commands = {name: each for section in _SECTIONS.values() for name, each in section.items()}
    for name in [wanted] if wanted in commands else commands:
        command = commands[name]
        if isinstance(command, tuple):
            description, subcommands = command
            group = _group(description)
            add_commands(group, subcommands)
            app.add_typer(group, name=name)
        else:
            add_commands(app, {name: command})
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    # gRPC's own log would add lines of its internals to a plain message.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    app = build_app(*arguments[:1])
    try:
        app(arguments, prog_name="neotoma")  # Typer ends quietly on Ctrl-C and EPIPE.
    except NeotomaError as error:
        _fail(f"{error.message} ({error.reason})", *error.further_lines())
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}.")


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
