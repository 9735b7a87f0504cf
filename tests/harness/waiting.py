"""Waiting for something to happen, in place of sleeping and hoping."""

import time
from collections.abc import Callable


def wait_until(condition: Callable[[], object], what: str, timeout_seconds: float = 60) -> None:
    """The timeout only ends a hang. It is no claim about speed."""
    began = time.monotonic()
    while not condition():
        if (waited := time.monotonic() - began) > timeout_seconds:
            raise TimeoutError(f"Gave up waiting for {what}.")
        # Ever less often, since asking takes processor time from what is waited for.
        time.sleep(min(0.01 + waited / 10, 0.1))
