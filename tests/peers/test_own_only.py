"""Whatever happens at a centre, a satellite's database holds only what is its own or shared.

Every text is a marker that says whose it is. An agent at the centre writes what it means for the
owner of the entity in hand, in every kind of observation, and never checks who will get it.
`SATELLITE_SEEDS=500` runs more seeds than CI does.
"""

import os
import re
from contextlib import suppress
from itertools import count
from random import Random
from types import SimpleNamespace

import pytest

from neotoma.keys import Key
from neotoma.v1.observation_pb2 import Observation
from neotoma_server.core.errors import Refusal
from neotoma_server.core.identity import entity_id_by_key
from neotoma_server.sync import audiences
from tests.model.writers import signed_with_records

SEEDS = range(int(os.environ.get("SATELLITE_SEEDS", "6")))
STEPS = 70
TYPES = ["ticket", "notice", "conversation", "message", "participant"]
GRANT = {"own_only": True, "internal_fields": ["memo"], "shared": ["notice"]}
WRITER = Key(b"agent".ljust(32))
INTERNAL, EVERYBODY = "internal", "everybody"


def text(value):
    return {"text": value}


class Network:
    def __init__(self, nodes, seed, grant):
        self.random, self.numbers, self.now_us = Random(seed), count(), 1_700_000_000 * 10**6
        self.centre, *self.satellites = nodes[:3]
        # Whose each entity is.
        self.owners = {}
        for node in nodes[:3]:
            node.reset(lambda: self.now_us)
        for satellite in self.satellites:
            self.centre.add_peer(satellite, entity_types=TYPES, allow_erase=True, **grant)
            satellite.add_peer(self.centre, allow_erase=True)

    def marker(self, owner):
        return f"<{owner}:{next(self.numbers)}>"

    def write(self, node, *observations):
        """Whether it was accepted."""
        self.now_us += 10**6
        moment = SimpleNamespace(now_us=self.now_us, records=[])
        signed, _ = signed_with_records(
            moment, list(observations), "agent", WRITER, node.instance.instance_id
        )
        return not isinstance(node.write("agent", WRITER, signed), Refusal)

    def claim(self, owner, kind="facts", **more):
        said = {"fields": {"text": text(self.marker(owner))}, "reason": self.marker(owner)}
        return Observation(source={"name": self.marker(owner)}, **{kind: said}, **more)

    def begin(self, node, owner, entity_type="ticket"):
        key = self.marker(owner)
        assert self.write(node, self.claim(owner, entity_type=entity_type, key=key))
        self.owners[entity_id_by_key(entity_type, key)] = owner
        return entity_id_by_key(entity_type, key)

    def entity(self):
        """One that the centre has heard of, as the arguments that name it."""
        known = sorted({r.entity_id for r in self.centre.records()} & self.owners.keys())
        entity_id = self.random.choice(known)
        return {"entity_type": entity_id.rsplit("_", 1)[0], "entity_id": entity_id}

    def pair(self):
        named = self.entity()
        return named, self.owners[named["entity_id"]], self.entity()["entity_id"]

    def some_claim(self):
        return self.random.choice(
            [
                record
                for record in self.centre.records()
                if record.observation.HasField("facts") and record.entity_id in self.owners
            ]
        )

    def submit(self):
        satellite = self.random.choice(self.satellites)
        self.begin(satellite, satellite.name)
        self.centre.pull(satellite)

    def announce(self):
        self.begin(self.centre, *self.random.choice([(INTERNAL,), (EVERYBODY, "notice")]))

    def join_in(self):
        """A satellite writes on what is shared, which must go no further."""
        satellite, original = self.random.choice(self.satellites), self.some_claim().observation
        if original.entity_type == "notice" and original.key.startswith(f"<{EVERYBODY}"):
            self.write(
                satellite, self.claim(satellite.name, entity_type="notice", key=original.key)
            )
            self.centre.pull(satellite)

    def update(self):
        named, owner, _ = self.pair()
        kind = self.random.choice(["facts", "correction"])
        self.write(self.centre, self.claim(owner, kind, **named))

    def note(self):
        note = self.claim(INTERNAL, **self.entity())
        note.facts.fields["memo"].text = self.marker(INTERNAL)
        self.write(self.centre, note)

    def mixed_write(self):
        (first, owner, _), (second, other, _) = self.pair(), self.pair()
        self.write(self.centre, self.claim(owner, **first), self.claim(other, **second))

    def refer(self):
        """What names another's entity is about that one too."""
        named, _, other = self.pair()
        claim = self.claim(self.owners[other], **named)
        claim.facts.fields["see"].list.values.add(reference=other)
        if self.owners[other] != EVERYBODY:
            self.write(self.centre, claim)

    def link(self):
        named, _, other = self.pair()
        link = {"kind": "like", "to_entity_id": other}
        why = {"properties": {"why": text(self.marker(self.owners[other]))}}
        statement = self.random.choice([{"link": link | why}, {"unlink": link}])
        self.write(self.centre, Observation(**named, **statement))

    def derive(self):
        basis, (named, *_) = self.some_claim(), self.pair()
        if basis.write.writer.origin != self.centre.instance.instance_id:
            owner = re.match(r"<(\w+)", basis.observation.facts.reason)[1]
            self.write(self.centre, self.claim(owner, based_on=[basis.observation_id], **named))

    def settle(self):
        chosen = self.some_claim()
        if chosen.write.writer.origin != self.centre.instance.instance_id:
            settled = Observation(
                entity_type=chosen.observation.entity_type,
                entity_id=chosen.entity_id,
                correction={"fields": chosen.observation.facts.fields},
                supersedes=[chosen.observation_id],
            )
            self.write(self.centre, settled)

    def merge(self):
        named, owner, other = self.pair()
        if self.write(self.centre, Observation(**named, merge={"into_entity_id": other})):
            # An answer to the member lands on the survivor.
            self.write(self.centre, self.claim(owner, **named | {"entity_id": other}))
            if self.random.random() < 0.7:
                self.write(self.centre, Observation(**named, unmerge={}))

    def split(self):
        moved = self.some_claim()
        original = moved.observation
        target = self.random.choice([{"key": f"split {next(self.numbers)}"}, self.entity()])
        copy = Observation(
            **{"entity_type": original.entity_type} | target,
            source=original.source,
            facts=original.facts,
        )
        copy.facts.restates = moved.observation_id
        self.write(self.centre, copy, self.about(moved, "retract"))

    def about(self, record, kind):
        named = {"entity_type": record.observation.entity_type, "entity_id": record.entity_id}
        return Observation(**named, **{kind: {"observation_id": record.observation_id}})

    def retract(self):
        kind = self.random.choice(["retract", "reinstate"])
        self.write(self.centre, self.about(self.some_claim(), kind))

    def delete(self):
        kind = self.random.choice(["delete", "restore"])
        self.write(self.centre, Observation(**self.entity(), **{kind: {}}))

    def say(self, subject, owner):
        key = subject or self.marker(owner)
        thread = self.claim(owner, entity_type="conversation", key=key)
        message = self.claim(owner, entity_type="message", key=self.marker(owner))
        message.facts.fields["conversation"].reference = entity_id_by_key("conversation", key)
        assert self.write(self.centre, thread, message)
        return message.facts.reason

    def answer(self):
        named, owner, _ = self.pair()
        self.say(named["entity_id"], INTERNAL if owner == EVERYBODY else owner)

    def confer(self):
        self.say(None, INTERNAL)

    def define(self):
        patch = {"fields": {"memo": {"description": self.marker(INTERNAL)}}}
        self.write(self.centre, Observation(entity_type="ticket", schema=patch))

    def revert(self):
        satellite = self.random.choice(self.satellites)
        by_name = {"origin": satellite.instance.instance_id, "writer_name": self.marker(satellite)}
        covered = self.random.choice(
            [{"selector": by_name}, {"observation_ids": [self.some_claim().observation_id]}]
        )
        self.write(self.centre, Observation(revert={"entity_types": ["ticket"], **covered}))

    def unrevert(self):
        for record in self.centre.records():
            if record.observation.HasField("revert") and self.random.random() < 0.5:
                undone = {"revert_id": record.observation_id, "entity_types": ["ticket"]}
                self.write(self.centre, Observation(unrevert=undone))
                return

    def erase(self):
        whole = Observation(**self.entity(), erase={})
        self.write(self.centre, self.random.choice([whole, self.about(self.some_claim(), "erase")]))

    def sync(self):
        self.random.choice(self.satellites).pull(self.centre)

    def run(self):
        steps = [self.submit, self.announce, self.join_in, self.update, self.note, self.mixed_write]
        steps += [self.refer, self.link, self.derive, self.settle, self.merge, self.split]
        steps += [self.retract, self.delete, self.answer, self.confer, self.define, self.revert]
        steps += [self.unrevert, self.erase, self.sync, self.submit, self.split, self.sync]
        for step in (self.submit, self.submit, self.announce, *self.random.choices(steps, k=STEPS)):
            with suppress(IndexError):  # Everything that it could act on has been erased.
                step()
            if step == self.sync:
                self.check()
        self.check_that_answers_arrive()
        self.check()

    def check_that_answers_arrive(self):
        for satellite in self.satellites:
            ticket = self.begin(satellite, satellite.name)
            self.centre.pull(satellite)
            answer = self.say(ticket, satellite.name)
            notice = self.begin(self.centre, EVERYBODY, "notice")
            satellite.pull(self.centre)
            assert answer.encode() in satellite.backup()
            assert notice in {record.entity_id for record in satellite.records()}
            # Erasures have reached all that it was sent.
            assert satellite.observation_ids() - self.centre.observation_ids() == set()

    def check(self):
        for satellite in self.satellites:
            owners = set(re.findall(rb"<(\w+):\d+>", satellite.backup()))
            leaked = owners - {satellite.name.encode(), EVERYBODY.encode()}
            assert not leaked, f"{satellite} holds markers of {leaked}."


@pytest.mark.parametrize("seed", SEEDS)
def test_a_satellite_holds_only_its_own_and_what_is_shared(five_nodes, seed):
    Network(five_nodes, seed, GRANT).run()


def test_a_grant_of_types_alone_would_be_caught(five_nodes):
    with pytest.raises(AssertionError, match="holds markers"):
        Network(five_nodes, 0, {}).run()


def test_a_split_that_is_not_followed_would_be_caught(five_nodes, monkeypatch):
    def run_until_caught():
        for seed in range(20):
            Network(five_nodes, seed, GRANT).run()

    monkeypatch.setattr(audiences.Audience, "_originals", lambda *_: iter(()))
    with pytest.raises(AssertionError, match="holds markers"):
        run_until_caught()
