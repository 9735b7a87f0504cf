"""The guarantees hold under faults. CI has one of each kind, and `SOAK_FAULTS=100` has more."""

import os

import pytest

from tests.harness.limits import needs_prlimit
from tests.harness.postgres import Postgres
from tests.soak import guarantees
from tests.soak.deployment import Deployment
from tests.soak.soaking import Soak

FAULT_COUNT = int(os.environ.get("SOAK_FAULTS", "0"))
SEED = int(os.environ.get("SOAK_SEED", "0"))

pytestmark = [needs_prlimit, pytest.mark.timeout(300 + 15 * FAULT_COUNT)]


def test_the_guarantees_hold_under_faults(tmp_path, subtests):
    """One test, so that no two workers each record a history."""
    with Postgres() as postgres, Deployment() as deployment:
        deployment.open(postgres, tmp_path)
        with Soak(deployment, SEED) as soak:
            history = soak.run(FAULT_COUNT)
    print(history.summary())

    for guarantee in guarantees.GUARANTEES:
        with subtests.test(guarantee.__name__):
            guarantee(history)
    # The faults were felt.
    assert ("UNAVAILABLE", "DATABASE_UNAVAILABLE") in history.failures
    assert all(subscriber.stream_count > 1 for subscriber in history.subscribers)
