"""Tells a server a random story, and checks its answers against the model."""

from dataclasses import replace
from random import Random

from neotoma.keys import OWNER, Key, key_path
from neotoma.signing import bearer_token
from neotoma.v1.snapshot_pb2 import AsOf
from neotoma.v1.write_pb2 import Receipt
from tests.model import stories
from tests.model.checks import Checks
from tests.model.space import Space, kind_of, without_erased
from tests.model.writers import signed_with_records
from tests.server.raw import Refused

ACTIONS = ["read", "write", "correct", "link", "merge", "delete", "schema", "revert", "erase"]
# What the origin may hold against a story, which does not look at the state before it speaks.
REFUSALS = {
    "facts": {"SCHEMA_VIOLATION", "OUTRANKED_BY_CORRECTION"},
    "correction": {"ENTITY_DELETED"},
    "link": {"ENTITY_DELETED"},
    "unlink": {"LINK_NOT_FOUND"},
    "merge": {"INVALID_MERGE", "ENTITY_MERGED", "ENTITY_DELETED"},
    "unmerge": {"ENTITY_NOT_MERGED"},
    "delete": {"ENTITY_MERGED"},
    "restore": {"ENTITY_MERGED"},
    "revert": {"NOTHING_TO_REVERT"},
}


class Telling:
    def __init__(self, server, raw, seed):
        self.random = Random(seed)
        self.story = stories.Story(Random(seed))
        self.checks = Checks(raw, self.random)
        self.snapshots_by_position = {}
        self._instance_id = self.checks.call("GetInfo").instance_id
        self._writers = []
        for name in ("first", "second"):
            server.agent(name, *(f"{action}:*" for action in ACTIONS))
        for name in (OWNER, "first", "second"):
            key = Key.load(key_path(server.data_dir, name))
            token = bearer_token(key, self._instance_id, 3000)
            self._writers.append((name, key, [("authorization", f"Bearer {token}")]))

    def write(self, observations):
        name, key, metadata = self.story.random.choice(self._writers)
        signed, records = signed_with_records(
            self.story, observations, name, key, self._instance_id
        )
        try:
            reply = self.checks.call("Write", metadata=metadata, signed=signed)
        except Refused as refusal:
            assert any(refusal.reason in self._refusals_of(r) for r in records), refusal
            assert self.checks.call("GetInfo").position == len(self.story.records)
            return
        assert [(result.position, result.observation_id) for result in reply.results] == [
            (record.position, record.observation_id) for record in records
        ]
        accepted_at_us = Receipt.FromString(reply.receipt.receipt).accepted_at.ToMicroseconds()
        write = replace(records[0].write, accepted_at_us=accepted_at_us)
        self.story.records += [replace(record, write=write) for record in records]
        if kind_of(records[0]) == "erase":  # It changes the past too.
            self.snapshots_by_position.clear()

    def _model(self, position=None, valid_at_us=None):
        kept = without_erased(self.story.records)
        return Space([r for r in kept if position is None or r.position <= position], valid_at_us)

    def _refusals_of(self, record):
        """A revert or an erasure may have taken away an entity."""
        model, reasons = self._model(), {*REFUSALS.get(kind_of(record), ())}
        ends = {record.entity_id, record.to_entity_id, record.observation.merge.into_entity_id}
        if any(model.survivor(end) not in model.entities for end in ends - {""}):
            reasons.add("ENTITY_NOT_FOUND")
        return reasons

    def check_the_present(self):
        model, checks = self._model(), self.checks
        self.snapshots_by_position[len(self.story.records)] = checks.snapshots(model)
        last = self.story.records[-1].entity_id or stories.BUSY
        for entity_id in (last, self.random.choice(stories.FIRMS)):
            checks.links(model, entity_id)
        checks.traversal(model, self.random.choice(stories.PEOPLE))
        checks.timeline(model)
        checks.identifiers(model)
        for _ in range(2):
            checks.query(model)

    def check_positions(self, step):
        for position in range(0, len(self.story.records) + 1, step):
            before = self._model(position - 1).entities
            model, as_of = self._model(position), AsOf(known_at_position=position)
            snapshots = self.checks.snapshots(model, as_of)
            # Positions inside a write were never the present.
            assert snapshots == self.snapshots_by_position.get(position, snapshots), position
            for entity_id, entity in model.entities.items():
                assert snapshots[entity_id].version <= position
                if entity != before.get(entity_id):
                    assert snapshots[entity_id].version == position
            if position % 8 == 0:
                self.checks.query(model, as_of)
            if position % 4 == 0:
                self._check_links(model, as_of)

    def check_a_valid_time(self):
        position, time_us, as_of = None, self.story.some_time_us(), AsOf()
        as_of.valid_at.FromMicroseconds(time_us)
        if self.random.random() < 0.5:
            as_of.known_at_position = position = self.random.randrange(len(self.story.records))
        model = self._model(position, time_us)
        self.checks.snapshots(model, as_of)
        self.checks.query(model, as_of)
        self._check_links(model, as_of)

    def _check_links(self, model, as_of):
        # Most entities have few links, so take the ends of one.
        for edge in self.random.sample(model.edges, min(len(model.edges), 1)):
            self.checks.links(model, edge.from_id, as_of)
            self.checks.links(model, edge.to_id, as_of)
            self.checks.traversal(model, edge.to_id, as_of)
        self.checks.links(model, self.random.choice(stories.FIRMS), as_of)
