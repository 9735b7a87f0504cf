"""Runs Go's tools on clients/go, and builds its programs.

Each program's header comment describes it: internal/agent and internal/benchmark.

From a cold cache, compiling Go's library and gRPC costs far more than any test. So everything is
compiled with the same cheap flags, and builds take turns, so that no package is compiled twice.
"""

import fcntl
import functools
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tests.harness.programs import ROOT, clean_environment, find_program

MODULE = ROOT / "clients/go"
MODULE_PATH = "neotoma.invalid/neotoma"
_PROGRAMS = ROOT / ".tools/go-programs"
# The tag leaves out gRPC's debugging pages, and with them Go's templates.
_UNOPTIMIZED = "'-gcflags=all=-N -l -dwarf=false' -ldflags=-s -tags=grpcnotrace"


def agent_command(key: str, entity_type: str) -> list[str]:
    """Run it in a server's `env`, and give it commands on its standard input."""
    return [str(built_program("internal/agent")), key, entity_type]


def benchmark_command(rounds: int, writes_per_round: int, *, optimized: bool = True) -> list[str]:
    """Run it in a server's `env`. It prints `bare_ms`, `layer_ms` and their `ratio` as JSON.

    `optimized` compiles everything once more, so a test that measures nothing turns it off.
    """
    program = built_program("internal/benchmark", optimized=optimized)
    return [str(program), str(rounds), str(writes_per_round)]


@functools.cache
def built_program(package: str, *, optimized: bool = False) -> Path:
    """`package` is a folder within the module. Go leaves alone a program that is up to date."""
    program = _PROGRAMS / ("optimized" if optimized else "quick") / Path(package).name
    go("build", "-o", program, f"./{package}", optimized=optimized)
    return program


def go(
    *arguments: str | Path,
    cwd: Path = MODULE,
    settings: Mapping[str, str] | None = None,
    optimized: bool = False,
) -> str:
    """Returns what it printed."""
    command = [find_program("go"), *arguments]
    environment = go_environment(optimized=optimized) | dict(settings or {})
    with turn_to_compile():
        ran = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    if ran.returncode:
        raise RuntimeError(f"go {arguments[0]} failed:\n{ran.stdout}\n{ran.stderr}")
    return ran.stdout


def go_environment(*, optimized: bool = False) -> dict[str, str]:
    # With -trimpath, a package is the same to the cache wherever its source lies.
    flags = [os.environ.get("GOFLAGS", ""), "-buildvcs=false -trimpath"]
    flags += [] if optimized else [_UNOPTIMIZED]
    # GOGC spares the compiler most of its garbage collection.
    settings = {"GOFLAGS": " ".join(flags), "CGO_ENABLED": "0", "GOWORK": "off", "GOGC": "400"}
    return clean_environment() | settings


@contextmanager
def turn_to_compile() -> Iterator[None]:
    # Not go.mod or go.sum, which Go itself locks.
    with (MODULE / "buf.gen.yaml").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
