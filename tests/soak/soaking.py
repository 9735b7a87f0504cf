"""Runs writers, readers and subscribers against a deployment, one round for each fault.

The seed fixes the faults, their order, and how far into its round each strikes. What the threads
are doing at that moment is up to the machine.
"""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from random import Random

from tests.harness.waiting import wait_until
from tests.harness.wire import Signer, text_facts
from tests.server.raw import Refused
from tests.signals.caller import logged
from tests.soak.history import TALLIES, Acknowledged, Ending, History, Logged, Subscriber

WRITERS = 32
_ABANDONED_SHARE = 0.15
_MAX_FAULT_SECONDS = 0.4
_RETRY_SECONDS = 0.15
_GIVE_UP_SECONDS = 60
_BOTH_TYPES = ("entry", "tally")
_SUBSCRIPTIONS = [*[("cluster", _BOTH_TYPES)] * 2, ("cluster", ("entry",)), ("peer", _BOTH_TYPES)]


class Soak(ExitStack):
    def __init__(self, deployment, seed):
        super().__init__()
        self._deployment, self._random = deployment, Random(seed)
        self._history = History([Subscriber(*each) for each in _SUBSCRIPTIONS])
        self._is_over = threading.Event()

    def run(self, fault_count=None):
        """The default is one fault of each kind."""
        history, kinds = self._history, self._deployment.faults()
        threads = self.enter_context(ThreadPoolExecutor(WRITERS + len(history.subscribers) + 2))
        writers = [
            _Writer(number, self._route("cluster" if number % 4 else "peer", number), self._random)
            for number in range(WRITERS)
        ]
        readers = [self._route(instance) for instance in self._deployment.doors]
        following = [
            threads.submit(self._follow, subscriber, self._route(subscriber.instance, number))
            for number, subscriber in enumerate(history.subscribers)
        ]
        self.callback(self._is_over.set)
        for name, fault in itertools.islice(_dealt(kinds, self._random), fault_count or len(kinds)):
            print(f"Fault {history.faults.total() + 1}: {name}")
            self._round(threads, writers, readers, fault)
            history.faults[name] += 1
            if self._random.random() < 0.3:  # Otherwise the next fault finds it behind.
                self._deployment.let_the_peer_catch_up()
        self._deployment.let_the_peer_catch_up()
        history.endings = {reader.instance: self._ending(reader) for reader in readers}
        with suppress(TimeoutError):  # It is for a guarantee to say what is missing.
            wait_until(
                lambda: any(f.done() for f in following) or self._has_all_arrived(), "events"
            )
        for ended in filter(lambda future: future.done(), following):
            ended.result()
        for server in self._deployment.servers:
            history.server_errors += logged(server, level="error")
        return history

    def _route(self, instance, first=0):
        doors = self._deployment.doors[instance]
        route = _Route(instance, doors, first, self._history.failures, self._is_over)
        self.callback(route.close)
        return route

    def _round(self, threads, writers, readers, fault):
        history, has_struck = self._history, threading.Event()
        strike_at = len(history.acknowledged) + self._random.randrange(1, WRITERS // 2)

        def write(writer):
            """The fault strikes among the first writes, and the second ones all meet it."""
            writer.write(history)
            has_struck.wait(_GIVE_UP_SECONDS)
            writer.write(history)

        def glimpse(reader):
            history.glimpses.append(reader.persist(lambda caller: _shown(caller, "tally")))

        working = [threads.submit(write, writer) for writer in writers]
        wait_until(lambda: len(history.acknowledged) >= strike_at, "writes")
        with fault():
            has_struck.set()
            working += [threads.submit(glimpse, reader) for reader in readers]
            time.sleep(self._random.uniform(0.5, 1) * _MAX_FAULT_SECONDS)
        for future in working:
            future.result()

    def _follow(self, subscriber, route):
        start = {"from_beginning": True}
        while not self._is_over.is_set():
            with suppress(Refused), route.attempt() as caller:
                watch = caller.watch(*subscriber.entity_types, timeout=None, **start)
                subscriber.stream_count += 1
                while True:
                    events = watch.read()
                    subscriber.received += [(e.position, e.observation_id) for e in events]
                    start = {"cursor": watch.cursor}

    def _has_all_arrived(self):
        return all(
            len(subscriber.received)
            >= sum(
                entry.entity_type in subscriber.entity_types
                for entry in self._history.endings[subscriber.instance].log
            )
            for subscriber in self._history.subscribers
        )

    def _ending(self, reader):
        client = self._deployment.sites[reader.instance].client
        log = [
            Logged(entry.position, entry.observation_id, entry.entity_type, entry.fields["write"])
            for entry in client.changes()
        ]
        entries, tallies = (reader.persist(lambda c, t=t: _shown(c, t)) for t in ("entry", "tally"))
        return Ending(log, entries, tallies, client.digest().digest, client.verify().damage)


def _dealt(kinds, random):
    """Every kind comes once before any comes again, each time in its next form."""
    forms = [itertools.cycle(kind.items()) for kind in kinds]
    while True:
        yield from map(next, random.sample(forms, len(forms)))


def _shown(caller, entity_type):
    shown, request = {}, {"query": {"entity_type": entity_type}, "page_size": 1000}
    while True:
        page = caller.call("ListEntities", **request)
        shown |= {each.keys[0]: each.fields["write"].value.text for each in page.snapshots}
        if not page.next_page_token:
            return shown
        request["page_token"] = page.next_page_token


class _Writer:
    """Sends the same signed bytes until they are acknowledged, or now and then walks away."""

    def __init__(self, number, route, random):
        self._number, self._route = number, route
        self._random = Random(random.random())
        self._signer = Signer(route.door.server)
        self._turns = itertools.count()

    def write(self, history):
        name = f"{self._number}/{next(self._turns):06}"
        keys = [("entry", name), *(("tally", f"{self._number}/{tally}") for tally in TALLIES)]
        request = self._signer.request(text_facts(*key, {"write": name}) for key in keys)
        if self._random.random() < _ABANDONED_SHARE:
            try:
                with self._route.attempt() as caller:
                    reply = caller.call("Write", request)
            except Refused:
                history.abandoned.append(name)
                return
        else:
            reply = self._route.persist(lambda caller: caller.call("Write", request))
        told = [
            Logged(result.position, result.observation_id, entity_type, name)
            for result, (entity_type, _) in zip(reply.results, keys, strict=True)
        ]
        history.acknowledged.append(Acknowledged(self._route.instance, told))
        if reply.replayed:
            history.replayed.append(name)


class _Route:
    """A connection to an instance. After a failure, which it notes, it tries the next door."""

    def __init__(self, instance, doors, first, failures, is_over):
        self.instance, self._failures, self._is_over = instance, failures, is_over
        self._doors = itertools.islice(itertools.cycle(doors), first, None)
        self._lock = threading.Lock()
        self._connect()

    def _connect(self):
        self.door = next(self._doors)
        self._caller = self.door.caller()

    def close(self):
        with self._lock:
            self._caller.channel.close()

    @contextmanager
    def attempt(self):
        try:
            yield self._caller
        except Refused as refusal:
            if not self._is_over.wait(_RETRY_SECONDS):
                self._failures.append((refusal.code, refusal.reason or refusal.message))
                with self._lock:
                    self._caller.channel.close()
                    if not self._is_over.is_set():
                        self._connect()
            raise

    def persist(self, call):
        deadline = time.monotonic() + _GIVE_UP_SECONDS
        while time.monotonic() < deadline and not self._is_over.is_set():
            with suppress(Refused), self.attempt() as caller:
                return call(caller)
        raise TimeoutError(f"Gave up on the {self.instance}: {self._failures[-1:]}")
