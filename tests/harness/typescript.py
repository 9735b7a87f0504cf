"""Builds the TypeScript client, once for all the processes that ask, and runs its programs.

Each program's header comment describes it: test/agent.ts and bench/writes.ts.
"""

import fcntl
import functools
import subprocess
from collections.abc import Callable, Iterable
from hashlib import sha256
from pathlib import Path

from tests.harness.programs import ROOT, clean_environment, find_program

PACKAGE = ROOT / "clients/typescript"
_SOURCE_FOLDERS = [
    ROOT / "proto",
    *(PACKAGE / name for name in ("src", "test", "bench", "examples")),
]


def agent_command(key: str, entity_type: str) -> list[str]:
    """Run it in a server's `env`, and give it commands on its standard input."""
    return node_command("test/agent", key, entity_type)


def benchmark_command(rounds: int, writes_per_round: int) -> list[str]:
    """Run it in a server's `env`. It prints `bare_ms`, `layer_ms` and their `ratio` as JSON."""
    return node_command("bench/writes", str(rounds), str(writes_per_round))


def node_command(program: str, *arguments: str) -> list[str]:
    """`program` is the path of a source file within the package, without its ".ts"."""
    return [str(find_program("node")), str(built_package() / f"build/{program}.js"), *arguments]


@functools.cache
def built_package() -> Path:
    """The package's folder, with the library in `dist/` and its programs in `build/`."""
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
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier"]
    command = [str(find_program("npm")), *quiet, *arguments]
    environment = clean_environment()
    ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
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
