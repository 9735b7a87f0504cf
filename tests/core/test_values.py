"""Comparable texts agree and sort as the values do, and bad values are refused."""

from decimal import Decimal
from math import inf, nan

import pytest
from google.protobuf.timestamp_pb2 import Timestamp
from hypothesis import given
from hypothesis import strategies as st

from neotoma.v1.value_pb2 import Value
from neotoma_server.core.errors import Refusal
from neotoma_server.core.values import check_value, comparable
from tests.core.histories import value_of
from tests.core.naive import meaning, plain

EDGES = [0, -0.0, 5e-324, 1.7976931348623157e308, 0.1, Decimal("0.10"), Decimal("0.11"), 1, 1.0, 10]
EDGES += [2**53 + 1, 2.0**53, 2**63 - 1, 2.0**63, 2.0**64, Decimal(2**63), Decimal("9" * 199)]
numbers = st.one_of(
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False, allow_infinity=False),
    st.decimals(-2, 2, places=3),
)
timestamps = st.builds(
    Timestamp,
    seconds=st.integers(-62_135_596_800, 253_402_300_799) | st.integers(-1, 1),
    nanos=st.integers(0, 999_999_999),
)


def assert_ordered_alike(contents, true_value):
    pairs = [(comparable(value_of(content)).encode(), true_value(content)) for content in contents]
    for text, value in pairs:
        for other_text, other in pairs:
            assert (text < other_text, text == other_text) == (value < other, value == other)


def meaning_of(content):
    return meaning(plain(value_of(content)))


def test_numbers_at_the_edges_sort_by_value():
    assert_ordered_alike(EDGES + [-number for number in EDGES], meaning_of)


@given(st.lists(numbers, min_size=2, max_size=12))
def test_numbers_sort_by_value_across_kinds(contents):
    assert_ordered_alike(contents, meaning_of)


@given(st.lists(timestamps | st.dates(), min_size=2, max_size=8))
def test_times_sort_by_time_with_a_day_just_before_its_first_instant(contents):
    def true_time(time):
        if isinstance(time, Timestamp):
            return time.seconds, time.nanos
        return (time.toordinal() - 719_163) * 86_400, -1

    days = [time.ToDatetime().date() for time in contents if isinstance(time, Timestamp)]
    assert_ordered_alike(contents + days, true_time)


def test_values_agree_only_when_they_mean_the_same():
    contents = [None, "", "0", 0, False, True, 1, 1.0, "1", [], {}, [[]], [{}], [None], [""]]
    contents += [["a", "b"], ["b", "a"], ["a||sb"], [["a"], "b"], [["a", "b"]], [1], [1.0]]
    contents += [{"a": "b"}, {"b": "a"}, {"a": None}, {"a": 1, "b": 2}, {"b": 2.0, "a": 1}]
    contents += [["x" * 200 + "a"], ["x" * 200 + "b"]]
    for one in contents:
        for other in contents:
            agrees = comparable(value_of(one)) == comparable(value_of(other))
            assert agrees == (meaning_of(one) == meaning_of(other)), (one, other)


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (Value(), "no kind"),
        ({"a": ["\0"]}, "NUL"),
        ({"\0": 1}, "map key"),
        (nan, "NaN"),
        (-inf, "infinity"),
        *((Value(decimal=text), "decimal") for text in ("", "1e3", "1.", "1\n", "٣", "1" * 201)),
        *((Value(date=text), "real day") for text in ("2026-02-30", "20260501", "0000-01-01")),
        (Timestamp(seconds=253_402_300_800), "years"),
        (Timestamp(nanos=-1), "years"),
        (Value(reference="contact"), "entity's ID"),
        (nested(25), "nest"),
        pytest.param("x" * (2**20 + 17), "1 MiB", id="too large"),
    ],
)
def test_a_value_that_cannot_be_stored_is_refused(content, cause):
    with pytest.raises(Refusal, match=cause):
        check_value(value_of(content))


def test_values_at_the_limits_pass():
    for content in (nested(24), "x" * 2**20, Value(decimal="1" * 200), {"": None}):
        check_value(value_of(content))
