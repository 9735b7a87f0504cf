"""Finds the programs that the tests run. scripts/tools.py installs those that are missing."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Where pip put `neotoma` and `neotoma-server`, whether or not the environment is activated.
INSTALLED = Path(sys.executable).parent
# Holds a conda environment for each program that was installed that way.
TOOLS_FOLDER = ROOT / ".tools"
OLDEST_POSTGRES = 15
POSTGRES_FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
)


class MissingProgramError(Exception):
    """This machine lacks a program that a test needs."""


def clean_environment() -> dict[str, str]:
    """This process's environment, less any setting that points at someone's real instance."""
    kept = {name: text for name, text in os.environ.items() if not name.startswith("NEOTOMA_")}
    kept.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every program would compile the project anew.
    return kept | {"PATH": _search_path()}


def find_program(name: str) -> Path:
    """It is on the PATH of `clean_environment` too."""
    if found := shutil.which(name, path=_search_path()):
        return Path(found)
    raise MissingProgramError(f"{name} is not installed.")


def _search_path() -> str:
    folders = [INSTALLED, os.environ.get("PATH", ""), *sorted(TOOLS_FOLDER.glob("*/bin"))]
    return os.pathsep.join(map(str, folders))


def postgres_folder() -> Path:
    """The folder of a Postgres server's programs. Client-only installations do not count."""
    folders = [TOOLS_FOLDER / "postgres/bin"]
    if on_path := shutil.which("initdb"):
        folders.append(Path(on_path).resolve().parent)
    for pattern in POSTGRES_FOLDERS:
        folders += sorted(Path("/").glob(pattern), reverse=True)
    for folder in folders:
        if (folder / "initdb").exists() and _major_version(folder) >= OLDEST_POSTGRES:
            return folder
    raise MissingProgramError(f"Postgres {OLDEST_POSTGRES} or later is not installed.")


def pgvector_folder() -> Path:
    """The root of a second Postgres, which has pgvector."""
    folder = TOOLS_FOLDER / "pgvector"
    if (folder / "share/extension/vector.control").exists() and _major_version(folder / "bin"):
        return folder
    raise MissingProgramError("Postgres with pgvector is not installed.")


def _major_version(folder: Path) -> int:
    try:
        said = subprocess.check_output([folder / "postgres", "--version"], text=True)
    except (OSError, subprocess.CalledProcessError):
        return 0
    number = re.search(r"\d+", said)
    return int(number[0]) if number else 0
