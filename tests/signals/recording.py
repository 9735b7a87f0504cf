"""Records what writers were told and what consumers received, while servers die around them.

Writers retry until they are answered, and say themselves which entities each observation should
be signalled on. So the expected stream owes nothing to the server's own events.
"""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from neotoma.v1 import observation_pb2 as kinds
from neotoma.v1.event_pb2 import Scope
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.schema_pb2 import FieldDefinition
from neotoma.v1.value_pb2 import Value
from tests.harness.waiting import wait_until
from tests.harness.wire import text_facts
from tests.server.raw import Refused, refused
from tests.signals.caller import Caller

WRITERS = 3
WRITES_BEFORE_A_FAULT = 8
# Writers then wait, so that a slow restart does not make for a long history.
WRITES_DURING_A_FAULT = 12
GIVE_UP_SECONDS = 60


class Signal(NamedTuple):
    position: int
    observation_id: str
    kind: int
    entity_id: str


@dataclass
class Consumer:
    scope: Scope
    # It hangs up often, in the middle of responses.
    is_fickle: bool
    # What it took from each of its streams. Each started from the last cursor of the one before.
    streams: list[list[Signal]] = field(default_factory=list)
    # Signals whose observation the other server could not read when they arrived.
    unreadable: list[Signal] = field(default_factory=list)

    @property
    def received(self):
        return [signal for stream in self.streams for signal in stream]


@dataclass
class History:
    committed: list[Signal]
    consumers: list[Consumer]

    def owed_to(self, consumer):
        scope = consumer.scope
        return [
            signal
            for signal in self.committed
            if (not scope.kinds or signal.kind in scope.kinds)
            and (
                not (scope.entity_types or scope.entity_ids)
                or signal.entity_id in scope.entity_ids
                or signal.entity_id.partition("_")[0] in scope.entity_types
            )
        ]


class Recorder:
    def __init__(self, servers):
        self._servers = servers
        self._deadline = time.monotonic() + GIVE_UP_SECONDS
        self._committed = []
        self._write_count = 0
        self._writes_allowed = WRITES_BEFORE_A_FAULT
        self._faults_are_over = threading.Event()
        self._last_cursor = None

    def record(self, faults):
        with _Route(self._servers, 0, self._deadline) as route:
            rule = {"fields": {"name": FieldDefinition(required=True)}}
            self._write(route, (Observation(entity_type="strict", schema=rule), [""]))
            hub = self._write(route, (text_facts("place", "hub", {}), None))[0].entity_id
        scopes = [
            Scope(),
            Scope(entity_types=["shop"]),
            Scope(entity_ids=[hub]),
            Scope(kinds=[kinds.OBSERVATION_KIND_LINK, kinds.OBSERVATION_KIND_MERGE]),
        ]
        consumers = [Consumer(scope, fickle) for fickle in (False, True) for scope in scopes]
        with ThreadPoolExecutor(WRITERS + len(consumers)) as pool:
            consuming = [pool.submit(self._consume, *each) for each in enumerate(consumers)]
            writing = [pool.submit(self._keep_writing, number, hub) for number in range(WRITERS)]
            try:
                for fault in faults:
                    self._let_writes_pass(writing)
                    fault()
                self._let_writes_pass(writing)
            finally:
                self._faults_are_over.set()
            for future in writing:
                future.result()
            with _Route(self._servers, 0, self._deadline) as route:
                self._last_cursor = route.persist(Caller.now)
            for future in consuming:
                future.result()
        return History(sorted(self._committed, key=lambda signal: signal.position), consumers)

    def _let_writes_pass(self, writing):
        goal = self._write_count + WRITES_BEFORE_A_FAULT
        self._writes_allowed = goal + WRITES_DURING_A_FAULT
        wait_until(lambda: self._write_count >= goal or any(w.done() for w in writing), "writes")

    def _keep_writing(self, number, hub):
        with _Route(self._servers, number, self._deadline) as route:
            for turn in itertools.count():
                self._write_every_kind(route, f"{number}/{turn}", hub)
                self._write_in_vain(route)
                route.switch()
                if self._faults_are_over.is_set():
                    return

    def _write_every_kind(self, route, name, hub):
        def write(*steps):
            return self._write(route, *steps)

        def on(entity_id, **statement):
            return Observation(entity_type="clerk", entity_id=entity_id, **statement)

        keys = [("clerk", f"{name}/a"), ("clerk", f"{name}/b"), ("shop", name)]
        made = write(*((text_facts(*key, {"name": name}), None) for key in keys))
        a, b, shop = (result.entity_id for result in made)
        [corrected] = write((on(a, correction={"fields": {"name": Value(text="A")}}), [a]))
        reverting = Observation(revert={"observation_ids": [corrected.observation_id]})
        [revert] = write((reverting, ["", a]))
        write((Observation(unrevert={"revert_id": revert.observation_id}), ["", a]))
        refers = write((on(a, facts={"fields": {"shop": Value(reference=shop)}}), [a, shop]))
        for undoing in ("retract", "reinstate"):
            write((on(a, **{undoing: {"observation_id": refers[0].observation_id}}), [a, shop]))
        for linking in ("link", "unlink"):
            links = ({linking: {"kind": "visits", "to_entity_id": end}} for end in (shop, hub))
            write(*zip((on(a, **link) for link in links), ([a, shop], [a, hub]), strict=True))
        write((on(b, merge={"into_entity_id": a}), [b, a]))
        write((on(b, unmerge={}), [b, a]))
        write((on(b, delete={}), [b]))
        write((on(b, restore={}), [b]))
        write((on(b, erase={}), [b]))
        patch = {"fields": {"name": FieldDefinition(description=name)}}
        write((Observation(entity_type="clerk", schema=patch), [""]))

    def _write_in_vain(self, route):
        """Both take positions and make events before their transactions are rolled back."""
        dry_run = route.caller.request([text_facts("shop", "never", {})])
        dry_run.dry_run = True
        route.persist(lambda caller: caller.call("Write", dry_run))
        doomed = route.caller.request([text_facts(t, "never", {}) for t in ("shop", "strict")])
        with refused("SCHEMA_VIOLATION"):
            route.persist(lambda caller: caller.call("Write", doomed))

    def _write(self, route, *steps):
        """Each step is an observation and whom it is signalled on; None for its own entity."""
        wait_until(
            lambda: self._write_count < self._writes_allowed or self._faults_are_over.is_set(),
            "the fault",
        )
        request = route.caller.request(observation for observation, _ in steps)
        results = route.persist(lambda caller: caller.call("Write", request)).results
        for (observation, entity_ids), result in zip(steps, results, strict=True):
            statement = observation.WhichOneof("statement")
            kind = kinds.ObservationKind.Value(f"OBSERVATION_KIND_{statement.upper()}")
            self._committed.extend(
                [
                    Signal(result.position, result.observation_id, kind, entity_id)
                    for entity_id in entity_ids or [result.entity_id]
                ]
            )
        self._write_count += 1
        return results

    def _consume(self, number, consumer):
        chance = random.Random(number)
        start = {"from_beginning": True}

        def follow(caller):
            nonlocal start
            watch = caller.watch(scope=consumer.scope, **start)
            consumer.streams.append(taken := [])
            while watch.cursor != self._last_cursor:
                for event in watch.read():
                    signal = Signal(*(getattr(event, name) for name in Signal._fields))
                    taken.append(signal)
                    start = {"cursor": event.cursor}
                    if not number and not _is_readable(witness, signal):
                        consumer.unreadable.append(signal)
                    if consumer.is_fickle and chance.random() < 0.15:
                        watch.cancel()
                        return False
                start = {"cursor": watch.cursor}
            return True

        with (
            _Route(self._servers, number, self._deadline) as route,
            _Route(self._servers, number + 1, self._deadline) as witness,
        ):
            while not route.persist(follow):
                route.switch()


def _is_readable(route, signal):
    try:
        route.persist(lambda c: c.call("GetObservation", observation_id=signal.observation_id))
    except Refused:
        return False
    return True


class _Route:
    """A connection to one of the servers, which moves to the other when that is unavailable."""

    def __init__(self, servers, first, deadline):
        self._servers = itertools.islice(itertools.cycle(servers), first, None)
        self._deadline = deadline
        self.caller = Caller(next(self._servers))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.caller.channel.close()

    def switch(self):
        self.caller.channel.close()
        self.caller = Caller(next(self._servers))

    def persist(self, attempt):
        while time.monotonic() < self._deadline:
            try:
                return attempt(self.caller)
            except Refused as refusal:
                # A revert is told to try again if the other server keeps writing meanwhile.
                if refusal.code != "UNAVAILABLE" and refusal.reason != "OVERLOADED":
                    raise
            self.switch()
        raise TimeoutError("Gave up on both servers.")
