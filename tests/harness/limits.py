"""Limits on a process that a test has started. Only Linux can set those of another process."""

import os
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
import pytest

needs_prlimit = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has prlimit.")


@contextmanager
def full_disk(pid: int) -> Iterator[None]:
    """It can write to no file, not even its log."""
    limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)


@contextmanager
def frozen(pid: int) -> Iterator[None]:
    """It runs no more, but its kernel keeps its connections open, and answers for them."""
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def cap_memory(pid: int, spare_mib: int) -> None:
    """It counts address space, of which each thread reserves about 72 MiB."""
    most = psutil.Process(pid).memory_info().vms + (spare_mib << 20)
    resource.prlimit(pid, resource.RLIMIT_AS, (most, most))
