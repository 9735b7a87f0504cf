"""Install all that the tests need: the Python environment and, meanwhile, the programs in TOOLS.

It uses nothing but the standard library.
"""

import functools
import os
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from environment import ROOT, check_platform, install, say

sys.path.append(str(ROOT))

from tests.harness.programs import (
    TOOLS_FOLDER,
    MissingProgramError,
    find_program,
    pgvector_folder,
    postgres_folder,
)


class Tool(NamedTuple):
    """A program, and its package in each manager that has a suitable one."""

    program: str
    conda: str = ""
    brew: str = ""
    apt: str = ""
    # Raises MissingProgramError if the program is not there.
    find: Callable[[str], object] = find_program

    def is_installed(self) -> bool:
        try:
            self.find(self.program)
        except MissingProgramError:
            return False
        return True


TOOLS = (
    Tool("postgres", "postgresql>=15", "postgresql@17", "postgresql", lambda _: postgres_folder()),
    Tool("pgvector", conda="pgvector postgresql", find=lambda _: pgvector_folder()),
    Tool("grpcurl", conda="grpcurl", brew="grpcurl"),
    Tool("jq", conda="jq", brew="jq", apt="jq"),
    Tool("openssl", conda="openssl", brew="openssl", apt="openssl"),
    Tool("mvn", conda="maven", brew="maven", apt="maven default-jdk-headless"),
    Tool("node", conda="nodejs>=20", brew="node"),
    Tool("curl", conda="curl", brew="curl", apt="curl"),
    Tool("chromium", apt="chromium"),
    Tool("go", conda="go-nocgo", brew="go"),
)

_IS_ROOT = os.geteuid() == 0
_APT = ["sudo"] * (not _IS_ROOT) + ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-y"]
# A package manager does one thing at a time, but different ones work side by side.
_TURNS = {manager: threading.Lock() for manager in ("conda", "brew", "apt")}


def install_everything() -> None:
    check_platform()
    missing = [tool for tool in TOOLS if not tool.is_installed()]
    with ThreadPoolExecutor(len(TOOLS)) as pool:
        outcomes = pool.map(_install, missing)
        install(for_development=True)
    if failed := [tool.program for tool, done in zip(missing, outcomes, strict=True) if not done]:
        say(
            f"Could not install {', '.join(failed)}. The tests that need one are skipped, or fail "
            "if CI is set. Install them yourself, or install micromamba and run this again."
        )


def _install(tool: Tool) -> bool:
    for manager, command in _ways_to_install(tool):
        with _TURNS[manager]:
            say(f"Installing {tool.program} for the tests: {shlex.join(command)}")
            if manager == "apt":
                _update_apt()
            subprocess.run(command, stdout=sys.stderr)
        if tool.is_installed():
            return True
    return False


def _ways_to_install(tool: Tool) -> Iterator[tuple[str, list[str]]]:
    """Those that this machine offers, best first."""
    has_apt = tool.apt and shutil.which("apt-get")
    apt = "apt", [*_APT, "install", "--no-install-recommends", *tool.apt.split()]
    # Root runs Postgres under another account, which may be unable to read the checkout.
    if has_apt and _IS_ROOT:
        yield apt
    if tool.conda:
        channel = ["--override-channels", "--channel", "conda-forge"]
        prefix = ["--prefix", str(TOOLS_FOLDER / tool.program)]
        for conda in filter(shutil.which, ("micromamba", "mamba", "conda")):
            yield (
                "conda",
                [conda, "create", "--yes", "--quiet", *prefix, *channel, *tool.conda.split()],
            )
    if tool.brew and shutil.which("brew") and not _IS_ROOT:
        yield "brew", ["brew", "install", tool.brew]
    if has_apt and shutil.which("sudo") and not _IS_ROOT:
        yield apt


@functools.cache
def _update_apt() -> None:
    subprocess.run([*_APT, "update"], stdout=sys.stderr)


if __name__ == "__main__":
    install_everything()
