"""`erase`: the plan, the question, and where the erasure has got to."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from neotoma import NeotomaError
from neotoma._documents.results import counted, erasure_document, printable
from neotoma._protocol.errors import invalid
from neotoma._protocol.prefixes import split_prefix
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.output import say
from neotoma._terminal.progress import progress_bar

if TYPE_CHECKING:
    from neotoma import (
        ErasableEntity,
        ErasableObservation,
        ErasableSource,
        ErasurePlace,
        ErasurePlan,
    )

# Of what stays. What goes is listed in full.
_MAX_LISTED = 20


def erase(
    invocation: Invocation,
    entity_or_observation_ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID...", help="Entities, or single observations.")
    ] = None,
    source_ids: Annotated[
        list[str] | None, typer.Option("--source", metavar="ID", help="A stored source to erase.")
    ] = None,
    with_sources: Annotated[
        bool, typer.Option("--with-sources", help="Also every source that they cite.")
    ] = False,
    with_threads: Annotated[
        bool, typer.Option("--with-threads", help="Also the threads about them, or citing them.")
    ] = False,
    with_mentions: Annotated[
        bool, typer.Option("--with-mentions", help="Also whatever else names them in full.")
    ] = False,
    names: Annotated[
        list[str] | None,
        typer.Option("--name", metavar="TEXT", help="Look for mentions of this too."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show and check what would go.")
    ] = False,
    status: Annotated[
        bool, typer.Option("--status", help="Only show where earlier erasures are done.")
    ] = False,
) -> None:
    """Destroy entities, observations and sources, with their history, for good."""
    client, given = invocation.client, entity_or_observation_ids or []
    if status:
        if given or source_ids or names:
            raise invalid("--status", "It covers every erasure in the space, so give it no ID.")
        _print_status(invocation, client.erasure_status())
        return
    named = [_completed(invocation, each) for each in given]
    plan = client.plan_erasure(
        *(full for kind, full in named if kind == "entity"),
        observation_ids=[full for kind, full in named if kind == "observation"],
        source_ids=source_ids or (),
        names=names or (),
        with_sources=with_sources,
        with_threads=with_threads,
        with_mentions=with_mentions,
    )
    must_ask = not (yes or dry_run)
    if must_ask or not invocation.as_json:
        for line in _described(plan):
            print(printable(line), file=sys.stderr if must_ask else sys.stdout, flush=True)
    if must_ask:
        _confirm()
    with progress_bar(invocation, "Checking" if dry_run else "Erasing") as show:
        erased = client.erase(plan, dry_run=dry_run, on_progress=partial(show, ""))
    if invocation.as_json:
        invocation.print_json(erasure_document(erased, plan, dry_run=dry_run))
    elif dry_run:
        say("Dry run: nothing was erased.")
    else:
        _print_places(erased.places)
        say(_verdict(erased.places))
        if erased.pending_peers:
            say(f"Not yet applied by: {', '.join(erased.pending_peers)}. See `peer status`.")


def _completed(invocation: Invocation, given: str) -> tuple[str, str]:
    """Its kind, and the whole ID. Bare hex digits could start an ID of either kind."""
    kinds = [kind for kind in ("entity", "observation") if split_prefix(given, kind)]
    found = []
    for kind in kinds or ["entity"]:
        try:
            found.append((kind, invocation.with_full_ids({f"{kind}_id": given})[f"{kind}_id"]))
        except NeotomaError as error:
            if error.code != "NOT_FOUND" or len(kinds) < 2:
                raise
    if len(found) > 1:
        message = f"{found[0][1]} and the observation {found[1][1]} both start so. Give more."
        raise invalid("", message, "AMBIGUOUS_ID")
    if not found:
        message = f"There is no entity or observation whose ID starts with {given}."
        raise NeotomaError("NOT_FOUND", "ENTITY_NOT_FOUND", message)
    return found[0]


def _confirm() -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        message = "Nothing was erased. Without a terminal to ask on, it needs --yes."
    elif typer.confirm("This cannot be undone. Erase?", err=True):
        return
    else:
        message = "Nothing was erased."
    raise NeotomaError("FAILED_PRECONDITION", "NOT_CONFIRMED", message)


def _print_status(invocation: Invocation, places: "list[ErasurePlace]") -> None:
    if invocation.as_json:
        invocation.print_json({"places": places})
    else:
        _print_places(places)


def _print_places(places: "list[ErasurePlace]") -> None:
    for place in places:
        what = f"{place.kind.replace('_', ' ')} {place.name}".strip()
        line = f"{place.state.replace('_', ' '):<12}  {what}"
        print(printable(f"{line}: {place.detail}" if place.detail else line), flush=True)


def _verdict(places: "list[ErasurePlace]") -> str:
    states = {place.state for place in places}
    if states == {"done"}:
        return "Erased."
    if not places:
        return "Erased from the tables. The server did not say where else it may remain."
    if "pending" in states:
        return "Not erased everywhere yet. `neotoma erase --status` shows when it is."
    return "Erased, except where it is beyond this server's reach."


def _described(plan: "ErasurePlan") -> Iterator[str]:
    whole = [_observation_line(each) for each in plan.mentions if not each.is_partial]
    in_part = [_observation_line(each) for each in plan.mentions if each.is_partial]
    cited = [_source_line(each) for each in plan.kept_sources if not each.mention]
    reasons = [_source_line(each) for each in plan.kept_sources if each.mention]
    sections: dict[str, Iterable[str]] = {
        "Entities to erase:": _entity_lines(plan.entities),
        "Observations to erase:": map(_observation_line, plan.observations),
        "Threads to erase:": _thread_lines(plan.threads),
        "Sources to erase:": map(_source_line, plan.sources),
        "Threads that stay, without --with-threads:": _thread_lines(plan.kept_threads),
        "Sources that stay, without --with-sources:": cited,
        "Mentions that stay, without --with-mentions:": _first(whole),
        "Possible mentions that stay, unless you add their IDs:": _first(in_part),
        "Reasons that may name them, and stay unless you add them by --source:": _first(reasons),
        "Entities that stay, but refer to these and may name them:": _first(plan.referrer_ids),
    }
    for heading, lines in sections.items():
        if indented := [f"  {line}" for line in lines]:
            yield from (heading, *indented)


def _first(lines: Sequence[str]) -> Iterator[str]:
    yield from lines[:_MAX_LISTED]
    if len(lines) > _MAX_LISTED:
        yield f"and {len(lines) - _MAX_LISTED:,} more, which --json lists"


def _entity_lines(entities: "list[ErasableEntity]") -> Iterator[str]:
    for entity in entities:
        observations = counted(entity.observation_count, "observation")
        yield f"{entity.entity_id}  {observations}, {counted(entity.link_count, 'link')}"
        yield from (f"  with {member}, which is merged into it" for member in entity.merged_ids)


def _observation_line(observation: "ErasableObservation") -> str:
    fields = f" ({', '.join(observation.fields)})" if observation.fields else ""
    mention = f', which says "{observation.mention}"' if observation.mention else ""
    return f"{observation.observation_id}  on {observation.entity_id}{fields}{mention}"


def _thread_lines(parts: "list[ErasableEntity]") -> Iterator[str]:
    message_counts: Counter[str] = Counter()
    for part in parts:
        thread_id = part.conversation_id or part.entity_id
        message_counts[thread_id] += part.entity_id != part.conversation_id
    for thread_id, count in message_counts.items():
        yield f"{thread_id}  {counted(count, 'message')}"


def _source_line(source: "ErasableSource") -> str:
    facts = [source.name, counted(source.size_bytes, "byte")]
    if source.mention:
        facts.append(f'which says "{source.mention}"')
    elif source.other_citing_types:
        facts.append(f"also cited by other entities ({', '.join(source.other_citing_types)})")
    return f"{source.source_id}  {', '.join(filter(None, facts))}"
