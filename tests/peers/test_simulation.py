"""Peers converge, whatever befalls them. `SIMULATION_SEEDS=1000` runs more seeds than CI does."""

import os

import pytest

from neotoma_server.sync import receiver
from tests.peers.simulation import simulate

SEEDS = range(int(os.environ.get("SIMULATION_SEEDS", "6")))


@pytest.mark.parametrize("seed", SEEDS)
def test_peers_converge(five_nodes, seed):
    simulate(five_nodes, seed)


def test_the_simulation_catches_an_echo_floor_that_never_rises(five_nodes, monkeypatch):
    sound = receiver._progress_after

    def broken(before, *rest):
        return sound(before, *rest)._replace(echo_floor=before.echo_floor)

    def simulate_until_caught():
        for seed in range(50):
            simulate(five_nodes, seed, faults=["restore"])

    monkeypatch.setattr(receiver, "_progress_after", broken)
    with pytest.raises(AssertionError, match="does not hold exactly what survived"):
        simulate_until_caught()
