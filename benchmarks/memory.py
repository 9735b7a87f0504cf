"""The most memory that processes hold together, while something is being done."""

import threading
from contextlib import suppress
from typing import Self

import psutil

SAMPLE_SECONDS = 0.05


class PeakMemory:
    """A context manager. Afterwards, `megabytes` is the highest sum of the resident sets."""

    def __init__(self, *pids: int) -> None:
        self.megabytes = 0.0
        self._processes = [psutil.Process(pid) for pid in pids]
        self._is_over = threading.Event()
        self._sampler = threading.Thread(target=self._sample)

    def __enter__(self) -> Self:
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._sampler.join()

    def _sample(self) -> None:
        with suppress(psutil.NoSuchProcess):
            while not self._is_over.wait(SAMPLE_SECONDS):
                held_bytes = sum(process.memory_info().rss for process in self._processes)
                self.megabytes = max(self.megabytes, held_bytes / 1e6)
