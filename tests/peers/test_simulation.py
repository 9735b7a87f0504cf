"""Peers converge, whatever befalls them. `SIMULATION_SEEDS=1000` runs more seeds than CI does."""

import os

import pytest

from neotoma_server.store.peers import progress
from tests.peers.simulation import simulate

SEEDS = range(int(os.environ.get("SIMULATION_SEEDS", "6")))


@pytest.mark.parametrize("seed", SEEDS)
def test_peers_converge(five_nodes, seed):
    simulate(five_nodes, seed)


def test_the_simulation_catches_an_echo_floor_that_never_rises(five_nodes, monkeypatch):
    def without_floor(connection, space, peer_id):
        return progress(connection, space, peer_id)._replace(echo_floor=0)

    def simulate_until_caught():
        for seed in range(50):
            simulate(five_nodes, seed, faults=["restore"])

    monkeypatch.setattr("neotoma_server.store.peers.progress", without_floor)
    with pytest.raises(AssertionError, match="does not hold exactly what survived"):
        simulate_until_caught()
