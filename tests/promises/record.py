"""Records the release's surface: `python -m tests.promises.record`.

At a release, run the tests, set `COMMIT` in tests/harness/release.py, and then run this.
"""

import os

from tests.harness import release
from tests.harness.programs import INSTALLED, ROOT, clean_environment
from tests.promises import commands, library, records


def main():
    if release.COMMIT[:7] not in INSTALLED.parts:
        python = release.programs() / "python"
        os.chdir(ROOT)
        os.execve(python, [python, "-m", __spec__.name], clean_environment())
    records.write("python", library.surface())
    records.write("commands", commands.surface())


if __name__ == "__main__":
    main()
