"""Following lineage should cost the same whatever else the space holds."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

from benchmarks.lab import ENGINES, Lab, wait_for_index
from benchmarks.results import Row, Table, Target
from neotoma import Client, facts
from tests.harness.server import Server

BATCH = 1000
DEPENDENTS = 100
CALLS = 10


class Space:
    """Pairs of a basis and its dependent, and one outdated price on which some quotes rest."""

    def __init__(self, server: Server, size: int) -> None:
        client = self._client = server.client()
        for first in range(0, size // 2, BATCH):
            _add_pairs(client, range(first, first + BATCH))
        self._price_id = client.store("part", {"price": 10}, key="bolt").observation_id
        quotes = (
            facts("quote", {"total": n}, key=str(n), based_on=[self._price_id])
            for n in range(DEPENDENTS)
        )
        self._quote_ids = [result.entity_id for result in client.write(quotes).results]
        client.store("part", {"price": 12}, key="bolt")
        wait_for_index(server)

    def impact(self) -> None:
        assert len(list(self._client.impact(self._price_id))) == DEPENDENTS

    def stale_of_a_type(self) -> None:
        assert len(list(self._client.stale(types=["quote"]))) == DEPENDENTS

    def stale_of_ten_entities(self) -> None:
        assert len(list(self._client.stale(entity_ids=self._quote_ids[:10]))) == 10

    def why(self) -> None:
        assert self._client.why(self._quote_ids[0], "total").claims[0].bases

    def p50_ms(self, read: "Callable[[Space], None]") -> float:
        seconds = []
        for _ in range(CALLS):
            started = time.perf_counter()
            read(self)
            seconds.append(time.perf_counter() - started)
        return 1000 * median(seconds)


def _add_pairs(client: Client, numbers: range) -> None:
    bases = client.write(facts("reading", {"n": n}, key=str(n)) for n in numbers).results
    client.write(
        facts("finding", {"n": n}, key=str(n), based_on=[basis.observation_id])
        for n, basis in zip(numbers, bases, strict=True)
    )


def run(lab: Lab) -> Iterator[Table]:
    large, small = lab.size(200_000, quick=10_000), 2 * BATCH
    yield Table(
        f"Reading the lineage of {DEPENDENTS} dependents, p50",
        [row for engine in ENGINES for row in _rows(lab, engine, large, small)],
        subject_name=f"{large:,} observations",
        baseline_name=f"{small:,} observations",
    )


def _rows(lab: Lab, engine: str, large: int, small: int) -> Iterator[Row]:
    with lab.server(engine) as one, lab.server(engine) as other:
        spaces = Space(one, large), Space(other, small)
        for read in (Space.impact, Space.stale_of_a_type, Space.stale_of_ten_entities, Space.why):
            figures = lab.alternate(*(partial(space.p50_ms, read) for space in spaces))
            work = f"{engine}, {read.__name__.replace('_', ' ')}"
            yield Row(work, "ms", *figures, Target("at most", 1.5))
