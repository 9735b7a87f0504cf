"""The quick run: the main folders' tests that need no process but the shared server on SQLite.

Starting processes, and waiting for them, is what makes a test slow. So a test is skipped at the
moment when it tries to start one. There are no marks to keep up.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

# What every feature stands on. They are run unless the command line names others.
FOLDERS = ("cli", "client", "core", "promises", "server")

_refusing = False


@contextmanager
def skipping_at_any_process() -> Iterator[None]:
    sys.addaudithook(_skip_at_a_process)  # It cannot be removed, only told to stand aside.
    with _set_refusing(True):
        yield


@contextmanager
def allowing_processes() -> Iterator[None]:
    with _set_refusing(False):
        yield


@contextmanager
def _set_refusing(refusing: bool) -> Iterator[None]:
    global _refusing
    before, _refusing = _refusing, refusing
    try:
        yield
    finally:
        _refusing = before


def _skip_at_a_process(event: str, _: object) -> None:
    if _refusing and event == "subprocess.Popen":
        pytest.skip("It starts a process, and the run is --quick.")
