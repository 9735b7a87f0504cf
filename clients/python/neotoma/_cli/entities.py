"""Entities as they stand: fetched, listed, searched for and counted, and their conflicts."""

import sys
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neotoma._documents.conditions import Question
from neotoma._documents.fields import assigned_literals
from neotoma._documents.results import (
    clipped,
    counted,
    hit_documents,
    printable,
    shown,
    snapshot_document,
)
from neotoma._documents.values import position_or_time, time_or_day
from neotoma._protocol.errors import invalid
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import EntityId, KnownAt, Limit, OptionalType, ValidAt, Where
from neotoma._terminal.output import (
    line_width,
    print_rows,
    print_table,
    say,
    to_the_second,
)
from neotoma._terminal.sections import Commands, Section

if TYPE_CHECKING:
    from neotoma import Claim, Client, GuestClient, Provenance, Snapshot


Fields = Annotated[
    list[str] | None, typer.Option("--field", metavar="FIELD", help="Show only this field.")
]
IncludeDeleted = Annotated[bool, typer.Option("--include-deleted", help="Deleted entities too.")]

_EVIDENCE_HEADINGS = ("Writer", "Source", "Observed")
_SUMMARY_CHARACTERS = 200
_CLAIMANTS_NAMED = 2


def get(
    invocation: Invocation,
    entity_id: EntityId,
    known_at: KnownAt = None,
    valid_at: ValidAt = None,
    fields: Fields = None,
) -> None:
    """Show an entity's fields, who said each, and its conflicts."""
    snapshot = invocation.client.get(
        entity_id,
        known_at=position_or_time(known_at, "--known-at"),
        valid_at=time_or_day(valid_at, "--valid-at"),
        fields=fields or (),
    )
    if invocation.as_json:
        invocation.print_json(snapshot_document(snapshot))
    else:
        print_snapshot(invocation, snapshot)


def print_snapshot(invocation: Invocation, snapshot: "Snapshot") -> None:
    say(_title(snapshot))
    if snapshot.merged_ids:
        say(f"Merged into it: {', '.join(snapshot.merged_ids)}")
    print_table(
        ("Field", "Value", *_EVIDENCE_HEADINGS),
        (
            (name, shown(value), *evidence_cells(invocation, snapshot.provenance[name]))
            for name, value in snapshot.fields.items()
        ),
    )
    if snapshot.conflicts:
        print("\nIn conflict, winner first:")
        _print_conflicts(invocation, snapshot)
    if snapshot.undeclared:
        say(f"Not in the schema: {', '.join(snapshot.undeclared)}")
    for name, violation in snapshot.violations.items():
        say(f"Breaks the schema: {name}: {violation}")


def list_entities(
    invocation: Invocation,
    entity_type: OptionalType = None,
    where: Where = None,
    sort: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD", help="Or -FIELD to descend. Repeatable. Default: by ID."),
    ] = None,
    fields: Fields = None,
    include_deleted: IncludeDeleted = False,
    known_at: KnownAt = None,
    valid_at: ValidAt = None,
    limit: Limit = None,
) -> None:
    """List the entities that meet conditions."""
    question = _question(invocation, entity_type, where, sort)
    options = _query_options(question, include_deleted, known_at, valid_at)
    listed = _listed(invocation, entity_type, limit, sort=question.sort, fields=fields, **options)
    found = print_snapshots(invocation, listed)
    print_notes(invocation.client, entity_type, question, not found, include_deleted)


def conflicts(
    invocation: Invocation,
    entity_type: OptionalType = None,
    field: Annotated[str | None, typer.Option(metavar="NAME", help="Only on this field.")] = None,
    writer: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only where this writer has a claim.")
    ] = None,
    limit: Limit = None,
) -> None:
    """List the fields on which claims disagree, winner first."""
    snapshots: Iterable[Snapshot]
    if field or writer:
        snapshots = islice(_with_conflicts(invocation.client, entity_type, field, writer), limit)
    else:
        snapshots = _listed(invocation, entity_type, limit, only_conflicted=True)
    if invocation.as_json:
        invocation.print_lines(map(snapshot_document, snapshots))
        return
    entity_count = field_count = 0
    for snapshot in snapshots:
        say(_title(snapshot))
        _print_disagreements(invocation, snapshot)
        print()
        entity_count += 1
        field_count += len(snapshot.conflicts)
    entities = counted(entity_count, "entity", "entities")
    say(f"{counted(field_count, 'field')} in conflict, in {entities}")


def _with_conflicts(
    client: "Client", entity_type: str | None, field: str | None, writer: str | None
) -> "Iterator[Snapshot]":
    """Each has only the conflicts that were asked for."""
    found = client.conflicts(entity_type, field=field, writer=writer)
    for entity_id, own in groupby(found, lambda conflict: conflict.entity_id):
        snapshot = client.get(entity_id)
        for name in snapshot.conflicts.keys() - {conflict.field for conflict in own}:
            del snapshot.conflicts[name]
        yield snapshot


def _question(
    invocation: Invocation,
    entity_type: str | None,
    where: list[str] | None,
    sort: list[str] | None = None,
) -> Question:
    fields = (
        invocation.client.field_settings(entity_type) if entity_type and (where or sort) else {}
    )
    return Question(where or (), fields, sort=sort or ())


def _query_options(
    question: Question, include_deleted: bool, known_at: str | None, valid_at: str | None
) -> dict[str, Any]:
    return {
        "where": question.where,
        "include_deleted": include_deleted,
        "known_at": position_or_time(known_at, "--known-at"),
        "valid_at": time_or_day(valid_at, "--valid-at"),
    }


def print_notes(
    client: "Client | GuestClient",
    entity_type: str | None,
    question: Question,
    is_empty: bool,
    include_deleted: bool = False,
) -> None:
    """On stderr, so that they never mix with results."""
    notes = []
    if question.needs_notes(is_empty):
        notes = client.query_notes(
            entity_type, where=question.where, sort=question.sort, include_deleted=include_deleted
        )
    for note in question.notes(notes, is_empty):
        print(f"Note: {printable(note)}", file=sys.stderr)


def print_snapshots(invocation: Invocation, snapshots: "Iterable[Snapshot]") -> int:
    """Returns their count."""
    if invocation.as_json:
        return sum(1 for _ in map(invocation.print_json, map(snapshot_document, snapshots)))
    count = print_rows(("ID", "Summary"), map(_summary, snapshots))
    say(counted(count, "entity", "entities"))
    return count


def _listed(
    invocation: Invocation, entity_type: str | None, limit: int | None, **options: Any
) -> "Iterable[Snapshot]":
    page_size = min(limit or 1000, 1000)
    return islice(invocation.client.list(entity_type, page_size=page_size, **options), limit)


def _print_conflicts(invocation: Invocation, snapshot: "Snapshot") -> None:
    rows = []
    for name, claims in snapshot.conflicts.items():
        previous_label = None
        for claim in claims:
            label = claim_label(name, claim)
            origin = evidence_cells(invocation, claim.provenance)
            rows.append(("" if label == previous_label else label, shown(claim.value), *origin))
            previous_label = label
    print_table(("Field", "Claim", *_EVIDENCE_HEADINGS), rows)


def _print_disagreements(invocation: Invocation, snapshot: "Snapshot") -> None:
    """One row for each value, however many claim it."""
    claimants: dict[tuple[str, str], list[str]] = {}
    for name, claims in snapshot.conflicts.items():
        for claim in claims:
            writer = invocation.attributed(claim.provenance.writer, claim.provenance.origin)
            source = claim.provenance.source
            claimant = f"{source} ({writer})" if source else writer
            claimants.setdefault((claim_label(name, claim), shown(claim.value)), []).append(
                claimant
            )
    rows = []
    for (label, value), names in claimants.items():
        unnamed = len(names) - _CLAIMANTS_NAMED
        more = f" and {unnamed} more" if unnamed > 0 else ""
        rows.append((label, value, ", ".join(names[:_CLAIMANTS_NAMED]) + more))
    print_table(("Field", "Value", "Claimed by"), rows)


def claim_label(field: str, claim: "Claim") -> str:
    return field if claim.map_key is None else f"{field}[{claim.map_key}]"


def _title(snapshot: "Snapshot") -> str:
    keys = "".join(f", key {key}" for key in snapshot.keys)
    return f"{snapshot.entity_id}{keys}, version {snapshot.version}{', deleted' * snapshot.deleted}"


def _summary(snapshot: "Snapshot") -> tuple[str, str]:
    """One line for each entity, cut to the terminal's width."""
    conflicts = [f"({len(snapshot.conflicts)} in conflict)"] if snapshot.conflicts else []
    fields = (f"{name}={shown(value)}" for name, value in snapshot.fields.items())
    room = min(max(line_width() - len(snapshot.entity_id) - 2, 20), _SUMMARY_CHARACTERS)
    marks = ["(deleted)"] * snapshot.deleted + ["(by a guest)"] * snapshot.by_guest
    return snapshot.entity_id, clipped(
        "  ".join([*marks, *snapshot.keys, *conflicts, *fields]), room
    )


def evidence_cells(invocation: Invocation, provenance: "Provenance") -> tuple[str, str, str]:
    tier = "" if provenance.tier == "SIGNED" else f" ({provenance.tier.lower()})"
    source = ", ".join(
        filter(None, (provenance.source or provenance.source_id, provenance.locator))
    )
    actor = f" for {provenance.on_behalf_of}" if provenance.on_behalf_of else ""
    return (
        invocation.attributed(provenance.writer, provenance.origin) + tier + actor,
        source,
        to_the_second(provenance.observed_at),
    )


def search(
    invocation: Invocation,
    words: Annotated[list[str], typer.Argument(metavar="TEXT", help="Words, or a question.")],
    types: Annotated[
        list[str] | None, typer.Option("--type", metavar="TYPE", help="Default: all types.")
    ] = None,
    where: Where = None,
    limit: Annotated[int, typer.Option(metavar="N", help="At most 1,000.")] = 10,
    mode: Annotated[
        str | None,
        typer.Option(
            "--mode",
            metavar="MODE",
            help="keyword, semantic or hybrid. Default: hybrid, if the server has a model.",
        ),
    ] = None,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", help="For the index to reach earlier writes.")
    ] = 10,
) -> None:
    """Find entities by their words or their meaning."""

    client = invocation.client
    entity_type = types[0] if types and len(types) == 1 else None
    question = _question(invocation, entity_type, where)
    found = client.search(
        " ".join(words), types, where=question.where, limit=limit, mode=mode, wait_seconds=wait
    )
    if invocation.as_json:
        invocation.print_lines(hit_documents(found))
    else:
        rows = (
            (hit.entity_id, f"{hit.score:.2f}", hit.title, hit.field or "(key)", hit.snippet)
            for hit in found
        )
        count = print_rows(("ID", "Score", "Title", "Field", "Text"), rows)
        say(f"{counted(count, 'hit')}, by {found.mode} search")
    print_notes(client, entity_type, question, not found.hits)
    if mode and mode != found.mode:
        print("The server has no embedding model, so this was a keyword search.", file=sys.stderr)
    if not found.is_current:
        behind = f"The index is at position {found.indexed_position:,} of {found.position:,}"
        print(f"{behind}, so the latest changes may be missing.", file=sys.stderr)


def count(
    invocation: Invocation,
    entity_type: OptionalType = None,
    where: Where = None,
    include_deleted: IncludeDeleted = False,
    known_at: KnownAt = None,
    valid_at: ValidAt = None,
) -> None:
    """Count the entities that meet conditions."""
    question = _question(invocation, entity_type, where)
    options = _query_options(question, include_deleted, known_at, valid_at)
    total = invocation.client.count(entity_type, **options)
    invocation.report({"count": total}, str(total))
    print_notes(invocation.client, entity_type, question, not total, include_deleted)


def types(invocation: Invocation) -> None:
    """List the types that have entities."""
    found = invocation.client.entity_types()
    rows = ((each.name, f"{'over ' * each.has_more}{each.entity_count:,}") for each in found)
    invocation.print_listing(found, ("Type", "Entities"), rows, "type")


def lookup(
    invocation: Invocation,
    identifier: Annotated[
        str | None,
        typer.Argument(metavar="[IDENTIFIER]", help="An ID, a key, or an identifying value."),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=TEXT", help="An identifying field, in place of IDENTIFIER."),
    ] = None,
    entity_type: Annotated[
        str | None, typer.Option("--type", metavar="TYPE", help="Default: all types.")
    ] = None,
) -> None:
    """Find entities by any identifier."""

    client = invocation.client
    if (identifier is None) == (not by):
        raise invalid("", "Give either an identifier or --by FIELD=TEXT.")
    if identifier is not None:
        found = client.lookup(identifier, entity_type)
    else:
        fields = client.field_settings(entity_type) if entity_type else {}
        found = client.lookup(assigned_literals(by or (), fields), entity_type)
    print_snapshots(invocation, found)


COMMANDS: Commands = {
    Section.READ: {
        "get": get,
        "list": list_entities,
        "search": search,
        "count": count,
        "types": types,
        "lookup": lookup,
    },
    Section.REVISE: {"conflicts": conflicts},
}
