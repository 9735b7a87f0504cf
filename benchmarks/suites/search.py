"""A search of a large space should cost a small multiple of a get, whatever its words."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, product
from statistics import quantiles

import grpc
from google.protobuf.message import Message

from benchmarks.lab import ENGINES, Lab, wait_for_index
from benchmarks.load import Endpoint
from benchmarks.results import Row, Table, Target
from benchmarks.workload import ENTITY_TYPE, PLANS, SCHEMA, Workload
from neotoma.v1 import entity_service_pb2 as entities
from neotoma.v1.search_service_pb2 import SearchRequest
from neotoma.v1.search_service_pb2_grpc import SearchServiceStub
from neotoma.v1.value_pb2 import Value
from neotoma.v1.write_service_pb2_grpc import WriteServiceStub
from tests.harness.server import Server
from tests.harness.wire import Signer, open_channel

BATCH_SIZE = 500
HITS = 10
WORDS_PER_NOTE = 20
SYLLABLES = ["".join(pair) for pair in product("bdfgklmnprtvz", "aou")]
VOCABULARY = ["".join(word) for word in product(SYLLABLES, repeat=3)][:30_000]
# Zipf's law: the commonest word is in most notes, and most words are in very few.
FREQUENCIES = list(accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))


class Library:
    """The usual accounts, each with a note."""

    def __init__(self, server: Server, channel: grpc.Channel, size: int) -> None:
        self._address, self._signer = server.address, Signer(server)
        self._random, workload = random.Random(0), Workload()
        self._ids: list[str] = []
        self._emails: list[str] = []
        metadata = self._signer.metadata
        write = partial(WriteServiceStub(channel).Write, metadata=metadata)
        write(self._signer.request([SCHEMA]))
        for _ in range(size // BATCH_SIZE):
            records = workload.creations(BATCH_SIZE)
            for record in records:
                record.fields["note"] = self._words(WORDS_PER_NOTE)
                self._emails.append(str(record.fields["email"]))
            reply = write(self._signer.request(record.as_observation() for record in records))
            self._ids += [result.entity_id for result in reply.results]
        wait_for_index(server)
        # The timed calls decode no reply, and a wrong answer could be a fast one.
        for _, make in SEARCHES:
            assert (
                len(SearchServiceStub(channel).Search(make(self), metadata=metadata).hits) == HITS
            )

    def p95_ms(self, method: str, make: Callable[["Library"], Message], count: int) -> float:
        endpoint = Endpoint(self._address, f"/neotoma.v1.{method}", self._signer.metadata)
        latencies = endpoint.latencies_ms([make(self).SerializeToString() for _ in range(count)])
        return quantiles(latencies, n=20)[-1]

    def get(self) -> entities.GetEntityRequest:
        return entities.GetEntityRequest(entity_id=self._random.choice(self._ids))

    def question(self) -> SearchRequest:
        return SearchRequest(text=f"What is the {self._words(5)} of it?")

    def email(self) -> SearchRequest:
        """Two of its three words are in every entity."""
        return SearchRequest(text=self._random.choice(self._emails))

    def filtered(self) -> SearchRequest:
        request, plan = self.question(), Value(text=self._random.choice(PLANS))
        request.entity_types.append(ENTITY_TYPE)
        request.filters.add(field="plan", operator=entities.OPERATOR_EQUAL, values=[plan])
        return request

    def _words(self, count: int) -> str:
        return " ".join(self._random.choices(VOCABULARY, cum_weights=FREQUENCIES, k=count))


SEARCHES: list[tuple[str, Callable[[Library], SearchRequest]]] = [
    ("a question of five words", Library.question),
    ("an email address", Library.email),
    ("a question, with a filter that a third pass", Library.filtered),
]


def run(lab: Lab) -> Iterator[Table]:
    size = lab.size(100_000, quick=10_000)
    yield Table(
        f"One keyword search of {size:,} entities, p95",
        [row for engine in ENGINES for row in _rows(lab, engine, size)],
        subject_name="Search",
        baseline_name="Get",
    )


def _rows(lab: Lab, engine: str, size: int) -> Iterator[Row]:
    count = lab.size(200, quick=40)
    with lab.server(engine) as server, open_channel(server) as channel:
        library = Library(server, channel, size)
        for work, make in SEARCHES:
            figures = lab.alternate(
                partial(library.p95_ms, "SearchService/Search", make, count),
                partial(library.p95_ms, "EntityService/GetEntity", Library.get, count),
            )
            yield Row(f"{engine}, {work}", "ms", *figures, Target("at most", 20))
