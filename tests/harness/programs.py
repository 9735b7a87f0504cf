"""Finds the programs that the tests run. As a program itself, says whether Postgres is here."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Where pip put `neotoma` and `neotoma-server`, whether or not the environment is activated.
INSTALLED = Path(sys.executable).parent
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
    return kept | {"PATH": os.pathsep.join([str(INSTALLED), os.environ.get("PATH", "")])}


def postgres_folder() -> Path:
    """The folder of a Postgres server's programs. Client-only installations do not count."""
    folders = [ROOT / ".tools/postgres/bin"]
    if on_path := shutil.which("initdb"):
        folders.append(Path(on_path).resolve().parent)
    for pattern in POSTGRES_FOLDERS:
        folders += sorted(Path("/").glob(pattern), reverse=True)
    for folder in folders:
        if (folder / "initdb").exists() and _major_version(folder) >= OLDEST_POSTGRES:
            return folder
    raise MissingProgramError(f"Postgres {OLDEST_POSTGRES} or later is not installed.")


def _major_version(folder: Path) -> int:
    try:
        said = subprocess.check_output([folder / "postgres", "--version"], text=True)
    except (OSError, subprocess.CalledProcessError):
        return 0
    number = re.search(r"\d+", said)
    return int(number[0]) if number else 0


if __name__ == "__main__":
    try:
        print(postgres_folder())
    except MissingProgramError as error:
        sys.exit(str(error))
