"""Reading the manual, and running its examples as they are written."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.harness.programs import ROOT

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def all_blocks(page: str, *, under: str = "") -> list[tuple[str, str]]:
    """The language and text of a page's code blocks, or of those in the section `under`."""
    text = (ROOT / page).read_text()
    if under:
        _, level, rest = re.split(rf"^(##+) {re.escape(under)}$", text, flags=re.M)
        text = re.split(rf"^#{{2,{len(level)}}} ", rest, flags=re.M)[0]
    return _BLOCK.findall(text)


def blocks(page: str, language: str, *, under: str = "") -> list[str]:
    return [text for found, text in all_blocks(page, under=under) if found == language]


def prose(page: Path) -> str:
    return _BLOCK.sub("", page.read_text())


@contextmanager
def running(
    command: Sequence[str],
    environment: Mapping[str, str],
    *,
    cwd: Path | None = None,
    seconds: float = 60,
) -> Iterator[subprocess.Popen[str]]:
    """In a group of its own, so that a shell's children end with it, even if it ends first."""
    with subprocess.Popen(
        command, env=environment, cwd=cwd, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        watchdog = threading.Timer(seconds, os.killpg, (process.pid, signal.SIGKILL))
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
