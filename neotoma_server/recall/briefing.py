"""What to know with no question asked: what stands, what is open, and what is waiting.

It goes by the built-in types and by the usual words for a status. Any type whose schema has a
`status` and a `due` counts as work.
"""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta

from neotoma.v1.conversation_service_pb2 import Message
from neotoma.v1.snapshot_pb2 import Provenance
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.conversations import MESSAGE, PARTICIPANT
from neotoma_server.core.identity import entity_id_by_key
from neotoma_server.core.index_entries import messages_index, timeline_of
from neotoma_server.core.names import type_of
from neotoma_server.core.records import lasting_key
from neotoma_server.core.values import TIME_FAMILY
from neotoma_server.read.messages import messages_at
from neotoma_server.read.view import View
from neotoma_server.recall import doubts
from neotoma_server.recall.pages import Entry, Section
from neotoma_server.recall.wording import GUEST, Wording, is_guest, quoted, short_id
from neotoma_server.store import entities, entries
from neotoma_server.store import recall as reads
from neotoma_server.store.bounded import chunks
from neotoma_server.store.entities import StoredEntity

_FINISHED_WORDS = """
    abandoned archived canceled cancelled closed complete completed declined deprecated done dropped
    duplicate finished fixed obsolete paid refunded rejected replaced resolved reversed revoked
    shipped superseded void withdrawn wontfix
"""
_FINISHED = frozenset(_FINISHED_WORDS.split())
# A type with more entities than this is not read whole. Its latest written and soonest due are.
_MOST_READ_WHOLE = 1000
_MOST_OF_A_LARGE_TYPE = 200
_MOST_WORK_TYPES = 8
_MOST_MESSAGES = 10
_READ_TOGETHER = 16
_FAR_DAYS = 30
_SOON = timedelta(days=7)
_TOKENS_PER_ENTRY = 30


def is_finished(stored: StoredEntity) -> bool:
    status = stored.state.scalar("status")
    return status is not None and status.text.lower() in _FINISHED


class Briefing:
    def __init__(self, wording: Wording, max_tokens: int) -> None:
        self._wording = wording
        self._view = wording.view
        # More than any one section has room for.
        self._limit = max_tokens // _TOKENS_PER_ENTRY + 1

    def sections(self) -> list[Section]:
        return [
            self._unfinished("Preferences", ["preference"], share=3),
            self._unfinished("Decisions", ["decision"], share=3),
            self._unfinished("Open work", self._work_types(), share=6),
            self._events(),
            self._messages(),
            doubts.conflicts(self._wording, self._limit // 2),
            doubts.stale_values(self._wording, None, self._limit),
        ]

    def _work_types(self) -> list[str]:
        recorded = sorted(self._view.catalog.recorded.items())
        dated = [name for name, schema in recorded if {"status", "due"} <= schema.fields.keys()]
        return list(dict.fromkeys(["task", "issue", *dated]))

    def _unfinished(self, heading: str, types: list[str], share: int) -> Section:
        view = self._view
        types = list(filter(view.caller.may_read, types))
        found: list[reads.Unfinished] = []
        in_part = types[_MOST_WORK_TYPES:]
        for name in types[:_MOST_WORK_TYPES]:
            if name in view.catalog.recorded:
                size = entities.count_live(view.connection, view.space, name, _MOST_READ_WHOLE + 1)
                among = self._likeliest(name) if size > _MOST_READ_WHOLE else None
                in_part += [name] * (among is not None)
                found += reads.unfinished(view.connection, view.space, name, among, _FINISHED)
        ids = [each.entity_id for each in sorted(found, key=self._urgency)]
        advice = f"list {', '.join(sorted(set(map(type_of, ids))))}"
        section = Section(heading, self._entries(ids), advice, len(ids), share)
        if in_part:
            names = ", ".join(in_part[:_MOST_WORK_TYPES])
            section.caveats.append(f"{heading}: too many to look at all of {names}; list them.")
        return section

    def _likeliest(self, entity_type: str) -> set[str]:
        view, today, most = self._view, self._wording.now.date(), _MOST_OF_A_LARGE_TYPE
        found = {
            *self._dated(entity_type, date.min, today, most // 2, descending=True),
            *self._dated(entity_type, today, date.max, most // 2),
        }
        return found.union(reads.lately_written(view.connection, view.space, entity_type, 2 * most))

    def _dated(
        self, entity_type: str, start: date, end: date, limit: int, descending: bool = False
    ) -> list[str]:
        places = entries.entries_in_order(
            self._view.connection,
            self._view.space,
            [timeline_of(entity_type)],
            key_range=(TIME_FAMILY + start.isoformat(), TIME_FAMILY + end.isoformat()),
            after=None,
            descending=descending,
            limit=limit,
        )
        return [entity_id for _, entity_id, _ in places]

    def _day_of(self, stored: StoredEntity, field: str) -> date | None:
        value = stored.state.scalar(field) or Value()
        if value.HasField("timestamp"):
            return self._wording.local(value.timestamp).date()
        return date.fromisoformat(value.date) if value.date else None

    def _urgency(self, work: reads.Unfinished) -> tuple[int, int, str]:
        """What is due nearest to today comes first, and the rest by when it last changed."""
        days = _FAR_DAYS
        if work.due and work.due.startswith(TIME_FAMILY):
            ahead = (date.fromisoformat(work.due[1:]) - self._wording.now.date()).days
            if -_FAR_DAYS < ahead <= _SOON.days:
                days = abs(ahead)
        return days, -work.version, work.entity_id

    def _entries(self, entity_ids: list[str]) -> Iterator[Entry]:
        """Whatever has a date is shown in its order, and first."""
        wording, today = self._wording, self._wording.now.date()
        for chunk in chunks(entity_ids, _READ_TOGETHER):
            found = wording.live(chunk)
            wording.load_mentioned(found)
            for stored in found:
                due = self._day_of(stored, "due") or date.max
                mark = "OVERDUE " if due < today else "DUE TODAY " * (due == today)
                text = mark + wording.entity(stored, wording.short_tokens)
                yield Entry(stored.entity_id, text, (due.toordinal(),))

    def _events(self) -> Section:
        today, day, found = self._wording.now.date(), timedelta(days=1), []
        if self._view.caller.may_read("event"):
            # The index counts its days in UTC.
            ids = self._dated("event", today - day, today + _SOON + 2 * day, 4 * self._limit)
            for stored in self._wording.live(ids):
                start = self._day_of(stored, "starts_at") or date.max
                end = self._day_of(stored, "ends_at") or start
                if start <= today + _SOON and end >= today and not is_finished(stored):
                    found.append(stored.entity_id)
        return Section("Next 7 days", self._entries(found), "list event", len(found), share=2)

    def _messages(self) -> Section:
        """Nothing is ever marked as read, so a message waits until it is answered or a week old."""
        view, wording = self._view, self._wording
        section = Section("Unanswered messages to you", [], "messages lists them", share=3)
        if not (view.caller.may_read(MESSAGE) and view.caller.may_read(PARTICIPANT)):
            return section
        inbox = entity_id_by_key(PARTICIPANT, view.caller.name)
        addresses = [
            a for each in wording.load([inbox]) for a in (each.entity_id, *each.state.merged_ids)
        ]
        latest = _latest_messages(view, addresses[:5] or [inbox], _MOST_MESSAGES + 1)
        oldest = datetime.combine(wording.now.date() - _SOON, time(), wording.now.tzinfo)
        recent = [each for each in latest if wording.local(each.sent_at) >= oldest]
        if len(recent) > _MOST_MESSAGES:
            section.caveats.append(f"Only the last {_MOST_MESSAGES} messages were looked at.")
        waiting = [each for each in recent[:_MOST_MESSAGES] if not _is_answered(view, each)]
        section.entries, section.count = map(self._message, waiting), len(waiting)
        return section

    def _message(self, message: Message) -> Entry:
        wording = self._wording
        thread = f" in {wording.mention(message.conversation_id)}" * bool(message.conversation_id)
        body = GUEST * is_guest(message.sender) + quoted(message.body, 3 * wording.short_tokens)
        said = wording.attribution(Provenance(writer=message.sender, observed_at=message.sent_at))
        return Entry(message.message_id, f"{short_id(message.message_id)}{thread}: {body} {said}")


def _latest_messages(view: View, addresses: list[str], limit: int) -> list[Message]:
    indexes = list(map(messages_index, addresses))
    places = entries.entries_in_order(
        view.connection, view.space, indexes, after=None, descending=True, limit=limit
    )
    return [message for _, message in messages_at(view, places)]


def _is_answered(view: View, message: Message) -> bool:
    own_key = view.caller.first_key or view.caller.public_key
    thread = [message]
    if message.conversation_id:
        thread += _latest_messages(view, [message.conversation_id], _MOST_MESSAGES)
    sent_at = message.sent_at.ToNanoseconds()
    return any(
        lasting_key(each.sender) == own_key and each.sent_at.ToNanoseconds() >= sent_at
        for each in thread
    )
