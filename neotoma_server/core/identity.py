"""IDs, which are hashes of their inputs and of nothing else: no lookup, no fuzziness.

Everything here is part of the stored format. tests/vectors/identity.json freezes it. Text is
normalised by Unicode 14.0 on every Python.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256
from itertools import chain

from neotoma._protocol.signing import WRITE_TAG
from neotoma._protocol.unicode import caseless, nfc
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.names import type_of
from neotoma_server.core.values import number_of, timestamp_text

_ENTITY_TAG = b"neotoma.entity.v1\n"

ValueLookup = Callable[[str], Value | None]


@dataclass(frozen=True, slots=True)
class Rule:
    """Fields that together identify an entity, sorted, and which of them are matched exactly."""

    fields: tuple[str, ...]
    exact: frozenset[str]

    @property
    def is_single(self) -> bool:
        return len(self.fields) == 1

    def entity_id(self, entity_type: str, value_of: ValueLookup) -> str | None:
        """None unless every field of the rule holds something that can identify."""
        parts = ["rule"]
        for field in self.fields:
            value = value_of(field)
            text = "" if value is None else identifying_text(value)
            if not text.strip():
                return None
            parts += [field, exact(text) if field in self.exact else folded(text)]
        return _entity_id(entity_type, parts)


def entity_ids_by_rules(
    entity_type: str, rules: Iterable[Rule], value_of: ValueLookup
) -> Iterator[str]:
    """The ID that each satisfied rule gives, in the rules' order."""
    return filter(None, (rule.entity_id(entity_type, value_of) for rule in rules))


def naming_text(entity_id: str, values: Mapping[str, Value], likely: Iterable[Rule]) -> str:
    """The folded text of the one field that gave the entity its ID; empty if it took several.

    The answer is found by hashing, so it needs no schema. The likely rules only save time.
    """
    entity_type = type_of(entity_id)
    others = (Rule((name,), frozenset(how)) for name in values for how in ([], [name]))
    for rule in chain(likely, others):
        if rule.entity_id(entity_type, values.get) == entity_id:
            return folded(identifying_text(values[rule.fields[0]])) if rule.is_single else ""
    return ""


def entity_id_by_key(entity_type: str, key: str) -> str:
    return _entity_id(entity_type, ["key", exact(key)])


def scoped_entity_id(entity_id: str, owner: bytes) -> str:
    """The ID that stands in for another when only one writer may arrive at the entity."""
    return _entity_id(type_of(entity_id), ["owner", owner.hex(), entity_id])


def submitted_entity_id(entity_type: str, replay_key: bytes) -> str:
    """A guest's entity goes by the guest and its submission, so it can be nobody else's."""
    return _entity_id(entity_type, ["submission", replay_key.hex()])


def write_id_of(header: bytes) -> bytes:
    return sha256(WRITE_TAG + header).digest()


def exact(text: str) -> str:
    return nfc(text)


def folded(text: str) -> str:
    return " ".join(caseless(text).split())


def identifying_text(value: Value) -> str:
    """A scalar as text, so that 42 from JSON and "42" from a CSV name the same entity."""
    match kind := value.WhichOneof("kind"):
        case "text" | "date" | "reference":
            return str(getattr(value, kind))
        case "integer" | "double" | "decimal":
            number = number_of(value)
            digits = f"{number:f}" if number else "0"
            return digits.rstrip("0").rstrip(".") if "." in digits else digits
        case "boolean":
            return "true" if value.boolean else "false"
        case "timestamp":
            return timestamp_text(value.timestamp)
    return ""


def _entity_id(entity_type: str, parts: list[str]) -> str:
    # No part can hold a NUL, so joining by it is unambiguous.
    preimage = _ENTITY_TAG + "\0".join([entity_type, *parts]).encode()
    return f"{entity_type}_{sha256(preimage).hexdigest()[:32]}"
