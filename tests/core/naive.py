"""The reducer, written slowly from the rules, as the oracle for the real one.

It sees an entity's whole history at once and shares no logic with the server: not the order of
observations, not what a claimant is, not when two values agree.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from neotoma.v1 import schema_pb2 as pb
from neotoma.v1.write_pb2 import TIER_SIGNED
from neotoma_server.core.records import Record

SOURCES_PER_WRITER = 64
NULL = ("null", None)


@dataclass
class Field:
    """`standing` and `conflicts` go by map key, or by None for a field that is not a map."""

    # As `plain` gives it, except that a set is ("set", frozenset of its elements).
    value: tuple
    winner: str
    # Observation IDs, latest first.
    standing: dict = field(default_factory=dict)
    # (observation ID, value) of the winner, then of the other standing claims.
    conflicts: dict = field(default_factory=dict)


class Claim(NamedTuple):
    record: Record
    value: tuple


def reduce(records: Iterable[Record], strategies: Mapping[str, int]) -> dict[str, Field]:
    """The fields of the entity that the records are about."""
    history = sorted({record.observation_id: record for record in records}.values(), key=order)
    names = {name for record in history for name in (*facts(record).fields, *removals(record))}
    fields = {}
    for name in names:
        strategy = strategies.get(name, pb.STRATEGY_LAST_WRITE)
        claims = [
            Claim(record, plain(facts(record).fields[name]))
            for record in history
            if name in facts(record).fields
        ]
        if strategy == pb.STRATEGY_UNION:
            fields[name] = _reduce_set(name, history)
        elif claims and strategy == pb.STRATEGY_MAP:
            fields[name] = _reduce_map(claims)
        elif claims:
            fields[name] = _reduce_one_value(claims, strategy)
    return fields


def facts(record):
    observation = record.observation
    return observation.correction if is_correction(record) else observation.facts


def is_correction(record):
    return record.observation.HasField("correction")


def removals(record):
    return facts(record).removals


def order(record):
    observation, write = record.observation, record.write
    observed_at_us = write.written_at_us
    if observation.HasField("observed_at"):
        time = observation.observed_at
        observed_at_us = time.seconds * 10**6 + time.nanos // 1000
    return observed_at_us, write.written_at_us, write.write_id, record.index


def plain(value):
    """A Value as (kind, content), exactly as it was spelled."""
    match kind := value.WhichOneof("kind"):
        case "null":
            return NULL
        case "double":
            return kind, repr(value.double)
        case "timestamp":
            return kind, (value.timestamp.seconds, value.timestamp.nanos)
        case "list":
            return kind, tuple(map(plain, value.list.values))
        case "map":
            return kind, tuple(sorted((key, plain(v)) for key, v in value.map.entries.items()))
    return kind, getattr(value, kind)


def meaning(value):
    """Equal for two plain values exactly when they agree."""
    kind, content = value
    match kind:
        # A double is the decimal that it prints as, unless it equals an int64.
        case "double" if float(content).is_integer() and abs(float(content)) <= 2**63:
            return "number", Fraction(float(content))
        case "integer" | "double" | "decimal":
            return "number", Fraction(content)
        case "list":
            return kind, tuple(map(meaning, content))
        case "map":
            return kind, tuple((key, meaning(entry)) for key, entry in content)
    return value


def _reduce_one_value(claims, strategy, key=None):
    """Here and below, claims come earliest first."""
    winner = _winner(claims, strategy)
    standing = _standing(claims)
    dissent = [claim for claim in standing if meaning(claim.value) != meaning(winner.value)]
    if strategy == pb.STRATEGY_EVOLVING:
        dissent = [claim for claim in dissent if _is_update(claim) and _is_update(winner)]

    reduced = Field(winner.value, winner.record.observation_id)
    reduced.standing[key] = [claim.record.observation_id for claim in standing]
    if dissent:
        shown = [winner, *(claim for claim in standing if claim is not winner)]
        reduced.conflicts[key] = [(claim.record.observation_id, claim.value) for claim in shown]
    return reduced


def _winner(claims, strategy):
    corrections = [claim for claim in claims if is_correction(claim.record)]
    if corrections and strategy != pb.STRATEGY_EVOLVING:
        return corrections[-1]
    if strategy == pb.STRATEGY_HIGHEST_PRIORITY:
        highest = max(facts(claim.record).priority for claim in claims)
        return [claim for claim in claims if facts(claim.record).priority == highest][-1]
    return claims[-1]


def _is_update(claim):
    return bool(claim.record.observation.supersedes)


def _standing(claims):
    sources_by_writer, named_by_later, standing = {}, set(), []
    for claim in reversed(claims):
        observation, writer = claim.record.observation, claim.record.write.writer
        origin = None if writer.tier == TIER_SIGNED else writer.origin
        sources = sources_by_writer.setdefault((writer.public_key, origin), set())
        if observation.source.name not in sources and len(sources) < SOURCES_PER_WRITER:
            sources.add(observation.source.name)
            if claim.record.observation_id not in named_by_later:
                standing.append(claim)
        if is_correction(claim.record):
            break
        named_by_later.update(observation.supersedes)
    return standing


def _reduce_set(name, history):
    elements, last = {}, None
    for record in history:
        if name not in facts(record).fields and name not in removals(record):
            continue
        last = record
        if name in facts(record).fields:
            value = plain(facts(record).fields[name])
            if value == NULL:
                elements = None
                continue
            if is_correction(record):
                elements = {}
            added = value[1] if value[0] == "list" else [value]
        else:
            added = []
        elements = (elements or {}) | {meaning(element): element for element in added}
        for element in removals(record)[name].values if name in removals(record) else []:
            elements.pop(meaning(plain(element)), None)
    value = NULL if elements is None else ("set", frozenset(elements.values()))
    return Field(value, last.observation_id)


def _reduce_map(claims):
    top = _winner(claims, pb.STRATEGY_MAP)
    reduced = Field(top.value, top.record.observation_id)
    if top.value[0] != "map":
        return reduced

    claims_by_key = {}
    for record, (kind, content) in claims:
        for key, value in content if kind == "map" else []:
            claims_by_key.setdefault(key, []).append(Claim(record, value))
    of_other_shapes = [claim for claim in claims if claim.value[0] != "map"]

    entries = []
    for key, on_key in sorted(claims_by_key.items()):
        # A claim that is not a map competes for every key, and hides those that it wins.
        rivals = sorted(on_key + of_other_shapes, key=lambda claim: order(claim.record))
        if not any(_winner(rivals, pb.STRATEGY_MAP) is claim for claim in on_key):
            continue
        entry = _reduce_one_value(on_key, pb.STRATEGY_LAST_WRITE, key)
        reduced.standing |= entry.standing
        reduced.conflicts |= entry.conflicts
        if entry.value != NULL:
            entries.append((key, entry.value))
    reduced.value = ("map", tuple(entries))
    return reduced
