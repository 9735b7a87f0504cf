"""`get`, `list` and `conflicts`."""

from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neotoma._cli.documents import snapshot_document
from neotoma._cli.invocation import EntityId, Invocation, Limit
from neotoma._cli.tables import clipped, line_width, print_rows, print_table
from neotoma._cli.text import as_document, counted, say, shown
from neotoma._cli.times import KnownAt, ValidAt, position_or_time, time_or_day

if TYPE_CHECKING:
    from neotoma.operations.entities import Claim, Provenance, Snapshot

OptionalType = Annotated[str | None, typer.Argument(metavar="[TYPE]", help="Default: all types.")]
Fields = Annotated[
    list[str] | None, typer.Option("--field", metavar="FIELD", help="Show only this field.")
]
Where = Annotated[
    list[str] | None,
    typer.Option(
        metavar="CONDITION",
        help="FIELD=TEXT, also with != < <= > >=; FIELD:=JSON; 'FIELD in A,B'; "
        "'FIELD contains TEXT'; 'FIELD exists'; 'FIELD missing'. All must hold.",
    ),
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
        return
    say(_title(snapshot))
    if snapshot.merged_ids:
        say(f"Merged into it: {', '.join(snapshot.merged_ids)}")
    print_table(
        ("Field", "Value", *_EVIDENCE_HEADINGS),
        (
            (name, shown(value), *evidence(invocation, snapshot.provenance[name]))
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
        str | None, typer.Option(metavar="FIELD", help="Or -FIELD to descend. Default: by ID.")
    ] = None,
    fields: Fields = None,
    include_deleted: IncludeDeleted = False,
    known_at: KnownAt = None,
    valid_at: ValidAt = None,
    limit: Limit = None,
) -> None:
    """List the entities that meet conditions."""
    options = query_options(invocation, entity_type, where, known_at, valid_at)
    options |= {"sort": sort, "fields": fields, "include_deleted": include_deleted}
    print_snapshots(invocation, _listed(invocation, entity_type, limit, **options))


def conflicts(
    invocation: Invocation, entity_type: OptionalType = None, limit: Limit = None
) -> None:
    """List the fields on which claims disagree, winner first."""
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


def flattened(result: Any) -> dict[str, object]:
    """A result with the keys of its provenance among its own."""
    document = as_document(result)
    provenance = document.pop("provenance")
    return document | as_document(provenance)


def query_options(
    invocation: Invocation,
    entity_type: str | None,
    where: list[str] | None,
    known_at: str | None,
    valid_at: str | None,
) -> dict[str, Any]:
    from neotoma._cli.conditions import conditions

    fields = invocation.client.field_settings(entity_type) if where and entity_type else {}
    return {
        "where": conditions(where or (), fields),
        "known_at": position_or_time(known_at, "--known-at"),
        "valid_at": time_or_day(valid_at, "--valid-at"),
    }


def print_snapshots(invocation: Invocation, snapshots: "Iterable[Snapshot]") -> None:
    if invocation.as_json:
        invocation.print_lines(map(snapshot_document, snapshots))
    else:
        say(counted(print_rows(("ID", "Summary"), map(_summary, snapshots)), "entity", "entities"))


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
            origin = evidence(invocation, claim.provenance)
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
    return snapshot.entity_id, clipped(
        "  ".join([*["(deleted)"] * snapshot.deleted, *snapshot.keys, *conflicts, *fields]), room
    )


def evidence(invocation: Invocation, provenance: "Provenance") -> tuple[str, str, str]:
    tier = "" if provenance.tier == "SIGNED" else f" ({provenance.tier.lower()})"
    source = ", ".join(
        filter(None, (provenance.source or provenance.source_id, provenance.locator))
    )
    actor = f" for {provenance.on_behalf_of}" if provenance.on_behalf_of else ""
    return (
        invocation.attributed(provenance.writer, provenance.origin) + tier + actor,
        source,
        shown(provenance.observed_at.replace(microsecond=0)),
    )
