"""A write should cost the same whatever its entity's history."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

import grpc

from benchmarks.lab import ENGINES, Lab
from benchmarks.results import Row, Table, Target
from benchmarks.workload import SCHEMA, Workload
from neotoma.v1.entity_service_pb2 import GetEntityRequest
from neotoma.v1.entity_service_pb2_grpc import EntityServiceStub
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.write_service_pb2 import WriteResponse
from neotoma.v1.write_service_pb2_grpc import WriteServiceStub
from tests.harness.wire import Signer, open_channel

SHORT = 10
SOURCES = ("billing", "sales", "support")
# Histories start here, with one observation a second.
START_SECONDS = 1_600_000_000
# A short entity is replaced after this many timed writes, so that it stays short.
WRITES_PER_ENTITY = 10


@dataclass(frozen=True)
class Entity:
    key: str
    entity_id: str
    length: int


class Histories:
    def __init__(self, channel: grpc.Channel, signer: Signer) -> None:
        self._writes, self._entities = WriteServiceStub(channel), EntityServiceStub(channel)
        self._signer = signer
        self._workload = Workload()
        self._write([SCHEMA])

    def build(self, length: int) -> Entity:
        """Sources disagree, and every other observation supersedes one from the batch before."""
        key = uuid.uuid4().hex
        batch_size = min(1000, length // 2)
        earlier = WriteResponse()
        for first in range(0, length, batch_size):
            batch = [self._observation(key, first + index) for index in range(batch_size)]
            for index, observation in enumerate(batch):
                observation.observed_at.FromSeconds(START_SECONDS + first + index)
                if earlier.results and index % 2:
                    observation.supersedes.append(earlier.results[index].observation_id)
            earlier, _ = self._write(batch)
        return Entity(key, earlier.results[0].entity_id, length)

    def current(self, entity: Entity, turn: int) -> Observation:
        return self._observation(entity.key, turn)

    def backdated(self, entity: Entity, turn: int) -> Observation:
        observation = self._observation(entity.key, turn)
        offset_seconds = self._workload.random.randrange(entity.length)
        observation.observed_at.FromSeconds(START_SECONDS + offset_seconds)
        return observation

    def superseding(self, entity: Entity, turn: int) -> Observation:
        request = GetEntityRequest(entity_id=entity.entity_id)
        snapshot = self._entities.GetEntity(request, metadata=self._signer.metadata).snapshot
        observation = self._observation(entity.key, turn)
        observation.supersedes.extend(
            {claim.observation_id for field in snapshot.fields.values() for claim in field.standing}
        )
        return observation

    def p50_ms(
        self,
        make: Callable[[Entity, int], Observation],
        next_entity: Callable[[], Entity],
        visits: int,
    ) -> float:
        entities = [next_entity() for _ in range(visits)]
        return 1000 * median(
            self._write([make(entity, turn)])[1]
            for entity in entities
            for turn in range(WRITES_PER_ENTITY)
        )

    def _observation(self, key: str, turn: int) -> Observation:
        observation = self._workload.record(key).as_observation()
        observation.source.name = SOURCES[turn % len(SOURCES)]
        return observation

    def _write(self, observations: Sequence[Observation]) -> tuple[WriteResponse, float]:
        """The reply and the seconds that it took, signing aside."""
        request = self._signer.request(observations)
        started = time.perf_counter()
        reply = self._writes.Write(request, metadata=self._signer.metadata)
        return reply, time.perf_counter() - started


def run(lab: Lab) -> Iterator[Table]:
    length = lab.size(100_000, quick=10_000)
    yield Table(
        "One write after a long history, p50",
        [row for engine in ENGINES for row in _rows(lab, engine, length)],
        subject_name=f"{length:,} observations",
        baseline_name=f"{SHORT} observations",
    )


def _rows(lab: Lab, engine: str, length: int) -> Iterator[Row]:
    visits = lab.size(20, quick=4)
    with lab.server(engine) as server, open_channel(server) as channel:
        histories = Histories(channel, Signer(server))
        long = histories.build(length)
        for make in (histories.current, histories.backdated, histories.superseding):
            figures = lab.alternate(
                partial(histories.p50_ms, make, lambda: long, visits),
                partial(histories.p50_ms, make, lambda: histories.build(SHORT), visits),
            )
            yield Row(f"{engine}, {make.__name__}", "ms", *figures, Target("at most", 1.2))
