"""Agents in Python, TypeScript and Go share one entity, and hear each other across restarts.

Each takes the commands that clients/typescript/test/agent.ts describes.
"""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict

from neotoma.v1.value_pb2 import Value
from neotoma.values import from_value, set_value
from tests.harness import go, typescript

TYPE, KEY = "board", "shared"
LANGUAGES = ("python", "typescript", "go")
WRITES_PER_BURST = 4
# Each agent writes these, and each has to read back all three copies.
AWKWARD = {
    "integer": {"integer": "9007199254740993"},
    "decimal": {"decimal": "19.90"},
    "text": {"text": "Zoë 🐀"},
    "time": {"timestamp": "2026-05-01T09:30:00.123456Z"},
    "nested": {"list": {"values": [{"null": None}, {"double": 0.1}, {"date": "2026-05-01"}]}},
}


class PythonAgent:
    def __init__(self, client):
        self._client = client
        self._events = client.watch(types=[TYPE], timeout=60)

    def store(self, fields):
        native = {name: from_value(ParseDict(value, Value())) for name, value in fields.items()}
        return self._client.store(TYPE, native, key=KEY).observation_id

    def hear(self, count):
        return [described(event) for event in islice(self._events, count)]

    def get(self, entity_id):
        snapshot = self._client.get(entity_id)
        return {
            "version": snapshot.version,
            "fields": {name: as_json(native) for name, native in snapshot.fields.items()},
            "provenance": {name: described(each) for name, each in snapshot.provenance.items()},
        }


class ProgramAgent:
    def __init__(self, process):
        self._process = process
        assert json.loads(process.stdout.readline()) == {"ready": True}

    def store(self, fields):
        return self._ask(store=KEY, fields=fields)["observation_id"]

    def hear(self, count):
        return self._ask(hear=count)["events"]

    def get(self, entity_id):
        return self._ask(get=entity_id)

    def _ask(self, **command):
        print(json.dumps(command), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


@contextmanager
def started(command, server):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, env=server.env, **pipes) as process:
        try:
            yield ProgramAgent(process)
        finally:
            process.kill()


def described(record):
    return {
        name: getattr(record, name) for name in ("position", "observation_id", "writer", "tier")
    }


def as_json(native):
    value = Value()
    set_value(value, native, "field")
    return MessageToDict(value)


@pytest.fixture
def agents(server):
    clients = {name: server.agent(name, f"read:{TYPE}", f"write:{TYPE}") for name in LANGUAGES}
    with (
        started(typescript.agent_command("typescript", TYPE), server) as in_typescript,
        started(go.agent_command("go", TYPE), server) as in_go,
    ):
        yield {"python": PythonAgent(clients["python"]), "typescript": in_typescript, "go": in_go}


def test_they_hear_each_write_once_and_read_the_same(server, agents):
    writers = {}  # By observation ID.
    heard = {name: [] for name in LANGUAGES}

    def burst(name):
        awkward = {f"{name}_{kind}": value for kind, value in AWKWARD.items()}
        for _ in range(WRITES_PER_BURST):
            writers[agents[name].store(awkward | {"last": {"text": name}})] = name
        # Fewer than were written, so that the restart finds each watch in the middle of things.
        heard[name] += agents[name].hear(WRITES_PER_BURST + 1)

    def all_write_at_once():
        with ThreadPoolExecutor() as pool:
            list(pool.map(burst, LANGUAGES))

    elsewhere = server.sibling().client()
    for interrupt in (server.stop, server.kill):
        all_write_at_once()
        interrupt()
        # Stored while no agent has a connection, so only a cursor can bring it.
        unseen = elsewhere.store(TYPE, {"down": True}, key=KEY)
        writers[unseen.observation_id] = "owner"
        server.start()
    all_write_at_once()

    log = [described(entry.provenance) for entry in elsewhere.history(unseen.entity_id)]
    assert {entry["observation_id"]: entry["writer"] for entry in log} == writers
    assert len(log) == 3 * len(LANGUAGES) * WRITES_PER_BURST + 2
    assert {entry["tier"] for entry in log} == {"SIGNED"}
    for name, agent in agents.items():
        assert heard[name] + agent.hear(len(log) - len(heard[name])) == log, name

    in_python, in_typescript, in_go = (agents[name].get(unseen.entity_id) for name in LANGUAGES)
    assert in_python == in_typescript == in_go
    assert in_go["version"] == log[-1]["position"]
    for name in LANGUAGES:
        for kind, value in AWKWARD.items():
            assert in_go["fields"][f"{name}_{kind}"] == value
            provenance = in_go["provenance"][f"{name}_{kind}"]
            assert (provenance["writer"], provenance["tier"]) == (name, "SIGNED")
