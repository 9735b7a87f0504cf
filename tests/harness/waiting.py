"""Waiting for something to happen, in place of sleeping and hoping."""

import time
from collections.abc import Callable


def wait_until(condition: Callable[[], object], what: str, timeout_seconds: float = 60) -> None:
    """The timeout only ends a hang. It is no claim about speed."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting for {what}.")
        time.sleep(0.01)
