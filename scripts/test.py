"""Install what the tests need, and run them. Arguments go to pytest."""

import os
import shlex
import shutil
import subprocess
import sys

from environment import PYTHON, ROOT, install, say, succeeds

NO_POSTGRES = (
    "The tests need the programs of a Postgres server, 15 or later. Install them, or install "
    "micromamba so that this command can. To test on SQLite alone, run: .venv/bin/pytest"
)


def has_postgres() -> bool:
    return succeeds(PYTHON, "-m", "tests.harness.programs")


def ways_to_install_postgres() -> list[list[list[str]]]:
    """The commands of each way that this machine offers, best way first."""
    is_root = os.geteuid() == 0
    ways = []
    for conda in filter(shutil.which, ("micromamba", "mamba", "conda")):
        channel = ["--override-channels", "--channel", "conda-forge"]
        prefix = ["--prefix", str(ROOT / ".tools/postgres")]
        ways.append([[conda, "create", "--yes", "--quiet", *prefix, *channel, "postgresql>=15"]])
    if shutil.which("brew") and not is_root:
        ways.append([["brew", "install", "postgresql@17"]])
    if shutil.which("apt-get") and (is_root or shutil.which("sudo")):
        sudo = [] if is_root else ["sudo"]
        apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet", "--yes"]
        debian = [[*apt, "update"], [*apt, "install", "--no-install-recommends", "postgresql"]]
        # Root runs Postgres under another account, which may be unable to read the checkout.
        ways.insert(0 if is_root else len(ways), debian)
    return ways


def install_postgres() -> None:
    for commands in ways_to_install_postgres():
        for command in commands:
            say(f"Installing Postgres for the tests: {shlex.join(command)}")
            subprocess.run(command, stdout=sys.stderr)
        if has_postgres():
            return
    sys.exit(NO_POSTGRES)


def main() -> None:
    install(for_development=True)
    if not has_postgres():
        install_postgres()
    os.chdir(ROOT)
    # A later -n from the caller wins.
    os.execv(PYTHON, [str(PYTHON), "-m", "pytest", "-n", "2", *sys.argv[1:]])


if __name__ == "__main__":
    main()
