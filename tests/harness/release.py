"""The last release, taken from this repository's history and installed beside today's code.

It gets an environment of its own, which borrows today's libraries, so nothing is downloaded.
The first process that asks builds it in .tools, and the others wait.
"""

import fcntl
import functools
import shutil
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

from tests.harness.programs import ROOT, TOOLS_FOLDER, clean_environment, find_program

COMMIT = "862905ba22d3e0ff15fbbb38cb70c2cc244d2c0b"
_FOLDER = TOOLS_FOLDER / "releases" / COMMIT[:7]


class MissingReleaseError(Exception):
    """This copy of the project lacks the release's commit."""


@functools.cache
def programs() -> Path:
    """The folder of its `neotoma`, `neotoma-server` and `python`, for `Server(programs=...)`."""
    borrowed_from = sha256(sys.prefix.encode()).hexdigest()[:8]
    return made_once(f"python-{borrowed_from}", _install) / "bin"


@functools.cache
def source() -> Path:
    """The root of its files."""
    return made_once("source", _unpack)


def made_once(name: str, make: Callable[[Path], object]) -> Path:
    """A folder that belongs to the release. `make` fills it, unless an earlier run has."""
    folder = _FOLDER / name
    _FOLDER.mkdir(parents=True, exist_ok=True)
    with (_FOLDER / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".finished").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / ".finished").touch()
    return folder


def _unpack(folder: Path) -> None:
    archive = subprocess.run(
        [find_program("git"), "archive", COMMIT], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        raise MissingReleaseError(
            f"The release, commit {COMMIT[:7]}, is not in this copy's history. Use a full clone, "
            f"or run `git fetch --unshallow`. Git said: {archive.stderr.decode().strip()}"
        )
    subprocess.run([find_program("tar"), "-x"], cwd=folder, input=archive.stdout, check=True)


def _install(folder: Path) -> None:
    venv.create(folder, symlinks=True)
    own_libraries = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    # Python reads no .pth files in a folder added this way, so today's code stays out of sight.
    (own_libraries / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    alone = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    command = [folder / "bin/python", "-m", "pip", "install", "-q", "--no-compile", *alone]
    subprocess.run([*map(str, command), str(source())], env=clean_environment(), check=True)
