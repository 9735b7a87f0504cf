"""What rests on an observation, and which live values rest on what no longer holds."""

from itertools import islice
from typing import Annotated

import typer

from neotoma._cli.history import basis_in_words, summary_of
from neotoma._documents.results import clipped, counted, dependent_document, flattened, shown
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import Entities, Limit, ObservationId, Types
from neotoma._terminal.output import say
from neotoma._terminal.sections import Commands, Section

_VALUE_CHARACTERS = 200


def impact(
    invocation: Invocation,
    observation_id: ObservationId,
    direct: Annotated[bool, typer.Option("--direct", help="Only what names it itself.")] = False,
    limit: Limit = None,
) -> None:
    """List what rests on an observation, directly or not."""
    dependents = islice(invocation.client.impact(observation_id, direct=direct), limit)
    if invocation.as_json:
        invocation.print_lines(map(dependent_document, dependents))
        return
    total = live = 0
    for dependent in dependents:
        total, live, entry = total + 1, live + dependent.is_live, dependent.entry
        writer = invocation.attributed(entry.provenance.writer, entry.provenance.origin)
        state = "live" if dependent.is_live else "not live"
        say(f"depth {dependent.depth}  {entry.entity_id}  {entry.kind} by {writer}, {state}")
        say(f"    {summary_of(entry)}")
        say(f"    observation {entry.observation_id}")
    say(f"{counted(total, 'dependent')}, {live:,} live")


def stale(
    invocation: Invocation, types: Types = None, entities: Entities = None, limit: Limit = None
) -> None:
    """List live values whose basis is withdrawn or outdated.

    To clear one, state it again: on today's bases, or on none.
    """
    values = islice(invocation.client.stale(types=types or (), entity_ids=entities or ()), limit)
    if invocation.as_json:
        invocation.print_lines(map(flattened, values))
        return
    total = 0
    for each in values:
        total += 1
        value = clipped(shown(each.value), _VALUE_CHARACTERS)
        said = f"{each.field}={value}" if each.field else f"{each.link_kind} {each.to_entity_id}"
        writer = invocation.attributed(each.provenance.writer, each.provenance.origin)
        say(f"{each.entity_id}  {said}")
        say(f"    observation {each.provenance.observation_id} by {writer}")
        for basis in each.bases:
            say(f"    {basis_in_words(basis)}")
    say(counted(total, "stale value"))


COMMANDS: Commands = {Section.HISTORY: {"impact": impact, "stale": stale}}
