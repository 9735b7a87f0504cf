"""Install what the tests need, and run them. Arguments go to pytest."""

import os
import sys

from environment import PYTHON, ROOT
from tools import install_everything


def main() -> None:
    install_everything()
    os.chdir(ROOT)
    # A later -n from the caller wins.
    os.execv(PYTHON, [str(PYTHON), "-m", "pytest", "-n", "2", *sys.argv[1:]])


if __name__ == "__main__":
    main()
