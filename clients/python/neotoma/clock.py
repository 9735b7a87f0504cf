"""A clock for `written_at`."""

import threading
import time


class IncreasingClock:
    """Microseconds since 1970, strictly increasing even if the system clock stalls or steps back.

    Claims are ordered by time, so two writes that shared one would be ordered by their hashes.
    """

    def __init__(self) -> None:
        self._last_us = 0
        self._lock = threading.Lock()

    def now_us(self) -> int:
        with self._lock:
            self._last_us = max(self._last_us + 1, time.time_ns() // 1000)
            return self._last_us
