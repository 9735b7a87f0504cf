"""Starts `neotoma-server` by forking a process that has imported it already.

That saves most of a start. A fork is a real process, with its own ID, environment, signals and
exit status. As a program, this module is the parent: it answers each line of JSON with another.
"""

import gc
import importlib
import json
import os
import pkgutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any, Self

from tests.harness.programs import ROOT, clean_environment


class Forks:
    """A context manager. Its parents take turns, so that one server and the next hash strings
    differently, as separate programs do, and a result that follows a set's order still shows."""

    def __init__(self) -> None:
        self._parents = [_Parent(), _Parent()]
        self._turns = cycle(self._parents)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for parent in self._parents:
            parent.close()

    def launch(
        self, command: Sequence[object], cwd: Path, env: Mapping[str, str], output: Path, log: Path
    ) -> "Fork":
        """The files must exist. Standard output and standard error are appended to them."""
        parent = next(self._turns)
        paths = {"cwd": str(cwd), "output": str(output), "log": str(log)}
        return Fork(parent, parent.ask(command=[*map(str, command)], env=dict(env), **paths))


class Fork:
    """As much of `Popen` as the harness uses."""

    def __init__(self, parent: "_Parent", pid: int) -> None:
        self.pid = pid
        self._parent = parent

    def poll(self) -> int | None:
        status: int | None = self._parent.ask(pid=self.pid)
        return status

    def wait(self, timeout: float) -> int:
        deadline = time.monotonic() + timeout
        while (status := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("neotoma-server", timeout)
            time.sleep(0.005)
        return status

    def send_signal(self, number: int) -> None:
        self._parent.ask(pid=self.pid, signal=number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


class _Parent:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def ask(self, **request: object) -> Any:
        with self._lock:
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-m", __name__],
                cwd=ROOT,
                # The server sets these before it imports gRPC and NumPy, which here is too late.
                env={"GRPC_VERBOSITY": "NONE", "OPENBLAS_NUM_THREADS": "1"} | clean_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            assert self._process.stdin and self._process.stdout
            print(json.dumps(request), file=self._process.stdin, flush=True)
            if not (answer := self._process.stdout.readline()):
                raise RuntimeError("The parent of the forks has ended. See its standard error.")
            return json.loads(answer)

    def close(self) -> None:
        if self._process:
            self._process.communicate()


def _import_the_server() -> None:
    gc.disable()
    import typer
    import uvloop  # noqa: F401

    import neotoma_server.main

    for module in pkgutil.walk_packages(neotoma_server.__path__, "neotoma_server."):
        importlib.import_module(module.name)
    program: Any = typer.main.get_command(neotoma_server.main.app)
    program.commands["serve"].make_context("serve", [])  # Typer imports more as it parses.
    gc.freeze()  # Or each fork would copy every page, just to look for garbage in it.
    gc.enable()


def _name_this_process() -> None:
    """Of all that the server works out on import, only this must differ between processes."""
    this_process = os.urandom(8).hex()
    for name, module in sys.modules.items():
        if name.startswith("neotoma_server.") and "THIS_PROCESS" in vars(module):
            vars(module)["THIS_PROCESS"] = this_process


def _answer_requests() -> dict[str, Any] | None:
    """Returns in each fork, with its request, and in the parent when there are no more."""
    statuses: dict[int, int | None] = {}
    for line in sys.stdin:
        request = json.loads(line)
        if "command" in request:
            if not (pid := os.fork()):
                return dict(request)
            statuses[pid] = None
            print(pid, flush=True)
            continue
        pid = request["pid"]
        if statuses[pid] is None:
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                statuses[pid] = os.waitstatus_to_exitcode(status)
            elif "signal" in request:
                os.kill(pid, request["signal"])
        print(json.dumps(statuses[pid]), flush=True)
    for pid, exit_status in statuses.items():
        if exit_status is None:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    return None


def _become_server(
    command: list[str], cwd: str, env: dict[str, str], output: str, log: str
) -> None:
    for descriptor, path in enumerate([os.devnull, output, log]):
        opened = os.open(path, os.O_RDWR | os.O_APPEND)
        os.dup2(opened, descriptor)
        os.close(opened)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = command
    _name_this_process()
    from neotoma_server.main import main

    main()


if __name__ == "__main__":
    _import_the_server()
    if launch := _answer_requests():
        _become_server(**launch)
