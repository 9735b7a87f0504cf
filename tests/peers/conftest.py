import pytest

pytest.register_assert_rewrite("tests.model.checks", "tests.peers.nodes", "tests.peers.simulation")


@pytest.fixture(scope="session")
def five_nodes(tmp_path_factory):
    """Instances in this process. Reset them before use."""
    from tests.peers.nodes import Node  # Only after it has been registered.

    nodes = [Node(tmp_path_factory.mktemp("node"), name) for name in "abcde"]
    yield nodes
    for node in nodes:
        node.database.close()
