"""Adds this checkout's surface to the records: `python -m tests.promises.record`.

Run it at a release, once pyproject.toml has the new version and the tests pass.
"""

import tempfile
import tomllib
from pathlib import Path

from tests.harness.programs import INSTALLED, ROOT
from tests.harness.server import Server
from tests.promises import adapters, commands, library, records, tour
from tests.promises.documents import keys_of
from tests.promises.shell import Shell


def replies(folder):
    """What today's command, HTTP routes and MCP tools answer, by the part that records it."""
    with (
        Server(folder / "here") as server,
        Server(folder / "peer") as peer,
        Shell(INSTALLED, server) as run,
    ):
        ada = tour.take(run, peer)
        basis = tour.go_further(run, ada)
        return {
            "output": keys_of(run.printed),
            "http": adapters.http_surface(INSTALLED, server, ada, basis),
            "mcp": adapters.mcp_surface(INSTALLED, server, ada, basis),
        }


def main():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    with tempfile.TemporaryDirectory() as scratch:
        parts = replies(Path(scratch))
    parts |= {"python": library.surface(), "commands": commands.surface()}
    for part, surface in parts.items():
        records.add(part, surface, release=version.rpartition(".")[0])


if __name__ == "__main__":
    main()
