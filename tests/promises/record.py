"""Records the release's surface: `python -m tests.promises.record`.

At a release, run the tests, set `COMMIT` in tests/harness/release.py, and then run this.
"""

import subprocess
import tempfile
from pathlib import Path

from tests.harness import release
from tests.harness.programs import ROOT, clean_environment
from tests.promises import adapters, records, tour
from tests.promises.documents import keys_of
from tests.promises.shell import Shell

_INSPECT = """
from tests.promises import commands, library, records
records.write("python", library.surface())
records.write("commands", commands.surface())
"""


def main():
    programs = release.programs()
    inspect = [programs / "python", "-c", _INSPECT]
    subprocess.run(inspect, cwd=ROOT, env=clean_environment(), check=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        release.ReleasedServer(Path(scratch, "here")) as server,
        release.ReleasedServer(Path(scratch, "peer")) as peer,
        Shell(programs, server) as run,
    ):
        ada = tour.take(run, peer)
        records.write("output", keys_of(run.printed))
        records.write("http", adapters.http_surface(programs, server, ada))
        records.write("mcp", adapters.mcp_surface(programs, server, ada))


if __name__ == "__main__":
    main()
