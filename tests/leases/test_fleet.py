"""Workers in Python, TypeScript and Go share linked tasks while being killed and frozen.

A worker prints "took ID", and waits for a line of input. It then returns a new `result`, a link
from that to the task, and the task's new status, and prints "finished ID" or "lost ID". So the test
chooses when a fault strikes: while the worker holds a task, or as it stores the result.

Tasks come in waves. In each, once all six workers hold a task, one of each language meets a fault.
"""

import random
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from neotoma import facts, link
from tests.harness import go, typescript
from tests.harness.server import Server
from tests.harness.waiting import wait_until

FAULTS = ["freeze", "kill", "freeze while storing", "kill while storing", "freeze"]
TASKS_PER_WAVE = 40
LEASE_SECONDS = "2"
PROGRAMS = [sys.executable, str(Path(__file__).with_name("programs.py"))]
GRANTS = ["read:task", "read:lease", "write:lease"]
GRANTS += [f"{action}:{name}" for action in ("write", "link") for name in ("task", "result")]
# Just inside the ten minutes by which the server lets a clock be ahead.
SKEW_SECONDS = 540


class Fleet:
    def __init__(self, server, size):
        self.server, self.owner = server, server.client()
        self.wave = 0
        self.all_hold_one = threading.Barrier(size, timeout=240)
        self.takers = defaultdict(set)  # By task.
        self.done = set()

    def has_moved_on(self, task, from_name):
        return self.takers[task] - {from_name} or task in self.done


class Worker:
    def __init__(self, name, command, is_struck_in):
        self.name, self._command, self._is_struck_in = name, command, is_struck_in
        self.outcomes = {"finished": [], "lost": []}
        self.held_when_frozen = []
        self._wave, self._process, self._is_stopped = None, None, False
        self._starting = threading.Lock()

    def run(self, fleet):
        while self._start(fleet.server):
            with self._process as process:
                for line in process.stdout:
                    print(f"{time.monotonic():.2f}", self.name, line, end="")  # Shown on failure.
                    word, _, task = line.strip().partition(" ")
                    if word != "took":
                        assert word in self.outcomes, line
                        self.outcomes[word].append(task)
                    elif not self._survives(fleet, task):
                        break
                else:
                    assert self._is_stopped, f"{self.name} ended by itself."

    def stop(self):
        with self._starting:
            self._is_stopped = True
            if self._process:
                self._process.kill()

    def _start(self, server):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with self._starting:
            if not self._is_stopped:
                self._process = subprocess.Popen(self._command, env=server.env, **pipes)
            return not self._is_stopped

    def _survives(self, fleet, task):
        fault, process = "", self._process
        fleet.takers[task].add(self.name)
        if self._wave != fleet.wave:
            self._wave = fleet.wave
            fleet.all_hold_one.wait()
            fault = FAULTS[self._wave] if self._wave % 2 == self._is_struck_in else ""
        if fault not in ("freeze", "kill"):
            print(file=process.stdin, flush=True)
        if fault.endswith("storing"):
            time.sleep(random.Random(self.name + fault).uniform(0, 0.03))
        if fault.startswith("kill"):
            process.kill()
            return False
        if fault:
            process.send_signal(signal.SIGSTOP)
            fleet.takers[task] = {self.name}
            wait_until(lambda: fleet.has_moved_on(task, self.name), "another to take it", 240)
            process.send_signal(signal.SIGCONT)
        if fault == "freeze":
            self.held_when_frozen.append(task)
            print(file=process.stdin, flush=True)
        return True


@pytest.fixture
def server_skew(engine):
    """Go's clock cannot be set, so the server's is: Go is slow on one engine, fast on the other."""
    return 300 if engine == "sqlite" else -300


@pytest.fixture
def skewed_server(database_url, server_skew, tmp_path):
    program = tmp_path / "neotoma-server"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(PROGRAMS)} server {server_skew} "$@"\n')
    program.chmod(0o700)
    with Server(tmp_path, database_url, programs=tmp_path) as server:
        yield server


def workers_of(server, server_skew):
    for is_struck_in, skew in enumerate((-SKEW_SECONDS, SKEW_SECONDS)):
        clock = str(server_skew + skew)
        for language, program, options in (
            ("python", [*PROGRAMS, "worker"], [clock]),
            ("typescript", typescript.node_command("test/worker"), [clock]),
            ("go", [str(go.built_program("internal/worker"))], []),
        ):
            name = f"{language}-{is_struck_in}"
            server.agent(name, *GRANTS)
            yield Worker(name, [*program, name, LEASE_SECONDS, *options], is_struck_in)


def add_tasks(owner, server_skew):
    """They come from a clock that is ahead of every worker's."""
    ahead = datetime.now(UTC) + timedelta(seconds=server_skew + SKEW_SECONDS + 50)
    drafts = [project := facts("project", {"name": "Fleet"}, key="fleet")]
    for _ in range(TASKS_PER_WAVE):
        task = facts("task", {"status": "open"}, new=True, observed_at=ahead)
        drafts += [task, link(task, "part_of", project)]
    owner.write(drafts)


@pytest.mark.timeout(900)  # The first test to run also compiles.
@pytest.mark.slow
def test_every_task_gets_exactly_one_result(skewed_server, server_skew):
    workers = list(workers_of(skewed_server, server_skew))
    fleet = Fleet(skewed_server, len(workers))
    owner = fleet.owner

    def is_idle():
        for each in running:
            if each.done():
                each.result()  # Raises what went wrong.
        time.sleep(0.4)  # Asking more often would cost more than the work.
        taken = set(fleet.takers)
        left = {
            t.entity_id for t in owner.list("task", where=[("status", "=", "open")], fields=["_"])
        }
        fleet.done |= taken - left
        return not left

    def have_all_thawed():
        return all(set(each.held_when_frozen) <= set(each.outcomes["lost"]) for each in workers)

    with ThreadPoolExecutor(len(workers)) as pool:
        running = [pool.submit(worker.run, fleet) for worker in workers]
        try:
            for fleet.wave in range(len(FAULTS)):
                add_tasks(owner, server_skew)
                wait_until(is_idle, "the wave to be finished", timeout_seconds=240)
            frozen_count = 3 * FAULTS.count("freeze")
            wait_until(
                lambda: (
                    sum(len(each.held_when_frozen) for each in workers) == frozen_count
                    and have_all_thawed()
                ),
                "each frozen worker to find that it has lost its task",
            )
        finally:
            for worker in workers:
                worker.stop()

    tasks = {task.entity_id: task for task in owner.list("task")}
    assert len(tasks) == 200
    assert all(task.fields["status"] == "done" and not task.conflicts for task in tasks.values())
    log = list(owner.changes(types=["task", "result"]))
    results = {each.entity_id: each.fields["by"] for each in owner.list("result")}
    # The log shows a second result even where a snapshot would hide it.
    assert sorted(e.entity_id for e in log if e.fields.get("status") == "done") == sorted(tasks)
    authors = [(e.other_entity_id, results.pop(e.entity_id)) for e in log if e.link_kind == "of"]
    assert sorted(authors) == sorted((name, task.fields["by"]) for name, task in tasks.items())
    assert not results
    for worker in workers:
        assert {tasks[task].fields["by"] for task in worker.outcomes["finished"]} == {worker.name}
    assert not list(owner.list("lease", where=[("process", "exists")]))
