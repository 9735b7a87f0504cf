"""Reverting takes two calls: one plans, and the other writes what the plan holds.

The server turns names into a selector and says what would follow. The client signs the revert, so
that it is the caller's own statement.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from typing import Self

from neotoma._client.connection import Session
from neotoma._client.drafts import Draft
from neotoma._client.entities import Provenance, Snapshot
from neotoma._client.history import Coverage, LogEntry, read_entry
from neotoma._client.steps import (
    Method,
    Operation,
    Page,
    Receive,
    checked_page_size,
    exchange,
    find,
    pages,
)
from neotoma._client.values import Words, checked_flag, checked_text, checked_texts, time_range
from neotoma._client.writes import WriteResult, supersede, write
from neotoma._protocol.errors import invalid
from neotoma.v1 import revert_service_pb2 as service
from neotoma.v1.observation_pb2 import Observation, Unrevert

_PLAN = Method("RevertService/PlanRevert", service.PlanRevertResponse, streams=True)
_LIST = Method("RevertService/ListReverts", service.ListRevertsResponse)
_RELIANCES = Words(service.Reliance.DESCRIPTOR)


@dataclass(frozen=True, slots=True)
class RevertedEntity:
    entity_id: str
    # None if it does not exist. For one that is merged, its survivor, without fields.
    before: Snapshot | None
    after: Snapshot | None
    # "whole"; "cut" if a large snapshot lacks fields; "none" if both snapshots were left out.
    detail: str

    @classmethod
    def from_message(cls, message: service.RevertedEntity) -> Self:
        is_cut = message.before.next_page_token or message.after.next_page_token
        return cls(
            message.entity_id,
            Snapshot.from_message(message.before) if message.HasField("before") else None,
            Snapshot.from_message(message.after) if message.HasField("after") else None,
            "none" if message.is_summary else "cut" if is_cut else "whole",
        )


@dataclass(frozen=True, slots=True)
class RestingObservation:
    """One that may have been made because of what a revert covers."""

    entity_id: str
    # "based_on", "answers", "during_merge" or "on_new_entity".
    reliance: str
    # `cascade` takes it too.
    is_covered: bool
    provenance: Provenance

    @classmethod
    def from_message(cls, message: service.RestingObservation) -> Self:
        provenance = Provenance.from_message(message.provenance)
        return cls(message.entity_id, _RELIANCES[message.reliance], message.is_covered, provenance)


@dataclass(frozen=True, slots=True)
class RevertPlan:
    covers: Coverage
    # What would stop counting: in all, by kind, and by writer.
    observation_count: int
    kind_counts: dict[str, int]
    writer_counts: dict[str, int]
    entities: list[RevertedEntity]
    # The types whose schemas would change.
    schema_types: list[str]
    # What may rest on it. Each list holds the first of those that are counted.
    dependent_count: int
    dependents: list[RestingObservation]
    # What the selector matches, but no revert reaches.
    erasure_count: int
    erasures: list[LogEntry]
    own_reverts: list[LogEntry]
    own_unreverts: list[LogEntry]
    undoes_own_reverts: bool
    # Peers whose grants keep this revert from them. Only an admin is told.
    unreached_peers: list[str]
    # What `revert` writes.
    drafts: list[Draft] = field(repr=False)

    @classmethod
    def from_message(cls, message: service.RevertPlan) -> Self:
        return cls(
            Coverage.from_message(message.observations[0].revert),
            message.observation_count,
            dict(sorted(message.kind_counts.items())),
            dict(sorted(message.writer_counts.items())),
            [],
            message.schema_types[:],
            message.dependent_count,
            [],
            message.erasure_count,
            list(map(LogEntry.from_message, message.erasures)),
            list(map(LogEntry.from_message, message.own_reverts)),
            list(map(LogEntry.from_message, message.own_unreverts)),
            len(message.observations) > 1,
            message.unreached_peers[:],
            list(map(Draft, message.observations)),
        )


@dataclass(frozen=True, slots=True)
class Revert:
    revert_id: str
    in_force: bool
    covers: Coverage
    # The writer and the source that it covers, by name, where this instance knows them.
    covered_writer: str | None
    covered_source: str | None
    undone_by: Provenance | None
    provenance: Provenance

    @classmethod
    def from_message(cls, message: service.ListedRevert) -> Self:
        is_undone = message.HasField("undone_by")
        return cls(
            message.entry.provenance.observation_id,
            not is_undone,
            Coverage.from_message(message.entry.observation.revert),
            message.writer_name or None,
            message.source_name or None,
            Provenance.from_message(message.undone_by) if is_undone else None,
            Provenance.from_message(message.entry.provenance),
        )


def plan_revert(
    session: Session,
    *,
    writer: str | None = None,
    origin: str | None = None,
    source: str | None = None,
    types: Iterable[str] = (),
    since: date | None = None,
    until: date | None = None,
    ongoing: bool = False,
    observation_ids: Iterable[str] = (),
    write_ids: Iterable[str] = (),
    cascade: bool = False,
    undo_own_reverts: bool = False,
) -> Operation[RevertPlan]:
    """Find what a revert would do. It changes nothing.

    It covers what is listed, and what meets every other condition. `source` is a name or a stored
    source's ID. `since` and `until` are about when the origin accepted it; with no `until` the
    window ends now, unless it is `ongoing`. `cascade` adds what is based on the covered.
    """
    # On the wire, empty means no condition, which would cover more than was meant.
    for name, given in (("writer", writer), ("origin", origin), ("source", source)):
        if given == "":
            raise invalid(name, "It is empty.")
    request = service.PlanRevertRequest(
        space=session.space,
        writer=checked_text(writer or "", "writer"),
        origin=checked_text(origin or "", "origin"),
        source=checked_text(source or "", "source"),
        entity_types=checked_texts(types or (), "types"),
        accepted=time_range(since, until, ("since", "until")),
        ongoing=checked_flag(ongoing, "ongoing"),
        observation_ids=checked_texts(observation_ids or (), "observation_ids"),
        write_ids=checked_texts(write_ids or (), "write_ids"),
        cascade=checked_flag(cascade, "cascade"),
        undo_own_reverts=checked_flag(undo_own_reverts, "undo_own_reverts"),
    )
    response = yield from exchange(session, _PLAN, request, math.inf)
    plan = RevertPlan.from_message(response.plan)
    while response is not None:
        plan.entities.extend(map(RevertedEntity.from_message, response.entities))
        plan.dependents.extend(map(RestingObservation.from_message, response.dependents))
        response = yield Receive()
    return plan


def revert(
    session: Session, plan: RevertPlan, *, reason: str | None = None
) -> Operation[WriteResult]:
    """Do what `plan_revert` showed, all of it or none. If the plan is out of date, it is refused.

    The result's `observation_id` is the revert's ID.
    """
    if not isinstance(plan, RevertPlan):
        raise invalid("plan", "Expected what plan_revert returned.")
    cited = checked_text(reason or "", "reason")
    return write(session, [Draft(draft.observation, cited_reason=cited) for draft in plan.drafts])


def unrevert(
    session: Session, revert_id: str, *, reason: str | None = None, dry_run: bool = False
) -> Operation[WriteResult]:
    """Make what a revert covers count again, unless another covers it too."""
    entry = yield from read_entry(session, revert_id)
    if not entry.observation.HasField("revert"):
        message = f"Observation {revert_id} is not a revert. `neotoma reverts` lists them."
        raise invalid("revert_id", message)
    listed = yield from find(list_reverts(session), lambda each: each.revert_id == revert_id)
    if listed and not listed.in_force:
        raise invalid("revert_id", f"The revert {revert_id} is undone already.")
    types = entry.observation.revert.entity_types
    observation = Observation(unrevert=Unrevert(revert_id=revert_id, entity_types=types))
    supersede(observation, [entry.provenance])  # For its time alone.
    del observation.supersedes[:]
    draft = Draft(observation, cited_reason=checked_text(reason or "", "reason"))
    return (yield from write(session, [draft], dry_run=dry_run))


def list_reverts(
    session: Session, *, page_size: int = 0, page_token: str = ""
) -> Operation[Page[Revert]]:
    """Every revert, in force or undone, the newest first."""
    request = service.ListRevertsRequest(
        space=session.space, page_size=checked_page_size(page_size)
    )
    return pages(
        session, _LIST, request, lambda page: map(Revert.from_message, page.reverts), page_token
    )
