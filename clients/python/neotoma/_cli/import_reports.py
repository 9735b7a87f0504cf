"""What `import` tells a person."""

from typing import TYPE_CHECKING

from neotoma._cli.tables import print_table
from neotoma._cli.text import counted, say, shown

if TYPE_CHECKING:
    from neotoma._importers.plan import ImportReport

_MAX_DIFFERENCES_SHOWN = 50
_MAX_VALUE_CHARACTERS = 60


def describe(report: "ImportReport", noun: str, *, dry_run: bool, accept_schema: bool) -> None:
    for note in report.notes:
        say(note)
    _describe_counts(report, noun, dry_run)
    if report.left_out_as_erased:
        count = counted(report.left_out_as_erased, noun)
        say(f"Left out {count} about erased entities. --include-erased stores those again.")
    if report.sources_left_out:
        count = counted(len(report.sources_left_out), "source file")
        say(f"Did not keep {count}, which would bring back what was erased.")
    if report.observations_added and report.proposed_schema:
        fields = report.proposed_schema["fields"]
        types = ", ".join(f"{name}:{fields[name].get('type', 'any')}" for name in fields)
        say(f"{'Schema' if accept_schema else 'Proposed schema'}: {types}")
        if not accept_schema:
            say("The type has none yet. --accept-schema defines this one, and converts by it.")
    elif report.observations_added and report.fields:
        say(f"Fields: {', '.join(report.fields)}")
    if report.differences:
        _describe_differences(report)


def _describe_counts(report: "ImportReport", noun: str, dry_run: bool) -> None:
    before = counted(report.already_imported, noun)
    if not report.rows:
        say(f"There are no {noun}s.")
        return
    if not report.observations_added:
        say(
            f"Nothing new: {before} imported before." if report.already_imported else "Nothing new."
        )
        return
    read, added = counted(report.rows, noun), counted(report.observations_added, "observation")
    if dry_run:
        say(f"Checked {read}: would add {added}.")
    else:
        created = counted(report.entities_created or 0, "entity", "entities")
        say(f"Read {read}: added {added}, and created {created}.")
    if report.already_imported:
        say(f"{before} had been imported before.")


def _describe_differences(report: "ImportReport") -> None:
    count = counted(len(report.differences), "value differs", "values differ")
    say(f"{count} from the old snapshots. `neotoma why` explains one, `correct` sets it.")
    # Values that changed matter more than those that the old system kept but did not show.
    ranked = sorted(report.differences, key=lambda difference: difference.before is None)
    print_table(
        ("ID", "Field", "There", "Here"),
        (
            (each.entity_id, each.field, _brief(each.before), _brief(each.after))
            for each in ranked[:_MAX_DIFFERENCES_SHOWN]
        ),
    )
    if len(ranked) > _MAX_DIFFERENCES_SHOWN:
        say("Run it again with --json for all of them.")


def _brief(value: object) -> str:
    text = "" if value is None else shown(value)
    return text if len(text) <= _MAX_VALUE_CHARACTERS else f"{text[:_MAX_VALUE_CHARACTERS]}…"
