"""Whether what an observation said of a field is still so, and what it still gives the field.

Values are compared, not observations: a basis holds while its value wins, whoever has said it
last. A set is compared element by element and a map key by key, so the rest may change freely.
"""

from neotoma.v1.value_pb2 import Value, ValueList, ValueMap
from neotoma_server.core.claims import Register, Stamp, Strategy, rank
from neotoma_server.core.fields import HEAD, Assertion, FieldState, SetField, map_key_of
from neotoma_server.core.values import NULL, agree

MAX_DEPENDENTS = 10_000
MAX_BASES_PER_PAGE = 5000
MAX_CHANGED_FIELD_BYTES = 1024


def changed_parts(assertion: Assertion, field: FieldState | None) -> set[str]:
    """The parts, or HEAD for the whole, that the field no longer has as they were asserted."""
    if not assertion.is_partial:
        assert assertion.whole is not None
        return set() if agree(assertion.whole, field.winner.value if field else NULL) else {HEAD}
    return {
        part
        for part, value in assertion.parts.items()
        if not agree(value or NULL, _shown(field, part) or NULL)
    }


def replaces(
    stamp: Stamp, assertion: Assertion, basis: Stamp, parts: set[str], strategy: Strategy
) -> bool:
    """Whether a dependent has itself taken the place of its basis, in all these parts of a field.

    A count that goes from 1 to 2 rests on the 1, and is none the worse for having replaced it.
    """
    covers = assertion.whole is not None or parts <= {HEAD, *assertion.parts}
    return covers and rank(stamp, strategy) > rank(basis, strategy)


def live_value(observation_id: str, assertion: Assertion, field: FieldState | None) -> Value | None:
    """What the field shows that is this observation's: its value, or some elements or keys."""
    if field is None:
        return None
    if isinstance(field, Register) or not assertion.is_partial:
        winner = field.winner
        is_live = winner.stamp.observation_id == observation_id and winner.value != NULL
        return Value.FromString(winner.value) if is_live else None
    live = {
        part: Value.FromString(value)
        for part in sorted(assertion.parts)
        if (value := field.shown(part)) and _giver(field, part).observation_id == observation_id
    }
    if not live:
        return None
    if isinstance(field, SetField):
        return Value(list=ValueList(values=live.values()))
    return Value(map=ValueMap(entries={map_key_of(part): value for part, value in live.items()}))


def givers(field: FieldState) -> list[Stamp]:
    """Of every observation that may give the field a value, given all of its parts."""
    parts = () if isinstance(field, Register) else field.parts
    return [field.winner.stamp, *(_giver(field, part) for part in parts)]


def _giver(field: FieldState, part: str) -> Stamp:
    assert not isinstance(field, Register)
    return (
        field.parts[part].stamp if isinstance(field, SetField) else field.parts[part].winner.stamp
    )


def _shown(field: FieldState | None, part: str) -> bytes | None:
    return None if field is None or isinstance(field, Register) else field.shown(part)
