"""Runs `neotoma` commands of either version in one process, which spares each command its start."""

import io
import json
import os
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout

from tests.harness.programs import ROOT
from tests.promises.commands import run_script


class Shell(subprocess.Popen):
    """A context manager. `programs` is the folder of the version that speaks to `server`."""

    def __init__(self, programs, server):
        self.folder = server.data_dir.parent
        # Each command's name, with the documents that it printed.
        self.printed = []
        super().__init__(
            [programs / "python", "-m", __name__, self.folder],
            cwd=ROOT,
            env=server.env,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def __exit__(self, *failure):
        self.kill()  # A command that hangs would never see the end of its input.
        super().__exit__(*failure)

    def lines(self, command, arguments=""):
        print(f"{command} --json {arguments}", file=self.stdin, flush=True)
        status, output, errors = json.loads(self.stdout.readline())
        assert status == 0, f"neotoma {command} {arguments}: {errors}"
        documents = [json.loads(line) for line in output.splitlines()]
        self.printed.append((f"neotoma {command}", documents))
        return documents

    def __call__(self, command, arguments=""):
        """Returns the first document."""
        return self.lines(command, arguments)[0]


def main(folder):
    os.chdir(folder)
    for line in sys.stdin:
        with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as errors:
            status = run_script("neotoma", *shlex.split(line))
        print(json.dumps([status, output.getvalue(), errors.getvalue()]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
