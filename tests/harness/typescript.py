"""Builds the TypeScript client, once for all the processes that ask."""

import fcntl
import functools
import shutil
import subprocess
from collections.abc import Callable, Iterable
from hashlib import sha256
from pathlib import Path

from tests.harness.programs import ROOT, MissingProgramError

PACKAGE = ROOT / "clients/typescript"
_SOURCE_FOLDERS = [ROOT / "proto", *(PACKAGE / name for name in ("src", "test", "bench", "examples"))]


@functools.cache
def built_package() -> Path:
    """The package's folder, with the library in `dist/` and its programs in `build/`.

    A script below this folder can import "neotoma-client"; any other, `dist/index.js`.
    """
    if not (shutil.which("node") and shutil.which("npm")):
        raise MissingProgramError("Node.js 20 or later, with npm, is not installed.")
    settings = [*PACKAGE.glob("*.json"), PACKAGE / "buf.gen.yaml"]
    sources = [
        path
        for folder in _SOURCE_FOLDERS
        for path in folder.rglob("*.*")
        if not path.is_relative_to(PACKAGE / "src/gen")
    ]
    with (PACKAGE / "package.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _refresh("node_modules", PACKAGE.glob("package*.json"), _install)
        _refresh("build", [*settings, *sources], lambda: npm("run", "build:all"))
    return PACKAGE


def npm(*arguments: str, folder: Path = PACKAGE) -> str:
    """Returns what it printed."""
    command = ["npm", "--no-audit", "--no-fund", "--no-update-notifier", *arguments]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if ran.returncode:
        raise RuntimeError(f"npm {' '.join(arguments)} failed:\n{ran.stdout}\n{ran.stderr}")
    return ran.stdout


def _install() -> str:
    return npm("ci", "--ignore-scripts", "--prefer-offline")


def _refresh(product: str, inputs: Iterable[Path], make: Callable[[], object]) -> None:
    digest = sha256()
    for path in sorted(inputs):
        digest.update(b"%b\0%b\0" % (bytes(path.relative_to(ROOT)), path.read_bytes()))
    stamp = PACKAGE / product / ".made-from"
    if not stamp.exists() or stamp.read_text() != digest.hexdigest():
        stamp.unlink(missing_ok=True)
        make()
        stamp.write_text(digest.hexdigest())
