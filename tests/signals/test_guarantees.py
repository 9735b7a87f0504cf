"""The guarantees that docs/signals.md names, each checked over one recorded history."""

from contextlib import ExitStack
from copy import deepcopy
from itertools import pairwise

import pytest

from neotoma.v1.observation_pb2 import ObservationKind
from tests.harness.proxy import Proxy
from tests.harness.server import Server
from tests.signals.caller import QUICK_HEARTBEAT
from tests.signals.recording import Recorder


@pytest.fixture(scope="module")
def history(engine, request, tmp_path_factory):
    with ExitStack() as stack:
        url, cuts = None, []
        if engine == "postgres":
            proxy = stack.enter_context(
                Proxy(request.getfixturevalue("postgres").create_database())
            )

            def cut():
                assert proxy.cut()

            url, cuts = proxy.target, [cut, cut]
        first = Server(tmp_path_factory.mktemp("history"), url, options=QUICK_HEARTBEAT)
        second = stack.enter_context(first).sibling()
        faults = [*cuts, first.kill, first.start, *cuts, second.kill, second.start]
        return Recorder([first, second]).record(faults)


def check_after_commit(history):
    for consumer in history.consumers:
        assert not consumer.unreadable
        assert set(consumer.received) <= set(history.committed)


def check_ordered(history):
    places = {signal: place for place, signal in enumerate(history.committed)}
    for consumer in history.consumers:
        assert consumer.received == sorted(consumer.received, key=places.get)


def check_no_gaps(history):
    for consumer in history.consumers:
        assert set(consumer.received) == set(history.owed_to(consumer))


def check_no_repeats(history):
    for consumer in history.consumers:
        assert len(set(consumer.received)) == len(consumer.received)


def check_resumable(history):
    for consumer in history.consumers:
        successors = dict(pairwise(history.owed_to(consumer)))
        for last, first in resumptions(consumer):
            assert first == successors.get(last)


def resumptions(consumer):
    """The last signal of each stream, with the first of the next."""
    return [(old[-1], new[0]) for old, new in pairwise(filter(None, consumer.streams))]


def test_after_commit(history):
    check_after_commit(history)


def test_ordered(history):
    check_ordered(history)


def test_no_gaps(history):
    check_no_gaps(history)


def test_no_repeats(history):
    check_no_repeats(history)


def test_resumable(history):
    check_resumable(history)


def test_the_history_is_worth_checking(history):
    assert {signal.kind for signal in history.committed} == set(ObservationKind.values()) - {0}
    positions = {signal.position for signal in history.committed}
    assert positions == set(range(1, len(positions) + 1))
    assert all(len(consumer.streams) > 1 for consumer in history.consumers)
    resumed = [pair for consumer in history.consumers for pair in resumptions(consumer)]
    assert any(last.position == first.position for last, first in resumed)


def signal_a_rolled_back_write(consumer, stream):
    stream.append(stream[-1]._replace(observation_id="0" * 40))


def signal_too_early(consumer, stream):
    consumer.unreadable.append(stream[0])


def swap_two(consumer, stream):
    stream[:2] = stream[1], stream[0]


def lose_one(consumer, stream):
    del stream[1]


def lose_the_last(consumer, stream):
    [*filter(None, consumer.streams)][-1].pop()


def repeat_one(consumer, stream):
    stream.insert(1, stream[1])


def resume_late(consumer, stream):
    consumer.streams = [stream[:1], stream[2:]]


def resume_early(consumer, stream):
    consumer.streams = [stream[:2], stream[1:]]


@pytest.mark.parametrize(
    ("check", "spoil"),
    [
        (check_after_commit, signal_a_rolled_back_write),
        (check_after_commit, signal_too_early),
        (check_ordered, swap_two),
        (check_no_gaps, lose_one),
        (check_no_gaps, lose_the_last),
        (check_no_repeats, repeat_one),
        (check_resumable, resume_late),
        (check_resumable, resume_early),
    ],
)
def test_each_checker_can_fail(history, check, spoil):
    spoiled = deepcopy(history)
    consumer = spoiled.consumers[0]
    spoil(consumer, max(consumer.streams, key=len))
    with pytest.raises(AssertionError):
        check(spoiled)
