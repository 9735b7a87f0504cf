"""Install Neotoma into .venv and start the server. Arguments go to `neotoma-server serve`."""

import os
import sys

from environment import PROGRAMS, install


def main() -> None:
    install(for_development=False)
    # The server says how to put `neotoma` on PATH, if it is not there.
    server = PROGRAMS / "neotoma-server"
    os.execv(server, [str(server), "serve", *sys.argv[1:]])


if __name__ == "__main__":
    main()
