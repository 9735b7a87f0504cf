"""`why`, `impact` and `stale` against a model that works everything out from the whole log.

One client writes, so the order of the log is the order of the observations.
"""

from dataclasses import dataclass, field
from random import Random

import pytest

import neotoma
from neotoma.v1.observation_pb2 import Observation, Revert
from tests.erasure.traces import erase

SCHEMA = {"tags": {"strategy": "union"}, "sizes": {"strategy": "map"}}


@dataclass(eq=False)
class Said:
    entity: str
    # By field and then by element or key. None takes a value away.
    claims: dict = field(default_factory=dict)
    to: str = ""
    is_unlink: bool = False
    is_correction: bool = False
    bases: list = field(default_factory=list)
    withdrawn: set = field(default_factory=set)
    id: str = ""


class Model:
    def __init__(self):
        self.log, self.merged, self.deleted = [], {}, set()

    def survivor(self, entity):
        return self.merged.get(entity, entity)

    def is_live(self, entity):
        return self.survivor(entity) not in self.deleted

    def ends(self, said):
        return self.survivor(said.entity), self.survivor(said.to)

    def rank(self, said):
        return said.is_correction, self.log.index(said)

    def winner(self, entity, place):
        rivals = [
            said
            for said in self.log
            if self.survivor(said.entity) == self.survivor(entity) and place in said.claims
            if not said.withdrawn
        ]
        return max(rivals, key=self.rank, default=None)

    def deciding(self, link):
        rivals = [s for s in self.log if self.ends(s) == self.ends(link) and not s.withdrawn]
        return rivals[-1] if rivals else None

    def verdict(self, basis, dependent):
        if basis.withdrawn:
            return "withdrawn", min(basis.withdrawn, key=["erased", "reverted", "retracted"].index)
        if basis.to and self.ends(basis) == self.ends(dependent):
            return "holds", None
        if not (self.is_live(basis.entity) and self.is_live(basis.to)):
            return "outdated", "deleted"
        if basis.to and self.deciding(basis).is_unlink:
            return "outdated", "unlinked"
        for place, value in basis.claims.items():
            is_replaced = (
                self.ends(dependent) == self.ends(basis)
                and place in dependent.claims
                and self.rank(dependent) > self.rank(basis)
            )
            if self.winner(basis.entity, place).claims[place] != value and not is_replaced:
                return "outdated", "changed"
        return "holds", None

    def live(self, said):
        """The fields to which it gives a value, or None alone for a link that stands."""
        if not (self.is_live(said.entity) and self.is_live(said.to)):
            return set()
        if said.to:
            return {None} if self.deciding(said) is said else set()
        return {
            place[0]
            for place, value in said.claims.items()
            if value is not None and self.winner(said.entity, place) is said
        }

    def stale(self):
        return [
            (self.survivor(said.entity), name or "", said.id, failing)
            for said in self.log
            if (failing := [b.id for b in said.bases if self.verdict(b, said)[0] != "holds"])
            for name in self.live(said)
        ]

    def impact(self, root):
        depths = {root: 0}
        for said in self.log:
            reached = [depths[basis] for basis in said.bases if basis in depths]
            if reached and "erased" not in said.withdrawn:
                depths[said] = min(reached) + 1
        del depths[root]
        return [(depths[s], s.id, bool(self.live(s))) for s in sorted(depths, key=depths.get)]


class Story:
    def __init__(self, client, seed):
        self.client, self.random, self.model = client, Random(seed), Model()
        client.define_schema("box", SCHEMA)
        self.entities = [client.store("box", key=key).entity_id for key in "abcde"]

    def some(self, count, condition=lambda said: not said.is_unlink):
        held = [s for s in self.model.log if "erased" not in s.withdrawn and condition(s)]
        return self.random.sample(held, min(count, len(held)))

    def write(self, said, make, *arguments, **options):
        if not said.is_unlink:
            said.bases = self.some(self.random.randrange(3))
            options["based_on"] = [basis.id for basis in said.bases]
        said.id = self.client.write([make(*arguments, **options)]).observation_id
        self.model.log.append(said)

    def claim(self):
        pick, entity = self.random.choice, self.random.choice(self.entities)
        name, value, part = pick("xyz"), pick([1, 2, None]), pick("pq")
        fields, claims, remove = {name: value}, {(name, ""): value}, {}
        match self.random.randrange(8):
            case 0:
                said = Said(entity, claims, is_correction=True)
                return self.write(said, neotoma.correction, entity, fields)
            case 1 | 2:
                fields["sizes"], claims["sizes", part] = {part: value}, value
            case 3 | 4:
                fields["tags"], claims["tags", part] = [part], True
            case 5:
                remove["tags"], claims["tags", part] = [part], None
        said = Said(entity, claims)
        return self.write(said, neotoma.facts, "box", fields, entity_id=entity, remove=remove)

    def link(self):
        near, far = self.random.choice(self.entities[:2]), self.random.choice(self.entities[3:])
        if not self.model.is_live(far):
            return
        said = Said(near, to=far)
        deciding = self.model.deciding(said)
        said.is_unlink = bool(deciding and not deciding.is_unlink) and self.random.random() < 0.5
        self.write(said, neotoma.unlink if said.is_unlink else neotoma.link, near, "holds", far)

    def retract(self):
        for said in self.some(1, lambda said: said.claims and "reverted" not in said.withdrawn):
            undo = self.client.reinstate if said.withdrawn else self.client.retract
            undo(said.id)
            said.withdrawn ^= {"retracted"}

    def revert(self):
        for said in self.some(1, lambda said: "reverted" not in said.withdrawn):
            revert = Observation(revert=Revert(observation_ids=[said.id]))
            self.client.write([neotoma.Draft(revert)])
            said.withdrawn.add("reverted")

    def merge(self):
        survivor, member = self.entities[:2]
        if self.model.merged.pop(member, None):
            self.client.unmerge(member)
        elif self.model.is_live(survivor) and self.model.is_live(member):
            self.client.merge(member, survivor)
            self.model.merged[member] = survivor

    def delete(self):
        entity = self.random.choice(self.entities[2:4])
        (self.client.delete if self.model.is_live(entity) else self.client.restore)(entity)
        self.model.deleted ^= {entity}

    def erase(self):
        entity = self.entities[4]
        erase(self.client, entity)
        self.client.store("box", key="e")
        for said in self.model.log:
            if entity in (said.entity, said.to) and not said.is_unlink:
                said.withdrawn.add("erased")

    def step(self):
        steps = (
            self.claim,
            self.link,
            self.retract,
            self.revert,
            self.merge,
            self.delete,
            self.erase,
        )
        self.random.choices(steps, [30, 10, 4, 2, 3, 3, 1])[0]()

    def check(self):
        model, client, size = self.model, self.client, self.random.choice([2, 100])

        def stale(**scope):
            return sorted(
                (v.entity_id, v.field or "", v.provenance.observation_id, ids)
                for v in client.stale(page_size=size, **scope)
                for ids in [[basis.observation_id for basis in v.bases]]
            )

        expected, entity = sorted(model.stale()), self.random.choice(self.entities)
        assert (
            stale() == stale(types=["box", "other"]) == stale(entity_ids=self.entities) == expected
        )
        assert stale(entity_ids=[entity]) == [v for v in expected if v[0] == model.survivor(entity)]
        for root in self.random.sample(model.log, 3):
            found = client.impact(root.id, page_size=size * 2)
            assert [(d.depth, d.entry.observation_id, d.is_live) for d in found] == model.impact(
                root
            )
        for said in self.some(4, lambda said: said.claims and said.bases):
            claims = client.why(said.entity, next(iter(said.claims))[0]).claims
            [bases] = [c.bases for c in claims if c.provenance.observation_id == said.id]
            assert [(b.status, b.cause) for b in bases] == [
                model.verdict(b, said) for b in said.bases
            ]
        return len(expected)


@pytest.mark.parametrize("seed", range(2))
def test_lineage_is_as_the_model_says(owner, engine, seed):
    story, stale_count = Story(owner, f"{engine} {seed}"), 0
    for _ in range(6):
        for _ in range(15):
            story.step()
        stale_count += story.check()
    assert stale_count > 0
    assert owner.verify().sound
