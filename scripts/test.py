"""Install what the tests need, and run them. Arguments, such as --quick, go to pytest."""

import os
import sys

from environment import PYTHON, ROOT
from tools import install_everything


def main() -> None:
    install_everything()
    os.chdir(ROOT)
    # pip compiled nothing, so without a cache each process would compile all that it imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # A later -n from the caller wins.
    os.execv(PYTHON, [str(PYTHON), "-m", "pytest", "-n", "2", *sys.argv[1:]])


if __name__ == "__main__":
    main()
