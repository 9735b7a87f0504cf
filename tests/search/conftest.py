from functools import partial

import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.client.conftest import connect  # noqa: F401
from tests.erasure.conftest import agent, here, owner, sites  # noqa: F401
from tests.search.finding import keys_found


@pytest.fixture
def find(owner):  # noqa: F811
    """Searches the test's own space, and gives the hits' keys."""
    return partial(keys_found, owner)
