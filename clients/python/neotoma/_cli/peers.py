"""Other instances: what may pass between them and this one, and how far they agree."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neotoma._cli.access import public_key_from
from neotoma._cli.history import print_entries
from neotoma._documents.results import counted, peer_status_document, synced_document
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import Limit, Types
from neotoma._terminal.output import print_rows, say, to_the_second
from neotoma._terminal.progress import progress_bar
from neotoma._terminal.sections import Commands, Group, Section

if TYPE_CHECKING:
    from neotoma import EntityDifference, Peer, PeerStatus, SyncProgress


Name = Annotated[str, typer.Argument(metavar="NAME", help="What this instance calls the peer.")]
Address = Annotated[
    str | None,
    typer.Option("--address", metavar="HOST:PORT", help="Where to dial the peer. '' for nowhere."),
]
Direction = Annotated[str | None, typer.Option(metavar="both|send|receive", help="What passes.")]
GrantedTypes = Annotated[
    list[str] | None, typer.Option("--type", metavar="TYPE", help="Only these. '*' means all.")
]
GrantedKinds = Annotated[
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
OwnOnly = Annotated[
    bool | None,
    typer.Option(
        "--own-only/--not-own-only", help="Send only what concerns entities that it began."
    ),
]
Internal = Annotated[
    list[str] | None,
    typer.Option(metavar="FIELD", help="With --own-only: withhold what carries it. Or none."),
]
Share = Annotated[
    list[str] | None,
    typer.Option(metavar="TYPE|ID", help="With --own-only: send these as well. Or none."),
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
    types: GrantedTypes = None,
    kinds: GrantedKinds = None,
    send_origins: SendOrigins = None,
    receive_origins: ReceiveOrigins = None,
    allow: Allow = None,
    on_demand: OnDemand = None,
    transport: Transport = None,
    tls_ca: TlsCa = None,
    own_only: OwnOnly = None,
    internal: Internal = None,
    share: Share = None,
) -> None:
    """Sync with another instance. Each side adds the other, and one with an address dials."""
    peer = invocation.client.add_peer(
        name,
        public_key_from(public_key, "neotoma info"),
        address=peer_address,
        direction=direction,
        types=types,
        kinds=kinds,
        send_origins=_unless_none(send_origins),
        receive_origins=_unless_none(receive_origins),
        allow=allow,
        on_demand=on_demand,
        transport=transport,
        tls_ca=tls_ca,
        own_only=own_only,
        internal=_unless_none(internal),
        share=_unless_none(share),
    )
    invocation.report(peer, f"Added {name}: {_grant_in_words(peer)}.")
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
    types: GrantedTypes = None,
    kinds: GrantedKinds = None,
    send_origins: SendOrigins = None,
    receive_origins: ReceiveOrigins = None,
    allow: Allow = None,
    deny: Annotated[
        list[str] | None, typer.Option(metavar="erase|schemas|sources", help="Undo an --allow.")
    ] = None,
    on_demand: OnDemand = None,
    transport: Transport = None,
    tls_ca: TlsCa = None,
    own_only: OwnOnly = None,
    internal: Internal = None,
    share: Share = None,
) -> None:
    """Change a peer. What is left out stays, and a list that is given replaces the old one."""
    peer = invocation.client.change_peer(
        name,
        address=peer_address,
        direction=direction,
        types=types,
        kinds=kinds,
        send_origins=_unless_none(send_origins),
        receive_origins=_unless_none(receive_origins),
        allow=allow,
        deny=deny,
        on_demand=on_demand,
        transport=transport,
        tls_ca=tls_ca,
        own_only=own_only,
        internal=_unless_none(internal),
        share=_unless_none(share),
    )
    invocation.report(peer, f"Changed {name}: {_grant_in_words(peer)}.")


def pause(invocation: Invocation, name: Name) -> None:
    """Let nothing pass, whichever side dials."""
    invocation.report(invocation.client.pause_peer(name), f"Paused {name}.")


def resume(invocation: Invocation, name: Name) -> None:
    """Undo a pause."""
    invocation.report(invocation.client.resume_peer(name), f"Resumed {name}.")


def remove(invocation: Invocation, name: Name) -> None:
    """End the link. What the peer has sent stays."""
    invocation.client.remove_peer(name)
    invocation.report({"name": name}, f"Removed {name}. What it has sent stays.")


def list_peers(invocation: Invocation) -> None:
    """List the space's peers and their grants."""
    peers = (status.peer for status in invocation.client.peers())
    rows = (
        (peer.name, peer.instance_id, _route_in_words(peer), _grant_in_words(peer))
        for peer in peers
    )
    invocation.print_listing(peers, ("Name", "ID", "Address", "Grant"), rows, "peer")


def _grant_in_words(peer: "Peer") -> str:
    ways = {"both": "both ways", "send": "only to it", "receive": "only from it"}
    parts = [ways.get(peer.direction, peer.direction), _listed("types", peer.types)]
    if peer.kinds != ["*"]:
        parts.append(_listed("kinds", peer.kinds))
    usual = ["*"] if peer.types == ["*"] else []
    for verb, origins in (("sends", peer.send_origins), ("takes", peer.receive_origins)):
        if origins != usual:
            parts.append(f"{verb} {_listed('third origins', origins)}")
    if peer.own_only:
        parts.append("only its own")
    for label, names in (("internal", peer.internal), ("shares", peer.share)):
        if names:
            parts.append(f"{label} {', '.join(names)}")
    if peer.allow:
        parts.append(f"allows {', '.join(peer.allow)}")
    return "; ".join(parts + ["paused"] * peer.paused)


def _route_in_words(peer: "Peer") -> str:
    if not peer.address:
        return "it dials"
    remarks = [peer.transport] * (peer.transport != "pinned") + ["on demand"] * peer.on_demand
    return ", ".join([peer.address, *remarks])


def _listed(noun: str, names: list[str]) -> str:
    if names == ["*"]:
        return f"all {noun}"
    return f"{noun} {', '.join(names)}" if names else f"no {noun}"


def _unless_none(given: list[str] | None) -> list[str] | None:
    return [] if given == ["none"] else given


def status(
    invocation: Invocation,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Default: all.")] = None,
) -> None:
    """Show each link's state, lag, clock skew, last error and what was held back."""
    client = invocation.client
    statuses = list(client.peers()) if name is None else [client.peer(name)]
    if invocation.as_json:
        invocation.print_lines(map(peer_status_document, statuses))
        return
    for number, each in enumerate(statuses):
        if number:
            print()
        say(f"{each.peer.name}: {each.state.replace('_', ' ')}")
        for label, text in (*_facts(each), *_troubles(each)):
            say(f"  {label:<14}{text}")
    if not statuses:
        say("0 peers")


def preview(invocation: Invocation, name: Name, limit: Limit = None) -> None:
    """List the observations that a peer's grant lets it be sent. Nothing is dialled."""
    print_entries(invocation, islice(invocation.client.preview_peer(name), limit))


def sync(
    invocation: Invocation,
    name: Name,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Go through the peer's whole log again.")
    ] = False,
) -> None:
    """Dial a peer, and end once each side has what the other had."""
    with progress_bar(invocation, f"Syncing with {name}") as show:
        most = 0

        def advance(progress: "SyncProgress") -> None:
            nonlocal most
            most = max(most, progress.remaining)
            note = f"{progress.received:,} received, {progress.sent:,} sent"
            # Never full, which would stop its clock while another direction may follow.
            show(note, most - progress.remaining, most + 1)

        synced = invocation.client.sync_peer(name, from_start=from_start, on_progress=advance)
    if invocation.as_json:
        invocation.print_json(synced_document(synced))
        return
    say(
        f"Received {counted(synced.received, 'observation')} from {name}, and sent {synced.sent:,}."
    )
    for label, text in _troubles(synced.status, with_last_error=False):
        say(f"  {label:<14}{text}")


def compare(invocation: Invocation, name: Name, types: Types = None) -> None:
    """Dial a peer, and name the entities that differ."""
    with progress_bar(invocation, f"Comparing with {name}") as show:
        found = invocation.client.compare_peer(
            name, types=types or (), on_progress=lambda count: show(f"{count:,} entities")
        )
    if invocation.as_json:
        invocation.print_json(found)
        return
    rows = ((each.entity_id, _difference(each, name)) for each in found.differences)
    count = print_rows(("ID", "Difference"), rows)
    compared = counted(found.compared, "entity", "entities")
    say(f"Compared {compared} with {name}: {counted(count, 'difference')}.")


def digest(
    invocation: Invocation,
    types: Types = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Default: as long as it takes.")
    ] = None,
) -> None:
    """Print a hash of the state. It is equal on instances that hold the same."""
    with progress_bar(invocation, "Reading every entity"):
        found = invocation.client.digest(types=types or (), timeout=timeout)
    invocation.report(found, found.digest)


def _facts(status: "PeerStatus") -> Iterator[tuple[str, str]]:
    yield "Instance", status.peer.instance_id
    yield "Address", _route_in_words(status.peer)
    yield "Grant", _grant_in_words(status.peer)
    yield (
        "Last contact",
        to_the_second(status.last_contact_at) if status.last_contact_at else "never",
    )
    yield "Lag", f"{counted(status.lag_in, 'position')} in, {status.lag_out:,} out"
    if (skew := status.clock_skew_seconds) is not None:
        way = "ahead" if skew > 0 else "behind"
        yield "Its clock", f"{abs(skew):,.1f} s {way}" if abs(skew) >= 0.5 else "in step"


def _troubles(status: "PeerStatus", with_last_error: bool = True) -> Iterator[tuple[str, str]]:
    if with_last_error and (error := status.last_error):
        yield "Last error", f"{to_the_second(error.occurred_at)}  {error.message} ({error.reason})"
    if status.held_back_count:
        yield "Held back", f"{counted(status.held_back_count, 'observation')} from it. The latest:"
        for held in status.held_back:
            count = f"{held.observation_count:,} of write {held.write_id[:12]}"
            yield "", f"{count}: {held.message} ({held.reason})"
    if status.held_back_by_peer_count:
        yield "It held back", f"{counted(status.held_back_by_peer_count, 'observation')} from here"
    if count_here := status.held_back_erasure_count:
        yield "Not erased", f"here: {counted(count_here, 'erasure')} held back. See --allow erase."
    if count_there := status.unapplied_erasure_count:
        yield "Not erased", f"there: {counted(count_there, 'erasure')} not known to be applied"
    if status.unapplied_erasure_count:
        yield "Not applied", f"{counted(status.unapplied_erasure_count, 'erasure')} from here"
    if status.missing_source_count:
        yield "Yet to come", counted(status.missing_source_count, "cited source")
    if status.rollbacks_noticed:
        yield "Rolled back", f"its log, {counted(status.rollbacks_noticed, 'time')}"


def _difference(difference: "EntityDifference", name: str) -> str:
    if difference.exists_here and difference.exists_there:
        return "differs"
    return "only here" if difference.exists_here else f"only on {name}"


COMMANDS: Commands = {
    Section.PEERS: {
        "peer": Group(
            "Keep other instances in step with this one.",
            {
                "add": add,
                "change": change,
                "pause": pause,
                "resume": resume,
                "remove": remove,
                "list": list_peers,
                "status": status,
                "preview": preview,
                "sync": sync,
                "compare": compare,
            },
        ),
        "digest": digest,
    },
}
