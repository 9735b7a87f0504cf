"""`erase`."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from neotoma._cli.invocation import Invocation
from neotoma._cli.text import as_document, counted, printable, say
from neotoma.errors import NeotomaError

if TYPE_CHECKING:
    from neotoma.operations.erasing import ErasableEntity, ErasableSource, ErasurePlan

_MAX_LISTED_REFERRERS = 20


def erase(
    invocation: Invocation,
    entity_ids: Annotated[list[str] | None, typer.Argument(metavar="ID...")] = None,
    source_ids: Annotated[
        list[str] | None, typer.Option("--source", metavar="ID", help="A stored source to erase.")
    ] = None,
    with_sources: Annotated[
        bool, typer.Option("--with-sources", help="Also every source that they cite.")
    ] = False,
    with_threads: Annotated[
        bool, typer.Option("--with-threads", help="Also the threads about them, or citing them.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show and check what would go.")
    ] = False,
) -> None:
    """Destroy entities and sources, with their history, for good."""
    client = invocation.client
    plan = client.plan_erasure(
        *entity_ids or (),
        source_ids=source_ids or (),
        with_sources=with_sources,
        with_threads=with_threads,
    )
    must_ask = not (yes or dry_run)
    if must_ask or not invocation.as_json:
        for line in _described(plan):
            print(printable(line), file=sys.stderr if must_ask else sys.stdout, flush=True)
    if must_ask:
        _confirm()
    erased = client.erase(plan, dry_run=dry_run)
    if invocation.as_json:
        invocation.print_json({"erased": not dry_run} | as_document(erased) | as_document(plan))
    elif dry_run:
        say("Dry run: nothing was erased.")
    else:
        say("Erased.")
        if erased.pending_peers:
            say(f"Not yet applied by: {', '.join(erased.pending_peers)}. See `peer status`.")


def _confirm() -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        message = "Nothing was erased. Without a terminal to ask on, it needs --yes."
    elif typer.confirm("This cannot be undone. Erase?", err=True):
        return
    else:
        message = "Nothing was erased."
    raise NeotomaError("FAILED_PRECONDITION", "NOT_CONFIRMED", message)


def _described(plan: "ErasurePlan") -> Iterator[str]:
    referrers = plan.referrer_ids[:_MAX_LISTED_REFERRERS]
    if unlisted := len(plan.referrer_ids) - len(referrers):
        referrers.append(f"and {unlisted:,} more, which --json lists")
    sections: dict[str, Iterable[str]] = {
        "Entities to erase:": _entity_lines(plan.entities),
        "Threads to erase:": _thread_lines(plan.threads),
        "Sources to erase:": map(_source_line, plan.sources),
        "Threads that stay, without --with-threads:": _thread_lines(plan.kept_threads),
        "Sources that stay, without --with-sources:": map(_source_line, plan.kept_sources),
        "Entities that stay, but refer to these and may name them:": referrers,
    }
    for heading, lines in sections.items():
        if indented := [f"  {line}" for line in lines]:
            yield from (heading, *indented)


def _entity_lines(entities: "list[ErasableEntity]") -> Iterator[str]:
    for entity in entities:
        observations = counted(entity.observation_count, "observation")
        yield f"{entity.entity_id}  {observations}, {counted(entity.link_count, 'link')}"
        yield from (f"  with {member}, which is merged into it" for member in entity.merged_ids)


def _thread_lines(parts: "list[ErasableEntity]") -> Iterator[str]:
    message_counts: Counter[str] = Counter()
    for part in parts:
        thread_id = part.conversation_id or part.entity_id
        message_counts[thread_id] += part.entity_id != part.conversation_id
    for thread_id, count in message_counts.items():
        yield f"{thread_id}  {counted(count, 'message')}"


def _source_line(source: "ErasableSource") -> str:
    facts = [source.name, counted(source.size_bytes, "byte")]
    if source.other_citing_types:
        facts.append(f"also cited by other entities ({', '.join(source.other_citing_types)})")
    return f"{source.source_id}  {', '.join(filter(None, facts))}"
