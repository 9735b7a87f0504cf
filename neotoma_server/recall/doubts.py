"""Values that should not simply be believed: those in conflict, and those that are stale."""

from collections.abc import Iterator, Sequence

from neotoma.v1 import history_service_pb2 as pb
from neotoma_server.read.lineage import list_stale_values
from neotoma_server.read.view import View
from neotoma_server.recall.pages import Entry, Section
from neotoma_server.recall.wording import GUEST, Wording, is_guest, named
from neotoma_server.store import recall as reads
from neotoma_server.store.entities import StoredEntity

_MOST_BASES = 300
_MOST_ENTITIES = 50
_VALUE_CHARACTERS = 100


def conflicts(wording: Wording, limit: int) -> Section:
    """Of the whole space. An entity that is told for another reason shows its own."""
    view = wording.view
    ids = reads.conflicted(view.connection, view.space, view.readable_among([]), limit)
    found = sorted(wording.live(ids), key=lambda each: -each.version)
    entries = (
        Entry(each.entity_id, wording.entity(each, 2 * wording.short_tokens, only=()))
        for each in found
    )
    count = len(found) if len(found) < limit else None
    return Section("Open conflicts", entries, "conflicts lists them", count, share=2)


def stale_values(wording: Wording, among: Sequence[StoredEntity] | None, limit: int) -> Section:
    """Of the first of these entities, or of the whole space."""
    section = Section("Stale values", (), "stale lists them", share=3)
    entity_ids = _resting_on_others(wording.view, among[:_MOST_ENTITIES]) if among else []
    if among is None or entity_ids:
        request = pb.ListStaleValuesRequest(entity_ids=entity_ids, page_size=limit)
        response = list_stale_values(wording.view, request, _MOST_BASES)
        section.entries, section.count = (
            _stale_entries(wording, response.values),
            len(response.values),
        )
        if response.next_page_token:
            section.caveats.append("Not every value was checked; stale lists all that are stale.")
    return section


def _resting_on_others(view: View, found: Sequence[StoredEntity]) -> list[str]:
    """Most entities name no basis, and then nothing of theirs can be stale."""
    survivor_ids = {
        member: stored.entity_id
        for stored in found
        for member in (stored.entity_id, *stored.state.merged_ids)
    }
    members = reads.with_bases(view.connection, view.space, survivor_ids)
    return sorted({survivor_ids[member] for member in members})


def _stale_entries(wording: Wording, values: Sequence[pb.StaleValue]) -> Iterator[Entry]:
    wording.load(each for stale in values for each in (stale.entity_id, stale.bases[0].entity_id))
    for stale in values:
        if stale.field:
            mark = GUEST * is_guest(stale.provenance.writer)
            what = f"{named(stale.field)} {mark}{wording.value(stale.value, _VALUE_CHARACTERS)}"
        else:
            what = f"-{named(stale.link_kind)}-> {wording.mention(stale.to_entity_id)}"
        basis = stale.bases[0]
        fields = ", ".join(map(named, basis.changed_fields[:3])) or "a statement"
        cause = pb.BasisCause.Name(basis.cause).removeprefix("BASIS_CAUSE_").lower()
        reason = f"rests on {fields} of {wording.mention(basis.entity_id)}, since {cause}"
        said = wording.attribution(stale.provenance)
        yield Entry(stale.entity_id, f"{wording.mention(stale.entity_id)}: {what} {said} {reason}")
