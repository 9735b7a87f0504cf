import pytest

from tests.peers.nodes import Node


@pytest.fixture(scope="session")
def five_nodes(tmp_path_factory):
    """Instances in this process. Reset them before use."""
    nodes = [Node(tmp_path_factory.mktemp("node"), name) for name in "abcde"]
    yield nodes
    for node in nodes:
        node.database.close()
