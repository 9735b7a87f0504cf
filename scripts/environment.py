"""Makes .venv and installs the checkout into it, with nothing but the standard library.

This file must parse on older Pythons, so that it can say that they are too old.
"""

import hashlib
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / "bin"
PYTHON = PROGRAMS / "python"
OLDEST_PYTHON = (3, 11)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def succeeds(*command: object) -> bool:
    """Run a command in the checkout, showing nothing."""
    try:
        ended = subprocess.run([str(part) for part in command], cwd=ROOT, capture_output=True)
    except OSError:
        return False
    return ended.returncode == 0


def install(*, for_development: bool) -> None:
    """Does nothing if the same requirements were installed before."""
    check_platform()
    stamps = [VENV / "installed-for-development"]
    if not for_development:
        stamps.append(VENV / "installed")
    fingerprint = _fingerprint()
    if PYTHON.exists() and any(s.exists() and s.read_text() == fingerprint for s in stamps):
        return

    # Running pip itself, and not `python -m pip`, also notices a checkout that has moved.
    if not succeeds(PROGRAMS / "pip", "--version"):
        _create_venv()
    say(f"Installing into {VENV}. The first time takes a minute.")
    for stamp in VENV.glob("installed*"):
        stamp.unlink()
    project = ".[dev]" if for_development else "."
    options = ["--quiet", "--disable-pip-version-check", "--constraint", "constraints.txt"]
    if for_development:
        options.append("--no-compile")  # Most of the tools' modules are never imported.
    pip = [str(PYTHON), "-m", "pip", "install", *options, "--editable", project]
    if subprocess.run(pip, cwd=ROOT, stdout=sys.stderr).returncode:
        sys.exit("The installation failed; pip's reason is above. Run this again to retry.")
    stamps[-1].write_text(fingerprint)


def check_platform() -> None:
    if sys.version_info < OLDEST_PYTHON:
        found = sys.version.split()[0]
        sys.exit(f"Neotoma needs Python 3.11 or later, and {sys.executable} is {found}.")
    if sys.platform == "win32":
        sys.exit("On Windows, run Neotoma inside WSL.")


def _create_venv() -> None:
    if not succeeds(sys.executable, "-c", "import ensurepip"):
        sys.exit("This Python cannot make a virtual environment. Install python3-venv.")
    if subprocess.run([sys.executable, "-m", "venv", "--clear", str(VENV)]).returncode:
        sys.exit(f"Could not create {VENV}.")


def _fingerprint() -> str:
    files = [(ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")]
    return hashlib.sha256(b"\0".join([bytes(ROOT), *files])).hexdigest()
