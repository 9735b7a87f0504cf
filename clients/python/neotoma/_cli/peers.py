"""`peer`: adding, changing, pausing and removing."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neotoma._cli.invocation import Invocation
from neotoma._cli.keys import public_key_from
from neotoma._cli.tables import print_rows
from neotoma._cli.text import counted, say

if TYPE_CHECKING:
    from neotoma.operations.peers import Peer

Name = Annotated[str, typer.Argument(metavar="NAME", help="What this instance calls the peer.")]
Address = Annotated[
    str | None,
    typer.Option("--address", metavar="HOST:PORT", help="Where to dial the peer. '' for nowhere."),
]
Direction = Annotated[str | None, typer.Option(metavar="both|send|receive", help="What passes.")]
Types = Annotated[
    list[str] | None, typer.Option("--type", metavar="TYPE", help="Only these. '*' means all.")
]
Kinds = Annotated[
    list[str] | None, typer.Option("--kind", metavar="KIND", help="Only these. '*' means all.")
]
_ORIGINS = "A peer's name, an instance's ID, '*' or none."
SendOrigins = Annotated[
    list[str] | None,
    typer.Option("--send-origin", metavar="ORIGIN", help=f"Pass on its writes. {_ORIGINS}"),
]
ReceiveOrigins = Annotated[
    list[str] | None,
    typer.Option("--receive-origin", metavar="ORIGIN", help=f"Take its writes. {_ORIGINS}"),
]
Allow = Annotated[
    list[str] | None,
    typer.Option(
        metavar="erase|schemas|sources",
        help="Take its erasures. With --type: take its schemas; send it cited sources.",
    ),
]
OnDemand = Annotated[
    bool | None, typer.Option("--on-demand/--live", help="Dial only for `sync` and `compare`.")
]
Transport = Annotated[
    str | None, typer.Option(metavar="pinned|authorities|cleartext", help="How to dial it.")
]
TlsCa = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Trust these authorities for its certificate.")
]


def add(
    invocation: Invocation,
    name: Name,
    public_key: Annotated[
        str, typer.Option(metavar="KEY", help="As `neotoma info` prints it on the peer.")
    ],
    peer_address: Address = None,
    direction: Direction = None,
    types: Types = None,
    kinds: Kinds = None,
    send_origins: SendOrigins = None,
    receive_origins: ReceiveOrigins = None,
    allow: Allow = None,
    on_demand: OnDemand = None,
    transport: Transport = None,
    tls_ca: TlsCa = None,
) -> None:
    """Sync with another instance. Each side adds the other, and one with an address dials."""
    peer = invocation.client.add_peer(
        name,
        public_key_from(public_key, "neotoma info"),
        address=peer_address,
        direction=direction,
        types=types,
        kinds=kinds,
        send_origins=_origins(send_origins),
        receive_origins=_origins(receive_origins),
        allow=allow,
        on_demand=on_demand,
        transport=transport,
        tls_ca=tls_ca,
    )
    _report(invocation, peer, f"Added {name}: {grant_in_words(peer)}.")
    if not invocation.as_json:
        own_key = invocation.client.info().public_key.hex()
        dialling = "" if peer.address else " --address HOST:PORT"
        say(f"If it has not added this instance yet, run this on {name}:")
        say(f"  neotoma peer add NAME --public-key {own_key}{dialling}")


def change(
    invocation: Invocation,
    name: Name,
    peer_address: Address = None,
    direction: Direction = None,
    types: Types = None,
    kinds: Kinds = None,
    send_origins: SendOrigins = None,
    receive_origins: ReceiveOrigins = None,
    allow: Allow = None,
    deny: Annotated[
        list[str] | None, typer.Option(metavar="erase|schemas|sources", help="Undo an --allow.")
    ] = None,
    on_demand: OnDemand = None,
    transport: Transport = None,
    tls_ca: TlsCa = None,
) -> None:
    """Change a peer. What is left out stays, and a list of types, kinds or origins is replaced."""
    peer = invocation.client.change_peer(
        name,
        address=peer_address,
        direction=direction,
        types=types,
        kinds=kinds,
        send_origins=_origins(send_origins),
        receive_origins=_origins(receive_origins),
        allow=allow,
        deny=deny,
        on_demand=on_demand,
        transport=transport,
        tls_ca=tls_ca,
    )
    _report(invocation, peer, f"Changed {name}: {grant_in_words(peer)}.")


def pause(invocation: Invocation, name: Name) -> None:
    """Let nothing pass, whichever side dials."""
    _report(invocation, invocation.client.pause_peer(name), f"Paused {name}.")


def resume(invocation: Invocation, name: Name) -> None:
    """Undo a pause."""
    _report(invocation, invocation.client.resume_peer(name), f"Resumed {name}.")


def remove(invocation: Invocation, name: Name) -> None:
    """End the link. What the peer has sent stays."""
    invocation.client.remove_peer(name)
    if invocation.as_json:
        invocation.print_json({"name": name})
    else:
        say(f"Removed {name}. What it has sent stays.")


def list_peers(invocation: Invocation) -> None:
    """List the space's peers and their grants."""
    peers = (status.peer for status in invocation.client.peers())
    if invocation.as_json:
        invocation.print_lines(peers)
        return
    rows = (
        (peer.name, peer.instance_id, route_in_words(peer), grant_in_words(peer)) for peer in peers
    )
    say(counted(print_rows(("Name", "ID", "Address", "Grant"), rows), "peer"))


def grant_in_words(peer: "Peer") -> str:
    ways = {"both": "both ways", "send": "only to it", "receive": "only from it"}
    parts = [ways.get(peer.direction, peer.direction), _listed("types", peer.types)]
    if peer.kinds != ["*"]:
        parts.append(_listed("kinds", peer.kinds))
    usual = ["*"] if peer.types == ["*"] else []
    for verb, origins in (("sends", peer.send_origins), ("takes", peer.receive_origins)):
        if origins != usual:
            parts.append(f"{verb} {_listed('third origins', origins)}")
    if peer.allow:
        parts.append(f"allows {', '.join(peer.allow)}")
    return "; ".join(parts + ["paused"] * peer.paused)


def route_in_words(peer: "Peer") -> str:
    if not peer.address:
        return "it dials"
    remarks = [peer.transport] * (peer.transport != "pinned") + ["on demand"] * peer.on_demand
    return ", ".join([peer.address, *remarks])


def _listed(noun: str, names: list[str]) -> str:
    if names == ["*"]:
        return f"all {noun}"
    return f"{noun} {', '.join(names)}" if names else f"no {noun}"


def _origins(given: list[str] | None) -> list[str] | None:
    return [] if given == ["none"] else given


def _report(invocation: Invocation, peer: "Peer", line: str) -> None:
    if invocation.as_json:
        invocation.print_json(peer)
    else:
        say(line)
