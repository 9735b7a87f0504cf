"""Which claims somebody has since put right. It is for reports, and changes no winner.

A claim was corrected if a correction changed a value that was still its claimant's last word, or if
another writer superseded it with a different value. In an evolving field the second is only news.
A set is compared by element and a map by key, as bases are.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from neotoma.v1.observation_pb2 import OBSERVATION_KIND_CORRECTION
from neotoma.v1.schema_pb2 import STRATEGY_EVOLVING
from neotoma_server.core.fields import HEAD, Assertion
from neotoma_server.core.records import Record
from neotoma_server.core.reducer import assertions_of
from neotoma_server.core.schemas import TypeSchema
from neotoma_server.core.values import NULL, agree

# By part, and then by claimant: the ID of the last observation to speak of it, and its value.
_LastWords = dict[str, dict[tuple[bytes, str], tuple[str, bytes]]]


def corrected_among(claims: Sequence[Record], schema: TypeSchema) -> Iterator[str]:
    """`claims` are those of one survivor that count, in order. An ID may come more than once."""
    if not any(_is_correction(claim) or claim.observation.supersedes for claim in claims[1:]):
        return
    earlier: dict[str, tuple[Record, dict[str, Assertion]]] = {}
    last_words: dict[str, _LastWords] = defaultdict(lambda: defaultdict(dict))
    for claim in claims:
        assertions = assertions_of(claim.observation, schema)
        for other, said in filter(None, map(earlier.get, claim.observation.supersedes)):
            if other.write.claimant != claim.write.claimant and any(
                _contradicts(assertions[name], part, value)
                for name in said.keys() & assertions.keys()
                if schema.strategy(name) != STRATEGY_EVOLVING
                for part, value in _parts_of(said[name]).items()
            ):
                yield other.observation_id
        claimant = claim.write.claimant, claim.observation.source.name
        for name, assertion in assertions.items():
            if _is_correction(claim):
                yield from _overruled(assertion, last_words[name])
            for part, value in _parts_of(assertion).items():
                last_words[name][part][claimant] = claim.observation_id, value
        earlier[claim.observation_id] = claim, assertions


def _is_correction(claim: Record) -> bool:
    return claim.kind == OBSERVATION_KIND_CORRECTION


def _overruled(correction: Assertion, last_words: _LastWords) -> Iterator[str]:
    """It settles each part that it speaks of, so those are forgotten."""
    for part in list(correction.parts if correction.whole is None else last_words):
        for observation_id, value in last_words.pop(part, {}).values():
            if _contradicts(correction, part, value):
                yield observation_id


def _parts_of(assertion: Assertion) -> dict[str, bytes]:
    if assertion.is_partial:
        return {part: value or NULL for part, value in assertion.parts.items()}
    return {HEAD: assertion.whole or NULL}


def _contradicts(assertion: Assertion, part: str, value: bytes) -> bool:
    if assertion.whole is None and part not in assertion.parts:
        return False
    instead = assertion.whole if part == HEAD else assertion.parts.get(part)
    return not agree(value, instead or NULL)
