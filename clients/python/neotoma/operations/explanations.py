"""How an entity changed between two moments, and why a field has its value."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, Literal, Self

from neotoma.enums import Words
from neotoma.errors import invalid
from neotoma.limits import MAX_PAGE_SIZE
from neotoma.moments import Moment, as_of
from neotoma.operations.entities import Claim, Provenance, Snapshot
from neotoma.operations.exchange import exchange
from neotoma.operations.steps import Method, Operation
from neotoma.operations.writes import RULES
from neotoma.session import Session
from neotoma.v1 import history_service_pb2 as service
from neotoma.v1.schema_pb2 import STRATEGY_LAST_WRITE, Strategy
from neotoma.values import checked_integer, checked_text, from_time, from_value

_DIFF = Method("HistoryService/DiffEntity", service.DiffEntityResponse)
_EXPLAIN = Method("HistoryService/ExplainField", service.ExplainFieldResponse)
_STRATEGIES = Words(Strategy.DESCRIPTOR)
_STATUSES = Words(service.ClaimStatus.DESCRIPTOR)


@dataclass(frozen=True, slots=True)
class Difference:
    """A field, a map's key or a set's element that differs. None means that it was not there."""

    field: str
    before: Claim | None
    after: Claim | None
    is_element: bool

    @classmethod
    def from_message(cls, message: service.Difference) -> Self:
        return cls(
            message.field,
            Claim.from_message(message.before) if message.HasField("before") else None,
            Claim.from_message(message.after) if message.HasField("after") else None,
            message.is_element,
        )


@dataclass(frozen=True, slots=True)
class Diff:
    # The entity at each moment, without its fields. None if it did not exist.
    before: Snapshot | None
    after: Snapshot | None
    differences: list[Difference]


@dataclass(frozen=True, slots=True)
class ExplainedClaim:
    value: Any
    removals: list[Any]
    # "winning", "standing", "replaced" or "retracted".
    status: str
    lost_by: str | None
    entity_id: str
    reason: str | None
    recorded_at: datetime
    provenance: Provenance

    @classmethod
    def from_message(cls, message: service.ExplainedClaim) -> Self:
        return cls(
            from_value(message.value) if message.HasField("value") else None,
            [from_value(element) for element in message.removals.values],
            _STATUSES[message.status],
            RULES[message.lost_by] if message.lost_by else None,
            message.entity_id,
            message.reason or None,
            from_time(message.recorded_at),
            Provenance.from_message(message.provenance),
        )


@dataclass(frozen=True, slots=True)
class Explanation:
    entity_id: str
    field: str
    strategy: str
    # None if every claim is retracted.
    winner: Provenance | None
    # "latest", "priority" or "correction".
    rule: str | None
    in_conflict: bool
    # The most recently stored first.
    claims: list[ExplainedClaim]


def diff(
    session: Session,
    entity_id: str,
    before: Moment,
    after: Moment | None = None,
    *,
    clock: Literal["known", "valid"] = "known",
) -> Operation[Diff]:
    """How an entity differs between two positions or times. `after` is now by default.

    The "known" clock compares what this instance knew; "valid", what had been observed by then.
    """
    if clock not in ("known", "valid"):
        raise invalid("clock", 'Expected "known" or "valid".')
    ends: dict[str, Any] = {"before": before, "after": after}
    for name, moment in ends.items():
        ends[name] = as_of(moment, None, name) if clock == "known" else as_of(None, moment, name)
    request = service.DiffEntityRequest(
        space=session.space,
        entity_id=checked_text(entity_id, "entity_id"),
        page_size=MAX_PAGE_SIZE,
        **ends,
    )
    first = response = yield from exchange(session, _DIFF, request)
    differences = list(map(Difference.from_message, first.differences))
    while response.next_page_token:
        request.page_token = response.next_page_token
        response = yield from exchange(session, _DIFF, request)
        differences.extend(map(Difference.from_message, response.differences))
    return Diff(
        Snapshot.from_message(first.before) if first.HasField("before") else None,
        Snapshot.from_message(first.after) if first.HasField("after") else None,
        differences,
    )


def why(
    session: Session,
    entity_id: str,
    field: str,
    *,
    known_at: Moment | None = None,
    valid_at: date | None = None,
    limit: int | None = None,
) -> Operation[Explanation]:
    """Every claim on a field, or the `limit` last stored, and the rule that picked the winner."""
    if limit is not None:
        checked_integer(limit, "limit", 1, 2**63 - 1)
    request = service.ExplainFieldRequest(
        space=session.space,
        entity_id=checked_text(entity_id, "entity_id"),
        field=checked_text(field, "field"),
        as_of=as_of(known_at, valid_at),
        page_size=min(limit or MAX_PAGE_SIZE, MAX_PAGE_SIZE),
    )
    first = response = yield from exchange(session, _EXPLAIN, request)
    claims = list(map(ExplainedClaim.from_message, first.claims))
    while response.next_page_token and (limit is None or len(claims) < limit):
        request.page_token = response.next_page_token
        response = yield from exchange(session, _EXPLAIN, request)
        claims.extend(map(ExplainedClaim.from_message, response.claims))
    return Explanation(
        first.entity_id,
        field,
        _STRATEGIES[first.strategy or STRATEGY_LAST_WRITE],
        Provenance.from_message(first.winner) if first.HasField("winner") else None,
        RULES[first.rule] if first.rule else None,
        first.in_conflict,
        claims[:limit],
    )
