import pytest


@pytest.fixture
def prefix(entity_type):
    """Gives the test a type of leases of its own."""
    return f"{entity_type}_"
