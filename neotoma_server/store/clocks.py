"""What a clock that was once wrong leaves in a log.

Recorded times never go backwards, so that a time has one position. After one write under a clock
that is ahead, every later write is therefore stamped ahead too, until real time catches up.
"""

import time

from neotoma_server.core.values import timestamp, timestamp_text

# Servers that share a database never agree exactly.
_TOLERATED_LEAD_US = 60 * 1_000_000


def latest_credible_us() -> int:
    return time.time_ns() // 1000 + _TOLERATED_LEAD_US


def is_ahead(recorded_at_us: int) -> bool:
    return recorded_at_us > latest_credible_us()


def advice(recorded_at_us: int) -> str:
    until = timestamp_text(timestamp(recorded_at_us))
    return (
        f"This space's latest writes are stamped up to {until}, which is ahead of the server's "
        "clock. Until then, ask by position and not by time. Check each server's clock, and "
        "restart any that was ahead."
    )
