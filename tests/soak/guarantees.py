"""One checker for each guarantee. They look only at a recorded history."""

from collections import Counter

from tests.soak.history import TALLIES, WRITE_SIZE


def no_acknowledged_write_is_lost(history):
    for instance, ending in history.endings.items():
        logged = {entry.observation_id: entry for entry in ending.log}
        for origin, observations in history.acknowledged:
            for told in observations:
                assert told.observation_id in logged, f"The {instance} has lost {told}."
                assert origin != instance or logged[told.observation_id] == told
            assert observations[0].write in ending.entries


def no_write_is_half_applied(history):
    """Nor applied twice, however often it was sent."""
    for ending in history.endings.values():
        sizes = Counter(entry.write for entry in ending.log)
        assert {write: size for write, size in sizes.items() if size != WRITE_SIZE} == {}
        assert ending.entries == {write: write for write in sizes}
        latest = {write.partition("/")[0]: write for write in sorted(sizes)}
        assert ending.tallies == _tallies_after(latest.values())
    for tallies in history.glimpses:
        assert tallies == _tallies_after(tallies.values())


def _tallies_after(writes):
    return {f"{write.partition('/')[0]}/{tally}": write for write in writes for tally in TALLIES}


def no_event_is_missed_or_repeated(history):
    for subscriber in history.subscribers:
        assert subscriber.received == [
            (entry.position, entry.observation_id)
            for entry in history.endings[subscriber.instance].log
            if entry.entity_type in subscriber.entity_types
        ]


def the_peer_converges(history):
    cluster, peer = history.endings["cluster"], history.endings["peer"]
    assert {e.observation_id for e in cluster.log} == {e.observation_id for e in peer.log}
    assert cluster.digest == peer.digest


def verify_passes(history):
    for ending in history.endings.values():
        assert ending.damage == []


def every_failure_says_to_try_again(history):
    assert {failure for failure in history.failures if failure[0] != "UNAVAILABLE"} == set()
    assert history.server_errors == []


GUARANTEES = [
    no_acknowledged_write_is_lost,
    no_write_is_half_applied,
    no_event_is_missed_or_repeated,
    the_peer_converges,
    verify_passes,
    every_failure_says_to_try_again,
]
