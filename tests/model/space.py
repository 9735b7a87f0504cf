"""A whole space, worked out slowly from the rules, as the oracle for the server.

It is a function of a set of records. It keeps nothing from one record to the next, and knows
nothing of positions, so it cannot depend on their order of arrival.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

from neotoma.v1 import schema_pb2 as pb
from neotoma_server.core.identity import entity_id_by_key
from tests.core import naive

TIME_TYPES = (pb.FIELD_TYPE_DATE, pb.FIELD_TYPE_TIMESTAMP, pb.FIELD_TYPE_DATE_OR_TIMESTAMP)
ERASABLE = ("facts", "correction", "link")
DAY_US = 86_400 * 10**6
_REDUCED = {}


@dataclass
class Entity:
    entity_id: str
    deleted: bool
    merged_ids: list
    keys: list
    fields: dict

    def value(self, name):
        return self.fields[name].value if name in self.fields else naive.NULL


class Edge(NamedTuple):
    from_id: str
    kind: str
    to_id: str
    is_reference: bool
    observation_id: str
    properties: tuple = ()


def kind_of(record):
    return record.observation.WhichOneof("statement")


def type_of(entity_id):
    return entity_id.rpartition("_")[0]


def without_erased(records):
    """An erasure takes what was accepted up to its own time, of its entity or linking to it.

    One that names an observation takes only that, and only if it is on the entity itself.
    """
    erasures = [record for record in records if kind_of(record) == "erase"]
    return [record for record in records if not any(erases(e, record) for e in erasures)]


def erases(erasure, record):
    return is_exposed_to(erasure, record) and (
        record.write.accepted_at_us <= erasure.write.accepted_at_us
    )


def is_exposed_to(erasure, record):
    ends = {record.entity_id, record.to_entity_id} - {""}
    if named := erasure.observation.erase.observation_id:
        ends = {record.entity_id} if record.observation_id == named else set()
    return kind_of(record) in ERASABLE and erasure.entity_id in ends


def without_reverted(records):
    """The log as it would be had the covered observations never been made."""
    reverts = [
        revert
        for revert in records
        if kind_of(revert) == "revert" and not any(undoes(other, revert) for other in records)
    ]
    return [record for record in records if not any(covers(r, record) for r in reverts)]


def undoes(record, revert):
    unrevert = record.observation.unrevert
    return (
        unrevert.revert_id == revert.observation_id
        and set(unrevert.entity_types) == set(revert.observation.revert.entity_types)
        and naive.order(record) > naive.order(revert)
    )


def covers(revert, record):
    revert, observation = revert.observation.revert, record.observation
    if kind_of(record) in ("erase", "revert", "unrevert") or observation.schema.built_in:
        return False
    if revert.entity_types and observation.entity_type not in revert.entity_types:
        return False
    return (
        record.observation_id in revert.observation_ids
        or record.write.write_id.hex() in revert.write_ids
        or (revert.HasField("selector") and _selects(revert.selector, record))
    )


def _selects(selector, record):
    write, source = record.write, record.observation.source
    holds = {
        "writer_key": lambda key: key == write.writer.public_key,
        "origin": lambda origin: origin == write.writer.origin,
        "source_hash": lambda hashed: hashed == hash_of_source(source.name),
        "entity_types": lambda types: record.observation.entity_type in types,
        "since": lambda time: write.accepted_at_us >= time.ToMicroseconds(),
        "until": lambda time: write.accepted_at_us < time.ToMicroseconds(),
    }
    return all(holds[part.name](value) for part, value in selector.ListFields())


def hash_of_source(name):
    return sha256(f"neotoma.source.v1\n{name}".encode()).digest()


def time_us(value):
    """Of a plain date or timestamp; None for anything else."""
    kind, content = value
    if kind == "date":
        return int(datetime.fromisoformat(content).replace(tzinfo=UTC).timestamp()) * 10**6
    return content[0] * 10**6 + content[1] // 1000 if kind == "timestamp" else None


def elements_of(value):
    return value[1] if value[0] in ("list", "set") else [value]


def plain_properties(properties):
    return tuple(sorted((name, naive.plain(value)) for name, value in properties.items()))


class Space:
    def __init__(self, records, valid_at_us=None):
        known = sorted(without_reverted(records), key=naive.order)
        # Schemas say how to read observations, so they go by what is known alone.
        self._patches = [record for record in known if kind_of(record) == "schema"]
        self._records = [
            record
            for record in known
            if valid_at_us is None or naive.order(record)[0] <= valid_at_us
        ]

    def setting(self, entity_type, setting):
        """By field."""
        return {
            name: getattr(definition, setting)
            for patch in self._patches
            if patch.observation.entity_type == entity_type
            for name, definition in patch.observation.schema.fields.items()
            if definition.HasField(setting)
        }

    def strategies(self, entity_type):
        return self.setting(entity_type, "strategy")

    def survivor(self, entity_id):
        path = [entity_id]
        while following := self.merge_targets.get(path[-1]):
            if following in path:
                return min(path[path.index(following) :])
            path.append(following)
        return path[-1]

    @cached_property
    def merge_targets(self):
        decisions = self._latest(("merge", "unmerge"), lambda record: record.entity_id)
        return {
            entity_id: record.observation.merge.into_entity_id
            for entity_id, record in decisions.items()
            if kind_of(record) == "merge"
        }

    @cached_property
    def retracted(self):
        def target(record):
            return record.entity_id, getattr(record.observation, kind_of(record)).observation_id

        decisions = self._latest(("retract", "reinstate"), target)
        return {named for named, record in decisions.items() if kind_of(record) == "retract"}

    @cached_property
    def entities(self):
        """The survivors, deleted ones too, by ID."""
        created = {self.survivor(record.entity_id) for record in self._of("facts", "correction")}
        return {entity_id: self._entity(entity_id) for entity_id in sorted(created)}

    @cached_property
    def live(self):
        return {name: entity for name, entity in self.entities.items() if not entity.deleted}

    @cached_property
    def edges(self):
        return sorted(
            edge
            for edge in {*self._links(), *self._references()}
            if edge.from_id in self.live and edge.to_id in self.live
        )

    @cached_property
    def timeline(self):
        """(microseconds, "date" or "timestamp", entity ID, field), in order."""
        return sorted(
            (time_us(entity.value(name)), entity.value(name)[0], entity_id, name)
            for entity_id, entity in self.live.items()
            for name, declared in self.setting(type_of(entity_id), "type").items()
            if declared in TIME_TYPES and time_us(entity.value(name)) is not None
        )

    def identified(self, entity_type, text, by_origin=True):
        """The live entities that a text names: by ID, by key, or by a rule of one field.

        `by_origin` counts the key that created an entity, even if every use of it is retracted.
        """
        named = {self.survivor(text), *self.holding(entity_type, text)}
        if by_origin or any(text in entity.keys for entity in self.live.values()):
            named.add(self.survivor(entity_id_by_key(entity_type, text)))
        return [
            entity_id
            for entity_id, entity in self.live.items()
            if type_of(entity_id) == entity_type
            if entity_id in named
        ]

    def holding(self, entity_type, text):
        """The live entities that have the text in the field of an identity rule."""
        rules = [
            rule.fields[0]
            for patch in self._patches
            if patch.observation.entity_type == entity_type
            for rule in patch.observation.schema.identity_rules
        ]
        return [
            entity_id
            for entity_id, entity in self.live.items()
            if type_of(entity_id) == entity_type
            if any(_folded(entity.value(field)) == text.lower() for field in rules)
        ]

    def _of(self, *kinds):
        return [record for record in self._records if kind_of(record) in kinds]

    def _latest(self, kinds, subject_of):
        return {subject_of(record): record for record in self._of(*kinds)}

    def _entity(self, entity_id):
        claims = [
            record
            for record in self._of("facts", "correction")
            if self.survivor(record.entity_id) == entity_id
        ]
        counted = [r for r in claims if (r.entity_id, r.observation_id) not in self.retracted]
        flag = self._latest(("delete", "restore"), lambda record: record.entity_id).get(entity_id)
        return Entity(
            entity_id,
            deleted=flag is not None and kind_of(flag) == "delete",
            merged_ids=sorted(
                member
                for member in self.merge_targets
                if member != entity_id and self.survivor(member) == entity_id
            ),
            keys=sorted({record.observation.key for record in counted} - {""}),
            fields=_reduced(counted, self.strategies(type_of(entity_id))),
        )

    def _links(self):
        def ends(record):
            link = getattr(record.observation, kind_of(record))
            return self.survivor(record.entity_id), link.kind, self.survivor(link.to_entity_id)

        for group, record in self._latest(("link", "unlink"), ends).items():
            if kind_of(record) == "link":
                properties = plain_properties(record.observation.link.properties)
                yield Edge(*group, False, record.observation_id, properties)

    def _references(self):
        for entity_id, entity in self.live.items():
            declared = self.setting(type_of(entity_id), "type")
            target_types = self.setting(type_of(entity_id), "reference_type")
            for name, field in entity.fields.items():
                for kind, content in elements_of(field.value):
                    targets = []
                    may_be_id = kind == "text" and declared.get(name) == pb.FIELD_TYPE_REFERENCE
                    if kind == "reference" or (may_be_id and self.survivor(content) in self.live):
                        targets = [self.survivor(content)]
                    elif kind == "text" and target_types.get(name):
                        targets = self.identified(target_types[name], content, by_origin=False)
                        # In the stories, every ID derives from a key.
                        derived = self.survivor(entity_id_by_key(target_types[name], content))
                        targets = [derived] if derived in targets else targets
                    if len(targets) == 1:
                        yield Edge(entity_id, name, targets[0], True, field.winner)


def _reduced(records, strategies):
    """Most entities are the same from one position to the next, and the oracle is slow."""
    key = tuple(record.observation_id for record in records), frozenset(strategies.items())
    if key not in _REDUCED:
        _REDUCED[key] = naive.reduce(records, strategies)
    return _REDUCED[key]


def _folded(value):
    """Enough for the ASCII identifiers that the stories use."""
    return value[1].lower() if value[0] == "text" else None
