"""Finds every bad row before the first is stored. The server has the last word on each."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter

from neotoma._importers.batches import batches, overlapped
from neotoma._importers.plan import Plan
from neotoma._importers.staging import Staged, Staging
from neotoma.client import Client
from neotoma.drafts import Draft
from neotoma.errors import Fault, NeotomaError
from neotoma.operations import bulk
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.value_pb2 import Value

_MAX_FAULTS_SHOWN = 20
_FAULT_PATH = re.compile(r"observations\[(\d+)\]\.?(.*)", re.DOTALL)

_Batch = list[tuple[str, Observation]]


class Checker:
    def __init__(self, client: Client, plan: Plan) -> None:
        self._client = client
        self._plan = plan
        self._faults: list[Fault] = []
        self._fault_count = 0

    def stage(self, staging: Staging) -> Iterator[int]:
        """Stages the plan's observations, and yields how many are done."""
        done = 0
        for batch, call in overlapped(self._check, batches(self._readable(), itemgetter(1))):
            places, observations = zip(*batch, strict=True)
            try:
                staging.add(zip(places, call.result(), observations, strict=True))
            except NeotomaError as error:
                self._record_refusal(places, error, first=len(self._patches_for(batch)))
            done += len(batch)
            yield done
        self._raise_faults()

    def check_required_fields(self, staging: Staging) -> None:
        """Only the entity can show whether it has what a row leaves out, so this takes dry runs."""
        for entity_type in staging.distinct("entity_type"):
            fields = self._client.field_settings(entity_type)
            if not (required := [name for name in fields if fields[name].get("required")]):
                continue
            doubtful = _lacking(required, staging.by_entity(entity_type))
            for batch in batches(doubtful, attrgetter("observation")):
                try:
                    self._client.write([Draft(each.observation) for each in batch], dry_run=True)
                except NeotomaError as error:
                    self._record_refusal([each.place for each in batch], error)
        self._raise_faults()

    def _readable(self) -> Iterator[tuple[str, Observation]]:
        for place, outcome in self._plan.items:
            if isinstance(outcome, list):
                self._record(outcome, len(outcome))
            else:
                yield place, outcome

    def _check(self, batch: _Batch) -> list[str]:
        patches = self._patches_for(batch)
        checking = bulk.check(self._client.session, [*patches, *map(itemgetter(1), batch)])
        return self._client._run(checking)[len(patches) :]

    def _patches_for(self, batch: _Batch) -> list[Observation]:
        patches = [patch.observation for patch in self._plan.patches]
        types = {observation.entity_type for _, observation in batch} if patches else ()
        return [patch for patch in patches if patch.entity_type in types]

    def _record_refusal(self, places: Sequence[str], error: NeotomaError, first: int = 0) -> None:
        """`first` is the index in the request of the first place. Raises what is no row's fault."""
        faults = []
        for fault in error.faults:
            if not (found := _FAULT_PATH.fullmatch(fault.field)) or int(found[1]) < first:
                raise error
            within = Fault(found[2], fault.description, fault.reason)
            faults.append(self._plan.locate(places[int(found[1]) - first], within))
        if not faults and error.reason == "LIMIT_EXCEEDED" and len(places) == 1:
            faults = [Fault(places[0], error.message, error.reason)]
        if not faults:
            raise error
        self._record(faults, max(error.fault_count, len(faults)))

    def _record(self, faults: list[Fault], count: int) -> None:
        self._faults = sorted([*self._faults, *faults], key=_first_number)[:_MAX_FAULTS_SHOWN]
        self._fault_count += count

    def _raise_faults(self) -> None:
        if faults := self._faults:
            problems = f"{self._fault_count:,} problem{'s' * (self._fault_count > 1)}"
            message = f"{self._plan.name} has {problems}, so nothing was stored."
            reason = faults[0].reason
            raise NeotomaError("INVALID_ARGUMENT", reason, message, faults, self._fault_count)


def _lacking(required: Sequence[str], by_entity: Iterable[Staged]) -> Iterator[Staged]:
    """The facts that lack a required field, even with what the rows before them will have set."""
    for _, of_entity in groupby(by_entity, attrgetter("entity_id")):
        known: dict[str, Value] = {}
        for staged in of_entity:
            if not staged.observation.HasField("facts"):
                continue
            values = staged.observation.facts.fields
            known |= {name: values[name] for name in required if name in values}
            if len(known) < len(required) or any(v.HasField("null") for v in known.values()):
                for name in known.keys() - values.keys():
                    values[name].CopyFrom(known[name])
                staged.observation.source.ClearField("source_id")  # It is not stored yet.
                yield staged


def _first_number(fault: Fault) -> int:
    found = re.search(r"\d{1,18}", fault.field)
    return int(found[0]) if found else 0
