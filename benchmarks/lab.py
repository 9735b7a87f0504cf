"""What a suite is given: servers to measure, and the way to take turns between them."""

import tempfile
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.harness.postgres import Postgres
from tests.harness.server import Server

ENGINES = ("Postgres", "SQLite")


@dataclass(frozen=True)
class Lab:
    postgres: Postgres
    folder: Path
    quick: bool

    @property
    def rounds(self) -> int:
        return self.size(7, quick=3)

    def size(self, full: int, *, quick: int) -> int:
        return quick if self.quick else full

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def server(self, engine: str, programs: Path | None = None) -> Server:
        """A server on an empty database, not yet started."""
        url = self.postgres.create_database() if engine == "Postgres" else None
        return Server(self.new_folder(), url, programs=programs)

    def alternate(
        self, subject: Callable[[], float], baseline: Callable[[], float]
    ) -> tuple[list[float], list[float]]:
        subjects, baselines = self.take_turns(subject, baseline)
        return subjects, baselines

    def take_turns(self, *measures: Callable[[], float]) -> list[list[float]]:
        """Measure each side in each round, after one round of warming up.

        They take turns to go first, so that a machine that drifts or a neighbour's leftover
        work favours none.
        """
        figures: list[list[float]] = [[] for _ in measures]
        turns = deque(zip(measures, figures, strict=True))
        for _ in range(1 + self.rounds):
            for measure, of_side in turns:
                of_side.append(measure())
            turns.rotate()
        return [of_side[1:] for of_side in figures]


def wait_for_index(server: Server, space: str = "default") -> None:
    """After a bulk load, so that what is measured next does not share the server with it."""
    with server.client() as client:
        client.session.space = space
        while not client.search("anything", wait_seconds=60).is_current:
            pass
