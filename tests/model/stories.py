"""Seeded observations of every kind, about few enough entities that they keep colliding."""

from datetime import UTC, date, datetime
from decimal import Decimal

from google.protobuf.timestamp_pb2 import Timestamp

from neotoma.v1 import schema_pb2 as pb
from neotoma.v1.observation_pb2 import (
    Facts,
    Link,
    Mark,
    Merge,
    Observation,
    Retraction,
    Revert,
    Selector,
    Unrevert,
)
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.identity import entity_id_by_key
from tests.core.histories import STRATEGIES, list_of, value_of
from tests.model.space import ERASABLE, hash_of_source, kind_of, type_of

PERSON, FIRM = "person", "firm"
KEYS = {
    entity_id_by_key(entity_type, key): key
    for entity_type, count in [(PERSON, 7), (FIRM, 3)]
    for key in (f"{entity_type} {number}" for number in range(count))
}
PEOPLE = [entity_id for entity_id in KEYS if type_of(entity_id) == PERSON]
FIRMS = [entity_id for entity_id in KEYS if type_of(entity_id) == FIRM]
# One has too many cells for a single row, and the other a history long enough for keyframes.
WIDE, BUSY = PEOPLE[:2]
START_US = 1_700_000_000 * 10**6
TICK_US = 1000


def _at(*parts):
    stamp = Timestamp()
    stamp.FromDatetime(datetime(*parts, tzinfo=UTC))
    return stamp


LONG = "x" * 120
AMOUNTS = [-10, -1.5, 0, 2, 2.0, Decimal("2.00"), Decimal("9.5"), 10, 2**53, 2**53 + 1, 1e30]
TIMES = [
    *(date(1969, 7, 20), date(2026, 5, 1), date(2026, 5, 2)),
    *(_at(2026, 5, 1), _at(2026, 5, 1, 12), _at(2026, 5, 1, 23, 59, 59, 999_999), _at(2026, 5, 2)),
]
TITLES = ["", "Zebra", "apple", "apple pie", "100%", "é", "\uffee", "😀", LONG + "a", LONG + "b"]
SCALARS = [True, False, 1, 1.0, 2, "1", "a", "ab", LONG + "a", LONG + "b", date(2026, 5, 1)]
# The last is also a key, so that text can match one firm by its ID and others by their domain.
DOMAINS = ["one.example", "ONE.example", "two.example", KEYS[FIRMS[0]]]
EMPLOYERS = [
    *DOMAINS,
    *(KEYS[firm] for firm in FIRMS),
    *(Value(reference=firm) for firm in FIRMS),
    FIRMS[0],
]
KIND_WEIGHTS = {
    "facts": 36,
    "correction": 9,
    "retract": 7,
    "reinstate": 3,
    "link": 9,
    "unlink": 4,
    "merge": 5,
    "unmerge": 6,
    "delete": 2,
    "restore": 4,
    "schema": 6,
}


class Story:
    """Tells what might be written next, given what has been. The origin may refuse some of it."""

    def __init__(self, random, revert_chance=0):
        self.revert_chance = revert_chance
        self.random = random
        self.records = []
        self.now_us = START_US

    def writes(self, count):
        """Lists of observations. Add each one's records to `records` before taking the next."""
        yield self._first_schemas()
        yield [self._facts(entity_id, by_key=True) for entity_id in KEYS]
        for step in range(count):
            self.now_us += TICK_US
            if step == count // 5:
                yield [self._widening()]
            elif step in (count // 4, count // 2):
                yield [self._dated(self._facts(BUSY)) for _ in range(40)]
            elif self.revert_chance and self.random.random() < self.revert_chance:
                yield self.reverts()
            else:
                yield [self._any() for _ in range(self.random.choice([1, 1, 1, 1, 2, 4]))]

    def regrets(self, count):
        """As `writes`, for afterwards: reverts and unreverts, with another write after each."""
        for _ in range(count):
            self.now_us += TICK_US
            yield self.reverts()
            self.now_us += TICK_US
            yield [self._any()]

    def erasures(self):
        """One write, of whole entities or of single observations."""
        if self.random.random() < 0.4:
            entity_ids = self.random.sample(sorted(KEYS), self.random.choice([1, 1, 2]))
            return [about(entity_id, erase={}) for entity_id in entity_ids]
        return self.single_erasures(self.random.choice([1, 1, 3]))

    def single_erasures(self, count):
        """Often of what another observation names, or of what has yet to spread."""
        named = {name for record in self.records for name in _named_by(record.observation)}
        erasable = [record for record in self.records if kind_of(record) in ERASABLE]
        pools = [
            erasable[-6:],
            [record for record in erasable if record.observation_id in named],
            *([record for record in erasable if kind_of(record) == kind] for kind in ERASABLE),
        ]
        pools = self.random.choices([*filter(None, pools)], k=count) if erasable else []
        chosen = {record.observation_id: record for record in map(self.random.choice, pools)}
        return [about(r.entity_id, erase={"observation_id": name}) for name, r in chosen.items()]

    def some_time_us(self):
        """Often exactly that of an observation."""
        return self.random.randrange(START_US - TICK_US, self.now_us + 1, TICK_US)

    def reverts(self):
        """One write of reverts and unreverts."""
        count = self.random.choice([1, 1, 1, 2])
        return [self._unrevert() or Observation(revert=self._revert()) for _ in range(count)]

    def _unrevert(self):
        if self.random.random() < 0.45 and (undone := self._earlier("revert")):
            types = undone.observation.revert.entity_types
            unrevert = Unrevert(revert_id=undone.observation_id, entity_types=types)
            return self._dated(Observation(unrevert=unrevert))
        return None

    def _revert(self):
        random = self.random
        pool = [record for record in self.records if kind_of(record) in KIND_WEIGHTS]
        structural = [record for record in pool if kind_of(record) != "facts"]
        one = random.choice(random.choice([pool, pool[-12:], structural or pool]))
        revert = Revert(entity_types=[one.observation.entity_type] * (random.random() < 0.3))
        match random.choice(["observations", "write", "selector", "selector"]):
            case "observations":
                alike = [
                    r for r in pool if r.entity_id == one.entity_id and kind_of(r) == kind_of(one)
                ]
                alike = [
                    r for r in alike if r.observation.entity_type == one.observation.entity_type
                ]
                chosen = alike if random.random() < 0.5 else [one]
                revert.observation_ids.extend(record.observation_id for record in chosen)
            case "write":
                revert.write_ids.append(one.write.write_id.hex())
            case "selector":
                revert.selector.CopyFrom(self._selector_of(one))
        return revert

    def _selector_of(self, one):
        random, write = self.random, one.write
        parts = {
            "writer_key": write.writer.public_key,
            "origin": write.writer.origin,
            "source_hash": hash_of_source(random.choice(["feed", "file"])),
            "entity_types": [one.observation.entity_type],
        }
        selector = Selector(**dict(random.sample(sorted(parts.items()), random.randrange(3))))
        if random.random() < 0.7 or not selector.ListFields():
            selector.since.FromMicroseconds(write.accepted_at_us)
        if random.random() < 0.7 or not (selector.writer_key or selector.source_hash):
            later = [r.write.accepted_at_us for r in self.records[-30:]]
            selector.until.FromMicroseconds(max(write.accepted_at_us + 1, random.choice(later)))
        return selector

    def _any(self):
        [kind] = self.random.choices([*KIND_WEIGHTS], [*KIND_WEIGHTS.values()])
        entity_id = self.random.choice([*KEYS, WIDE, BUSY])
        match kind:
            case "facts" | "correction":
                observation = self._facts(entity_id, kind)
            case "retract" | "reinstate":
                observation = self._retraction(kind)
            case "link" | "unlink":
                observation = self._link(entity_id, kind)
            case "merge":
                others = {*(PEOPLE if entity_id in PEOPLE else FIRMS)} - {entity_id}
                into = self.random.choice(sorted(others))
                observation = about(entity_id, merge=Merge(into_entity_id=into))
            case "schema":
                observation = self._patch()
            case _:
                undone = self._earlier({"unmerge": "merge", "restore": "delete"}.get(kind))
                observation = about(undone.entity_id if undone else entity_id, **{kind: Mark()})
        return self._dated(observation)

    def _dated(self, observation):
        if self.random.random() < 0.3:
            observation.observed_at.FromMicroseconds(self.some_time_us())
        return observation

    def _earlier(self, *kinds):
        recent = [record for record in self.records if kind_of(record) in kinds]
        if self.random.random() < 0.7:
            recent = recent[-4:]
        return self.random.choice(recent) if recent else None

    def _facts(self, entity_id, kind="facts", by_key=False):
        random = self.random
        contents = self._contents(entity_id)
        names = random.sample(sorted(contents), 6 if by_key else random.randint(1, 3))
        claims = Facts(priority=random.choice([0, 0, 1, -1]))
        for name in names:
            claims.fields[name].CopyFrom(
                value_of(contents[name] if random.random() > 0.1 else None)
            )
        if kind == "facts" and "tags" not in names and random.random() < 0.15 and not by_key:
            claims.removals["tags"].CopyFrom(list_of(random.sample(SCALARS, 3)))
        observation = about(entity_id, **{kind: claims})
        if by_key or (kind == "facts" and random.random() < 0.3):
            observation.key = KEYS[entity_id]
        observation.source.name = random.choice(["", "feed", "file"])
        if entity_id != BUSY and random.random() < 0.25:
            earlier = [
                record.observation_id
                for record in self.records
                if record.entity_id == entity_id and kind_of(record) in ("facts", "correction")
            ]
            observation.supersedes.extend(earlier[-random.randint(1, 4) :])
        return observation

    def _contents(self, entity_id):
        choice, sample = self.random.choice, self.random.sample
        contents = {
            "amount": choice(AMOUNTS),
            "due": choice(TIMES),
            "title": choice(TITLES),
            "anything": choice([*SCALARS, sample(SCALARS, 2), {"a": choice(SCALARS)}]),
            "tags": sample(SCALARS, self.random.randint(0, 3)),
            "settings": {key: choice([None, 1, 2]) for key in sample("abc", 2)},
        }
        if entity_id in FIRMS:
            return contents | {"domain": choice(DOMAINS)}
        friends = [Value(reference=friend) for friend in sample(PEOPLE, 2)]
        return contents | {"employer": choice(EMPLOYERS), "friends": friends}

    def _widening(self):
        fields = {f"field {number}": value_of(number) for number in range(60)}
        fields["tags"] = value_of(list(range(30)))
        fields["settings"] = value_of({f"key {number}": number for number in range(30)})
        return about(WIDE, facts=Facts(fields=fields))

    def _retraction(self, kind):
        named = self._earlier("retract") if kind == "reinstate" else None
        if named:
            return about(named.entity_id, reinstate=named.observation.retract)
        target = self._earlier("facts", "correction")
        return about(target.entity_id, **{kind: Retraction(observation_id=target.observation_id)})

    def _link(self, entity_id, kind):
        random = self.random
        to_id = random.choice([other for other in KEYS if other != entity_id])
        link = Link(kind=random.choice(["knows", "employer"]), to_entity_id=to_id)
        if (earlier := self._earlier("link")) and random.random() < (0.2, 0.9)[kind == "unlink"]:
            entity_id, link = earlier.entity_id, Link()
            link.CopyFrom(earlier.observation.link)
            link.ClearField("properties")
        if kind == "link":
            link.properties["weight"].integer = random.randrange(100)
        return about(entity_id, **{kind: link})

    def _first_schemas(self):
        shared = {
            "due": {"type": pb.FIELD_TYPE_DATE_OR_TIMESTAMP},
            "tags": {"strategy": pb.STRATEGY_UNION},
            "settings": {"strategy": pb.STRATEGY_MAP},
            "amount": {"indexed": True},
        }
        references = {
            "employer": {"type": pb.FIELD_TYPE_REFERENCE, "reference_type": FIRM},
            "friends": {"strategy": pb.STRATEGY_UNION},
        }
        by_domain = pb.SchemaPatch(fields=shared, identity_rules=[{"fields": ["domain"]}])
        return [
            Observation(entity_type=PERSON, schema=pb.SchemaPatch(fields=shared | references)),
            Observation(entity_type=FIRM, schema=by_domain),
        ]

    def _patch(self):
        choice = self.random.choice
        whole = [pb.STRATEGY_LAST_WRITE, pb.STRATEGY_HIGHEST_PRIORITY, pb.STRATEGY_EVOLVING]
        name, settings = choice(
            [
                ("anything", {"strategy": choice([*STRATEGIES.values()])}),
                ("anything", {"strategy": choice([*STRATEGIES.values()])}),
                ("tags", {"strategy": choice([pb.STRATEGY_UNION] * 3 + whole[:1])}),
                ("settings", {"strategy": choice([pb.STRATEGY_MAP] * 3 + whole[:1])}),
                (choice(["amount", "due", "title", "employer"]), {"strategy": choice(whole)}),
                ("due", {"type": choice([0, pb.FIELD_TYPE_DATE_OR_TIMESTAMP])}),
                ("employer", {"reference_type": choice(["", FIRM, FIRM])}),
            ]
        )
        fields = {name: settings}
        indexed = choice(["amount", "due", "title", "anything", "tags", "settings"])
        fields.setdefault(indexed, {})["indexed"] = choice([True, True, False])
        entity_type = PERSON if name == "employer" else choice([PERSON, PERSON, FIRM])
        return Observation(entity_type=entity_type, schema=pb.SchemaPatch(fields=fields))


def _named_by(observation):
    retracted = observation.retract.observation_id
    return [*observation.supersedes, retracted, *observation.revert.observation_ids]


def about(entity_id, **statement):
    return Observation(entity_type=type_of(entity_id), entity_id=entity_id, **statement)
