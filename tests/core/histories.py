"""Builds records, and draws histories that are dense in ties, agreements and supersessions."""

from datetime import date
from decimal import Decimal
from functools import cache
from random import Random

from google.protobuf.timestamp_pb2 import Timestamp
from hypothesis import strategies as st

from neotoma.v1 import schema_pb2 as pb
from neotoma.v1.observation_pb2 import Citation, Facts, Observation
from neotoma.v1.value_pb2 import Value, ValueList, ValueMap
from neotoma.v1.write_pb2 import TIER_AUTHENTICATED, TIER_SIGNED, Writer
from neotoma_server.core.records import Record, WriteContext
from neotoma_server.core.schemas import TypeSchema

STRATEGIES = {
    "last_write": pb.STRATEGY_LAST_WRITE,
    "highest_priority": pb.STRATEGY_HIGHEST_PRIORITY,
    "evolving": pb.STRATEGY_EVOLVING,
    "union": pb.STRATEGY_UNION,
    "map": pb.STRATEGY_MAP,
}
# The first two are one writer: a signature means the same through any origin.
WRITERS = [
    Writer(public_key=key * 32, tier=tier, origin=origin)
    for key, tier, origin in [
        (b"a", TIER_SIGNED, "here"),
        (b"a", TIER_SIGNED, "there"),
        (b"a", TIER_AUTHENTICATED, "here"),
        (b"a", TIER_AUTHENTICATED, "there"),
        (b"b", TIER_SIGNED, "here"),
    ]
]
_KINDS = {bool: "boolean", int: "integer", float: "double", str: "text", Timestamp: "timestamp"}


def value_of(content):
    match content:
        case Value():
            return content
        case None:
            return Value(null=0)
        case Decimal():
            return Value(decimal=f"{content:f}")
        case date():
            return Value(date=content.isoformat())
        case list():
            return Value(list=list_of(content))
        case dict():
            return Value(map=ValueMap(entries={key: value_of(v) for key, v in content.items()}))
    return Value(**{_KINDS[type(content)]: content})


def list_of(contents):
    return ValueList(values=map(value_of, contents))


def schema_of(strategies):
    fields = {name: pb.FieldDefinition(strategy=chosen) for name, chosen in strategies.items()}
    return TypeSchema("thing").patched(pb.SchemaPatch(fields=fields), b"", 1)


def id_of(number):
    return f"{number:040x}"


def record(
    number,
    fields,
    *,
    correction=False,
    remove=None,
    writer=0,
    source="",
    priority=0,
    supersedes=(),
    observed_at_us=None,
    written_at_us=None,
    write=0,
):
    """Unless told otherwise, a higher number is later."""
    claims = Facts(
        fields={name: value_of(content) for name, content in fields.items()},
        removals={name: list_of(contents) for name, contents in (remove or {}).items()},
        priority=priority,
    )
    observation = Observation(
        entity_type="thing",
        source=Citation(name=source),
        supersedes=map(id_of, supersedes),
        **{"correction" if correction else "facts": claims},
    )
    if observed_at_us is not None:
        observation.observed_at.FromMicroseconds(observed_at_us)
    written_at_us = number if written_at_us is None else written_at_us
    context = WriteContext(bytes([write]) * 32, written_at_us, 0, WRITERS[writer])
    return Record(number + 1, id_of(number), "thing_" + "0" * 32, observation, context, number)


_LONG = "x" * 120
_SCALARS = [None, True, 1, 1.0, Decimal("1.00"), 2, "1", "", _LONG + "a", _LONG + "b"]
_elements = st.sampled_from([*_SCALARS, date(2026, 5, 1), [1], [1.0], {"a": 1, "b": None}])
_lists = st.lists(_elements, max_size=3)
_maps = st.dictionaries(st.sampled_from(["", "a", "b"]), _elements, max_size=3)
_names = st.sampled_from(["first", "second"])
_times_us = st.sampled_from([-(10**15), -1, 0, 1, 256])
# Made once, since making a strategy costs more than drawing from it.
_removals = st.dictionaries(_names, _lists, max_size=1)
_writers = st.integers(0, len(WRITERS) - 1)
_sources = st.sampled_from(["", "feed"])
_optional_times_us = st.none() | _times_us
_corrections = st.sampled_from([False, False, True])


@cache
def _fields(strategy):
    usual = {pb.STRATEGY_UNION: _lists, pb.STRATEGY_MAP: _maps}.get(strategy, _elements)
    contents = st.sampled_from([usual, usual, usual, st.none(), _elements]).flatmap(lambda s: s)
    return st.dictionaries(_names, contents)


@st.composite
def histories(draw, strategy):
    """Records in an order of arrival, some more than once. A supersedes may name any or none."""
    count = draw(st.integers(1, 9))
    supersedes = st.lists(st.integers(0, count), max_size=3)
    records = [
        record(
            number,
            draw(_fields(strategy)),
            correction=correction,
            remove=None if correction else draw(_removals),
            writer=draw(_writers),
            source=draw(_sources),
            priority=draw(st.integers(-1, 1)),
            supersedes=draw(supersedes),
            observed_at_us=draw(_optional_times_us),
            written_at_us=draw(_times_us),
            write=draw(st.integers(0, 2)),
        )
        for number in range(count)
        for correction in [draw(_corrections)]
    ]
    return draw(st.permutations(records + draw(st.lists(st.sampled_from(records), max_size=3))))


def crowded_history(seed, strategy):
    """One writer has far more sources than can stand, and returns to some of them."""
    random, count = Random(seed), 260
    records = []
    for number in range(count):
        content = random.choice([1, 1.0, 2])
        records.append(
            record(
                number,
                {"first": {"a": content} if strategy == pb.STRATEGY_MAP else content},
                correction=seed % 2 and number % 100 == 0,
                writer=random.choice([0, 0, 0, 1, 1, 4]),
                source=str(random.randrange(110)),
                priority=random.randrange(40),
                supersedes=random.sample(range(count), random.randrange(3)),
                observed_at_us=random.randrange(100),
            )
        )
    records += random.sample(records, 40)
    random.shuffle(records)
    return records
