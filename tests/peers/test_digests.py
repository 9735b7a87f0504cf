"""A digest sees every change of value, provenance, conflict or link, and nothing local."""

from itertools import count
from random import Random

import pytest

from neotoma.keys import Key
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.schema_pb2 import STRATEGY_MAP, STRATEGY_UNION
from neotoma.v1.write_pb2 import TIER_AUTHENTICATED
from neotoma_server.core.errors import Refusal
from neotoma_server.core.identity import entity_id_by_key
from neotoma_server.read import digests
from neotoma_server.store import entities, working_entity
from tests.access.parties import Admin
from tests.core.histories import value_of
from tests.harness.wire import open_channel
from tests.model import stories
from tests.model.space import Space
from tests.model.stories import about
from tests.model.writers import signed_with_records
from tests.peers.mock_peer import MockPeer

FIRM, OTHER, SHOP = (
    entity_id_by_key(*name) for name in [("firm", "a"), ("firm", "b"), ("shop", "a")]
)


def facts(entity_id=FIRM, *, at=100, source="", **fields):
    claims = {"fields": {name: value_of(content) for name, content in fields.items()}}
    return about(entity_id, facts=claims, observed_at={"seconds": at}, source={"name": source})


def schema(**fields):
    return Observation(entity_type="firm", schema={"fields": fields})


def link(to_id, statement="link", **link):
    return about(FIRM, **{statement: {"kind": "owns", "to_entity_id": to_id, **link}})


class Copy:
    """A space that is given writes by a mock."""

    def __init__(self, owner, mock):
        self.owner, self.mock, self._as_mock = owner, mock, owner.peer(mock.key)
        self._seconds = count(1000)

    def take(self, *writes):
        self.mock.log += writes
        batch = self.mock.batch_for(self._as_mock.call("Report").standing.resume)
        assert self._as_mock.call("Send", batch=batch).taken

    def say(self, *observations):
        self.take(self.mock.accept(*observations, written_at={"seconds": next(self._seconds)}))

    def digest(self, *entity_types):
        return self.owner.call("GetDigest", entity_types=entity_types).digest


@pytest.fixture
def copy(shared_server):
    with open_channel(shared_server) as channel:
        owner = Admin.owner_of(shared_server, channel).new_space()
        yield Copy(owner, MockPeer(owner.space))


@pytest.mark.parametrize("width", [0, 200], ids=["one row", "spilled"])
def test_each_change_gives_a_new_digest(copy, width):
    copy.say(
        schema(tags={"strategy": STRATEGY_UNION}, settings={"strategy": STRATEGY_MAP}),
        facts(title="Paint", tags=["a"], settings={"x": 1}, partner="b"),
        facts(**{f"field {number}": number for number in range(width)}, size=1),
        facts(OTHER, title="Other"),
        facts(SHOP, title="Shop"),
    )
    changes = {
        "a value": facts(at=101, title="Brush"),
        "provenance alone": facts(at=102, title="Brush"),
        "a conflict alone": facts(at=50, source="old", title="Roller"),
        "the losing value": facts(at=51, source="old", title="Ladder"),
        "a cleared field": facts(at=103, size=None),
        "an element under the latest mention": facts(at=50, tags=["b"]),
        "a key under the latest mention": facts(at=50, settings={"y": 1}),
        "a conflict on a key": facts(at=49, source="old", settings={"y": 2}),
        "a link": link(OTHER),
        "a link's properties": link(OTHER, properties={"share": value_of(1)}),
        "a link to another type": link(SHOP),
        "an unlink": link(OTHER, "unlink"),
        "a text that becomes a link": schema(partner={"reference_type": "firm"}),
        "a merge": about(OTHER, merge={"into_entity_id": FIRM}),
        "a delete": about(FIRM, delete={}),
    }
    seen = {copy.digest(): "the start"}
    for name, observation in changes.items():
        copy.say(observation)
        assert seen.setdefault(copy.digest(), name) == name


@pytest.mark.one_engine
def test_what_changes_no_state_leaves_the_digest_alone(copy):
    copy.say(facts(title="Paint"), facts(OTHER, title="Other"))
    before = copy.digest()
    copy.say(facts(at=1, title="Long since replaced"))
    copy.say(about(FIRM, delete={}), about(FIRM, restore={}))
    copy.say(link(OTHER), link(OTHER, "unlink"))
    copy.say(about(OTHER, merge={"into_entity_id": FIRM}), about(OTHER, unmerge={}))
    copy.say(schema(title={"indexed": True}))
    copy.owner.agent("read:*")
    assert copy.digest() == before


@pytest.mark.one_engine
def test_a_digest_of_some_types_sees_nothing_of_others(copy):
    copy.say(facts(title="Paint"))
    firms = copy.digest("firm")
    # Its IDs sort among those of `firm`.
    copy.say(facts(SHOP, title="Shop"), link(SHOP), facts(FIRM.replace("_", "_a_"), title="Odd"))
    assert copy.digest("firm") == firms != copy.digest()
    assert copy.owner.agent("read:firm").call("GetDigest").digest == firms
    assert copy.owner.call("GetDigest").entity_count == 3


@pytest.mark.parametrize("receipt", [{"writer_name": "eve"}, {"tier": TIER_AUTHENTICATED}], ids=str)
def test_a_digest_sees_what_the_receipt_says(five_nodes, receipt):
    node, mock, found = five_nodes[0], MockPeer("default"), set()
    mock.name, at = "mock", {"seconds": 1}
    body = facts(title="Paint")
    body.salt = bytes(16)
    for said in ({}, {"accepted_at": at}, receipt):
        node.reset(count(1).__next__)
        node.add_peer(mock)
        mock.log = [mock.accept(body.SerializeToString(), written_at=at, receipt=said)]
        if "tier" in said:
            mock.log[0].write.ClearField("signature")
        assert node.take(mock, mock.batch_for(node.resume(mock))).taken
        found.add(node.digest())
        assert len(found) == 1 + (said is receipt)


def shown(model):
    fields = {
        entity_id: {name: (f.value, f.winner, f.conflicts) for name, f in entity.fields.items()}
        for entity_id, entity in model.entities.items()
    }
    outlines = [(entity.deleted, entity.merged_ids) for entity in model.entities.values()]
    return fields, outlines, model.edges


def test_the_digest_changes_whenever_the_model_does_however_it_is_stored(five_nodes, monkeypatch):
    """The second node has other positions and times, spills everything, and reads short pages."""
    first, second = five_nodes[:2]
    story, key = stories.Story(Random(4)), Key.generate()
    for node, other in ((first, second), (second, first)):
        node.reset(lambda: story.now_us, skew_us=10**6 * (node is second))
        node.add_peer(other)
    before, digest_before = None, None
    for step, observations in enumerate(story.writes(60)):
        signed, records = signed_with_records(
            story, observations, "writer", key, first.instance.instance_id
        )
        if isinstance(first.write("writer", key, signed), Refusal):
            continue
        story.records += records
        now, digest = shown(Space(story.records)), first.digest()
        assert now == before or digest != digest_before, observations
        before, digest_before = now, digest
        if step % 10 == 0:
            with monkeypatch.context() as patch:
                patch.setattr(working_entity, "_MAX_ROW_CELLS", 0)
                patch.setattr(digests, "_ENTITIES_PER_PAGE", 2)
                second.pull(first)
                assert second.digest() == digest
    assert spilled_count(first) < spilled_count(second)


def spilled_count(node):
    with node.database.reading() as connection:
        stored = entities.by_ids(connection, "default", stories.KEYS)
    return sum(entity.is_spilled for entity in stored.values())
