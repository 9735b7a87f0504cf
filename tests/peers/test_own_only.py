"""Whatever happens at a centre, a satellite's database holds only what is its own or shared.

Every text is a marker that says whose it is. An agent at the centre writes what it means for the
owner of the entity in hand, in every kind of observation and in the files and reasons that they
cite, and never checks who will get it. A run lasts until the centre has accepted every kind.
`SATELLITE_SEEDS=500` runs more seeds than CI does.
"""

import os
import re
from contextlib import suppress
from itertools import chain, count
from random import Random
from types import SimpleNamespace

import pytest

from neotoma.keys import Key
from neotoma.v1.observation_pb2 import Observation
from neotoma_server.core.errors import Refusal
from neotoma_server.core.identity import entity_id_by_key
from neotoma_server.core.kinds import KINDS
from neotoma_server.store import sources
from neotoma_server.sync import audiences
from tests.model.space import hash_of_source
from tests.model.writers import signed_with_records
from tests.peers.nodes import SPACE

SEEDS = range(int(os.environ.get("SATELLITE_SEEDS", "3")))
STEPS = 70
MOST_ROUNDS = 40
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
        self.kinds_accepted = set()
        for node in nodes[:3]:
            node.reset(lambda: self.now_us)
        for satellite in self.satellites:
            allowed = {"allow_erase": True, "allow_sources": True}
            self.centre.add_peer(satellite, entity_types=TYPES, **allowed, **grant)
            satellite.add_peer(self.centre, allow_erase=True)

    def marker(self, owner):
        return f"<{owner}:{next(self.numbers)}>"

    def write(self, node, *observations):
        """Whether it was accepted."""
        self.now_us += 10**6
        moment = SimpleNamespace(now_us=self.now_us, records=[])
        signed, records = signed_with_records(
            moment, list(observations), "agent", WRITER, node.instance.instance_id
        )
        is_accepted = not isinstance(node.write("agent", WRITER, signed), Refusal)
        if is_accepted and node is self.centre:
            self.kinds_accepted.update(record.kind for record in records)
        return is_accepted

    def pull(self, node, sender):
        node.pull(sender)
        node.pull_sources(sender)

    def cited(self, owner, node=None):
        """A file, or the reason for a statement that holds no text."""
        content, name = self.marker(owner).encode(), self.marker(owner)
        return {"source_id": (node or self.centre).upload(content, name)}

    def claim(self, owner, kind="facts", node=None, **more):
        said = {"fields": {"text": text(self.marker(owner))}, "reason": self.marker(owner)}
        file = self.cited(owner, node) if self.random.random() < 0.3 else {}
        return Observation(source={"name": self.marker(owner), **file}, **{kind: said}, **more)

    def begin(self, node, owner, entity_type="ticket"):
        key = self.marker(owner)
        assert self.write(node, self.claim(owner, node=node, entity_type=entity_type, key=key))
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

    def some_of(self, *kinds):
        return [kind for kind in kinds if self.random.random() < 0.7]

    def submit(self):
        satellite = self.random.choice(self.satellites)
        self.begin(satellite, satellite.name)
        self.pull(self.centre, satellite)

    def announce(self):
        self.begin(self.centre, *self.random.choice([(INTERNAL,), (EVERYBODY, "notice")]))

    def join_in(self):
        """A satellite writes on what is shared, which must go no further."""
        satellite, original = self.random.choice(self.satellites), self.some_claim().observation
        if original.entity_type == "notice" and original.key.startswith(f"<{EVERYBODY}"):
            named = {"entity_type": "notice", "key": original.key}
            self.write(satellite, self.claim(satellite.name, node=satellite, **named))
            self.pull(self.centre, satellite)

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
        self.write(self.centre, Observation(**named, link=link | why))
        if self.random.random() < 0.6:
            reason = self.cited(self.owners[other])
            self.write(self.centre, Observation(**named, unlink=link, source=reason))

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
        into, reason = {"into_entity_id": other}, self.cited(self.owners[other])
        if self.write(self.centre, Observation(**named, merge=into, source=reason)):
            # An answer to the member lands on the survivor.
            self.write(self.centre, self.claim(owner, **named | {"entity_id": other}))
            if self.random.random() < 0.7:
                self.write(self.centre, Observation(**named, unmerge={}, source=self.cited(owner)))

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
        one = self.some_claim()
        for kind in self.some_of("retract", "reinstate"):
            self.write(self.centre, self.about(one, kind))

    def delete(self):
        named, owner, _ = self.pair()
        for kind in self.some_of("delete", "restore"):
            self.write(self.centre, Observation(**named, **{kind: {}}, source=self.cited(owner)))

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
        one = self.some_claim()
        covered = self.random.choice(
            [
                {"selector": by_name},
                {"selector": {"source_hash": hash_of_source(one.observation.source.name)}},
                {"observation_ids": [one.observation_id]},
                {"write_ids": [one.write.write_id.hex()]},
            ]
        )
        covered["entity_types"] = self.random.choice([["ticket"], ["ticket"], TYPES, []])
        self.write(self.centre, Observation(revert=covered, source=self.cited(INTERNAL)))

    def unrevert(self):
        for record in self.centre.records():
            if record.observation.HasField("revert") and self.random.random() < 0.7:
                types = record.observation.revert.entity_types
                undone = {"revert_id": record.observation_id, "entity_types": types}
                self.write(self.centre, Observation(unrevert=undone, source=self.cited(INTERNAL)))
                return

    def erase(self):
        one = self.some_claim()
        erasures = [Observation(**self.entity(), erase={}), self.about(one, "erase")]
        if source_id := one.observation.source.source_id:
            of_file = {
                "entity_type": one.observation.entity_type,
                "erase": {"source_id": source_id},
            }
            erasures.append(Observation(**of_file))
        self.write(self.centre, self.random.choice(erasures))

    def sync(self):
        self.pull(self.random.choice(self.satellites), self.centre)

    def run(self):
        steps = [self.submit, self.announce, self.join_in, self.update, self.note, self.mixed_write]
        steps += [self.refer, self.link, self.derive, self.settle, self.merge, self.split]
        steps += [self.retract, self.delete, self.answer, self.confer, self.define, self.revert]
        steps += [self.unrevert, self.erase, self.sync, self.submit, self.split, self.sync]
        rounds = (self.random.sample(steps, len(steps)) for _ in range(MOST_ROUNDS))
        for number, step in enumerate(chain([self.submit, self.submit, self.announce], *rounds)):
            if number >= STEPS and self.kinds_accepted == KINDS.keys():
                break
            with suppress(IndexError):  # Everything that it could act on has been erased.
                step()
            if step == self.sync:
                self.check()
        assert self.kinds_accepted == KINDS.keys()
        self.check_that_answers_arrive()
        self.check()

    def check_that_answers_arrive(self):
        for satellite in self.satellites:
            ticket = self.begin(satellite, satellite.name)
            self.pull(self.centre, satellite)
            answer, file = self.say(ticket, satellite.name), self.cited(satellite.name)
            named = {"entity_type": "ticket", "entity_id": ticket}
            assert self.write(self.centre, Observation(**named, delete={}, source=file))
            notice = self.begin(self.centre, EVERYBODY, "notice")
            self.pull(satellite, self.centre)
            assert answer.encode() in satellite.backup()
            with satellite.database.reading() as connection:
                assert sources.existing(connection, SPACE, [file["source_id"]])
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


@pytest.mark.slow
def test_a_split_that_is_not_followed_would_be_caught(five_nodes, monkeypatch):
    def run_until_caught():
        for seed in range(20):
            Network(five_nodes, seed, GRANT).run()

    monkeypatch.setattr(audiences.Audience, "_originals", lambda *_: iter(()))
    with pytest.raises(AssertionError, match="holds markers"):
        run_until_caught()
