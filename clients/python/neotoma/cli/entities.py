"""`get`, `list` and `conflicts`."""

from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from neotoma.cli.invocation import Invocation
from neotoma.cli.tables import clipped, line_width, print_table
from neotoma.cli.text import as_document, counted, say, shown

if TYPE_CHECKING:
    from neotoma.operations.entities import Claim, Provenance, Snapshot

OptionalType = Annotated[str | None, typer.Argument(metavar="[TYPE]", help="Default: all types.")]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after N entities.")]

_EVIDENCE_HEADINGS = ("Writer", "Source", "Observed")
_ROWS_PER_TABLE = 1000  # A table is laid out whole, so a long list is printed as several.
_SUMMARY_CHARACTERS = 200
_CLAIMANTS_NAMED = 2


def get(invocation: Invocation, entity_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Show an entity's fields, who said each, and its conflicts."""
    snapshot = invocation.client.get(entity_id)
    if invocation.as_json:
        invocation.print_json(snapshot_document(snapshot))
        return
    say(_title(snapshot))
    print_table(
        ("Field", "Value", *_EVIDENCE_HEADINGS),
        (
            (name, shown(value), *_evidence(snapshot.provenance[name]))
            for name, value in snapshot.fields.items()
        ),
    )
    if snapshot.conflicts:
        print("\nIn conflict, winner first:")
        _print_conflicts(snapshot)
    if snapshot.undeclared:
        say(f"Not in the schema: {', '.join(snapshot.undeclared)}")
    for name, violation in snapshot.violations.items():
        say(f"Breaks the schema: {name}: {violation}")


def list_entities(
    invocation: Invocation, entity_type: OptionalType = None, limit: Limit = None
) -> None:
    """List entities, in order of ID."""
    snapshots = _listed(invocation, entity_type, limit, only_conflicted=False)
    if invocation.as_json:
        _print_lines(invocation, snapshots)
        return
    rows = map(_summary, snapshots)
    count = 0
    while chunk := list(islice(rows, _ROWS_PER_TABLE)):
        print_table(("ID", "Summary"), chunk)
        count += len(chunk)
    say(counted(count, "entity", "entities"))


def conflicts(
    invocation: Invocation, entity_type: OptionalType = None, limit: Limit = None
) -> None:
    """List the fields on which standing claims disagree, winner first."""
    snapshots = _listed(invocation, entity_type, limit, only_conflicted=True)
    if invocation.as_json:
        _print_lines(invocation, snapshots)
        return
    entity_count = field_count = 0
    for snapshot in snapshots:
        say(_title(snapshot))
        _print_disagreements(snapshot)
        print()
        entity_count += 1
        field_count += len(snapshot.conflicts)
    entities = counted(entity_count, "entity", "entities")
    say(f"{counted(field_count, 'field')} in conflict, in {entities}")


def snapshot_document(snapshot: "Snapshot") -> dict[str, object]:
    claims = {name: list(map(_claim_document, found)) for name, found in snapshot.conflicts.items()}
    return as_document(snapshot) | {"deleted": False, "conflicts": claims}


def _claim_document(claim: "Claim") -> dict[str, object]:
    map_key = {} if claim.map_key is None else {"map_key": claim.map_key}
    return {"value": claim.value, **map_key, **as_document(claim.provenance)}


def _listed(
    invocation: Invocation, entity_type: str | None, limit: int | None, *, only_conflicted: bool
) -> "Iterable[Snapshot]":
    page_size = min(limit or 1000, 1000)
    listing = invocation.client.list(
        entity_type, only_conflicted=only_conflicted, page_size=page_size
    )
    return islice(listing, limit)


def _print_lines(invocation: Invocation, snapshots: "Iterable[Snapshot]") -> None:
    for snapshot in snapshots:
        invocation.print_json(snapshot_document(snapshot))


def _print_conflicts(snapshot: "Snapshot") -> None:
    rows = []
    for name, claims in snapshot.conflicts.items():
        previous_label = None
        for claim in claims:
            label = _label(name, claim)
            evidence = _evidence(claim.provenance)
            rows.append(("" if label == previous_label else label, shown(claim.value), *evidence))
            previous_label = label
    print_table(("Field", "Claim", *_EVIDENCE_HEADINGS), rows)


def _print_disagreements(snapshot: "Snapshot") -> None:
    """One row for each value, however many claim it."""
    claimants: dict[tuple[str, str], list[str]] = {}
    for name, claims in snapshot.conflicts.items():
        for claim in claims:
            writer, source = claim.provenance.writer, claim.provenance.source
            claimant = f"{source} ({writer})" if source else writer
            claimants.setdefault((_label(name, claim), shown(claim.value)), []).append(claimant)
    rows = []
    for (label, value), names in claimants.items():
        unnamed = len(names) - _CLAIMANTS_NAMED
        more = f" and {unnamed} more" if unnamed > 0 else ""
        rows.append((label, value, ", ".join(names[:_CLAIMANTS_NAMED]) + more))
    print_table(("Field", "Value", "Claimed by"), rows)


def _label(field: str, claim: "Claim") -> str:
    return field if claim.map_key is None else f"{field}[{claim.map_key}]"


def _title(snapshot: "Snapshot") -> str:
    keys = "".join(f", key {key}" for key in snapshot.keys)
    return f"{snapshot.entity_id}{keys}, version {snapshot.version}"


def _summary(snapshot: "Snapshot") -> tuple[str, str]:
    """One line for each entity, cut to the terminal's width."""
    conflicts = [f"({len(snapshot.conflicts)} in conflict)"] if snapshot.conflicts else []
    fields = (f"{name}={shown(value)}" for name, value in snapshot.fields.items())
    room = min(max(line_width() - len(snapshot.entity_id) - 2, 20), _SUMMARY_CHARACTERS)
    return snapshot.entity_id, clipped("  ".join([*snapshot.keys, *conflicts, *fields]), room)


def _evidence(provenance: "Provenance") -> tuple[str, str, str]:
    tier = "" if provenance.tier == "SIGNED" else f" ({provenance.tier.lower()})"
    source = ", ".join(filter(None, (provenance.source, provenance.locator)))
    return provenance.writer + tier, source, shown(provenance.observed_at.replace(microsecond=0))
