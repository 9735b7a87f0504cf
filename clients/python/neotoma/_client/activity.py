"""How much a writer, a source or the space wrote and when, and how much of it was corrected."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Self

from neotoma._client.connection import Session
from neotoma._client.entities import TIERS
from neotoma._client.history import LogEntry
from neotoma._client.steps import Method, Operation, exchange
from neotoma._client.values import checked_text, from_time, time_range
from neotoma.v1 import history_service_pb2 as service

_GET = Method("HistoryService/GetActivity", service.GetActivityResponse)


@dataclass(frozen=True, slots=True)
class Tally:
    observation_count: int
    reverted_count: int
    # The facts and corrections that are not reverted, and how many of those were corrected.
    claim_count: int
    corrected_count: int
    # They mean nothing if nothing was counted.
    first_accepted_at: datetime
    last_accepted_at: datetime

    @classmethod
    def from_message(cls, message: service.Tally) -> Self:
        return cls(
            message.observation_count,
            message.reverted_count,
            message.claim_count,
            message.corrected_count,
            from_time(message.first_accepted_at),
            from_time(message.last_accepted_at),
        )


@dataclass(frozen=True, slots=True)
class Period:
    since: datetime
    until: datetime
    tally: Tally

    @classmethod
    def from_message(cls, message: service.Period) -> Self:
        since, until = map(from_time, (message.accepted.start, message.accepted.end))
        return cls(since, until, Tally.from_message(message.tally))


@dataclass(frozen=True, slots=True)
class WriterTally:
    """It names the writer as a Provenance does."""

    writer: str
    writer_key: bytes
    tier: str
    origin: str
    tally: Tally

    @classmethod
    def from_message(cls, message: service.WriterTally) -> Self:
        writer, tally = message.writer, Tally.from_message(message.tally)
        return cls(writer.name, writer.public_key, TIERS[writer.tier], writer.origin, tally)


@dataclass(frozen=True, slots=True)
class Activity:
    total: Tally
    periods: list[Period]
    writers: list[WriterTally]
    sources: dict[str, Tally]
    latest: list[LogEntry]
    latest_corrected: list[LogEntry]
    # Earlier observations may match too.
    is_partial: bool
    may_miss_corrections: bool


def activity(
    session: Session,
    *,
    writer: str | None = None,
    source: str | None = None,
    since: date | None = None,
    until: date | None = None,
) -> Operation[Activity]:
    """Of a writer, of a source, or else of the space. The arguments are as in `plan_revert`."""
    request = service.GetActivityRequest(
        space=session.space, accepted=time_range(since, until, ("since", "until"))
    )
    if writer is not None:
        request.writer = checked_text(writer, "writer")
    elif source is not None:
        request.source = checked_text(source, "source")
    response = yield from exchange(session, _GET, request)
    return Activity(
        Tally.from_message(response.total),
        list(map(Period.from_message, response.periods)),
        list(map(WriterTally.from_message, response.writers)),
        {each.name: Tally.from_message(each.tally) for each in response.sources},
        list(map(LogEntry.from_message, response.latest)),
        list(map(LogEntry.from_message, response.latest_corrected)),
        response.is_partial,
        response.may_miss_corrections,
    )
