"""Recall should cost a bounded multiple of a get, and a prompt's hook little more than a start."""

import json
import random
import subprocess
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from statistics import median, quantiles

from google.protobuf.message import Message

from benchmarks.lab import ENGINES, Lab, wait_for_index
from benchmarks.load import Endpoint
from benchmarks.results import Row, Table, Target
from benchmarks.suites.search import FREQUENCIES, VOCABULARY
from neotoma import Draft, Turn, facts
from neotoma.v1.entity_service_pb2 import GetEntityRequest
from neotoma.v1.recall_service_pb2 import RecallRequest
from tests.harness.programs import find_program
from tests.harness.server import Server
from tests.harness.wire import Signer

# With each company come its people, its work and some talk: 25 entities in all.
ENTITIES_PER_COMPANY = 25
COMPANIES_PER_WRITE = 40
LATE_CHANGES = 100


class Firm:
    """A busy firm's memory. A tenth of its work is open, and a tenth of its companies disputed."""

    def __init__(self, server: Server, size: int) -> None:
        self._server, self._signer, self._random = server, Signer(server), random.Random(0)
        self._today = datetime.now(UTC).date()
        self._names = [
            f"{word.title()}x Ltd" for word in VOCABULARY[: size // ENTITIES_PER_COMPANY]
        ]
        self._ids: list[str] = []
        client = server.client()
        for first in range(0, len(self._names), COMPANIES_PER_WRITE):
            names = self._names[first : first + COMPANIES_PER_WRITE]
            written = client.write([draft for name in names for draft in self._drafts(name)])
            self._ids += [result.entity_id for result in written.results]
            client.add_turns(
                Turn(name, str(n), "user", f"{name} {self._words(20)}")
                for name in names
                for n in range(3)
            )
            disputed = [{"name": name, "phone": "2"} for name in names[::10]]
            client.write([facts("company", fields, source="other") for fields in disputed])
        self._cursor = client.recall("anything").cursor
        for entity_id in self._random.sample(self._ids, LATE_CHANGES):
            client.update(entity_id, {"remark": self._words(3)})
        wait_for_index(server)
        # The timed calls decode no reply, and a wrong answer could be a fast one.
        for question in ({}, {"text": self._names[0]}, {"since": self._cursor}):
            assert len(client.recall(**question).entity_ids) > 10  # type: ignore[arg-type]

    def _drafts(self, company: str) -> Iterator[Draft]:
        yield facts("company", {"name": company, "phone": "1", "description": self._words(10)})
        people = [f"{self._words(2).title()} {company.split()[0]}son{n}" for n in range(5)]
        for name in people:
            yield facts("contact", {"name": name, "employer": company})
            for number in range(2):
                yield self._work("task", f"{name} {number}", assignee=name)
        for number in range(4):
            yield self._work("invoice", f"{company} {number}", customer=company)
        yield facts("decision", {"title": self._words(5), "decided_by": people[0]}, key=company)
        yield facts("preference", {"subject": people[0], "name": "tea", "value": self._words(2)})

    def _work(self, type: str, key: str, **fields: str) -> Draft:
        status = "open" if self._random.random() < 0.1 else "done"
        due = self._today + timedelta(days=self._random.randint(-700, 30))
        return facts(
            type, {"title": self._words(5), "status": status, "due": due, **fields}, key=key
        )

    def _words(self, count: int) -> str:
        return " ".join(self._random.choices(VOCABULARY, cum_weights=FREQUENCIES, k=count))

    def p95_ms(self, method: str, make: Callable[["Firm"], Message], count: int) -> float:
        endpoint = Endpoint(self._server.address, f"/neotoma.v1.{method}", self._signer.metadata)
        latencies = endpoint.latencies_ms([make(self).SerializeToString() for _ in range(count)])
        return quantiles(latencies, n=20)[-1]

    def get(self) -> GetEntityRequest:
        return GetEntityRequest(entity_id=self._random.choice(self._ids))

    def briefing(self) -> RecallRequest:
        return RecallRequest(briefing_cursors=[self._cursor])

    def company(self) -> RecallRequest:
        return RecallRequest(text=f"everything about {self._random.choice(self._names)}")

    def question(self) -> RecallRequest:
        return RecallRequest(text=f"What is the {self._words(5)} of it?")

    def changes(self) -> RecallRequest:
        return RecallRequest(since_cursor=self._cursor)

    def process_ms(self, *arguments: str) -> float:
        prompt = f"Draft a note to {self._random.choice(self._names)} about the {self._words(3)}"
        given = json.dumps({"session_id": "benchmark", "prompt": prompt})
        seconds = []
        for _ in range(3):
            started = time.perf_counter()
            command = [str(find_program("neotoma")), *arguments]
            done = subprocess.run(
                command,
                input=given,
                env=self._server.env,
                capture_output=True,
                text=True,
                check=True,
            )
            seconds.append(time.perf_counter() - started)
            assert done.stdout and not done.stderr, done.stderr  # A hook that fails is quick.
        return 1000 * median(seconds)


RECALLS: list[tuple[str, Callable[[Firm], RecallRequest]]] = [
    ("a briefing", Firm.briefing),
    ("everything about a company", Firm.company),
    ("a question of five words", Firm.question),
    (f"what changed, after {LATE_CHANGES} updates", Firm.changes),
]
HOOK = ("hook", "claude-code", "UserPromptSubmit")


def run(lab: Lab) -> Iterator[Table]:
    size, count = lab.size(100_000, quick=5000), lab.size(60, quick=20)
    recalls, hooks = [], []
    for engine in ENGINES:
        with lab.server(engine) as server:
            firm = Firm(server, size)
            for work, make in RECALLS:
                figures = lab.alternate(
                    partial(firm.p95_ms, "RecallService/Recall", make, count),
                    partial(firm.p95_ms, "EntityService/GetEntity", Firm.get, count),
                )
                recalls.append(Row(f"{engine}, {work}", "ms", *figures, Target("at most", 50)))
            for work, options in (
                ("", ()),
                (", keeping the conversation", ("--keep-conversation",)),
            ):
                figures = lab.alternate(
                    partial(firm.process_ms, *HOOK, *options), partial(firm.process_ms, "info")
                )
                hooks.append(Row(engine + work, "ms", *figures, Target("at most", 1.5)))
    yield Table(f"One recall among {size:,} entities, p95", recalls, "Recall", "Get")
    yield Table("A prompt's hook, as a whole process", hooks, "Hook", "neotoma info")
