"""Why a field has its value."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import history_service_pb2 as pb
from neotoma.v1.write_service_pb2 import RULE_LATEST, Rule
from neotoma_server.core.claims import Register, Stamp, Strategy, deciding_rule
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.fields import FieldState, MapField, SetField
from neotoma_server.core.names import check_name
from neotoma_server.core.records import CLAIM_KINDS, Record, facts_of
from neotoma_server.core.reducer import stamp_of
from neotoma_server.core.values import timestamp
from neotoma_server.read.paging import PageTokens, fill, page_size_of
from neotoma_server.read.past import Moment, Past, moment_of
from neotoma_server.read.view import View
from neotoma_server.store import log
from neotoma_server.store.tables import observations

# Claims on one field may be far apart in a long history.
_MAX_RECORDS_PER_PAGE = 5000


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
    retracted = past.retracted(members)

    history = log.records(
        view.connection,
        view.space,
        observations.c.entity_id.in_(members),
        observations.c.kind.in_(CLAIM_KINDS),
        up_to=min(before - 1, moment.position),
        newest_first=True,
    )
    scanned: list[int] = []

    def claims() -> Iterator[tuple[tuple[Moment, int], pb.ExplainedClaim]]:
        for record in islice(history, _MAX_RECORDS_PER_PAGE):
            scanned.append(record.position)
            facts = facts_of(record.observation)
            if (name in facts.fields or name in facts.removals) and past.counts(record):
                is_retracted = (record.entity_id, record.observation_id) in retracted
                yield (moment, record.position), verdicts.explain(record, name, is_retracted)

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

    def explain(self, record: Record, name: str, is_retracted: bool) -> pb.ExplainedClaim:
        facts = facts_of(record.observation)
        claim = pb.ExplainedClaim(
            value=facts.fields.get(name),
            removals=facts.removals.get(name),
            provenance=record.provenance(),
            entity_id=record.entity_id,
            reason=facts.reason,
            recorded_at=timestamp(record.write.recorded_at_us),
        )
        if is_retracted:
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
