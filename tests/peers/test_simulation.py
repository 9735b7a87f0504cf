"""Peers converge, whatever befalls them. `SIMULATION_SEEDS=1000` runs more seeds than CI does."""

import os

import pytest

from tests.peers.simulation import simulate

SEEDS = range(int(os.environ.get("SIMULATION_SEEDS", "6")))


@pytest.mark.parametrize("seed", SEEDS)
def test_peers_converge(five_nodes, seed):
    simulate(five_nodes, seed)
