"""How things came to be: the log itself, what differs between two moments, and why a value won."""

import re
from collections.abc import Iterable, Iterator
from itertools import filterfalse, islice
from typing import Any

from msgspec.structs import replace

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import history_service_pb2 as pb
from neotoma.v1 import snapshot_pb2
from neotoma.v1.observation_pb2 import ObservationKind
from neotoma.v1.write_service_pb2 import RULE_LATEST, Rule
from neotoma_server.core.claims import Claim, Register, Stamp, Strategy, deciding_rule
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.fields import (
    HEAD,
    FieldState,
    MapField,
    SetField,
    map_key_of,
    shown_parts,
)
from neotoma_server.core.kinds import CLAIM_KINDS, RETRACTION_KINDS
from neotoma_server.core.names import check_name, is_observation_id, observation_not_found
from neotoma_server.core.records import Record, facts_of
from neotoma_server.core.reducer import stamp_of
from neotoma_server.core.replay import retracted_by
from neotoma_server.core.values import timestamp
from neotoma_server.read.bases import Bases
from neotoma_server.read.entities import describe
from neotoma_server.read.past import Past, checked_us, moment_of, position_by
from neotoma_server.read.view import PageTokens, View, fill, page_size_of
from neotoma_server.store import log
from neotoma_server.store.history import Moment

# A field, a part, and whether the part is an element of a set.
_Key = tuple[str, str, bool]
# Claims on one field may be far apart in a long history.
_MAX_RECORDS_PER_PAGE = 5000

# A writer as clients show one that another instance vouches for.
_VOUCHED_NAME = re.compile(r"(?P<name>.+)@(?P<origin>[0-9a-f]{12,})")


def get_observation(view: View, request: pb.GetObservationRequest) -> pb.GetObservationResponse:
    record = readable_record(view, request.observation_id)
    response = pb.GetObservationResponse(entry=entry_of(view, record))
    if record.observation.based_on:
        response.bases.extend(Bases(Past(view, Moment(view.head.position))).of(record))
    mark_retracted(view, [response.entry])
    return response


def readable_record(view: View, observation_id: str) -> Record:
    if is_observation_id(observation_id):
        wanted = _filter(view, observation_id=observation_id)
        for record in log.records(view.connection, view.space, wanted):
            return record
    raise observation_not_found(observation_id)


def readable_history(view: View, entity_id: str) -> Iterator[Record]:
    wanted = _filter(view, concerning=_members(view, entity_id))
    return log.records(view.connection, view.space, wanted)


def _filter(view: View, **parts: Any) -> log.Filter:
    """With those parts, of what the caller may read."""
    types = view.caller.readable_types()
    return log.Filter(entity_types=view.readable_among([]), readable_types=types, **parts)


def _members(view: View, entity_id: str) -> list[str] | None:
    if not entity_id:
        return None
    stored = view.survivor_ever(entity_id)
    return [stored.entity_id, *stored.state.merged_ids]


def list_observations(
    view: View, request: pb.ListObservationsRequest
) -> pb.ListObservationsResponse:
    tokens = PageTokens(int, view, request)
    size, newest_first = page_size_of(request.page_size), request.newest_first
    after, up_to = _recorded_positions(view, request.recorded)
    if (start := request.start_position) < 0:
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, "`start_position` is negative.")
    if start:
        after, up_to = (
            (after, min(up_to, start)) if newest_first else (max(after, start - 1), up_to)
        )
    if (last := tokens.place()) is not None:
        after, up_to = (after, last - 1) if newest_first else (last, up_to)
    records = log.records(
        view.connection,
        view.space,
        _filter_of(view, request),
        after=after,
        up_to=up_to,
        newest_first=newest_first,
        rows_per_query=size + 1,
    )
    entries = ((record.position, entry_of(view, record)) for record in records)
    response = pb.ListObservationsResponse()
    response.next_page_token = fill(response.entries, entries, tokens, size)
    mark_retracted(view, response.entries)
    return response


def _filter_of(view: View, request: pb.ListObservationsRequest) -> log.Filter:
    types, observed = view.readable_among(request.entity_types), request.observed
    if not set(request.kinds) <= set(ObservationKind.values()):
        message = "`kinds` names one that this server does not know."
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)
    for name in ("writer_name", "source_name", "source_id"):
        if text := getattr(request, name):
            check_name(text, name)
    vouched = _VOUCHED_NAME.fullmatch(request.writer_name)
    return log.Filter(
        entity_types=types,
        readable_types=view.caller.readable_types(),
        kinds=set(request.kinds) or None,
        writer_name=vouched["name"] if vouched else request.writer_name or None,
        writer_origin=vouched["origin"] if vouched else None,
        source_name=request.source_name or None,
        source_id=request.source_id or None,
        observed_from_us=checked_us(observed.start) if observed.HasField("start") else None,
        observed_before_us=checked_us(observed.end) if observed.HasField("end") else None,
        concerning=_members(view, request.entity_id),
    )


def _recorded_positions(view: View, recorded: pb.TimeRange) -> tuple[int, int]:
    after, up_to = 0, view.head.position
    if recorded.HasField("start"):
        after = log.position_at(view.connection, view.head, checked_us(recorded.start) - 1)
    if recorded.HasField("end"):
        up_to = position_by(view, checked_us(recorded.end) - 1)
    return after, up_to


def entry_of(view: View, record: Record) -> pb.LogEntry:
    return pb.LogEntry(
        provenance=record.provenance(),
        entity_id=record.entity_id,
        to_entity_id=record.to_entity_id,
        observation=record.observation,
        recorded_at=timestamp(record.write.recorded_at_us),
        reverted_by=view.catalog.reverts.covering(record),
        write_id=record.write.write_id.hex(),
        accepted_at=timestamp(record.write.accepted_at_us),
    )


def mark_retracted(view: View, entries: Iterable[pb.LogEntry]) -> None:
    claims = {e.provenance.observation_id: e for e in entries if e.provenance.kind in CLAIM_KINDS}
    retractions = log.statements_about(view.connection, view.space, claims, RETRACTION_KINDS)
    for entity_id, observation_id in retracted_by(
        filterfalse(view.catalog.reverts.covering, retractions)
    ):
        claims[observation_id].retracted |= claims[observation_id].entity_id == entity_id


def diff_entity(view: View, request: pb.DiffEntityRequest) -> pb.DiffEntityResponse:
    present = view.survivor_ever(request.entity_id)
    tokens = PageTokens(tuple[list[Moment], _Key], view, request)
    moments, start = tokens.place() or (
        [moment_of(view, request.before), moment_of(view, request.after)],
        ("", HEAD, False),
    )
    response = pb.DiffEntityResponse()
    sides = []
    for moment, snapshot in zip(moments, (response.before, response.after), strict=True):
        stored = Past(view, moment).version_of(request.entity_id, present)
        if stored:
            describe(snapshot, stored)
        sides.append(view.with_fields(stored, None).fields if stored else {})
    differences = (((moments, key), found) for key, found in _differences(*sides) if key > start)
    size = page_size_of(request.page_size)
    response.next_page_token = fill(response.differences, differences, tokens, size)
    return response


def _differences(
    before: dict[str, FieldState], after: dict[str, FieldState]
) -> Iterator[tuple[_Key, pb.Difference]]:
    for name in sorted(before.keys() | after.keys()):
        old, new = _shown(name, before.get(name)), _shown(name, after.get(name))
        for key in sorted(old.keys() | new.keys()):
            if key in old and key in new and old[key].value == new[key].value:
                continue
            difference = pb.Difference(field=name, is_element=key[2])
            for claims, side in ((old, difference.before), (new, difference.after)):
                if key in claims:
                    _render(side, claims[key], key)
            yield key, difference


def _shown(name: str, field: FieldState | None) -> dict[_Key, Claim]:
    if field is None:
        return {}
    shown = {}
    for part, value in shown_parts(field):
        if isinstance(field, SetField):
            shown[name, part, True] = Claim(field.parts[part].stamp, value)
        elif isinstance(field, MapField):
            shown[name, part, False] = field.parts[part].winner
    # A set or a map is a value of its own only while it has no parts to show.
    return shown or {(name, HEAD, False): field.winner}


def _render(side: snapshot_pb2.Claim, claim: Claim, key: _Key) -> None:
    side.value.MergeFromString(claim.value)
    side.provenance.MergeFromString(claim.stamp.provenance)
    if key[1] != HEAD and not key[2]:
        side.map_key = map_key_of(key[1])


def explain_field(view: View, request: pb.ExplainFieldRequest) -> pb.ExplainFieldResponse:
    name = request.field
    check_name(name, "A field's name")
    tokens = PageTokens(tuple[Moment, int], view, request)
    moment, before = tokens.place() or (moment_of(view, request.as_of), view.head.position + 1)
    past = Past(view, moment)
    stored = past.survivor(request.entity_id)
    members = [stored.entity_id, *stored.state.merged_ids]
    field = view.with_fields(stored, [name]).fields.get(name)
    verdicts = _Verdicts(field, past.schema_of(stored.entity_id).strategy(name))
    retracted, bases = past.history.retracted(members), Bases(past)

    history = log.records(
        view.connection,
        view.space,
        log.Filter(entity_ids=members, kinds=CLAIM_KINDS),
        up_to=min(before - 1, moment.position),
        newest_first=True,
    )
    scanned: list[int] = []

    def claims() -> Iterator[tuple[tuple[Moment, int], pb.ExplainedClaim]]:
        for record in islice(history, _MAX_RECORDS_PER_PAGE):
            scanned.append(record.position)
            facts = facts_of(record.observation)
            if (name in facts.fields or name in facts.removals) and past.history.knows(record):
                is_retracted = (record.entity_id, record.observation_id) in retracted
                is_reverted = not past.history.counts(record)
                claim = verdicts.explain(record, name, is_retracted, is_reverted)
                claim.bases.extend(bases.of(record))
                yield (moment, record.position), claim

    response = pb.ExplainFieldResponse(entity_id=stored.entity_id, strategy=verdicts.strategy)
    token = fill(response.claims, claims(), tokens, page_size_of(request.page_size))
    if not token and len(scanned) == _MAX_RECORDS_PER_PAGE:
        token = tokens.token((moment, scanned[-1]))
    response.next_page_token = token
    if field is not None:
        response.winner.MergeFromString(field.winner.stamp.provenance)
        response.rule, response.in_conflict = verdicts.rule(), field.in_conflict
    elif not (response.claims or token or request.page_token):
        message = f"Nothing has been claimed for {quoted(name)} on {stored.entity_id}."
        raise Refusal(reasons.ERROR_REASON_FIELD_NOT_FOUND, message)
    return response


class _Verdicts:
    """Where each claim stands, going by the field's state."""

    def __init__(self, field: FieldState | None, strategy: Strategy) -> None:
        self.strategy = strategy
        self._field = field
        winning: list[Stamp] = [field.winner.stamp] if field is not None else []
        registers = [field] if isinstance(field, Register) else []
        if isinstance(field, SetField):
            winning += [element.stamp for element in field.parts.values()]
        elif isinstance(field, MapField):
            registers = [key for key in field.parts.values() if not field.hides(key.winner.stamp)]
        winning += [register.winner.stamp for register in registers]
        self._winning = {stamp.observation_id for stamp in winning}
        self._standing = {
            claim.stamp.observation_id: claim.stamp
            for register in registers
            for claim in register.standing()
        }

    def rule(self) -> Rule.ValueType:
        if not isinstance(self._field, Register):
            return RULE_LATEST
        winner = self._field.winner.stamp
        # Against an ordinary claim just like it, a correction wins for being one.
        rivals = [replace(winner, is_correction=False), *self._standing.values()]
        rivals.append(self._field.claims[-1].stamp)
        return max(deciding_rule(winner, rival, self.strategy) for rival in rivals)

    def explain(
        self, record: Record, name: str, is_retracted: bool, is_reverted: bool
    ) -> pb.ExplainedClaim:
        facts = facts_of(record.observation)
        claim = pb.ExplainedClaim(
            value=facts.fields.get(name),
            removals=facts.removals.get(name),
            provenance=record.provenance(),
            entity_id=record.entity_id,
            reason=facts.reason,
            recorded_at=timestamp(record.write.recorded_at_us),
        )
        if is_reverted:
            claim.status = pb.CLAIM_STATUS_REVERTED
        elif is_retracted:
            claim.status = pb.CLAIM_STATUS_RETRACTED
        elif record.observation_id in self._winning:
            claim.status = pb.CLAIM_STATUS_WINNING
        else:
            is_standing = record.observation_id in self._standing
            claim.status = pb.CLAIM_STATUS_STANDING if is_standing else pb.CLAIM_STATUS_REPLACED
            if isinstance(self._field, Register):
                winner = self._field.winner.stamp
                claim.lost_by = deciding_rule(winner, stamp_of(record), self.strategy)
        return claim
