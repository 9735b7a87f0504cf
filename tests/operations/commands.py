"""Runs the maintenance commands, and notes down all that a server shows its owner."""

import io
import sys
from contextlib import redirect_stdout
from itertools import islice
from subprocess import PIPE, Popen

from neotoma import Client
from neotoma.v1.proof_pb2 import Checkpoint
from neotoma_server.main import app
from tests.fixtures.story import TYPES
from tests.harness.programs import ROOT, clean_environment
from tests.server.raw import Raw

# The program, but its progress bars wait for a line of input when they first move.
_PAUSING = """
import contextlib, sys
from neotoma_server.maintenance import progress

@contextlib.contextmanager
def pausing(description, total):
    pauses = [description] if description == wanted else []
    yield lambda done: pauses and input(f"{pauses.pop()}: {done} of {total}\\n")

wanted, progress.progress = sys.argv.pop(1), pausing
from neotoma_server.main import main
main()
"""


def place_of(server):
    url = ["--database-url", server.database_url] if server.database_url else []
    return ["--data-dir", server.data_dir, *url]


def run(*arguments):
    """In this process. Returns the output, or raises StartupError."""
    with redirect_stdout(io.StringIO()) as output:
        app([*map(str, arguments)], standalone_mode=False)
    return output.getvalue()


def paused(stage, *arguments):
    """A process that says how far it has come, and waits."""
    command = [sys.executable, "-c", _PAUSING, stage, *map(str, arguments)]
    pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
    return Popen(command, cwd=ROOT, env=clean_environment(), text=True, **pipes)


def shown_by(server, space="default"):
    raw = Raw(server)
    with raw.channel, Client(server.address, space=space, data_dir=server.data_dir) as client:
        signed = raw.call("GetCheckpoint", space=space).checkpoint
        checkpoint = Checkpoint.FromString(signed.checkpoint)
        return {
            "log": (checkpoint.instance_id, checkpoint.size, checkpoint.root_hash.hex()),
            "digest": client.digest().digest,
            "snapshots": [s for name in TYPES for s in client.list(name, include_deleted=True)],
            "sources": list(client.sources()),
            "settings": (list(client.keys()), list(client.policies()), list(client.audit())),
        }


def events_of(client, start="start", count=None):
    """Up to the end of the log, whose last observation must give one event."""
    size, found = client.info().position, []
    with client.watch(start=start, timeout=30) as events:
        for event in islice(events, count):
            found.append(event)
            if event.position == size:
                break
    return found
