"""Each checker passes a sound history, and fails one that is spoiled."""

import pytest

from tests.soak import guarantees
from tests.soak.history import TALLIES, Acknowledged, Ending, History, Logged, Subscriber

FIRST, SECOND = "7/000000", "7/000001"


def tallies_at(write):
    return {f"7/{tally}": write for tally in TALLIES}


def sound_history():
    parts = [(t, write) for write in (FIRST, SECOND) for t in ("entry", "tally", "tally")]
    log = [Logged(position, f"id{position}", *part) for position, part in enumerate(parts, 1)]
    return History(
        [Subscriber("peer", ("entry",), [(1, "id1"), (4, "id4")])],
        acknowledged=[Acknowledged("cluster", log[:3]), Acknowledged("cluster", log[3:])],
        glimpses=[tallies_at(FIRST)],
        failures=[("UNAVAILABLE", "DATABASE_UNAVAILABLE")],
        endings={
            instance: Ending(log[:], {FIRST: FIRST, SECOND: SECOND}, tallies_at(SECOND), b"1", [])
            for instance in ("cluster", "peer")
        },
    )


def move_an_observation(history):
    log = history.endings["cluster"].log
    log[-1] = log[-1]._replace(position=9)


SPOILERS = {
    guarantees.no_acknowledged_write_is_lost: [
        lambda h: h.endings["cluster"].log.pop(),
        lambda h: h.endings["peer"].entries.pop(FIRST),
        move_an_observation,
    ],
    guarantees.no_write_is_half_applied: [
        lambda h: h.endings["peer"].log.pop(),
        lambda h: h.endings["peer"].log.extend(h.endings["peer"].log[:3]),
        lambda h: h.endings["cluster"].entries.pop(SECOND),
        lambda h: h.endings["cluster"].tallies.update(tallies_at(FIRST)),
        lambda h: h.glimpses[0].update({"7/b": SECOND}),
        lambda h: h.glimpses[0].pop("7/b"),
    ],
    guarantees.no_event_is_missed_or_repeated: [
        lambda h: h.subscribers[0].received.pop(),
        lambda h: h.subscribers[0].received.append((4, "id4")),
        lambda h: h.subscribers[0].received.reverse(),
    ],
    guarantees.the_peer_converges: [
        lambda h: h.endings["peer"].log.pop(),
        lambda h: setattr(h.endings["peer"], "digest", b"2"),
    ],
    guarantees.verify_passes: [lambda h: h.endings["peer"].damage.append("A row is missing.")],
    guarantees.every_failure_says_to_try_again: [
        lambda h: h.failures.append(("INTERNAL", "INTERNAL")),
        lambda h: h.server_errors.append({"event": "failed"}),
    ],
}


@pytest.mark.parametrize("guarantee", guarantees.GUARANTEES)
def test_each_checker_can_fail(guarantee):
    guarantee(sound_history())
    for spoil in SPOILERS[guarantee]:
        spoil(history := sound_history())
        with pytest.raises(AssertionError):
            guarantee(history)
