"""A read should cost the same in a large space as in a small one, and the past not much more."""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import grpc
from google.protobuf.message import Message

from benchmarks.lab import ENGINES, Lab, wait_for_index
from benchmarks.load import Endpoint
from benchmarks.results import Row, Table, Target
from benchmarks.suites.history import Histories
from benchmarks.workload import ENTITY_TYPE, SCHEMA, Workload
from neotoma.v1 import entity_service_pb2 as pb
from neotoma.v1.entity_service_pb2_grpc import EntityServiceStub
from neotoma.v1.graph_service_pb2 import ListLinksRequest
from neotoma.v1.graph_service_pb2_grpc import GraphServiceStub
from neotoma.v1.observation_pb2 import Link, Observation
from neotoma.v1.schema_pb2 import FieldDefinition, IdentityRule, SchemaPatch
from neotoma.v1.snapshot_pb2 import AsOf
from neotoma.v1.value_pb2 import Value
from neotoma.v1.write_service_pb2_grpc import WriteServiceStub
from tests.harness.server import Server
from tests.harness.wire import Signer, open_channel

BATCH_SIZE = 500
# Every filter and page gives this many entities, whatever the size of the space.
MATCHES = 10
INDEXES = Observation(
    entity_type=ENTITY_TYPE,
    schema=SchemaPatch(
        fields={"region": FieldDefinition(indexed=True)},
        identity_rules=[IdentityRule(fields=["email"])],
    ),
)


class Population:
    """Accounts, each with its own email, in a region of ten, and linked to two others."""

    def __init__(self, server: Server, channel: grpc.Channel, size: int) -> None:
        self._address, self._signer, self._size = server.address, Signer(server), size
        self._random, self._workload = random.Random(0), Workload()
        self._writes, self._entities = WriteServiceStub(channel), EntityServiceStub(channel)
        self._graph = GraphServiceStub(channel)
        self._write([SCHEMA, INDEXES])
        self._ids: list[str] = []
        for first in range(0, size, BATCH_SIZE):
            accounts = [self._account(number) for number in range(first, first + BATCH_SIZE)]
            links = [
                Observation(
                    entity_type=ENTITY_TYPE,
                    entity_of=index,
                    link=Link(kind="referred", to_entity_of=(index + 1) % BATCH_SIZE),
                )
                for index in range(BATCH_SIZE)
            ]
            self._ids += self._write(accounts + links)[:BATCH_SIZE]
        self._last_pages = {field: self._last_page(field) for field in ("", "region")}
        self._check_answers()
        wait_for_index(server)

    def p50_ms(self, method: str, make: Callable[["Population"], Message], count: int) -> float:
        endpoint = Endpoint(self._address, f"/neotoma.v1.{method}", self._signer.metadata)
        return endpoint.p50_ms([make(self).SerializeToString() for _ in range(count)])

    def get(self) -> pb.GetEntityRequest:
        return pb.GetEntityRequest(entity_id=self._random.choice(self._ids))

    def lookup(self) -> pb.LookUpEntitiesRequest:
        email = _email(self._random.randrange(self._size))
        return pb.LookUpEntitiesRequest(entity_type=ENTITY_TYPE, identifier=email)

    def equality(self) -> pb.ListEntitiesRequest:
        return _filtered((pb.OPERATOR_EQUAL, self._some_region()))

    def between(self) -> pb.ListEntitiesRequest:
        region = self._some_region()
        return _filtered((pb.OPERATOR_GREATER_OR_EQUAL, region), (pb.OPERATOR_LESS, region + 1))

    def neighbours(self) -> ListLinksRequest:
        return ListLinksRequest(entity_id=self._random.choice(self._ids))

    def last_page(self) -> pb.ListEntitiesRequest:
        return self._last_pages[""]

    def last_sorted_page(self) -> pb.ListEntitiesRequest:
        return self._last_pages["region"]

    def _some_region(self) -> int:
        return self._random.randrange(self._size // MATCHES)

    def _account(self, number: int) -> Observation:
        record = self._workload.record(str(number))
        record.fields.update(email=_email(number), region=number % (self._size // MATCHES))
        return record.as_observation()

    def _write(self, observations: Sequence[Observation]) -> list[str]:
        request = self._signer.request(observations)
        reply = self._writes.Write(request, metadata=self._signer.metadata)
        return [result.entity_id for result in reply.results]

    def _last_page(self, sort_field: str) -> pb.ListEntitiesRequest:
        request = _filtered()
        request.sort_field = sort_field
        remaining = self._size
        while remaining > MATCHES:
            request.page_size = min(1000, remaining - MATCHES)
            page = self._entities.ListEntities(request, metadata=self._signer.metadata)
            request.page_token = page.next_page_token
            remaining -= len(page.snapshots)
        request.page_size = 100
        return request

    def _check_answers(self) -> None:
        """The timed calls decode no reply, and a wrong answer could be a fast one."""
        metadata = self._signer.metadata
        for request in (self.equality(), self.between(), *self._last_pages.values()):
            assert len(self._entities.ListEntities(request, metadata=metadata).snapshots) == MATCHES
        assert len(self._entities.LookUpEntities(self.lookup(), metadata=metadata).snapshots) == 1
        assert len(self._graph.ListLinks(self.neighbours(), metadata=metadata).edges) == 2


READS: list[tuple[str, str, Callable[[Population], Message]]] = [
    ("get", "EntityService/GetEntity", Population.get),
    ("identifier lookup", "EntityService/LookUpEntities", Population.lookup),
    ("indexed filter, equality", "EntityService/ListEntities", Population.equality),
    ("indexed filter, range", "EntityService/ListEntities", Population.between),
    ("neighbours", "GraphService/ListLinks", Population.neighbours),
    ("last page", "EntityService/ListEntities", Population.last_page),
    ("last page, sorted", "EntityService/ListEntities", Population.last_sorted_page),
]


def run(lab: Lab) -> Iterator[Table]:
    size = lab.size(100_000, quick=10_000)
    yield Table(
        "One read as the space grows, p50",
        [row for engine in ENGINES for row in _growth_rows(lab, engine, size)],
        subject_name=f"{size:,} entities",
        baseline_name=f"{size // 10:,} entities",
    )
    yield Table(
        f"One get of an entity with {size:,} observations, p50",
        [_past_row(lab, engine, size) for engine in ENGINES],
        subject_name="At a random past position",
        baseline_name="Now",
    )


def _growth_rows(lab: Lab, engine: str, size: int) -> Iterator[Row]:
    count = lab.size(100, quick=30)
    with (
        lab.server(engine) as large_server,
        lab.server(engine) as small_server,
        open_channel(large_server) as large_channel,
        open_channel(small_server) as small_channel,
    ):
        large = Population(large_server, large_channel, size)
        small = Population(small_server, small_channel, size // 10)
        for work, method, make in READS:
            figures = lab.alternate(
                partial(large.p50_ms, method, make, count),
                partial(small.p50_ms, method, make, count),
            )
            yield Row(f"{engine}, {work}", "ms", *figures, Target("at most", 1.5))


def _past_row(lab: Lab, engine: str, length: int) -> Row:
    count, positions = lab.size(100, quick=30), random.Random(0)
    with lab.server(engine) as server, open_channel(server) as channel:
        signer = Signer(server)
        entity_id = Histories(channel, signer).build(length).entity_id
        get = Endpoint(server.address, "/neotoma.v1.EntityService/GetEntity", signer.metadata)

        def p50_ms(moment: Callable[[], AsOf]) -> float:
            requests = [
                pb.GetEntityRequest(entity_id=entity_id, as_of=moment()) for _ in range(count)
            ]
            return get.p50_ms([request.SerializeToString() for request in requests])

        figures = lab.alternate(
            partial(p50_ms, lambda: AsOf(known_at_position=positions.randint(2, length))),
            partial(p50_ms, AsOf),
        )
    return Row(f"{engine}, known_at", "ms", *figures, Target("at most", 20))


def _email(number: int) -> str:
    return f"billing{number}@example.com"


def _filtered(*conditions: tuple["pb.Operator.ValueType", int]) -> pb.ListEntitiesRequest:
    filters = [
        pb.Filter(field="region", operator=operator, values=[Value(integer=region)])
        for operator, region in conditions
    ]
    return pb.ListEntitiesRequest(query=pb.Query(entity_type=ENTITY_TYPE, filters=filters))
