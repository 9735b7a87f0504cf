"""What is different now from an earlier moment, with the old value and the new.

The events say which entities to look at. What is told is the difference between each one's two
states, so what was said and then taken back is not news, and whatever an undoing changed is.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from neotoma.v1 import observation_pb2 as observations
from neotoma.v1.event_pb2 import Event
from neotoma.v1.snapshot_pb2 import Provenance
from neotoma_server.core.claims import Claim, Register
from neotoma_server.core.conversations import CONVERSATION, MESSAGE, PARTICIPANT
from neotoma_server.core.fields import FieldState, MapField, SetField, shown_parts, whole_value
from neotoma_server.core.kinds import (
    CLAIM_KINDS,
    KINDS,
    LINK_KINDS,
    MERGE_KINDS,
    REVERT_KINDS,
    Family,
    name_of,
)
from neotoma_server.core.names import type_of
from neotoma_server.core.records import Record, facts_of
from neotoma_server.core.reducer import EntityState, stamp_of
from neotoma_server.core.values import NULL, agree, comparable, encode
from neotoma_server.read.past import Past
from neotoma_server.read.view import View
from neotoma_server.recall.pages import Entry, Section, estimated_tokens
from neotoma_server.recall.wording import Wording, is_running_text, named, short_id, title_of
from neotoma_server.store import links, log
from neotoma_server.store import recall as reads
from neotoma_server.store.bounded import chunks
from neotoma_server.store.entities import KEYFRAME_INTERVAL, StoredEntity
from neotoma_server.store.history import Moment

_MOST_OBSERVATIONS = 1000
_MOST_EVENTS = 3000
# Entities are compared a few at a time, while there is room, and at most this many.
_COMPARED_TOGETHER = 20
_MOST_COMPARED = 200
_MOST_LINKS = 50
_MOST_REPEATED_PARTS = 3
_VALUE_CHARACTERS = 100


def sections_since(wording: Wording, position: int, since: str, is_alone: bool) -> list[Section]:
    """`since` puts the position into words. Unless these sections are alone, they say less."""
    view = wording.view
    by_entity, is_whole = _events_by_entity(view, position)
    texts = [each for each in by_entity if is_running_text(view, type_of(each))]
    for entity_id in texts:
        del by_entity[entity_id]
    # A message brings the first two with it, and a briefing has a section for messages.
    unsaid = (PARTICIPANT, CONVERSATION, *[MESSAGE] * (not is_alone))
    new = [each for each in by_entity if _is_new(by_entity[each]) and type_of(each) not in unsaid]
    changed = [each for each, events in by_entity.items() if not _is_only_new(events)]
    link_events = [
        event
        for events in by_entity.values()
        for event in events
        if event.kind in LINK_KINDS and view.may_read(event.other_entity_id)
    ]

    def differences() -> Iterator[Entry]:
        for chunk in chunks(changed[:_MOST_COMPARED], _COMPARED_TOGETHER):
            old = [each for each in chunk if not _is_new(by_entity[each])]
            yield from _differences(wording, old, position, by_entity)
            reverted = [
                each for each in old if any(e.kind in REVERT_KINDS for e in by_entity[each])
            ]
            yield from _reverted_links(wording, reverted, position)
            # These have no old state, but have changed since they were made.
            yield from earlier_values(
                wording, [], wording.live(each for each in chunk if each not in old)
            )
        yield from _link_entries(wording, link_events[:_MOST_LINKS])

    advice = "raise max_tokens" if is_alone else f"recall since {view.cursor_at(position)}"
    caveats = []
    if not is_whole or len(changed) > _MOST_COMPARED or len(link_events) > _MOST_LINKS:
        caveats.append("Only the latest changes were looked at; history with since lists all.")
    if texts:
        counts = sorted(Counter(map(type_of, texts)).items())[:5]
        listed = ", ".join(f"{name} ({count})" for name, count in counts)
        caveats.append(f"Text stored {since}: {listed}; ask in words to read it.")
    additions = Section(f"New {since}", (), advice, share=2 if is_alone else 1)
    additions.entries = _new_entries(wording, new, is_alone, additions)
    return [Section(f"Changed {since}", differences(), advice, share=4, caveats=caveats), additions]


def _events_by_entity(view: View, position: int) -> tuple[dict[str, list[Event]], bool]:
    """The latest first, of entities and of each one's events, and whether those are all."""
    batches, is_whole = reads.latest_events(
        view.connection, view.head, position, _MOST_OBSERVATIONS
    )
    by_entity: dict[str, list[Event]] = defaultdict(list)
    latest_first = (event for batch in batches for event in reversed(batch.events))
    for event in islice(latest_first, _MOST_EVENTS):
        is_far_end = event.reference_change or (event.is_target and event.kind in LINK_KINDS)
        is_news = event.position > position and not (is_far_end or event.reverted)
        is_bookkeeping = view.catalog.schema(event.entity_type).message.bookkeeping
        if is_news and not is_bookkeeping and view.may_read(event.entity_id):
            by_entity[event.entity_id].append(event)
    # What was only filled in about the past comes after what has just happened.
    in_order = sorted(by_entity.items(), key=lambda each: -each[1][0].observed_at.ToNanoseconds())
    return dict(in_order), is_whole and next(latest_first, None) is None


def _is_only_new(events: Sequence[Event]) -> bool:
    return _is_new(events) and not any(each.fields_changed and not each.created for each in events)


def _is_new(events: Sequence[Event]) -> bool:
    return any(event.created and event.kind in CLAIM_KINDS for event in events)


def _new_entries(
    wording: Wording, entity_ids: list[str], is_alone: bool, section: Section
) -> Iterator[Entry]:
    section.count = len(entity_ids)
    for chunk in chunks(entity_ids, _COMPARED_TOGETHER * 2):
        # What has come and gone, or been merged into another, is no longer new.
        found = [stored for stored in wording.live(chunk) if stored.entity_id in chunk]
        section.count -= len(chunk) - len(found)
        wording.load_mentioned(found)
        for stored in found:
            if is_alone or not (field := title_of(stored)[0]):
                text = wording.entity(stored, wording.short_tokens)
            else:
                said = wording.said(stored.state.fields[field].winner.stamp)
                text = f"{wording.label(stored)} {said}"
            yield Entry(stored.entity_id, text)


def differences_of(
    wording: Wording, found: Sequence[StoredEntity], position: int
) -> Iterator[Entry]:
    """For entities that were found some other way than by their events."""
    changed = [stored for stored in found if stored.version > position]
    for chunk in chunks(changed, _COMPARED_TOGETHER):
        yield from _differences(wording, [each.entity_id for each in chunk], position, {})


def _differences(
    wording: Wording, entity_ids: list[str], position: int, events: dict[str, list[Event]]
) -> Iterator[Entry]:
    """`events` has the latest first."""
    wording.load(entity_ids)
    regrouped = {
        each
        for each in entity_ids
        if any(e.kind in (*MERGE_KINDS, *REVERT_KINDS) for e in events.get(each, ()))
    }
    earlier = _states_at(wording, entity_ids, position, regrouped)
    for entity_id in entity_ids:
        before, now = earlier.get(entity_id), next(iter(wording.load([entity_id])), None)
        undoing = next((e for e in events.get(entity_id, ()) if _undoes(e)), None)
        cause = ""
        if undoing:
            said = Provenance(writer=undoing.writer, observed_at=undoing.recorded_at)
            cause = f" {wording.attribution(said)}"
            if KINDS[undoing.kind].family not in (Family.DELETION, Family.MERGE):
                cause = f" (by {name_of(undoing.kind)}{cause})"
        if now is None:
            if before or (undoing and undoing.kind == observations.OBSERVATION_KIND_ERASE):
                label = wording.label(before) if before else short_id(entity_id)
                yield Entry(entity_id, f"{label}: gone{cause}")
        elif text := _difference(wording, entity_id, before, now):
            yield Entry(entity_id, text + cause)


def _undoes(event: Event) -> bool:
    return KINDS[event.kind].family not in (Family.CLAIM, Family.LINK)


def _difference(
    wording: Wording, entity_id: str, before: StoredEntity | None, now: StoredEntity
) -> str:
    if before is None:
        is_itself = now.state.is_live and now.entity_id == entity_id
        return f"new: {wording.entity(now, wording.short_tokens)}" if is_itself else ""
    if now.entity_id != entity_id:
        was_apart = before.entity_id == entity_id
        return f"{wording.label(before)}: merged into {wording.label(now)}" if was_apart else ""
    if before.entity_id != entity_id:
        return f"{wording.label(now)}: parted from {wording.mention(before.entity_id)}"
    if not now.state.is_live:
        return f"{wording.label(before)}: deleted" if before.state.is_live else ""
    parts = ["restored"] * before.state.is_deleted
    parts += _field_differences(wording, before.state, now.state)
    if now.is_spilled:
        parts.append("it is large, so history may have more")
    return _line(wording, now, parts)


def _field_differences(wording: Wording, before: EntityState, now: EntityState) -> Iterator[str]:
    for name in sorted(before.fields.keys() | now.fields.keys()):
        old, new = before.fields.get(name), now.fields.get(name)
        if old == new:
            continue
        if _comparable(old) != _comparable(new):
            was, became = _sides(wording, old, new)
            said = f" {wording.said(new.winner.stamp)}" if new else ""
            conflict = " (in conflict)" * bool(new and new.in_conflict)
            yield f"{named(name)} {was} -> {became}{said}{conflict}"
        elif old and new and old.in_conflict != new.in_conflict:
            state = "now in conflict" if new.in_conflict else "no longer in conflict"
            yield f"{named(name)} {wording.field(new, _VALUE_CHARACTERS)} {state}"


def _sides(wording: Wording, old: FieldState | None, new: FieldState | None) -> list[str]:
    """Of a larger set or map, only the parts that differ."""
    if isinstance(old, Register) and isinstance(new, Register):
        return wording.contrast(old.winner, new.winner, _VALUE_CHARACTERS)
    if isinstance(old, SetField | MapField) and isinstance(new, SetField | MapField):
        same = {part for part, _ in set(shown_parts(old)) & set(shown_parts(new))}
        if len(same) > _MOST_REPEATED_PARTS:
            rest = (
                replace(side, parts={k: cell for k, cell in side.parts.items() if k not in same})
                for side in (old, new)
            )
            return [
                f"{len(same)} the same and {wording.field(each, _VALUE_CHARACTERS)}"
                for each in rest
            ]
    return [wording.field(side, _VALUE_CHARACTERS) if side else "none" for side in (old, new)]


def _comparable(field: FieldState | None) -> str:
    return "" if field is None or field.winner.value == NULL else comparable(whole_value(field))


def _line(wording: Wording, stored: StoredEntity, parts: list[str]) -> str:
    shown, room = [], 2 * wording.short_tokens
    for part in parts:
        if room > 0:
            shown.append(part)
            room -= estimated_tokens(part)
    if len(shown) < len(parts):
        shown.append(f"+{len(parts) - len(shown)} more: see its history")
    return f"{wording.label(stored)}: {'; '.join(shown)}" if parts else ""


def _states_at(
    wording: Wording, entity_ids: list[str], position: int, regrouped: Collection[str]
) -> dict[str, StoredEntity]:
    """Of those that existed. Short histories are replayed together, and the rest as for a get."""
    view, past = wording.view, Past(wording.view, Moment(position))
    apart = {*regrouped, *reads.with_keyframes(view.connection, view.space, entity_ids)}
    for entity_id in entity_ids:
        if any(
            each.entity_id != entity_id or each.state.merged_ids
            for each in wording.load([entity_id])
        ):
            apart.add(entity_id)
    states = {entity_id: past.rebuilt(entity_id, position) for entity_id in apart}
    for entity_id, replay in past.history.replay_each(set(entity_ids) - apart, past.schema_of):
        states[entity_id] = StoredEntity(entity_id, state=replay.state)
    for entity_id, stored in states.items():
        for now in wording.load([entity_id]):
            if now.is_spilled:  # Only some of it is at hand, so only its plain values are compared.
                plain = {n for n, field in now.state.fields.items() if isinstance(field, Register)}
                fields = stored.state.fields
                stored.state.fields = {
                    name: fields[name] if name in plain else field
                    for name, field in now.state.fields.items()
                    if name in fields
                }
    return {entity_id: stored for entity_id, stored in states.items() if stored.state.exists}


def _link_entries(wording: Wording, events: list[Event]) -> Iterator[Entry]:
    """Those that still say how things are."""
    view = wording.view
    latest = {(e.entity_id, e.link_kind, e.other_entity_id): e for e in reversed(events)}
    rows = sorted(
        links.between(view.connection, view.space, latest), key=lambda row: row.sort_order
    )
    deciding = {(row.from_survivor, row.kind, row.to_survivor): row for row in rows}
    wording.load(end for start, _, far in latest for end in (start, far))
    for (start, kind, end), event in latest.items():
        row = deciding.get((start, kind, end))
        if row and row.observation_id == event.observation_id:
            said = wording.attribution(
                Provenance(writer=event.writer, observed_at=event.observed_at)
            )
            verb = "linked" if row.is_linked else "unlinked"
            yield Entry(
                start,
                f"{wording.mention(start)}: {verb} -{named(kind)}-> {wording.mention(end)} {said}",
            )


def _reverted_links(wording: Wording, entity_ids: list[str], position: int) -> Iterator[Entry]:
    """A revert's events do not say which links it took away, or gave back."""
    if not entity_ids:
        return
    view = wording.view
    before, now = (
        {
            (link.entity_id, link.link_kind, link.to_entity_id)
            for link in Past(view, Moment(moment)).history.links_from(entity_ids)
            if link.observation.HasField("link") and link.position <= position
        }
        for moment in (position, view.head.position)
    )
    for start, kind, end in sorted(before ^ now)[:_MOST_LINKS]:
        if view.may_read(end):
            verb = "linked again" if (start, kind, end) in now else "no longer linked"
            arrow = f"-{named(kind)}->"
            yield Entry(start, f"{wording.mention(start)}: {verb} {arrow} {wording.mention(end)}")


def earlier_values(
    wording: Wording, subjects: Sequence[StoredEntity], others: Sequence[StoredEntity]
) -> Iterator[Entry]:
    """What each field held before its present value, whenever that was. Conflicts are not these."""
    view, found = wording.view, [*subjects, *others]
    if not found:
        return
    records = _recent_claims(view, subjects, others)
    for stored in found:
        own = [
            each
            for member in (stored.entity_id, *stored.state.merged_ids)
            for each in records[member]
        ]
        own.sort(key=lambda record: record.order, reverse=True)
        parts = []
        for name, field in sorted(stored.state.fields.items()):
            if isinstance(field, Register) and (old := _claim_before(name, field, own)):
                was, became = wording.contrast(old, field.winner, _VALUE_CHARACTERS)
                said = [wording.said(each.stamp) for each in (old, field.winner)]
                parts.append(f"{named(name)} {was} {said[0]} -> {became} {said[1]}")
        if parts:
            yield Entry(stored.entity_id, _line(wording, stored, parts))


def _recent_claims(
    view: View, subjects: Sequence[StoredEntity], others: Sequence[StoredEntity]
) -> dict[str, list[Record]]:
    """Those that count. Of long histories, only the end of the subjects' is read."""
    ids = [
        each
        for stored in (*subjects, *others)
        for each in (stored.entity_id, *stored.state.merged_ids[:3])
    ]
    long = reads.with_keyframes(view.connection, view.space, ids)
    found = list(
        log.entity_records(view.connection, view.space, set(ids) - long, view.head.position)
    )
    for entity_id in sorted(long.intersection(stored.entity_id for stored in subjects)):
        wanted = log.Filter(entity_ids=[entity_id])
        latest = log.records(
            view.connection, view.space, wanted, newest_first=True, rows_per_query=KEYFRAME_INTERVAL
        )
        found += islice(latest, KEYFRAME_INTERVAL)
    history = Past(view, Moment(view.head.position)).history
    retracted = history.retracted(ids)
    by_entity = defaultdict(list)
    for record in filter(history.counts, found):
        if (
            record.kind in CLAIM_KINDS
            and (record.entity_id, record.observation_id) not in retracted
        ):
            by_entity[record.entity_id].append(record)
    return by_entity


def _claim_before(name: str, field: Register, latest_first: Iterable[Record]) -> Claim | None:
    winner = field.winner
    disputed = {claim.stamp.observation_id for claim in field.standing() if field.in_conflict}
    for record in latest_first:
        fields = facts_of(record.observation).fields
        if name in fields and record.order < winner.stamp.order:
            value = encode(fields[name])
            if not agree(value, winner.value):
                return None if record.observation_id in disputed else Claim(stamp_of(record), value)
    return None
