"""`peer status`, `peer sync`, `peer compare` and `digest`."""

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from neotoma._cli.invocation import Invocation, Types
from neotoma._cli.peers import Name, grant_in_words, route_in_words
from neotoma._cli.progress import progress_bar
from neotoma._cli.tables import print_rows
from neotoma._cli.text import as_document, counted, say, shown

if TYPE_CHECKING:
    from neotoma.operations.peers import PeerStatus
    from neotoma.operations.syncing import EntityDifference, SyncProgress


def status(
    invocation: Invocation,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Default: all.")] = None,
) -> None:
    """Show each link's state, lag, clock skew, last error and what was held back."""
    client = invocation.client
    statuses = list(client.peers()) if name is None else [client.peer(name)]
    if invocation.as_json:
        invocation.print_lines(map(_status_document, statuses))
        return
    for number, each in enumerate(statuses):
        if number:
            print()
        say(f"{each.peer.name}: {each.state.replace('_', ' ')}")
        for label, text in (*_facts(each), *_troubles(each)):
            say(f"  {label:<14}{text}")
    if not statuses:
        say("0 peers")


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
        invocation.print_json(as_document(synced) | {"status": _status_document(synced.status)})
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
    if invocation.as_json:
        invocation.print_json(found)
    else:
        say(found.digest)


def _status_document(status: "PeerStatus") -> dict[str, object]:
    document = as_document(status)
    return as_document(document.pop("peer")) | document


def _facts(status: "PeerStatus") -> Iterator[tuple[str, str]]:
    yield "Instance", status.peer.instance_id
    yield "Address", route_in_words(status.peer)
    yield "Grant", grant_in_words(status.peer)
    yield "Last contact", _moment(status.last_contact_at) if status.last_contact_at else "never"
    yield "Lag", f"{counted(status.lag_in, 'position')} in, {status.lag_out:,} out"
    if (skew := status.clock_skew_seconds) is not None:
        way = "ahead" if skew > 0 else "behind"
        yield "Its clock", f"{abs(skew):,.1f} s {way}" if abs(skew) >= 0.5 else "in step"


def _troubles(status: "PeerStatus", with_last_error: bool = True) -> Iterator[tuple[str, str]]:
    if with_last_error and (error := status.last_error):
        yield "Last error", f"{_moment(error.occurred_at)}  {error.message} ({error.reason})"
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


def _moment(time: datetime) -> str:
    return shown(time.replace(microsecond=0))
