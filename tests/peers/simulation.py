"""Instances that write and sync under faults, and what must hold once the faults are over.

Only the network is made up: batches wait in a list, from which they are delivered in any order,
any number of times. The writes are those of the model's stories, so a kind of write that is added
to `stories.KIND_WEIGHTS` and to the model is simulated too. A new fault is a method of
`Simulation` and a line in `FAULTS`.
"""

from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import combinations, pairwise, product
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

from neotoma import signing
from neotoma.keys import Key
from neotoma.v1.observation_pb2 import ObservationKind
from neotoma.v1.peer_pb2 import PEER_DIRECTION_RECEIVE, PEER_DIRECTION_SEND, Peer
from neotoma.v1.replication_service_pb2 import Batch
from neotoma.v1.write_pb2 import Receipt, SignedWrite
from neotoma_server.core.errors import Refusal
from neotoma_server.sync import sender as sending
from neotoma_server.sync.cursors import advanced
from tests.harness.wire import text_facts
from tests.model import stories
from tests.model.space import Space, erases, is_exposed_to, kind_of, type_of, without_erased
from tests.model.writers import signed_with_records
from tests.peers.nodes import Crash, Node, NodeChecks

WRITES = 24
# The chance of each after a write. A run has only some of them, since one fault can hide another:
# a changed grant starts sync again, and so would mend whatever a restore had left undone.
FAULTS = {
    "partition": 0.2,
    "lose_batch": 0.3,
    "repeat_batch": 0.4,
    "set_clock": 0.15,
    "crash": 0.2,
    "restore": 0.2,
    "change_grant": 0.3,
    "add_peer_again": 0.08,
    "resend_write": 0.2,
    "erase": 0.2,
    "revert": 0.3,
}
FULL_GRANT = {"allow_erase": True}
# It has a built-in schema, which each instance records for itself.
TASK = "task"
_MAX_OBSERVATIONS = 5
_SKEWS_US = [0, 3 * stories.TICK_US, -3 * stories.TICK_US, 300 * 10**6, 10**11, -(10**11)]
_WRITERS = {name: Key(name.encode().ljust(32)) for name in ("first", "second", "third")}
_SHAPES = {
    "chain": lambda nodes: pairwise(nodes),
    "ring": lambda nodes: pairwise([*nodes, nodes[0]]),
    "mesh": lambda nodes: combinations(nodes, 2),
}


@dataclass
class Written:
    origin: Node
    writer: str
    signed: SignedWrite
    records: list

    @property
    def ids(self):
        return {record.observation_id for record in self.records}


@dataclass
class InFlight:
    sender: Node
    receiver: Node
    batch: Batch
    # The sender's grant when it made the batch.
    allowed: Peer


def simulate(nodes, seed, faults=None):
    """The seed decides everything, and which faults there are unless they are given."""
    random = Random(seed)
    with (
        patch.object(signing, "os", SimpleNamespace(urandom=random.randbytes)),
        patch.object(sending, "MAX_BATCH_BYTES", random.choice([2000, 20_000, 2**20])),
    ):
        simulation = Simulation(nodes[: random.choice([3, 3, 4, 5])], random, faults)
        simulation.run()
        simulation.mend()
        simulation.check_convergence()
        simulation.check_no_echo()


class Simulation:
    def __init__(self, nodes, random, faults):
        self.nodes, self.random = nodes, random
        self.story = stories.Story(random)
        shape = random.choice(sorted(_SHAPES))
        self.routes = [route for a, b in _SHAPES[shape](nodes) for route in ((a, b), (b, a))]
        self.faults = faults or [name for name in FAULTS if random.random() < 0.6]
        self.cut_off, self.in_flight, self.written = set(), [], []
        # What each has acknowledged, and has not lost in a restore.
        self.owed = {node: set() for node in nodes}
        for node in nodes:
            node.reset(lambda: self.story.now_us)
        for node, other in self.routes:
            node.add_peer(other, **FULL_GRANT)
        self.backups = {node: [] for node in nodes}
        for node in nodes:
            self.back_up(node)

    def run(self):
        random, writes = self.random, self.story.writes(WRITES)
        for _ in range(2):  # The schemas and the entities, without which little could be said.
            self.write(self.nodes[0], next(writes))
        for sender, receiver in self.routes[::2]:
            if random.random() < 0.8:
                receiver.pull(sender)
        while observations := self._next_write(writes, node := random.choice(self.nodes)):
            self.write(node, observations)
            for _ in range(random.randrange(5)):
                # Mostly onward from the writer, so that there is something for a restore to lose.
                node = node if random.random() < 0.8 else random.choice(self.nodes)
                sender, node = node, self._a_peer_of(node)
                self.send(sender, node)
                while self.in_flight and random.random() < 0.7:
                    self.deliver(self.in_flight.pop(random.randrange(len(self.in_flight))))
            if "restore" in self.faults and random.random() < 0.3:
                self.back_up(random.choice(self.nodes))
            for fault in self.faults:
                if random.random() < FAULTS[fault]:
                    getattr(self, fault)(random.choice(self.nodes))

    def _next_write(self, writes, node):
        known = [record for record in node.records() if type_of(record.entity_id) != TASK]
        has_facts = any(kind_of(record) == "facts" for record in known)
        self.story.records = known if has_facts else self.written[1].records
        observations = next(writes, [])[:_MAX_OBSERVATIONS]
        if observations and self.random.random() < 0.15:
            status = self.random.choice(["open", "done"])
            observations.append(text_facts(TASK, "chore", {"status": status}))
        return observations

    def write(self, node, observations):
        writer, instance = self.random.choice(sorted(_WRITERS)), node.instance
        moment = SimpleNamespace(now_us=self.story.now_us + node.skew_us, records=[])
        signed, records = signed_with_records(
            moment, observations, writer, _WRITERS[writer], instance.instance_id
        )
        written = Written(node, writer, signed, records)
        held = node.records()
        if reply := self._submit(written):
            accepted_at_us = Receipt.FromString(reply.receipt.receipt).accepted_at.ToMicroseconds()
            write = replace(records[0].write, accepted_at_us=accepted_at_us)
            written.records = [replace(record, write=write) for record in records]
            _check_erasures_keep_their_order(held, written.records)
            self.written.append(written)
        return written

    def _submit(self, written):
        """The reply, if the write is acknowledged."""
        with self._dying(written.origin):
            reply = written.origin.write(written.writer, _WRITERS[written.writer], written.signed)
            if not isinstance(reply, Refusal):
                assert {result.observation_id for result in reply.results} == written.ids
                self.owed[written.origin] |= written.ids
                return reply
        return None

    @contextmanager
    def _dying(self, node):
        try:
            yield
        except Crash:
            node.restart()

    def send(self, sender, receiver):
        """One batch or, as on a stream, several that each expect the last to be taken."""
        if (sender in self.cut_off) != (receiver in self.cut_off):
            return
        grant = sender.grant(receiver)
        if grant.outgoing.is_open and receiver.grant(sender).incoming.is_open:
            resume = receiver.resume(sender)
            for _ in range(3):
                batch = sender.next_batch(receiver, resume)
                self.in_flight.append(InFlight(sender, receiver, batch, grant.peer))
                if not batch.remaining:
                    return
                resume = advanced(batch)

    def deliver(self, sent):
        receiver, grant = sent.receiver, sent.receiver.grant(sent.sender)
        if not grant.incoming.is_open:
            return
        with self._dying(receiver):
            held = receiver.observation_ids()
            response = receiver.take(sent.sender, sent.batch)
            if response.taken and "change_grant" in self.faults:
                # Among them may be built-in schemas that the receiver has recorded itself.
                for record in receiver.records():
                    if not (record.observation_id in held or record.observation.schema.built_in):
                        assert _is_within(record, sent.allowed)
                        assert _is_within(record, grant.peer)

    def back_up(self, node):
        self.backups[node].append((node.backup(), set(self.owed[node])))

    # The faults.

    def partition(self, _node):
        self.cut_off = set(self.random.sample(self.nodes, self.random.randrange(3)))

    def lose_batch(self, _node):
        if self.in_flight:
            self.in_flight.pop(self.random.randrange(len(self.in_flight)))

    def repeat_batch(self, _node):
        self.in_flight += self.random.sample(self.in_flight, min(2, len(self.in_flight)))

    def set_clock(self, node):
        node.skew_us = self.random.choice(_SKEWS_US)
        node.restart()

    def crash(self, node):
        node.database.dies_when_writing = True

    def restore(self, node):
        backup, owed = self.random.choice(self.backups[node][-3:])
        self.story.now_us += stories.TICK_US
        node.restore(backup)
        self.owed[node] = set(owed)

    def change_grant(self, node):
        random, other = self.random, self._a_peer_of(node)
        kinds = ObservationKind.values()[1:]
        narrowing = random.choice(
            [
                {},
                {},
                {"entity_types": random.sample([stories.PERSON, stories.FIRM, TASK], 2)},
                {"entity_types": [stories.PERSON], "allow_schemas": True, "send_origins": ["*"]},
                {"kinds": random.sample(kinds, len(kinds) // 2)},
                {"send_origins": [random.choice(self.nodes).instance.instance_id]},
                {"receive_origins": [random.choice(self.nodes).instance.instance_id]},
                {"direction": random.choice([PEER_DIRECTION_SEND, PEER_DIRECTION_RECEIVE])},
            ]
        )
        node.update_peer(other, **FULL_GRANT, **narrowing)

    def add_peer_again(self, node):
        other = self._a_peer_of(node)
        node.remove_peer(other)
        node.add_peer(other, **FULL_GRANT)

    def resend_write(self, _node):
        written = self.random.choice(self.written[-6:])
        before = written.origin.records()
        held = [record for record in before if record.observation_id in written.ids]
        if {"erase", "revert"} & {*self.faults} and len(held) < len(written.ids):
            return  # If a restore has lost it, it gets a later receipt. See docs/history.md.
        reply = self._submit(written)
        if held:
            assert len(written.origin.records()) == len(before)
            arrivals = {record.write.recorded_at_us for record in held}
            if len(held) == len(written.ids) and len(arrivals) == 1:
                assert reply.replayed

    def erase(self, node):
        self.story.records = node.records()
        self.story.now_us += stories.TICK_US
        if erasures := self.story.erasures():
            self.write(node, erasures)

    def revert(self, node):
        self.story.records = [r for r in node.records() if not r.observation.schema.built_in]
        if any(kind_of(record) == "facts" for record in self.story.records):
            self.story.now_us += stories.TICK_US
            self.write(node, self.story.reverts())

    def _a_peer_of(self, node):
        return self.random.choice([other for one, other in self.routes if one is node])

    # Afterwards.

    def mend(self):
        for node in self.nodes:
            node.database.dies_when_writing = False
        for node, other in self.routes:
            peer = node.grant(other).peer
            if peer != Peer(name=peer.name, public_key=peer.public_key, **FULL_GRANT):
                node.update_peer(other, **FULL_GRANT)

    def settle(self):
        """Syncs until no cursor moves. Returns each route's batches."""
        carried = {route: [] for route in self.routes}
        for _ in range(4 * len(self.nodes)):
            is_quiet = True
            for sender, receiver in self.random.sample(self.routes, len(self.routes)):
                if batches := receiver.pull(sender):
                    carried[sender, receiver] += batches
                    is_quiet = False
            if is_quiet:
                return carried
        raise AssertionError("Sync does not go quiet.")

    def check_convergence(self):
        surviving = set().union(*(node.observation_ids() for node in self.nodes))
        acknowledged = [record for written in self.written for record in written.records]
        owed = set().union(*self.owed.values())
        kept = without_erased([r for r in acknowledged if r.observation_id in surviving | owed])
        assert surviving >= {record.observation_id for record in kept}
        self.settle()

        records = self.nodes[0].records()
        built_in = [record for record in records if record.observation.schema.built_in]
        expected = built_in + kept
        expected_ids = sorted(record.observation_id for record in expected)
        for node in self.nodes:
            held = sorted(record.observation_id for record in node.records())
            assert held == expected_ids, f"{node} does not hold exactly what survived."
            node.verify()
        assert len({node.digest() for node in self.nodes}) == 1

        model = Space(expected)
        for node in self.nodes:
            NodeChecks(node, self.random).snapshots(model)
        checks = NodeChecks(self.random.choice(self.nodes), self.random)
        checks.timeline(model)
        checks.identifiers(model)
        for entity_id in self.random.sample(sorted(stories.KEYS), 3):
            checks.links(model, entity_id)

    def check_no_echo(self):
        """One more write crosses each link at most once in each direction, and never goes back."""
        origin = self.random.choice(self.nodes)
        written = self.write(origin, [text_facts(stories.FIRM, "last", {"title": "The end"})])
        reached = {origin: None}
        for _ in self.nodes:
            for sender, receiver in self.routes:
                batches = receiver.pull(sender)
                crossed = [accepted.write for batch in batches for accepted in batch.writes]
                assert crossed in ([], [written.signed])
                if crossed:
                    assert reached[sender] is not receiver, f"{sender} echoes to {receiver}."
                    reached.setdefault(receiver, sender)
        assert reached.keys() == set(self.nodes)
        assert not any(receiver.pull(sender) for sender, receiver in self.routes)


def _check_erasures_keep_their_order(held, new):
    """Whatever the clocks, one takes all that its origin held, and nothing that came after it."""
    for earlier, later in product(held, new):
        if kind_of(later) == "erase" and is_exposed_to(later, earlier):
            assert erases(later, earlier)
        if kind_of(earlier) == "erase":
            assert not erases(earlier, later)


def _is_within(record, peer):
    observation = record.observation
    types = {observation.entity_type, type_of(record.to_entity_id)} - {""}
    if kind_of(record) in ("revert", "unrevert"):
        types = set(getattr(observation, kind_of(record)).entity_types or ["every type"])
    is_of_a_kind = kind_of(record) == "erase" or record.kind in (peer.kinds or [record.kind])
    return types <= set(peer.entity_types or types) and is_of_a_kind
