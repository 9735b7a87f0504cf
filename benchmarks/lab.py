"""What a suite is given: servers to measure, and the way to take turns between them."""

import tempfile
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
        """Measure both in each round, after one round of warming up.

        They take turns to go first, so that a machine that drifts or a neighbour's leftover
        work favours neither.
        """
        subjects: list[float] = []
        baselines: list[float] = []
        turns = [(subject, subjects), (baseline, baselines)]
        for _ in range(1 + self.rounds):
            for measure, figures in turns:
                figures.append(measure())
            turns.reverse()
        return subjects[1:], baselines[1:]


def wait_for_index(server: Server) -> None:
    """After a bulk load, so that what is measured next does not share the server with it."""
    while not server.client().search("anything", wait_seconds=60).is_current:
        pass
