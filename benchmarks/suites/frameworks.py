"""A LangGraph step should cost at most twice what it does with LangGraph's own Postgres
checkpointer, and no more at the end of a long thread than at its start."""

import itertools
import os
import time
import uuid
from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import END, START, StateGraph
from langsmith import tracing_context

from benchmarks.lab import ENGINES, Lab
from benchmarks.results import Row, Table, Target
from neotoma.langgraph import NeotomaSaver

FILE = os.urandom(1_000_000)


class State(TypedDict, total=False):
    count: int
    note: dict[str, str]
    file: bytes


class Loop:
    """A node that calls itself. Each step changes a number and 1 kB, and leaves a 1 MB file."""

    def __init__(self, saver: BaseCheckpointSaver[Any], steps: int) -> None:
        self._steps = steps
        self._starts: list[float] = []
        builder = StateGraph(State).add_node("step", self._step).add_edge(START, "step")
        builder.add_conditional_edges("step", lambda s: END if s["count"] >= steps else "step")
        self._graph = builder.compile(checkpointer=saver)
        # For each thread that it has run, the milliseconds of each step.
        self.threads: list[list[float]] = []

    def _step(self, state: State) -> State:
        self._starts.append(time.perf_counter())
        return {"count": state["count"] + 1, "note": {"text": os.urandom(500).hex()}}

    def step_ms(self) -> float:
        """The mean, over a new thread. Each checkpoint is durable before the next step starts."""
        config: RunnableConfig = {"configurable": {"thread_id": str(uuid.uuid4())}}
        config["recursion_limit"] = self._steps + 1
        self._starts.clear()
        self._graph.invoke(State(count=0, file=FILE), config, durability="sync")
        saved = self._graph.get_state(config).values
        assert (saved["count"], saved["file"]) == (self._steps, FILE)
        took = [1000 * (end - start) for start, end in itertools.pairwise(self._starts)]
        self.threads.append(took)
        return sum(took) / len(took)

    def turn_ms(self, config: RunnableConfig) -> float:
        """An invocation of one step, which first reads the thread's latest checkpoint."""
        started = time.perf_counter()
        self._graph.invoke(State(count=self._steps), config, durability="sync")
        return 1000 * (time.perf_counter() - started)


def ends(threads: list[list[float]]) -> tuple[list[float], list[float]]:
    """The median of each thread's last tenth, and of its first."""
    tenth = max(1, len(threads[0]) // 10)
    return [median(each[-tenth:]) for each in threads], [median(each[:tenth]) for each in threads]


def turns(loop: Loop, steps: int) -> tuple[list[float], list[float]]:
    """A long thread's last tenth takes turns with a new one's first, in case the machine drifts."""
    old, new = (partial(loop.turn_ms, {"configurable": {"thread_id": n}}) for n in ("old", "new"))
    tenth = max(1, steps // 10)
    for _ in range(steps - tenth):
        old()
    last, first = zip(*((old(), new()) for _ in range(tenth)), strict=True)
    return [median(last)], [median(first)]


def run(lab: Lab) -> Iterator[Table]:
    steps = lab.size(1000, quick=30)
    beside, flat = [], []
    for engine in ENGINES:
        url = lab.postgres.create_database().replace("+psycopg", "")
        with (
            tracing_context(enabled=False),
            lab.server(engine) as server,
            PostgresSaver.from_conn_string(url) as theirs,
        ):
            theirs.setup()
            ours = Loop(NeotomaSaver(server.client()), steps)
            figures = lab.alternate(ours.step_ms, Loop(theirs, steps).step_ms)
            beside.append(Row(engine, "ms", *figures, Target("at most", 2)))
            level = Target("at most", 1.2)
            flat.append(Row(f"{engine}, one invocation", "ms", *ends(ours.threads[1:]), level))
            flat.append(Row(f"{engine}, an invocation each", "ms", *turns(ours, steps), level))
    yield Table("A LangGraph step", beside, "NeotomaSaver", "PostgresSaver")
    yield Table(f"A step, in a thread of {steps:,}", flat, "Last tenth", "First tenth")
