"""How much a writer, a source or a space wrote and when, and how much of that was corrected.

Nothing is counted as it is written. Each call reads the latest observations that match, and what
has since been said of their entities, each within a bound. The reply says when it met one.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import filterfalse, islice
from typing import TypeVar

from neotoma.v1 import history_service_pb2 as pb
from neotoma.v1.observation_pb2 import Selector
from neotoma.v1.revert_service_pb2 import PlanRevertRequest
from neotoma_server.access.settings import Settings
from neotoma_server.core import limits
from neotoma_server.core.corrections import corrected_among
from neotoma_server.core.kinds import CLAIM_KINDS, RETRACTION_KINDS
from neotoma_server.core.names import check_name
from neotoma_server.core.records import Record, lasting_key
from neotoma_server.core.replay import retracted_by
from neotoma_server.core.reverts import EARLIEST_US, LATEST_US
from neotoma_server.core.values import timestamp
from neotoma_server.read.history import entry_of, mark_retracted
from neotoma_server.read.past import checked_us
from neotoma_server.read.selectors import selector_of
from neotoma_server.read.view import View
from neotoma_server.store import activity, log
from neotoma_server.store.activity import Found

Key = TypeVar("Key", bound=Hashable)

MAX_COUNTED = 5000
# Of the later observations on their entities, among which corrections are looked for.
MAX_FOLLOWED = 20_000

_MOST_READ_BYTES = 16 * limits.MIB
_PERIODS = 24
_MOST_TALLIED = 100
_MOST_ENTRIES = 20
_SECOND_US, _MINUTE, _HOUR, _DAY = 1_000_000, 60, 3600, 86_400
_PERIOD_LENGTHS_US = [
    count * unit * _SECOND_US
    for unit, counts in (
        (1, (1, 2, 5, 15, 30)),
        (_MINUTE, (1, 2, 5, 15, 30)),
        (_HOUR, (1, 2, 3, 6, 12)),
        (_DAY, (1, 2, 7, 14, 28, 91, 364, 3640, 364_000)),
    )
    for count in counts
]


def get_activity(
    settings: Settings, view: View, request: pb.GetActivityRequest
) -> pb.GetActivityResponse:
    accepted = request.accepted
    window = range(
        checked_us(accepted.start) if accepted.HasField("start") else EARLIEST_US,
        checked_us(accepted.end) if accepted.HasField("end") else LATEST_US,
    )
    read, is_partial = _read(view, _latest(settings, view, request, window))
    records = sorted(filter(view.may_see, read), key=_accepted, reverse=True)
    verdicts = _Verdicts(view, records)
    response = pb.GetActivityResponse(
        total=verdicts.tally(records),
        is_partial=is_partial,
        may_miss_corrections=verdicts.may_miss_corrections,
    )
    if not records:
        return response
    for period, of_period in _periods(records, window, is_partial):
        span = pb.TimeRange(start=timestamp(period.start), end=timestamp(period.stop))
        response.periods.add(accepted=span, tally=verdicts.tally(of_period))
    for group in islice(_grouped(records, _writer_of).values(), _MOST_TALLIED):
        response.writers.add(writer=group[0].write.writer, tally=verdicts.tally(group))
    by_source = _grouped(records, lambda record: record.observation.source.name)
    for name in islice(filter(None, by_source), _MOST_TALLIED):
        response.sources.add(name=name, tally=verdicts.tally(by_source[name]))
    response.latest.extend(_entries(view, records))
    response.latest_corrected.extend(_entries(view, filter(verdicts.is_corrected, records)))
    return response


def _latest(settings: Settings, view: View, request: pb.GetActivityRequest, window: range) -> Found:
    if subject := request.WhichOneof("subject"):
        check_name(getattr(request, subject), subject)
    named = PlanRevertRequest(writer=request.writer, source=request.source)
    selector = selector_of(settings, view, named) or Selector()
    place, most = (view.connection, view.head), MAX_COUNTED
    if request.source:
        return activity.latest_citing(*place, request.source, selector.source_id, window, most)
    return activity.latest_written(*place, selector, window, most)


def _read(view: View, found: Found) -> tuple[list[Record], bool]:
    """As many as fit in memory, and whether there may be more."""
    records, room_bytes = list[Record](), _MOST_READ_BYTES
    for record in activity.unerased(view.connection, view.space, found.positions):
        if room_bytes < 0:
            return records, True
        records.append(record)
        room_bytes -= record.observation.ByteSize()
    return records, found.is_partial


class _Verdicts:
    """What has become of some observations."""

    def __init__(self, view: View, records: Sequence[Record]) -> None:
        self._view = view
        covering = view.catalog.reverts.covering
        self._reverted = {record.position for record in records if covering(record)}
        self._claims = {
            record.position: record
            for record in records
            if record.kind in CLAIM_KINDS and record.position not in self._reverted
        }
        entity_ids = {claim.entity_id for claim in self._claims.values()}
        self._survivors = activity.survivor_ids(view.connection, view.space, entity_ids)
        later, self.may_miss_corrections = self._later()
        claims = [*self._claims.values(), *(each for each in later if each.kind in CLAIM_KINDS)]
        self._corrected = self._corrected_ids(list(filterfalse(covering, claims)))

    def is_corrected(self, record: Record) -> bool:
        return record.position in self._claims and record.observation_id in self._corrected

    def tally(self, records: Sequence[Record]) -> pb.Tally:
        """They come newest first."""
        if not records:
            return pb.Tally()
        return pb.Tally(
            observation_count=len(records),
            reverted_count=sum(record.position in self._reverted for record in records),
            claim_count=sum(record.position in self._claims for record in records),
            corrected_count=sum(map(self.is_corrected, records)),
            first_accepted_at=timestamp(records[-1].write.accepted_at_us),
            last_accepted_at=timestamp(records[0].write.accepted_at_us),
        )

    def _later(self) -> tuple[list[Record], bool]:
        """What else was said of the claims' entities and their survivors, after the first claim."""
        view, since = self._view, dict[str, int]()
        for position, claim in sorted(self._claims.items(), reverse=True):
            since[claim.entity_id] = since[self._survivors[claim.entity_id]] = position
        most = MAX_FOLLOWED
        found = activity.following(view.connection, view.space, since, most)
        others = [position for position in found.positions if position not in self._claims]
        return _read(view, Found(others, found.is_partial))

    def _corrected_ids(self, claims: list[Record]) -> set[str]:
        view, ids = self._view, [claim.observation_id for claim in claims]
        statements = log.statements_about(view.connection, view.space, ids, RETRACTION_KINDS)
        retracted = retracted_by(filterfalse(view.catalog.reverts.covering, statements))
        corrected, by_survivor = set[str](), defaultdict(list)
        for claim in sorted(claims, key=lambda claim: claim.position):
            if (claim.entity_id, claim.observation_id) in retracted:
                corrected.add(claim.observation_id)
            else:
                by_survivor[self._survivors.get(claim.entity_id, claim.entity_id)].append(claim)
        for survivor_id, of_survivor in by_survivor.items():
            corrected.update(corrected_among(of_survivor, view.schema_of(survivor_id)))
        return corrected


def _periods(
    records: Sequence[Record], window: range, is_partial: bool
) -> Iterator[tuple[range, list[Record]]]:
    """Up to the last record's. Empty ones come first only where nothing is known to be missing."""
    first_us, last_us = records[-1].write.accepted_at_us, records[0].write.accepted_at_us
    length_us = next(us for us in _PERIOD_LENGTHS_US if last_us // us - first_us // us < _PERIODS)
    by_number = _grouped(records, lambda record: record.write.accepted_at_us // length_us)
    known_from_us = first_us if is_partial else max(window.start, min(first_us, 0))
    last = last_us // length_us
    for number in range(max(last - _PERIODS + 1, known_from_us // length_us), last + 1):
        start_us, end_us = number * length_us, (number + 1) * length_us
        yield range(max(start_us, window.start), min(end_us, window.stop)), by_number[number]


def _entries(view: View, records: Iterable[Record]) -> list[pb.LogEntry]:
    entries, room_bytes = [], limits.MAX_PAGE_BYTES // 2
    for record in islice(records, _MOST_ENTRIES):
        entry = entry_of(view, record)
        if (room_bytes := room_bytes - entry.ByteSize()) < 0:
            break
        entries.append(entry)
    mark_retracted(view, entries)
    return entries


def _grouped(records: Iterable[Record], key: Callable[[Record], Key]) -> dict[Key, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def _accepted(record: Record) -> tuple[int, int]:
    return record.write.accepted_at_us, record.position


def _writer_of(record: Record) -> bytes | tuple[str, str]:
    writer = record.write.writer
    return lasting_key(writer) or (writer.name, writer.origin)
