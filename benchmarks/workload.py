"""The records that every side stores: five fields, under a schema that checks each of them."""

import random
from typing import NamedTuple

from neotoma.v1.observation_pb2 import Facts, Observation
from neotoma.v1.schema_pb2 import FieldDefinition, FieldType, SchemaPatch
from neotoma.v1.value_pb2 import Value, ValueList

ENTITY_TYPE = "account"
PLANS = ("free", "team", "enterprise")
SCHEMA = Observation(
    entity_type=ENTITY_TYPE,
    schema=SchemaPatch(
        fields={
            "name": FieldDefinition(type=FieldType.FIELD_TYPE_TEXT, required=True, max_length=200),
            "email": FieldDefinition(type=FieldType.FIELD_TYPE_TEXT, pattern="[^@]+@[^@]+"),
            "plan": FieldDefinition(
                type=FieldType.FIELD_TYPE_TEXT,
                allowed=ValueList(values=[Value(text=plan) for plan in PLANS]),
            ),
            "seats": FieldDefinition(type=FieldType.FIELD_TYPE_INTEGER, minimum=Value(integer=1)),
            "active": FieldDefinition(type=FieldType.FIELD_TYPE_BOOLEAN),
        }
    ),
)


class Record(NamedTuple):
    key: str
    fields: dict[str, str | int | bool]

    def as_observation(self) -> Observation:
        values = {name: _value(plain) for name, plain in self.fields.items()}
        return Observation(entity_type=ENTITY_TYPE, key=self.key, facts=Facts(fields=values))


class Workload:
    """A repeatable stream of records. Two workloads that are asked the same give the same."""

    def __init__(self) -> None:
        self.random = random.Random(0)
        self._keys: list[str] = []

    def record(self, key: str) -> Record:
        number = self.random.randrange(10**6)
        fields: dict[str, str | int | bool] = {
            "name": f"Account {number}",
            "email": f"billing{number}@example.com",
            "plan": self.random.choice(PLANS),
            "seats": self.random.randint(1, 500),
            "active": self.random.random() < 0.5,
        }
        return Record(key, fields)

    def creations(self, count: int) -> list[Record]:
        keys = [self.random.randbytes(8).hex() for _ in range(count)]
        self._keys += keys
        return [self.record(key) for key in keys]

    def mixed(self, count: int) -> list[Record]:
        """Half update entities from earlier calls, and half create new ones. No key repeats."""
        updates = [self.record(key) for key in self.random.sample(self._keys, count // 2)]
        records = updates + self.creations(count - len(updates))
        self.random.shuffle(records)
        return records


def _value(plain: str | int | bool) -> Value:
    if isinstance(plain, bool):
        return Value(boolean=plain)
    return Value(integer=plain) if isinstance(plain, int) else Value(text=plain)
