"""The first release, taken from this repository's history and installed beside today's code.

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
from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path

from tests.harness import go, typescript
from tests.harness.programs import ROOT, TOOLS_FOLDER, clean_environment, find_program
from tests.harness.server import Server

VERSION = "0.1"
COMMIT = "862905ba22d3e0ff15fbbb38cb70c2cc244d2c0b"
# One for each environment that it borrows from.
_FOLDER = TOOLS_FOLDER / "releases" / f"{COMMIT[:7]}-{sha256(sys.prefix.encode()).hexdigest()[:8]}"


class MissingReleaseError(Exception):
    """This copy of the project lacks the release's commit."""


class ReleasedServer(Server):
    """The release's server, until it is upgraded."""

    def __init__(
        self, folder: Path, database_url: str | None = None, *, options: Sequence[str] = ()
    ) -> None:
        super().__init__(folder, database_url, programs=programs(), options=options)

    def upgrade(self) -> None:
        """Stop it, and start today's server on the same port and data. Its clients carry on."""
        self.stop()
        self._programs = None
        self.start()


@functools.cache
def programs() -> Path:
    """The folder of its `neotoma`, `neotoma-server` and `python`."""
    return _made_once("python", _install) / "bin"


@functools.cache
def source() -> Path:
    """The root of its files."""
    return _made_once("source", _unpack)


@functools.cache
def typescript_package() -> Path:
    """The folder of its TypeScript client, with the library in `dist/`."""
    return _made_once("typescript", _build_typescript) / "clients/typescript"


def go_program(main_file: Path) -> Path:
    """Builds a program of one file against its Go client."""
    program = _FOLDER / f"go-{main_file.stem}"
    go.go("build", "-o", program, main_file, cwd=source() / "clients/go")
    return program


def _made_once(name: str, make: Callable[[Path], object]) -> Path:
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


def _build_typescript(folder: Path) -> None:
    for part in ("proto", "clients/typescript"):
        shutil.copytree(source() / part, folder / part)
    package = folder / "clients/typescript"
    (package / "node_modules").symlink_to(typescript.built_package() / "node_modules")
    typescript.npm("run", "build", folder=package)
