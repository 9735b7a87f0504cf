"""Install Neotoma into .venv and start the server. Arguments go to `neotoma-server serve`."""

import os
import shlex
import sys

from environment import PROGRAMS, install, say


def main() -> None:
    install(for_development=False)
    activate = shlex.quote(str(PROGRAMS / "activate"))
    say(f"To get the `neotoma` command in another terminal, run:\n\n    source {activate}\n")
    server = PROGRAMS / "neotoma-server"
    os.execv(server, [str(server), "serve", *sys.argv[1:]])


if __name__ == "__main__":
    main()
