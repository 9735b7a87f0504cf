"""Lists reverts, and says what a new one would do.

A plan is a read. It adds the revert to a copy of the catalog, and replays under that just as the
write will, so it holds no lock and shows the states that will result.
"""

from collections.abc import Iterable, Iterator
from itertools import filterfalse, groupby

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import revert_service_pb2 as pb
from neotoma.v1.access_pb2 import ACTION_READ, ACTION_REVERT
from neotoma.v1.observation_pb2 import (
    OBSERVATION_KIND_ERASE,
    OBSERVATION_KIND_REVERT,
    OBSERVATION_KIND_UNREVERT,
    Observation,
    Unrevert,
)
from neotoma.v1.snapshot_pb2 import Snapshot
from neotoma.v1.write_pb2 import Writer
from neotoma_server.access.settings import Settings
from neotoma_server.core import limits
from neotoma_server.core.errors import Refusal
from neotoma_server.core.kinds import MERGE_KINDS, name_of, types_of
from neotoma_server.core.names import observation_not_found
from neotoma_server.core.records import Record, WriteContext, facts_of
from neotoma_server.core.reverts import Revert, is_revertible
from neotoma_server.core.values import timestamp
from neotoma_server.core.well_formed import observation_faults
from neotoma_server.read.entities import FIRST_PIECE, Renderer, describe
from neotoma_server.read.history import entry_of
from neotoma_server.read.past import Past
from neotoma_server.read.selectors import selector_of
from neotoma_server.read.view import PageTokens, View, fill, page_size_of
from neotoma_server.store import lineage, log, reverts
from neotoma_server.store.bounded import chunks
from neotoma_server.store.entities import StoredEntity
from neotoma_server.store.history import Moment

_MOST_LISTED = 100
_SNAPSHOT_BYTES = 64 * limits.KIB
_ENTITIES_PER_QUERY = 500


def list_reverts(view: View, request: pb.ListRevertsRequest) -> pb.ListRevertsResponse:
    tokens = PageTokens(int, view, request)
    before, known = tokens.place() or log.END_OF_ANY_LOG, view.catalog.reverts
    records = (revert.record for revert in reversed(list(known.by_id.values())))
    shown = [record for record in records if record.position < before and view.may_see(record)]
    source_names: dict[bytes, str] = {}
    if view.caller.readable_types() is None and any(
        record.observation.revert.selector.source_hash for record in shown
    ):
        source_names = reverts.source_names(view.connection, view.space)

    def listed(record: Record) -> pb.ListedRevert:
        selector = record.observation.revert.selector
        undoing = known.undoing(known.by_id[record.observation_id])
        writer = None
        if selector.writer_key:
            writer = reverts.writer_with_key(view.connection, view.space, selector.writer_key)
        return pb.ListedRevert(
            entry=entry_of(view, record),
            undone_by=undoing.provenance() if undoing else None,
            writer_name=writer.name if writer else selector.writer_name,
            source_name=source_names.get(selector.source_hash, ""),
        )

    response = pb.ListRevertsResponse()
    items = ((record.position, listed(record)) for record in shown)
    response.next_page_token = fill(
        response.reverts, items, tokens, page_size_of(request.page_size)
    )
    return response


def plan_revert(
    settings: Settings, view: View, request: pb.PlanRevertRequest
) -> Iterator[pb.PlanRevertResponse]:
    planning = _Planning(view, _asked_for(settings, view, request))
    planning.survey(is_ongoing=request.ongoing)
    planning.find_dependents(cascade=request.cascade)
    if request.undo_own_reverts:
        planning.undo_own_reverts()
    yield from planning.responses(settings)


def _asked_for(settings: Settings, view: View, request: pb.PlanRevertRequest) -> Observation:
    observation = Observation(expected_version=view.head.position)
    revert = observation.revert
    revert.entity_types.extend(sorted(set(request.entity_types)))
    revert.observation_ids.extend(sorted(set(request.observation_ids)))
    revert.write_ids.extend(sorted(set(request.write_ids)))
    revert.SetInParent()
    if selector := selector_of(settings, view, request):
        revert.selector.CopyFrom(selector)
    _check(observation)
    return observation


def _check(observation: Observation) -> None:
    if faults := list(observation_faults(observation, 0)):
        raise Refusal.of(faults)


class _Planning:
    def __init__(self, view: View, observation: Observation) -> None:
        self._view = view
        self._in_space = view.connection, view.space
        self._plan = pb.RevertPlan(observations=[observation])
        self._revert = self._plan.observations[0].revert
        self._now_us = view.instance.clock.now_us()
        # What it names that counts now, by observation ID, and where the first merges are.
        self._covered: set[str] = set()
        self._merged_at: dict[str, int] = {}
        self._types: set[str] = set()
        # By position.
        self._dependents: set[int] = set()

    def survey(self, is_ongoing: bool) -> None:
        """Goes through what the request names, and then closes its window and confines it."""
        view, revert, statement = self._view, Revert(self._records()[0]), self._revert
        if revert.selects:
            self._require_grants()
        unmet = {*revert.observation_ids, *statement.write_ids}
        latest_us = self._now_us
        for record in reverts.named_by(*self._in_space, revert, view.head.position):
            if not (revert.may_reach(record) and (revert.selects or view.may_see(record))):
                continue
            unmet -= {record.observation_id, record.write.write_id.hex()}
            latest_us = max(latest_us, record.write.accepted_at_us)
            if not is_revertible(record):
                self._note_beyond_reach(record, revert)
            elif not view.catalog.reverts.covering(record):
                self._note_covered(record)
        if unmet:
            raise observation_not_found(min(unmet))
        if not (self._covered or (revert.selects and is_ongoing) or self._plan.own_reverts):
            message = "Nothing that still counts matches. `neotoma changes` shows what was written."
            raise Refusal(reasons.ERROR_REASON_NOTHING_TO_REVERT, message)
        if revert.is_ongoing and not is_ongoing:
            # A peer's clock may be ahead, and "up to now" must take all that is here.
            statement.selector.until.CopyFrom(timestamp(latest_us + 1))
        if not revert.selects:
            # Then a key or a peer that is limited to these types can have it.
            statement.entity_types[:] = sorted(self._types)
            self._require_grants()

    def find_dependents(self, cascade: bool) -> None:
        view, statement = self._view, self._revert
        readable = view.caller.readable_types()
        most = limits.MAX_REVERTED_OBSERVATIONS
        found = lineage.dependents(
            *self._in_space, self._covered, readable_types=readable, most=most
        )
        records = log.records_at(*self._in_space, [each.position for each in found])
        for record in filterfalse(view.catalog.reverts.covering, records):
            self._dependents.add(record.position)
            if cascade:
                self._note_covered(record)
                statement.observation_ids.append(record.observation_id)
        if cascade and self._dependents:
            if statement.entity_types:
                statement.entity_types[:] = sorted({*statement.entity_types, *self._types})
            self._require_grants()
            _check(self._plan.observations[0])

    def undo_own_reverts(self) -> None:
        for entry in self._plan.own_reverts:
            undone = entry.provenance
            unrevert = self._plan.observations.add(
                unrevert=Unrevert(
                    revert_id=undone.observation_id,
                    entity_types=entry.observation.revert.entity_types,
                )
            )
            time_us = max(self._now_us, undone.observed_at.ToMicroseconds() + 1)
            unrevert.observed_at.CopyFrom(timestamp(time_us))
        self._require_grants()

    def responses(self, settings: Settings) -> Iterator[pb.PlanRevertResponse]:
        view, plan, position = self._view, self._plan, self._view.head.position
        after = Past(view, Moment(position))
        after.catalog = view.catalog.patched(self._records())
        before_reverts, after_reverts = view.catalog.reverts, after.catalog.reverts
        flipped = reverts.flipped(*self._in_space, before_reverts, after_reverts, position)
        reach = reverts.reach_of(*self._in_space, flipped, after_reverts, position)
        entity_ids = list(filter(view.may_read, reach.entity_ids))
        members = (member for group in reach.groups.values() for member in group)
        resting = sorted(self._resting({*entity_ids, *filter(view.may_read, members)}))
        plan.observation_count, plan.entity_count = len(self._covered), len(entity_ids)
        plan.dependent_count = len(resting)
        plan.schema_types.extend(after.catalog.types_changed_since(view.catalog))
        if view.caller.is_admin:
            plan.unreached_peers.extend(self._unreached_peers(settings))
        yield pb.PlanRevertResponse(plan=plan)
        detailed = entity_ids[: limits.MAX_PLANNED_DETAILS]
        for chunk in chunks(detailed, limits.MAX_PAGE_BYTES // (2 * _SNAPSHOT_BYTES)):
            yield pb.PlanRevertResponse(entities=_before_and_after(after, reach, chunk))
        for chunk in chunks(entity_ids[len(detailed) :]):
            summaries = (pb.RevertedEntity(entity_id=each, is_summary=True) for each in chunk)
            yield pb.PlanRevertResponse(entities=summaries)
        if reliances := dict(resting[: limits.MAX_PLANNED_DETAILS]):
            records = log.records_at(*self._in_space, list(reliances))
            yield pb.PlanRevertResponse(
                dependents=(
                    pb.RestingObservation(
                        provenance=record.provenance(),
                        entity_id=record.entity_id,
                        reliance=reliances[record.position],
                        is_covered=record.observation_id in self._covered,
                    )
                    for record in records
                )
            )

    def _records(self) -> list[Record]:
        """The plan's observations, as if they had been written."""
        write = WriteContext(bytes(32), self._now_us, self._now_us, Writer())
        first = self._view.head.position + 1
        return [
            Record(first + index, f"{index:040x}", "", observation, write, index)
            for index, observation in enumerate(self._plan.observations)
        ]

    def _require_grants(self) -> None:
        for observation in self._plan.observations:
            for entity_type in types_of(observation):
                self._view.caller.require(ACTION_REVERT, entity_type)
                self._view.caller.require(ACTION_READ, entity_type)

    def _note_covered(self, record: Record) -> None:
        plan, writer = self._plan, record.write.writer.name
        self._covered.add(record.observation_id)
        if len(self._covered) > limits.MAX_REVERTED_OBSERVATIONS:
            most = limits.MAX_REVERTED_OBSERVATIONS
            message = f"A revert may cover at most {most:,} observations. Split its window."
            raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
        self._types.add(record.observation.entity_type)
        plan.kind_counts[name_of(record.kind)] += 1
        if writer in plan.writer_counts or len(plan.writer_counts) < _MOST_LISTED:
            plan.writer_counts[writer] += 1
        if record.kind in MERGE_KINDS and record.target:
            for end in (record.entity_id, record.target):
                self._merged_at[end] = min(
                    record.position, self._merged_at.get(end, record.position)
                )

    def _note_beyond_reach(self, record: Record, revert: Revert) -> None:
        view, plan = self._view, self._plan
        if record.observation_id in revert.observation_ids:
            message = (
                f"{record.observation_id} cannot be reverted. An erasure and a built-in schema are "
                "for good, and `neotoma unrevert` undoes a revert."
            )
            raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)
        plan.erasure_count += record.kind == OBSERVATION_KIND_ERASE
        entries = {
            OBSERVATION_KIND_ERASE: plan.erasures,
            OBSERVATION_KIND_REVERT: plan.own_reverts,
            OBSERVATION_KIND_UNREVERT: plan.own_unreverts,
        }.get(record.kind)
        own = view.catalog.reverts.by_id.get(record.observation_id)
        if (
            entries is None
            or len(entries) == _MOST_LISTED
            or (own and view.catalog.reverts.undoing(own))
        ):
            return
        entries.append(entry_of(view, record))
        # Its lists could outgrow the reply. ListReverts has them.
        del entries[-1].observation.revert.observation_ids[:]
        del entries[-1].observation.revert.write_ids[:]

    def _resting(self, entity_ids: Iterable[str]) -> Iterator[tuple[int, pb.Reliance.ValueType]]:
        """By position."""
        view = self._view
        yield from ((position, pb.RELIANCE_BASED_ON) for position in self._dependents)
        for chunk in chunks(sorted(entity_ids), _ENTITIES_PER_QUERY):
            records = log.entity_records(*self._in_space, chunk, view.head.position)
            counted = (record for record in records if not view.catalog.reverts.covering(record))
            for _, of_entity in groupby(counted, lambda record: record.entity_id):
                yield from self._resting_on_one(of_entity)

    def _resting_on_one(
        self, records: Iterable[Record]
    ) -> Iterator[tuple[int, pb.Reliance.ValueType]]:
        is_new = None
        for record in records:
            is_covered = record.observation_id in self._covered
            is_new = is_covered if is_new is None else is_new
            if is_covered or record.position in self._dependents:
                continue
            if not (is_revertible(record) and self._view.may_see(record)):
                continue
            observation = record.observation
            answered = (*observation.supersedes, facts_of(observation).restates, record.target)
            if record.position > self._merged_at.get(record.entity_id, record.position):
                yield record.position, pb.RELIANCE_DURING_MERGE
            elif not self._covered.isdisjoint(answered):
                yield record.position, pb.RELIANCE_ANSWERS
            elif is_new:
                yield record.position, pb.RELIANCE_ON_NEW_ENTITY

    def _unreached_peers(self, settings: Settings) -> list[str]:
        confined_to = types_of(self._plan.observations[0])
        return sorted(
            name
            for (space, name), grant in settings.peers.items()
            if space == self._view.space and any(map(grant.outgoing.allows_type, self._types))
            if not grant.outgoing.is_open
            or grant.outgoing.lack(confined_to, OBSERVATION_KIND_REVERT, "")
        )


def _before_and_after(
    after: Past, reach: reverts.Reach, entity_ids: list[str]
) -> Iterator[pb.RevertedEntity]:
    before = Past(after.view, after.moment)
    present = before.survivors(entity_ids)
    survivor_ids = {reach.regrouped.get(entity_id, entity_id) for entity_id in entity_ids}
    alone = [survivor_id for survivor_id in survivor_ids if not reach.groups[survivor_id]]
    replays = dict(after.history.replay_each(alone, after.schema_of))
    for survivor_id in survivor_ids - replays.keys():
        members = [survivor_id, *reach.groups[survivor_id]]
        replays[survivor_id] = after.history.replay(members, after.schema_of(survivor_id))
    for entity_id in entity_ids:
        survivor_id = reach.regrouped.get(entity_id, entity_id)
        # The version is the revert's own position, if nothing comes first.
        result = StoredEntity(
            survivor_id, after.moment.position + 1, state=replays[survivor_id].state
        )
        yield pb.RevertedEntity(
            entity_id=entity_id,
            before=_snapshot(before, entity_id, present.get(entity_id)),
            after=_snapshot(after, entity_id, result),
        )


def _snapshot(past: Past, entity_id: str, stored: StoredEntity | None) -> Snapshot | None:
    if stored is None or not stored.state.exists:
        return None
    snapshot = Snapshot()
    if stored.entity_id == entity_id:
        Renderer(past, ()).render(snapshot, stored, FIRST_PIECE, _SNAPSHOT_BYTES)
    else:
        describe(snapshot, stored)
    return snapshot
